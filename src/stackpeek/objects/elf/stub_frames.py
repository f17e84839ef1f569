"""Unwind information for PLT stubs, which of all linkers only GNU's write, and only for x86.

A stub has no frame, so without this the frame pointer would lead past its caller.
"""

import struct
from typing import NamedTuple

from stackpeek.objects.elf.headers import Elf


class _Call(NamedTuple):
    """The state just after a call, in DWARF's terms."""

    return_register: int
    instructions: bytes
    header: int
    """The bytes at the start of .plt, which push for the dynamic linker."""


_CALLS = {
    62: _Call(16, bytes([0x0C, 7, 8, 0x80 + 16, 1]), 16),  # the frame ends at rsp + 8
    183: _Call(30, bytes([0x0C, 31, 0]), 32),  # it ends at sp, and x30 leads back
}


def debug_frame(elf: Elf) -> bytes:
    """As that section would have it. Empty if there are no stubs."""
    call = _CALLS.get(elf.machine) if elf.is_64_bit else None
    if call is None or not elf.stub_sections:
        return b""
    common = struct.pack("<iBxBBB", -1, 1, 1, -8 & 0x7F, call.return_register) + call.instructions
    records = [common]
    for section in elf.stub_sections:
        header = min(call.header * (section.name == ".plt"), section.size)
        start = (section.address + header) % 2**64
        records.append(struct.pack("<IQQ", 0, start, section.size - header))
    return b"".join(struct.pack("<I", len(record)) + record for record in records)
