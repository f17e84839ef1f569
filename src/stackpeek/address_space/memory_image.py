"""Read a mapped file out of a process's memory.

The result is used to verify a file on disk, or in place of a file that cannot be opened.
"""

import os

from stackpeek.errors import BadFileError
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.maps import Mapping
from stackpeek.linux.memory import Memory
from stackpeek.objects.elf.binary import Binary, FileBinary
from stackpeek.objects.elf.headers import Elf

_MAX_READ_SIZE = 1 << 30
_COMPARE_CHUNK_SIZE = 1 << 20


class MemoryImage:
    """The parts of one file that a process has mapped, read from its memory by file offset.

    All of `mappings` must belong to that file.
    """

    def __init__(self, memory: Memory, mappings: list[Mapping]) -> None:
        self._memory = memory
        # A page may be mapped twice. Prefer the read-only copy, which still equals the file.
        self._mappings = sorted(
            (mapping for mapping in mappings if mapping.permissions[:3] != "---"),
            key=lambda mapping: mapping.writable,
        )

    def read(self, offset: int, size: int) -> memoryview:
        """Read at a file offset. The result is short if it reaches a part that is not mapped."""
        pieces = []
        end = offset + min(size, _MAX_READ_SIZE)
        while offset < end and (piece := self._read_piece(offset, end - offset)):
            pieces.append(piece)
            offset += len(piece)
        return memoryview(b"".join(pieces))

    def _read_piece(self, offset: int, size: int) -> bytes:
        for mapping in self._mappings:
            address = mapping.start + offset - mapping.offset
            if mapping.start <= address < mapping.end:
                return self._memory.read(address, min(size, mapping.end - address))
        return b""

    def binary(self) -> Binary | None:
        """Parse the image as ELF. Return None if it is not ELF or its headers are not mapped."""
        try:
            elf = Elf(self.read, has_sections=False)
        except BadFileError:
            return None
        return Binary(elf, lambda pointer: self._unrelocate(elf, pointer))

    def _unrelocate(self, elf: Elf, pointer: int) -> int:
        # glibc turns the pointers of the dynamic section into runtime addresses; musl does not.
        for mapping in self._mappings:
            if mapping.start <= pointer < mapping.end:
                return elf.offset_to_address(pointer - mapping.start + mapping.offset) or pointer
        return pointer

    def equals(self, candidate: FileBinary) -> bool:
        """Return whether all read-only segments of `candidate` equal the process's memory."""
        spans = [(s.offset, s.offset + s.file_size) for s in candidate.elf.loads if not s.writable]
        for start, end in spans:
            start = max(start, 64)  # skip the ELF header, the only mapped part that strip changes
            for offset in range(start, end, _COMPARE_CHUNK_SIZE):
                size = min(_COMPARE_CHUNK_SIZE, end - offset)
                in_memory = bytes(self.read(offset, size))
                if len(in_memory) != size or in_memory != bytes(candidate.elf.read(offset, size)):
                    return False
        return bool(spans)

    def matches_code(self, file: Descriptor) -> bool:
        """Return whether there are executable mappings, and all equal the bytes of `file`."""
        code = [mapping for mapping in self._mappings if mapping.executable]
        for mapping in code:
            end = mapping.offset + mapping.end - mapping.start
            for offset in range(mapping.offset, end, _COMPARE_CHUNK_SIZE):
                on_disk = os.pread(file.fd, min(_COMPARE_CHUNK_SIZE, end - offset), offset)
                if not on_disk or bytes(self.read(offset, len(on_disk))) != on_disk:
                    return False
        return bool(code)
