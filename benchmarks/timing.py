"""Timing whole commands side by side."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

TOOLS = Path(sys.executable).parent
STACKPEEK = TOOLS / "stackpeek"
LAUNCHER = [sys.executable, "-I", "-S", Path(__file__).with_name("launcher.py")]


class Command(NamedTuple):
    words: list
    stdin: Path | str = os.devnull
    cache: Path | None = None
    """Without one, each run gets an empty XDG_CACHE_HOME."""


class Cost(NamedTuple):
    seconds: float
    peak: float | None = None
    """The resident bytes of the largest process, with the files that it has mapped and touched."""


def _launch(command, output):
    with tempfile.TemporaryDirectory() as empty, open(command.stdin, "rb") as stdin:
        result = subprocess.run(
            [*LAUNCHER, output, *map(str, command.words)],
            stdin=stdin,
            env=os.environ | {"XDG_CACHE_HOME": str(command.cache or empty)},
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, f"{command.words} failed: {result.stderr}"
    return map(float, result.stdout.split())


def run_once(command, output=os.devnull):
    seconds, _, peak = _launch(command, output)
    return Cost(seconds, peak)


def own_cost(command):
    """With CPU time for its seconds."""
    _, seconds, peak = _launch(command, os.devnull)
    return Cost(seconds, peak)


def output_of(command):
    """For checking the answers. This run also fills the page cache for the timed ones."""
    with tempfile.NamedTemporaryFile("r") as output:
        run_once(command, output.name)
        return output.read()


def take_turns(commands, rounds):
    """Each command's median cost. They take turns, so that a noisy moment hits all alike."""
    turns = [[run_once(command) for command in commands] for _ in range(rounds)]
    return [
        Cost(*map(statistics.median, zip(*costs, strict=True)))
        for costs in zip(*turns, strict=True)
    ]
