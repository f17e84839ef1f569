"""`stackpeek.run` supervises a command, and leaves the calling program as it was."""

import os
import signal
import sys
from pathlib import Path

import pytest

import stackpeek

DEADLOCK = "import threading; lock = threading.Lock()\nwith lock, lock: pass"


def signal_settings():
    lines = Path("/proc/thread-self/status").read_text().splitlines()
    return [line for line in lines if line.startswith(("SigBlk", "SigIgn", "SigCgt"))]


def test_a_hang_is_explained_saved_and_ended(directory, capfd):
    before, command = signal_settings(), [sys.executable, "-c", DEADLOCK]
    assert stackpeek.run(command, when_stuck=1, kill=True, output=directory) == 124
    (finding,) = stackpeek.load(directory).findings
    assert finding.kind == "deadlock"
    assert finding.summary in capfd.readouterr().err
    assert signal_settings() == before


@pytest.mark.parametrize(
    ("script", "status"), [("exit 0", 0), ("exit 7", 7), ("kill -USR1 $$", -signal.SIGUSR1)]
)
def test_the_status_is_the_commands(script, status):
    assert stackpeek.run(["sh", "-c", script]) == status


def test_arguments_reach_the_command_unchanged(capfdbinary):
    arguments = [b"\xff", "", "--", "two words", Path("/a/path")]
    assert stackpeek.run(iter(["printf", "%s|", *arguments])) == 0
    assert capfdbinary.readouterr().out == b"".join(os.fsencode(a) + b"|" for a in arguments)


def test_a_missing_program_gives_the_shells_status(capfd):
    assert stackpeek.run(["no-such-program"]) == 127
    assert "cannot run no-such-program" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("command", "seconds"),
    [("ls -l", 1), ([], 1), (["sleep", 1], 1), (["true"], 0), (["true"], "5")],
)
def test_wrong_arguments_are_refused(command, seconds):
    with pytest.raises(ValueError, match="must be"):
        stackpeek.run(command, when_stuck=seconds)


def test_an_unusable_directory_is_refused_before_the_command_starts(directory):
    with pytest.raises(stackpeek.BadFileError, match="cannot create files in the directory /proc"):
        stackpeek.run(["touch", directory / "started"], output="/proc")
    assert not (directory / "started").exists()


def test_a_caller_that_would_lose_the_status_is_refused():
    previous = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        with pytest.raises(stackpeek.UnsupportedError, match="ignores SIGCHLD"):
            stackpeek.run(["false"])
    finally:
        signal.signal(signal.SIGCHLD, previous)
