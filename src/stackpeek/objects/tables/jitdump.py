"""Read jitdump files, the jit-PID.dump files in which JIT compilers describe their code for perf.

The compiler appends a record for each function, with its name, address and machine code. A record
with the function's unwind table may come before it. The compiler maps the file as executable, so
that tools find it in the memory map.

Records with source lines are not used. V8's have bytecode offsets for baseline code, the lines of
inlined functions without their names, and in some versions freed memory in place of a file name.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from operator import eq
from typing import NamedTuple

from stackpeek import _core
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.memory import Memory

_MAGIC = b"DTiJ"
_HEADER = struct.Struct("<4s4xI28x")  # magic, size of the header
_RECORD = struct.Struct("<II8x")  # type, size
_LOAD = struct.Struct("<32xQQ8x")  # address, size; the name and the code follow
_MOVE = struct.Struct("<32xQQQ8x")  # old address, new address, size
_UNWINDING_INFO = struct.Struct("<16xQQ8x")  # size of .eh_frame and its header, size of the header
_CODE_LOAD, _CODE_MOVE, _CODE_UNWINDING_INFO = 0, 1, 4

_PAGE_BITS = 12
_COMPARED_SIZE = 1024
_MARKER_SIZE = 8  # CPython replaces this much of the code, to make each function distinct
_MAX_FILE_SIZE = 1 << 32
_MAX_INDEX_SIZE = 1 << 21
_MAX_RECORDS = 1 << 22
_MAX_NAME_LENGTH = 1 << 14
_MAX_PARTIAL_RECORD_SIZE = 1 << 24


class Records(NamedTuple):
    """The records that describe one function."""

    load: memoryview
    unwinding_info: memoryview | None


class DumpedFunction:
    """A function in a jitdump. Its name and unwind table are decoded on first use."""

    def __init__(self, module: str, start: int, size: int, records: Records, position: int) -> None:
        """`position` is the offset in the file at which its records end."""
        self.module = module
        self.start, self.end = start, start + size
        self.position = position
        self.records = records

    @cached_property
    def name(self) -> str:
        text = bytes(self.records.load[_LOAD.size : _LOAD.size + _MAX_NAME_LENGTH])
        return os.fsdecode(text.partition(b"\0")[0])

    def is_in(self, memory: Memory) -> bool:
        """Return whether the function's code is at its address in a process's memory.

        No record says that code was freed. A few bytes may differ, since compilers patch code.
        """
        size = min(self.end - self.start, _COMPARED_SIZE)
        dumped = bytes(self.records.load[_LOAD.size + len(os.fsencode(self.name)) + 1 :][:size])
        differences = size - sum(map(eq, dumped, memory.read(self.start, size)))
        return differences <= max(min(_MARKER_SIZE, size - 1), size // 4)

    @cached_property
    def frame_table(self) -> _core.FrameTable | None:
        """Return the unwind table, unless it is missing or does not describe this code."""
        record = self.records.unwinding_info or memoryview(b"")
        with suppress(struct.error, _core.CorruptError):
            size, header_size = _UNWINDING_INFO.unpack_from(record)
            frames = bytes(record[_UNWINDING_INFO.size :][: max(size - header_size, 0)])
            # Its pointers are relative to where perf puts it: after the code, aligned to 8 bytes.
            address = (self.end + (self.start - self.end) % 8) % 2**64
            table = _core.FrameTable(frames, address, b"", 0, True, 8)
            covered = table.function_at(self.start)
            return table if covered and covered[0] == self.start else None
        return None


class FunctionIndex:
    """Parses a sequence of jitdump records, and finds the functions that were at an address."""

    def __init__(self, path: str, position: int, pending: memoryview | None) -> None:
        """Parsing starts at `position`. `pending` is the next function's unwinding record."""
        self._path = path
        self.position = position
        self.pending = pending
        self._by_page: dict[int, list[DumpedFunction]] = {}
        self._size = self._records = 0

    @property
    def is_full(self) -> bool:
        return self._size > _MAX_INDEX_SIZE or self._records > _MAX_RECORDS

    def add(self, data: memoryview) -> None:
        """Parse the complete records in `data`, which is the file's content from `position` on."""
        offset = 0
        while offset + _RECORD.size <= len(data) and not self.is_full:
            kind, size = _RECORD.unpack_from(data, offset)
            if not _RECORD.size <= size <= len(data) - offset:
                break
            record = data[offset : offset + size]
            offset += size
            self.position += size
            self._records += 1
            if kind == _CODE_LOAD and size >= _LOAD.size:
                records, self.pending = Records(record, self.pending), None
                start, code_size = _LOAD.unpack_from(record)
                self._insert(start, code_size, records)
            elif kind == _CODE_MOVE and size >= _MOVE.size:
                old, new, code_size = _MOVE.unpack_from(record)
                if (moved := next(self.functions_at(old), None)) and moved.start == old:
                    self._insert(new, code_size, moved.records)
            elif kind == _CODE_UNWINDING_INFO:
                self.pending = record

    def _insert(self, start: int, size: int, records: Records) -> None:
        if 0 < size < 1 << 30 and start + size < 2**64:
            function = DumpedFunction(self._path, start, size, records, self.position)
            for page in range(start >> _PAGE_BITS, (start + size - 1 >> _PAGE_BITS) + 1):
                self._by_page.setdefault(page, []).append(function)
                self._size += 1

    def functions_at(self, address: int) -> Iterator[DumpedFunction]:
        """Yield each function that has covered an address, the latest first."""
        functions = self._by_page.get(address >> _PAGE_BITS, ())
        return (f for f in reversed(functions) if f.start <= address < f.end)


