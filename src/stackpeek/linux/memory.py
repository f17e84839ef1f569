"""Reading another process's memory."""

import os

from stackpeek.linux.descriptor import Descriptor


class Memory:
    """An open /proc/PID/mem. It stays with one address space, through exit and exec."""

    def __init__(self, file: Descriptor) -> None:
        self.file = file

    def read(self, address: int, size: int) -> bytes:
        """Return fewer bytes, or none, where the memory ends."""
        try:
            return os.pread(self.file.number, size, address)
        except (OSError, OverflowError):
            return b""
