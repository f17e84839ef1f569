"""Inflating zlib and zstd, piece by piece. What is not as it claims raises ValueError."""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

ZLIB, ZSTD = 1, 2
_LARGEST = 16 << 30
_ANY_RATIO_UP_TO = 64 << 20
_BEST_RATIO = 64  # zlib can reach 1,030 and zstd far more, but debug sections reach about 4
_PIECE = 1 << 18
_CHUNK = 1 << 20


class Compressed(NamedTuple):
    algorithm: int
    data: memoryview
    size: int
    """Once inflated."""

    def check(self) -> None:
        if self.algorithm not in (ZLIB, ZSTD):
            raise ValueError(f"compression type {self.algorithm} is unknown")
        if self.size > min(_LARGEST, _ANY_RATIO_UP_TO + len(self.data) * _BEST_RATIO):
            raise ValueError(f"it claims {self.size} bytes")

    def pieces(self) -> Iterator[memoryview]:
        return (self.data[start : start + _PIECE] for start in range(0, len(self.data), _PIECE))

    def chunks(self, pieces: Iterator[memoryview | bytes]) -> Iterator[bytes]:
        """The content, from `pieces` or copies of them."""
        taken = given = 0

        def counted() -> Iterator[memoryview | bytes]:
            nonlocal taken
            for piece in pieces:
                taken += len(piece)
                yield piece

        for chunk in (_zlib_chunks if self.algorithm == ZLIB else _zstd_chunks)(counted()):
            # A section's own size proves nothing, since holes in a file cost no space.
            if given > _ANY_RATIO_UP_TO + taken * _BEST_RATIO:
                raise ValueError(f"it grows more than {_BEST_RATIO} times")
            if (given := given + len(chunk)) > self.size:
                raise ValueError("it is larger than it claims")
            yield chunk
        if given < self.size:
            raise ValueError("it is smaller than it claims")


def into_memory(source: Compressed) -> memoryview:
    output = mmap.mmap(-1, max(source.size, 1), mmap.MAP_PRIVATE)
    with suppress(OSError):  # page faults would cost a third as much as inflating
        output.madvise(mmap.MADV_HUGEPAGE)
    for chunk in source.chunks(source.pieces()):
        output.write(chunk)
    return memoryview(output)[: source.size]


def _zlib_chunks(pieces: Iterator[memoryview | bytes]) -> Iterator[bytes]:
    from isal import igzip_lib

    stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        while not stream.eof:
            piece = next(pieces, None) if stream.needs_input else b""
            if piece is None:
                break
            yield stream.decompress(piece, _CHUNK)
    except igzip_lib.IsalError as error:  # type: ignore[misc]  # its stub says it is an instance
        raise ValueError(error) from None


def _zstd_chunks(pieces: Iterator[memoryview | bytes]) -> Iterator[bytes]:
    import zstandard

    file: Any = SimpleNamespace(read=lambda _: bytes(next(pieces, b"")))
    # lld compresses a section in pieces, each a frame of its own.
    stream = zstandard.ZstdDecompressor().stream_reader(file, _PIECE, read_across_frames=True)
    try:
        yield from iter(lambda: stream.read(_CHUNK), b"")
    except zstandard.ZstdError as error:
        raise ValueError(error) from None
