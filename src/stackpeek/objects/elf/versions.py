"""Which of a name's versions the dynamic linker gives to a program that asks for none."""

import struct

from stackpeek.objects.elf.headers import Elf

_HIDDEN = 0x8000


def default_addresses(elf: Elf, name: bytes) -> set[int]:
    """Where the exported `name` lies, without the versions that are kept for old programs."""
    sections = [elf.section(each) for each in (".dynsym", ".dynstr", ".gnu.version")]
    symbols, strings, versions = (elf.read(s.offset, s.size) if s else b"" for s in sections)
    entry = struct.Struct("<I4xQ8x" if elf.is_64_bit else "<II8x")
    count = min(len(symbols) // entry.size, len(versions) // 2)
    return {
        address
        for (start, address), (version,) in zip(
            entry.iter_unpack(symbols[: count * entry.size]),
            struct.iter_unpack("<H", versions[: count * 2]),
            strict=True,
        )
        if not version & _HIDDEN and strings[start : start + len(name) + 1] == name + b"\0"
    }
