"""Ownership of a file descriptor."""

import os
from typing import Self


class Descriptor:
    """Closes its descriptor when told to, or when the last reference to it goes."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number

    def close(self) -> None:
        number, self.number = self.number, -1
        if number >= 0:
            os.close(number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()


def open_path(path: str, flags: int = os.O_RDONLY, under: Descriptor | None = None) -> Descriptor:
    return Descriptor(os.open(path, flags, dir_fd=under.number if under else None))


def read_file(path: str, under: Descriptor | None = None) -> bytes:
    """Read a file of the kernel's. Those of a target go through `Root`."""
    with open_path(path, under=under) as file:
        return b"".join(iter(lambda: os.read(file.number, 1 << 16), b""))
