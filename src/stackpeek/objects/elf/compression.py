"""The content of sections, which may be compressed with zlib, zstd or xz."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import suppress

from stackpeek.errors import BadFileError
from stackpeek.objects.elf.headers import SHF_COMPRESSED, Elf, Section

_ZLIB, _ZSTD = 1, 2
_LARGEST_SECTION = 16 << 30
_LARGEST_XZ = 256 << 20
_ANY_RATIO_UP_TO = 64 << 20
_BEST_RATIO = 64  # zlib can reach 1,030 and zstd far more, but debug sections reach about 4
_CHUNK = 1 << 18
_WORTH_A_THREAD = 1 << 19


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
            algorithm, size = _ZLIB, header.unpack_from(data)[0]
        return _inflate(algorithm, data[header.size :], size)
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
    """Like `read_section` for each, with the largest inflated beside the others."""
    names = sorted(sections, key=lambda name: sections[name].size)
    compressed = [name for name in names if is_compressed(sections[name])]
    results: dict[str, memoryview] = {}

    def read_ahead() -> None:
        with suppress(BadFileError):  # the loop below meets it again, in the caller's thread
            results[compressed[-1]] = read_section(elf, sections[compressed[-1]])

    worker = None
    if sum(sections[name].size for name in compressed[:-1]) > _WORTH_A_THREAD:
        import threading

        worker = threading.Thread(target=read_ahead, daemon=True)
        try:
            worker.start()
        except RuntimeError:  # at a limit on tasks
            worker = None
    for name in names:
        if worker is not None and name == compressed[-1]:
            worker.join()
        if name not in results:
            results[name] = read_section(elf, sections[name])
    return results


class _Source:
    def __init__(self, data: memoryview) -> None:
        self._data = data
        self.position = 0

    def read(self, size: int) -> bytes:
        piece = bytes(self._data[self.position : self.position + size])
        self.position += len(piece)
        return piece


def _inflate(algorithm: int, data: memoryview, size: int) -> memoryview:
    if algorithm not in (_ZLIB, _ZSTD):
        raise ValueError(f"compression type {algorithm} is unknown")
    if size > min(_LARGEST_SECTION, _ANY_RATIO_UP_TO + len(data) * _BEST_RATIO):
        raise ValueError(f"it claims {size} bytes")
    output = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    with suppress(OSError):  # page faults would cost a third as much as inflating
        output.madvise(mmap.MADV_HUGEPAGE)
    source = _Source(data)
    for chunk in (_zlib_chunks if algorithm == _ZLIB else _zstd_chunks)(source):
        # A section's own size proves nothing, since holes in a file cost no space.
        if output.tell() > _ANY_RATIO_UP_TO + source.position * _BEST_RATIO:
            raise ValueError(f"it grows more than {_BEST_RATIO} times")
        if output.tell() + len(chunk) > size:
            raise ValueError("it is larger than it claims")
        output.write(chunk)
    if output.tell() != size:
        raise ValueError("it is smaller than it claims")
    return memoryview(output)[:size]


def _zlib_chunks(source: _Source) -> Iterator[bytes]:
    from isal import igzip_lib

    stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        while not stream.eof:
            piece = source.read(_CHUNK if stream.needs_input else 0)
            if stream.needs_input and not piece:
                return
            yield stream.decompress(piece, 4 * _CHUNK)
    except igzip_lib.IsalError as error:  # type: ignore[misc]  # its stub says it is an instance
        raise ValueError(error) from None


def _zstd_chunks(source: _Source) -> Iterator[bytes]:
    import zstandard

    # lld compresses a section in pieces, each a frame of its own.
    stream = zstandard.ZstdDecompressor().stream_reader(
        source,  # type: ignore[arg-type]  # it needs only `read`
        read_across_frames=True,
    )
    try:
        yield from iter(lambda: stream.read(4 * _CHUNK), b"")
    except zstandard.ZstdError as error:
        raise ValueError(error) from None
