"""Look up the offsets of members of the running kernel's structures, in its BTF type data."""

import mmap
import struct
from contextlib import suppress
from itertools import compress

from stackpeek import _core
from stackpeek.linux.descriptor import open_path, read_file

_PATH = "/sys/kernel/btf/vmlinux"
_HEADER = struct.Struct("<4x5I")  # btf_header: its size, then offset and size of types and strings
_TYPE = struct.Struct("<IHxB4x")  # btf_type: name offset, number of members, kind
_MEMBER = struct.Struct("<III")  # btf_member: name offset, type id, bit offset
_STRUCT, _UNION = 4, 5


class KernelTypes:
    """The kernel's BTF. `offset(structure, member)` returns a member's offset in bytes."""

    def __init__(self) -> None:
        """Raise OSError if the kernel has no BTF."""
        data = _read_btf()
        size, types, length, strings, _ = _HEADER.unpack_from(data)
        self._types = data[size + types : size + types + length]
        self._strings = bytes(data[size + strings :])
        starts, self._struct_starts, self._struct_names = _core.index_btf(self._types)
        self._type_starts = memoryview(starts).cast("I")
        self._offsets: dict[tuple[str, str], int] = {}

    def offset(self, structure: str, member: str) -> int:
        """Return the member's offset in bytes. Raise LookupError if there is no such member."""
        if (structure, member) not in self._offsets:
            self._offsets[structure, member] = self._find_offset(structure, member)
        return self._offsets[structure, member]

    def _find_offset(self, structure: str, member: str) -> int:
        name = self._strings.find(b"\0%s\0" % structure.encode()) + 1
        # Several structs may share one name.
        positions = compress(self._struct_starts, map(name.__eq__, self._struct_names))
        for position in positions if name else ():  # offset 0 is the name of anonymous structs
            if (offset := self._find_member(position, member.encode() + b"\0")) is not None:
                return offset
        raise LookupError(f"{structure}.{member}")

    def _find_member(self, position: int, member: bytes) -> int | None:
        """Return the offset of `member`, a NUL-terminated name, in the type at `position`."""
        _, count, kind = _TYPE.unpack_from(self._types, position)
        for index in range(count if kind & 0x1F in (_STRUCT, _UNION) else 0):
            name, type_id, bits = _MEMBER.unpack_from(self._types, position + 12 + 12 * index)
            # A member without a name is an anonymous struct or union, so search inside it.
            nested_offset = None if name else self._find_member(self._type_starts[type_id], member)
            if self._strings.startswith(member, name) or nested_offset is not None:
                return int((bits & 0xFFFFFF) // 8 + (nested_offset or 0))
        return None


def _read_btf() -> memoryview:
    with open_path(_PATH) as file, suppress(OSError, ValueError):  # possible from Linux 6.16
        return memoryview(mmap.mmap(file.fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ))
    return memoryview(read_file(_PATH))
