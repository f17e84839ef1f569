"""The command under a cap on memory and time, so that a missing limit fails a test quickly."""

import sys

from tests.rigs.tool import Tool

_MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""
measured = Tool(sys.executable, "-c", _MEASURE)
"""Ends standard error with the peak in KiB. A child of the tests' process inherits that one's."""


def capped(megabytes=512, seconds=10):
    """Mapped files do not count as memory, nor does waiting for a CPU as time."""
    return Tool("prlimit", f"--data={megabytes << 20}", f"--cpu={seconds}", "--core=0")


def sparse(path, size, *pieces):
    """A file of holes, apart from each (offset, bytes)."""
    with open(path, "wb") as file:
        for offset, data in pieces:
            file.seek(offset)
            file.write(data)
        file.truncate(size)
    return path
