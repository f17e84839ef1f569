"""The layout of the running kernel's structures, from its BTF."""

import struct
from bisect import bisect_right
from functools import cache

from stackpeek import _core
from stackpeek.linux.descriptor import read_file

_HEADER = struct.Struct("<4x5I")
_TYPE = struct.Struct("<IHxB4x")  # its name, the number of its members, and its kind
_MEMBER = struct.Struct("<III")
_STRUCT, _UNION = 4, 5


class KernelTypes:
    def __init__(self) -> None:
        """Raises OSError on a kernel without BTF."""
        data = read_file("/sys/kernel/btf/vmlinux")
        size, types, length, strings, _ = _HEADER.unpack_from(data)
        self._types = data[size + types : size + types + length]
        self._strings = data[size + strings :]
        self._starts = memoryview(_core.index_btf(self._types)).cast("I")
        self.offset = cache(self._offset)
        self._structure = cache(self._find_structure)

    def _find_structure(self, structure: str, after: int) -> int | None:
        """Several may have one name."""
        name = self._strings.find(b"\0%s\0" % structure.encode()) + 1
        position = after
        while (position := self._types.find(name.to_bytes(4, "little"), position + 1)) >= 0:
            if position % 4 == 0 and self._types[position + 7] & 0x1F == _STRUCT:
                return position
        return None

    def _offset(self, structure: str, member: str) -> int:
        """Raises LookupError."""
        position = -1
        while (found := self._structure(structure, position)) is not None:
            position = found
            if (offset := self._find(position, b"%s\0" % member.encode())) is not None:
                return offset
        raise LookupError(f"{structure}.{member}")

    def _find(self, position: int, wanted: bytes) -> int | None:
        if self._starts[bisect_right(self._starts, position) - 1] != position:
            return None  # the bytes only looked like a type
        _, count, kind = _TYPE.unpack_from(self._types, position)
        for index in range(count if kind & 0x1F in (_STRUCT, _UNION) else 0):
            name, number, bits = _MEMBER.unpack_from(self._types, position + 12 + 12 * index)
            inside = None if name else self._find(self._starts[number], wanted)
            if self._strings.startswith(wanted, name) or inside is not None:
                return int((bits & 0xFFFFFF) // 8 + (inside or 0))
        return None
