"""The content of sections, which may be compressed with zlib, zstd or xz."""

import struct
from functools import partial

from stackpeek.errors import BadFileError
from stackpeek.objects.elf import inflate
from stackpeek.objects.elf.headers import SHF_COMPRESSED, Elf, Section

_LARGEST_XZ = 256 << 20
_WORTH_A_THREAD = 1 << 19
_WORTH_THE_DISK = 8 << 20


def find_debug_section(elf: Elf, name: str) -> Section | None:
    """`name` comes without ".debug_". Older toolchains rename what they compress."""
    return elf.section(f".debug_{name}") or elf.section(f".zdebug_{name}")


def is_compressed(section: Section) -> bool:
    return bool(section.flags & SHF_COMPRESSED) or section.name.startswith(".zdebug_")


def read_section(elf: Elf, section: Section) -> memoryview:
    data = elf.exactly(section.offset, section.size)
    if not is_compressed(section):
        return data
    try:
        if section.flags & SHF_COMPRESSED:
            header = struct.Struct("<I4xQ8x" if elf.is_64_bit else "<II4x")
            algorithm, size = header.unpack_from(data)
        else:
            header = struct.Struct(">4xQ")
            algorithm, size = inflate.ZLIB, header.unpack_from(data)[0]
        return _inflate(inflate.Compressed(algorithm, data[header.size :], size))
    except (struct.error, ValueError, OSError) as error:
        raise BadFileError(f"has a section {section.name} that does not inflate: {error}") from None


def read_xz_section(elf: Elf, section: Section) -> memoryview:
    try:
        import lzma
    except ImportError:
        raise BadFileError(f"has a section {section.name}, but this Python has no lzma") from None
    stream = lzma.LZMADecompressor(memlimit=_LARGEST_XZ)
    try:
        content = stream.decompress(elf.exactly(section.offset, section.size), _LARGEST_XZ)
    except lzma.LZMAError as error:
        raise BadFileError(f"has a section {section.name} that does not inflate: {error}") from None
    if not stream.eof:
        raise BadFileError(f"has a section {section.name} that is cut short or too large")
    return memoryview(content)


def read_sections(elf: Elf, sections: dict[str, Section]) -> dict[str, memoryview]:
    """Like `read_section` for each, with large ones inflated side by side."""
    names = sorted(sections, key=lambda name: sections[name].size, reverse=True)
    ordered, read = [sections[name] for name in names], partial(read_section, elf)
    if sum([section.size for section in ordered if is_compressed(section)][1:]) < _WORTH_A_THREAD:
        return dict(zip(names, map(read, ordered), strict=True))
    from stackpeek.objects.threads import map_in_threads

    return dict(zip(names, map_in_threads(read, ordered), strict=True))


def _inflate(source: inflate.Compressed) -> memoryview:
    source.check()
    if source.size >= _WORTH_THE_DISK:
        from stackpeek.objects.elf.cached_sections import through_cache

        if content := through_cache(source):
            return content
    return inflate.into_memory(source)
