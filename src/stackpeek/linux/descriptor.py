"""File descriptors that close themselves, and functions to open and read kernel files."""

import os
from typing import Self


class Descriptor:
    """Owns a file descriptor, and closes it on `close`, after a `with` block, or when collected."""

    __slots__ = ("fd",)

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def close(self) -> None:
        """Close the descriptor if it is still open. `fd` is -1 afterwards."""
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()


def open_path(
    path: str, flags: int = os.O_RDONLY, relative_to: Descriptor | None = None
) -> Descriptor:
    """Open `path`, which may be relative to the open directory `relative_to`."""
    return Descriptor(os.open(path, flags, dir_fd=relative_to.fd if relative_to else None))


def read_file(path: str, relative_to: Descriptor | None = None) -> bytes:
    """Read a whole file that the kernel provides, such as one in /proc or /sys.

    A file that a target process controls must be opened through `Root` instead.
    """
    with open_path(path, relative_to=relative_to) as file:
        return b"".join(iter(lambda: os.read(file.fd, 1 << 16), b""))
