"""Read lines of a process's source code, to show them beside its stack frames.

For Cython, this also opens an extension module and the C file that it was compiled from. Files are
opened only under that process's root directory.
"""

import os
import re
from collections.abc import Callable

from stackpeek.errors import BadFileError
from stackpeek.linux.root import Root
from stackpeek.model.frame import Frame
from stackpeek.objects.elf.binary import FileBinary, map_file

_MAX_FILE_SIZE = 16 << 20
_MAX_COMPILED_SOURCE_SIZE = 64 << 20
_CLOCK_TICK = 0.01
_INSTALL_SECONDS = 10  # an installer writes the files of a package in any order
_MAX_LINE_LENGTH = 1000
_CODING = rb"(?:[^\n]*\n)??[ \t\f]*#[^\n]*?coding[:=][ \t]*([-\w.]+)"  # PEP 263


class SourceFiles:
    """Reads lines from the source files of one process, and caches the files."""

    def __init__(self, root: Root | None, absolute: Callable[[str], str], started: float) -> None:
        """`absolute` resolves a path for the process, and `started` is its start time."""
        self._root = root
        self._absolute = absolute
        self._started = started
        self._modified_since_start: set[str] = set()
        self._files: dict[str, tuple[list[bytes], str]] = {}
        self._frames: dict[Frame, Frame] = {}

    def line(self, path: str, number: int) -> str | None:
        """Return the stripped text of a line, counted from 1, or None if it is missing or blank."""
        lines = self.raw_lines(path)
        encoding = self._files[path][1]
        if not 0 < number <= len(lines):
            return None
        line = lines[number - 1].strip()[:_MAX_LINE_LENGTH]
        try:
            return line.decode(encoding, "replace") or None
        except (LookupError, ValueError):
            return line.decode("utf-8", "replace") or None

    def add_line(self, frame: Frame) -> Frame:
        """Return a Python frame with its source line, and any other frame unchanged."""
        if frame.kind != "python" or frame.file is None or frame.line is None:
            return frame
        if frame not in self._frames:
            self._frames[frame] = frame._replace(source=self.line(frame.file, frame.line))
        return self._frames[frame]

    def raw_lines(self, path: str) -> list[bytes]:
        """Return all lines of a file, undecoded and with their indentation. [] if it is missing."""
        if path not in self._files:
            content = self._read(path).removeprefix(b"\xef\xbb\xbf")
            lines = content.splitlines()
            coding = re.match(_CODING, content) if b"coding" in b"".join(lines[:2]) else None
            self._files[path] = lines, coding[1].decode() if coding else "utf-8"
        return self._files[path][0]

    def is_newer(self, path: str) -> bool:
        """Return whether a file that has been read was modified after the process started."""
        return path in self._modified_since_start

    def open_binary(self, path: str, build_id: str | None) -> tuple[FileBinary, float] | None:
        """Return a loaded library and its mtime, or None if it is unreadable or was replaced."""
        if self._root is None:
            return None
        try:
            with self._root.open(path) as file:
                info = os.fstat(file.fd)
                binary = FileBinary(map_file(file, info.st_size))
        except (OSError, BadFileError):
            return None
        is_old = info.st_mtime <= self._started + _CLOCK_TICK
        is_loaded = binary.elf.build_id == build_id and (build_id or is_old)
        return (binary, info.st_mtime) if is_loaded else None

    def read_compiled_source(self, path: str, library_mtime: float) -> bytes:
        """Return a library's source file, or b"" if that is newer than the library."""
        if self._root is None:
            return b""
        try:
            with self._root.open(self._absolute(path)) as file:
                info = os.fstat(file.fd)
                is_current = info.st_mtime <= library_mtime + _INSTALL_SECONDS
                is_usable = is_current and info.st_size <= _MAX_COMPILED_SOURCE_SIZE
                return os.read(file.fd, info.st_size) if is_usable else b""
        except OSError:
            return b""

    def _read(self, path: str) -> bytes:
        if self._root is None or path.startswith("<"):
            return b""
        try:
            with self._root.open(self._absolute(path)) as file:
                # Files in /proc have size 0 and are not read: they may block, or describe our own
                # process.
                size = (info := os.fstat(file.fd)).st_size
                if info.st_mtime > self._started + _CLOCK_TICK:
                    self._modified_since_start.add(path)
                return os.read(file.fd, size) if 0 < size <= _MAX_FILE_SIZE else b""
        except OSError:
            return b""
