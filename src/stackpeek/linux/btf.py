"""The layout of the running kernel's structures, from its BTF. It reads no further than it must."""

import struct

from stackpeek.linux.descriptor import read_file

_HEADER = struct.Struct("<4x5I")
_TYPE = _MEMBER = struct.Struct("<III")
_STRUCT, _UNION = 4, 5
# By kind, what follows a type: so many bytes, and so many for each of its members.
_EXTRA = {1: (4, 0), 3: (12, 0), 4: (0, 12), 5: (0, 12), 6: (0, 8), 13: (0, 8), 14: (4, 0)}
_EXTRA |= {15: (0, 12), 17: (4, 0), 19: (0, 12)}


class KernelTypes:
    def __init__(self) -> None:
        """Raises OSError on a kernel without BTF."""
        self._data = read_file("/sys/kernel/btf/vmlinux")
        size, types, length, strings, _ = _HEADER.unpack_from(self._data)
        self._next, self._end, self._strings = size + types, size + types + length, size + strings
        self._positions = [0]
        self._structures: dict[int, int] = {}

    def _advance(self) -> None:
        if self._next >= self._end:
            raise LookupError
        name, info, _ = _TYPE.unpack_from(self._data, self._next)
        kind = info >> 24 & 0x1F
        if kind == _STRUCT:
            self._structures.setdefault(name, len(self._positions))
        self._positions.append(self._next)
        once, each = _EXTRA.get(kind, (0, 0))
        self._next += _TYPE.size + once + each * (info & 0xFFFF)

    def _name(self, text: str) -> int:
        return int(self._data.find(b"\0%s\0" % text.encode(), self._strings) + 1 - self._strings)

    def offset(self, structure: str, member: str) -> int:
        """Raises LookupError."""
        name = self._name(structure)
        while name not in self._structures:
            self._advance()
        found = self._find(self._structures[name], self._name(member))
        if found is None:
            raise LookupError(f"{structure}.{member}")
        return found

    def _find(self, number: int, wanted: int) -> int | None:
        while number >= len(self._positions):
            self._advance()
        position = self._positions[number]
        _, info, _ = _TYPE.unpack_from(self._data, position)
        for index in range(info & 0xFFFF if info >> 24 & 0x1F in (_STRUCT, _UNION) else 0):
            name, kind, bits = _MEMBER.unpack_from(self._data, position + 12 + 12 * index)
            inside = 0 if name == wanted else None if name else self._find(kind, wanted)
            if inside is not None:
                return int((bits & 0xFFFFFF) // 8 + inside)
        return None
