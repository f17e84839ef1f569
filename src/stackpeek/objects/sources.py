"""Lines of source code, read under the target's root and nowhere else."""

import os
import re
from collections.abc import Callable

from stackpeek.linux.root import Root

_LARGEST = 16 << 20
_CLOCK_TICK = 0.01
_LONGEST_LINE = 1000
_CODING = re.compile(rb"(?:[^\n]*\n)??[ \t\f]*#[^\n]*?coding[:=][ \t]*([-\w.]+)")  # PEP 263


class SourceFiles:
    def __init__(self, root: Root | None, absolute: Callable[[str], str], started: float) -> None:
        """`absolute` makes a path start at the root."""
        self._root = root
        self._absolute = absolute
        self._started = started
        self._newer: set[str] = set()
        self._files: dict[str, tuple[list[bytes], str]] = {}

    def line(self, path: str, number: int) -> str | None:
        if path not in self._files:
            content = self._read(path).removeprefix(b"\xef\xbb\xbf")
            coding = _CODING.match(content)
            self._files[path] = content.splitlines(), coding[1].decode() if coding else "utf-8"
        lines, encoding = self._files[path]
        if not 0 < number <= len(lines):
            return None
        line = lines[number - 1].strip()[:_LONGEST_LINE]
        try:
            return line.decode(encoding, "replace") or None
        except (LookupError, ValueError):
            return line.decode("utf-8", "replace") or None

    def is_newer(self, path: str) -> bool:
        """Whether a file that was read is younger than the process."""
        return path in self._newer

    def _read(self, path: str) -> bytes:
        if self._root is None or path.startswith("<"):
            return b""
        try:
            with self._root.open(self._absolute(path)) as file:
                # Files of /proc have no size. Reading one may block, or tell of us instead.
                size = (info := os.fstat(file.number)).st_size
                if info.st_mtime > self._started + _CLOCK_TICK:
                    self._newer.add(path)
                return os.read(file.number, size) if 0 < size <= _LARGEST else b""
        except OSError:
            return b""
