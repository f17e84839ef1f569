"""The three tools that dump stacks, and the check that they show the same Python frames."""

import json
import posixpath
import re

from benchmarks.timing import STACKPEEK, TOOLS, Command, output_of

PYSTACK, PY_SPY = "`pystack remote --native-all`", "`py-spy dump --native`"
_FRAMES = {
    "pystack": r'\(Python\) File "(?P<file>.*)", line (?P<line>\d+), in (?P<name>\S+)',
    "py-spy": r"(?m)^ +(?P<name>\S+) \((?P<file>\S+\.py):(?P<line>\d+)\)$",
}


def stackpeek(*arguments):
    return Command([STACKPEEK, "dump", *arguments])


def pystack(pid):
    return Command([TOOLS / "pystack", "remote", "--native-all", pid])


def py_spy(pid, native=True):
    return Command([TOOLS / "py-spy", "dump", "--pid", pid, *["--native"] * native])


def _place(name, file, line, moving):
    name = name.rpartition(".")[2]
    return name, posixpath.basename(file), 0 if name == moving else int(line)


def require_same_frames(pid, peer, moving=None):
    """The line of the function `moving` is not compared."""
    (process,) = json.loads(output_of(stackpeek(pid, "--json")))["processes"]
    ours = [
        _place(frame["name"], frame["file"], frame["line"], moving)
        for thread in process["threads"]
        for frame in thread["frames"]
        if frame["kind"] == "python"
    ]
    frames = re.finditer(_FRAMES[peer.words[0].name], output_of(peer))
    theirs = [_place(**frame.groupdict(), moving=moving) for frame in frames]
    assert sorted(ours) == sorted(theirs) != [], (ours, theirs)
