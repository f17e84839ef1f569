"""Read the memory of another process, either live or from blocks that were copied earlier."""

import os
from collections.abc import Callable
from typing import Protocol

from stackpeek import _core
from stackpeek.linux.descriptor import Descriptor


class Memory(Protocol):
    """The readable memory of a live process, a core file or a snapshot."""

    def read(self, address: int, size: int) -> bytes:
        """Read `size` bytes. Return fewer, or none, if the readable memory ends earlier."""


def read_number(memory: Memory, address: int, size: int = 8) -> int:
    """Read an unsigned little-endian integer. Return 0 if the address is not readable."""
    return int.from_bytes(memory.read(address, size), "little")


class LiveMemory:
    """The memory of a live process, read through /proc/PID/mem.

    The open file is tied to one address space, so it never reads the program that runs after an
    exec, or a later process with the same PID.
    """

    def __init__(self, file: Descriptor) -> None:
        self.file = file

    def read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self.file.fd, size, address)
        except (OSError, OverflowError):
            return b""


class MemorySnapshot:
    """A reader of a process's memory that prefers blocks which were copied earlier.

    Reads outside those blocks go to the live memory.
    """

    def __init__(
        self,
        blocks: list[tuple[int, bytes]],
        live: Callable[[int, int], bytes],
        size: int = _core.BLOCK_SIZE,
    ) -> None:
        """`blocks` are (address, data) pairs aligned to `size`. `live` reads all other memory."""
        self._block_size = size
        self._blocks = dict(blocks)
        self._read_live = live

    def read(self, address: int, size: int) -> bytes:
        offset = address % self._block_size
        if offset + size <= self._block_size:  # nearly all reads are within one block
            block = self._blocks.get(address - offset)
            if block is None:
                return self._read_live(address, size)
            if offset + size <= len(block):
                return block[offset : offset + size]
        data = b""
        while len(data) < size:
            position = address + len(data)
            offset = position % self._block_size
            block = self._blocks.get(position - offset)
            if block is None or len(block) <= offset:
                return data + self._read_live(position, size - len(data))
            data += block[offset : offset + size - len(data)]
        return data