class JitDump:
    """An open jitdump file, which is parsed as it grows. It stays usable after it is closed."""

    def __init__(self, file: Descriptor, path: str) -> None:
        self.file = file
        self.path = path
        self.problem: str | None = None
        """Why the file is not used, as a phrase that follows its path."""
        self.size_when_opened = os.fstat(file.fd).st_size
        self._mapping = self._content = memoryview(b"")
        self._header = b""
        self._index = FunctionIndex(path, 0, None)

    def close(self) -> None:
        """Close the file, and keep its present content."""
        self._map()
        self.file.close()

    def _map(self) -> None:
        with suppress(OSError):
            size = os.fstat(self.file.fd).st_size if self.file.fd >= 0 else 0
            if size > _MAX_FILE_SIZE:
                self.problem = f"is larger than {_MAX_FILE_SIZE >> 30} GiB"
            elif size > len(self._content):
                if size > len(self._mapping):  # with room to grow, as records keep old ones alive
                    self._mapping = memoryview(_core.MappedFile(self.file.fd, 2 * size))
                self._content = self._mapping[:size]

    def read(self, buffers: list[bytes]) -> list[FunctionIndex]:
        """Return an index for each of `buffers`, and last the file's, or none for a `problem`.

        Each buffer is parsed as the file's continuation. It may be unrelated output, so check its
        functions with `is_in`.
        """
        self._map()
        content, index = self._content, self._index
        self._header = self._header or bytes(content[: _HEADER.size])
        if content[: len(self._header)] != self._header:
            self.problem = "was overwritten by another process"
        if self.problem is None and not self._parse(index, content[index.position :]):
            self.problem = "is not a jitdump, or has too many functions"
        if self.problem is not None:
            return []
        rests = [FunctionIndex(self.path, index.position, index.pending) for _ in buffers]
        for rest, buffer in zip(rests, buffers, strict=True):
            partial_record = bytes(content[index.position :][:_MAX_PARTIAL_RECORD_SIZE])
            self._parse(rest, memoryview(partial_record + buffer))
        return [*rests, index]

    @staticmethod
    def _parse(index: FunctionIndex, data: memoryview) -> bool:
        """Add the header, if it is still to come, and records. Return False for a bad file."""
        if not index.position:
            if len(data) < _HEADER.size:
                return True
            magic, index.position = _HEADER.unpack_from(data)
            if magic != _MAGIC or index.position < _HEADER.size:
                return False
            data = data[index.position :]
        index.add(data)
        return not index.is_full
