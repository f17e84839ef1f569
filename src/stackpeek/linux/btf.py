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
        self._types, self._strings = data[size + types :][:length], data[size + strings :]
        self._starts = memoryview(_core.index_btf(self._types)).cast("I")
        self.offset = cache(self._offset)

    def _name(self, text: str) -> int:
        return self._strings.find(b"\0%s\0" % text.encode()) + 1

    def _offset(self, structure: str, member: str) -> int:
        """Raises LookupError."""
        name, position = self._name(structure).to_bytes(4, "little"), -1
        while (position := self._types.find(name, position + 1)) >= 0:
            if position % 4 == 0 and self._types[position + 7] & 0x1F == _STRUCT:
                found = self._find(position, self._name(member))
                if found is not None:
                    return found
        raise LookupError(f"{structure}.{member}")

    def _find(self, position: int, wanted: int) -> int | None:
        if self._starts[bisect_right(self._starts, position) - 1] != position:
            return None  # the bytes only looked like a type
        _, count, kind = _TYPE.unpack_from(self._types, position)
        for index in range(count if kind & 0x1F in (_STRUCT, _UNION) else 0):
            name, number, bits = _MEMBER.unpack_from(self._types, position + 12 + 12 * index)
            inside = None if name else self._find(self._starts[number], wanted)
            if name == wanted != 0 or inside is not None:
                return int((bits & 0xFFFFFF) // 8 + (inside or 0))
        return None
