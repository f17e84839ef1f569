"""Recognize a file that is compressed as a whole, and open it as a stream of decompressed bytes."""

import os
from collections.abc import Callable
from io import BufferedIOBase
from typing import BinaryIO

from stackpeek.linux.descriptor import Descriptor

_COMPRESSION_BY_MAGIC = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ": "xz",
    b"\x04\x22\x4d\x18": "lz4",
    b"BZh": "bzip2",
}

Decompressor = tuple[BufferedIOBase | BinaryIO, tuple[type[Exception], ...]]
"""A stream of decompressed bytes, and the exceptions that it raises for corrupt input."""


def _open_gzip(source: BinaryIO) -> Decompressor:
    import gzip
    import zlib

    return gzip.GzipFile(fileobj=source), (gzip.BadGzipFile, zlib.error)


def _open_zstd(source: BinaryIO) -> Decompressor:
    import zstandard

    decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
    return decompressor.stream_reader(source, read_across_frames=True), (zstandard.ZstdError,)


def _open_xz(source: BinaryIO) -> Decompressor:
    import lzma

    return lzma.LZMAFile(source), (lzma.LZMAError,)


def _open_lz4(source: BinaryIO) -> Decompressor:
    import lz4.frame  # type: ignore[import-untyped]

    return lz4.frame.LZ4FrameFile(source), (RuntimeError,)


def _open_bzip2(source: BinaryIO) -> Decompressor:
    import bz2

    return bz2.BZ2File(source), ()  # it reports corrupt input as an OSError without an errno


DECOMPRESSORS: dict[str, Callable[[BinaryIO], Decompressor]] = {
    "lz4": _open_lz4,
    "bzip2": _open_bzip2,
    "gzip": _open_gzip,
    "zstd": _open_zstd,
    "xz": _open_xz,
}
"""For each method, the function that opens a stream. It raises ImportError if Python lacks it."""


def find_compression(file: Descriptor) -> str | None:
    """Return the method that a file is compressed with, or None."""
    start = os.pread(file.fd, 8, 0)
    return next((m for magic, m in _COMPRESSION_BY_MAGIC.items() if start.startswith(magic)), None)
