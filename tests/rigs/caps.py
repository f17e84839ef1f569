"""The command under a cap on memory and time, so that a missing limit fails a test quickly."""

from tests.rigs.tool import Tool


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
