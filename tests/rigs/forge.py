"""ELF files and cores written byte by byte, with headers that may claim anything."""

import struct
from typing import NamedTuple

LOAD, DYNAMIC, NOTE = 1, 2, 4
PROGBITS, SYMTAB, STRTAB, RELA, DYNSYM = 1, 2, 3, 4, 11
CODE = 0x1000
"""Where the code of a forged library starts."""


class Section(NamedTuple):
    name: str
    data: bytes = b""
    type: int = PROGBITS
    flags: int = 0
    address: int = 0
    link: int = 0
    size: int | None = None
    offset: int | None = None


class Segment(NamedTuple):
    type: int
    address: int
    data: bytes = b""
    flags: int = 6
    memory_size: int | None = None
    size: int | None = None
    offset: int | None = None


def _or(claimed, real):
    return real if claimed is None else claimed


def elf(sections=(), segments=(), kind=3, machine=62):
    """The first of `sections` has the number 1. Equal contents are written once."""
    names = b"\0" + b"".join(dict.fromkeys(s.name.encode() + b"\0" for s in sections))
    sections = [Section("", type=0), *sections, Section("", names, STRTAB)]
    start = 64 + 56 * len(segments) + 64 * len(sections)
    body, offsets = bytearray(), {}

    def place(part):
        if part.data not in offsets:
            offsets[part.data] = start + len(body)
            body.extend(part.data + bytes(-len(part.data) % 8))
        return _or(part.offset, offsets[part.data]), _or(part.size, len(part.data))

    rows = []
    for each in segments:
        offset, size = place(each)
        extent = _or(each.memory_size, size)
        fields = each.type, each.flags, offset, each.address, size, extent, 4
        rows.append(struct.pack("<IIQQ8xQQQ", *fields))
    for each in sections:
        fields = names.find(b"\0%s\0" % each.name.encode()) + 1, each.type, each.flags, each.address
        info = len(segments) if each.type == 0 else 0  # a core's count, if it exceeds 16 bits
        rows.append(struct.pack("<IIQQQQII16x", *fields, *place(each), each.link, info))
    header = struct.pack(
        "<7s9xHHI8xQQ4x6H",
        *(b"\x7fELF\2\1\1", kind, machine, 1, 64, 64 + 56 * len(segments), 64),
        *(56, min(len(segments), 0xFFFF), 64, len(sections), len(sections) - 1),
    )
    return header + b"".join(rows) + body


def library(*sections, segments=(), size=0x1000):
    """One with `size` bytes of code at CODE."""
    return elf(sections, [Segment(LOAD, CODE, flags=5, memory_size=size), *segments])


def symbol(name, address, size):
    """A function, whose name is an offset in the strings."""
    return struct.pack("<IBxHQQ", name, 0x12, 0xFEFF, address, size)


def note(kind, content, owner=b"CORE\0"):
    padded = (part + bytes(-len(part) % 4) for part in (owner, content))
    return struct.pack("<III", len(owner), len(content), kind) + b"".join(padded)


def thread_note(tid, pc=0, stack_pointer=0, frame_pointer=0):
    """NT_PRSTATUS of x86-64, outside any system call."""
    registers = [0] * 27
    registers[4], registers[15] = frame_pointer, 2**64 - 1
    registers[16], registers[19] = pc, stack_pointer
    return note(1, struct.pack("<32xI76x27Q8x", tid, *registers))


def files_note(*parts, page=4096):
    """Each is (start, end, offset in pages, path)."""
    spans = b"".join(struct.pack("<3Q", *part[:3]) for part in parts)
    paths = b"".join(str(part[3]).encode() + b"\0" for part in parts)
    return note(0x46494C45, struct.pack("<QQ", len(parts), page) + spans + paths)


def core(notes, *segments, machine=62):
    return elf((), [Segment(NOTE, 0, notes), *segments], kind=4, machine=machine)


def uleb(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + uleb(number >> 7)


def record(content):
    """Of DWARF, after its length."""
    return struct.pack("<I", len(content)) + content


def words(*numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)
