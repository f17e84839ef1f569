"""The files that `report` reads, of which "-" is standard input."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

from stackpeek.formats.text_files import UTF16_MARKS

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_GZIP = b"\x1f\x8b"
_START = 1 << 16


class _Resumed(io.RawIOBase):
    """A pipe whose start has been read already."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        return self._start.readinto(buffer) or os.readv(self._rest.fileno(), [buffer])

    def close(self) -> None:
        self._rest.close()
        super().close()


class Input:
    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == "-" else path
        self._path = path
        self._start: bytes | None = None
        self._pipe: _Resumed | None = None

    def _open(self) -> BinaryIO:
        is_standard = self._path == "-"
        return open(0 if is_standard else self._path, "rb", buffering=0, closefd=not is_standard)

    def _first_bytes(self) -> bytes:
        if self._start is None:
            file, start = self._open(), b""
            while len(start) < _START and (more := file.read(_START - len(start))):
                start += more
            self._start = start
            if self._path != "-" and file.seekable():  # there may be thousands
                file.close()
            else:
                self._pipe = _Resumed(start, file)
        return self._start

    def start(self) -> bytes:
        """Inflated, and empty where it cannot be read."""
        with suppress(OSError, zlib.error):
            start = self._first_bytes()
            return zlib.decompressobj(31).decompress(start, _START) if start[:2] == _GZIP else start
        return b""

    def binary(self) -> BinaryIO:
        return io.BufferedReader(self._pipe, _START) if self._pipe else self._open()

    @contextmanager
    def text(self) -> Iterator[io.TextIOBase]:
        is_packed = self._first_bytes().startswith(_GZIP)
        encoding = "utf-16" if self.start().startswith(UTF16_MARKS) else "utf-8-sig"
        self._start = b""
        with self.binary() as raw:
            content = gzip.GzipFile(fileobj=raw) if is_packed else raw
            with io.TextIOWrapper(content, encoding, "replace") as text:
                yield text
