"""Read perf maps, the /tmp/perf-PID.map files in which JIT compilers name their code."""

import os
import time
from collections.abc import Callable

from stackpeek import _core
from stackpeek.errors import BadFileError
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.root import Root

Entry = tuple[str, int, int]
"""The name, start address and size of a range of generated code."""

_CHUNK_SIZE = 1 << 22
_MAX_FILE_SIZE = 1 << 31
_MAX_LINES = 1 << 24
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_SAMPLE_SIZE = 256
_CLOCK_SLACK = 2.0


class PerfMapFile:
    """An open perf map, which is read incrementally as it grows and reread if it is rewritten."""

    def __init__(self, file: Descriptor, path: str, warn: Callable[[str], None]) -> None:
        self.file = file
        self._path = path
        self._warn = warn
        self._reset()

    def _reset(self) -> None:
        self._entries = _core.PerfMap()
        self._consumed = self._lines = 0
        self._is_over_limit = False
        self._sample = b""
        self._warned = False

    def lookup(self, addresses: list[int]) -> list[Entry | None]:
        """Read any new lines, and return the entry that covers each address."""
        if self.file.fd >= 0:
            self._read_new_lines()
        return self._entries.lookup(addresses)

    def check_format(self) -> None:
        """Raise BadFileError if no line at the start of a user-named file is a perf map entry."""
        lines = os.pread(self.file.fd, _CHUNK_SIZE, 0).removeprefix(_BYTE_ORDER_MARK).split(b"\n")
        count = sum(1 for line in lines if line.strip())
        if count and _core.PerfMap().add_lines(b"\n".join(lines) + b"\n") >= count:
            raise BadFileError(
                f"{self._path} is not a perf map: no line is START SIZE NAME. Pass the file that "
                "the process wrote, as plain text."
            )

    def last_line(self) -> _core.PerfMap | None:
        """Return a map of just the last line if it lacks a newline, or else an empty map.

        Return None if the file was modified so recently that the line may be half written.
        """
        entries, text = _core.PerfMap(), b"" if self._is_over_limit else self._read_chunk()
        entries.add_lines(text.removeprefix(_BYTE_ORDER_MARK) + b"\n")
        is_fresh = time.time() - os.fstat(self.file.fd).st_mtime < _CLOCK_SLACK
        return None if text and is_fresh else entries

    def finish(self) -> None:
        """Read the remaining lines and close the file. Lookups keep working."""
        if self.file.fd >= 0:
            self._read_new_lines()
            self.file.close()

    def skip_existing_lines(self) -> None:
        """Ignore the file's present content, unless the file is later rewritten."""
        self._reset()
        self._consumed = os.fstat(self.file.fd).st_size
        self._sample = self._read_sample()

    def _read_sample(self) -> bytes:
        """Read the first and last bytes of the part already parsed, to detect a rewrite."""
        file, size = self.file.fd, min(_SAMPLE_SIZE, self._consumed)
        return os.pread(file, size, 0) + os.pread(file, size, self._consumed - size)

    def _read_chunk(self) -> bytes:
        text = os.pread(self.file.fd, _CHUNK_SIZE, self._consumed)
        return text if b"\n" in text else text.replace(b"\r", b"\n")

    def _read_new_lines(self) -> None:
        if self._read_sample() != self._sample:  # Java rewrites the whole file
            self._reset()
        # A last line without a newline is still being written, so it is left for later.
        while not self._is_over_limit and (text := self._read_chunk()):
            end = text.rfind(b"\n") + 1
            self._lines += text.count(b"\n")
            if excess := self._exceeded_limit(len(text) - end):
                # A later line may override an earlier one, so a partial map could give wrong names.
                self._entries, self._is_over_limit = _core.PerfMap(), True
                self._warn(f"{self._path} has {excess}, and is not used.")
            elif not end:
                break
            else:
                self._add(text[:end])
                self._consumed += end
        self._sample = self._read_sample()

    def _exceeded_limit(self, unfinished: int) -> str | None:
        if os.fstat(self.file.fd).st_size > _MAX_FILE_SIZE:
            return f"more than {_MAX_FILE_SIZE >> 30} GiB"
        if unfinished == _CHUNK_SIZE:
            return f"a line of more than {_CHUNK_SIZE >> 20} MiB"
        return f"more than {_MAX_LINES:,} lines" if self._lines > _MAX_LINES else None

    def _add(self, lines: bytes) -> None:
        if self._entries.add_lines(lines.removeprefix(_BYTE_ORDER_MARK)) and not self._warned:
            self._warned = True
            self._warn(f"{self._path} has lines that are not START SIZE NAME; they are skipped.")


class ProcessPerfMap:
    """Finds and reads the /tmp/perf-PID.map of one process, which names its JIT-compiled code.

    The file may not exist yet. Lookups keep working after the process exits.
    """

    def __init__(self, ns_pid: int, started: float, warn: Callable[[str], None]) -> None:
        """`started` is the process's start time, in seconds since the epoch."""
        self.ns_pid = ns_pid
        self.path = f"/tmp/perf-{ns_pid}.map"
        self.unavailable_reason: str | None = f"there is no {self.path}"
        """Why there is no usable map, or None if there is one."""
        self._started = started
        self._head = b""
        self._warn = warn
        self._current: PerfMapFile | None = None

    def reopen(self, root: Root | None) -> None:
        """Open the map under the process's root, if it has appeared or been replaced."""
        if root is None:
            self.unavailable_reason = "the process's root cannot be read"
            return
        try:
            file = root.open(self.path)
        except OSError as error:
            if self._current is None and not isinstance(error, FileNotFoundError):
                self.unavailable_reason = f"{self.path} cannot be opened ({error.strerror})"
            return
        info = os.fstat(file.fd)
        # PIDs are reused, above all in a restarted container, and nobody deletes these files.
        if info.st_mtime < self._started - _CLOCK_SLACK:
            self.unavailable_reason = f"{self.path} is older than the process"
        elif info.st_size > _MAX_FILE_SIZE:
            self.unavailable_reason = f"{self.path} is larger than 2 GiB"
        elif not self._is_current(info):
            self._current, self.unavailable_reason = PerfMapFile(file, self.path, self._warn), None
        self._head = os.pread(file.fd, _SAMPLE_SIZE, 0)

    def after_exec(self, root: Root | None, when: float = 0) -> "ProcessPerfMap":
        """Return the map for the program that the process runs after an exec at time `when`.

        It has the same path and may append to the same file, so the old program's lines are
        skipped.
        """
        successor = ProcessPerfMap(self.ns_pid, self._started, self._warn)
        successor.reopen(root)
        if current := successor._current:
            is_continued = self._head and successor._head.startswith(self._head)
            if is_continued or os.fstat(current.file.fd).st_mtime < when:
                current.skip_existing_lines()
        return successor

    def _is_current(self, info: os.stat_result) -> bool:
        number = self._current.file.fd if self._current else -1
        return number >= 0 and os.path.samestat(info, os.fstat(number))

    def finish(self) -> None:
        """Read the remaining lines and close the file. Lookups keep working."""
        if self._current is not None:
            self._current.finish()

    def lookup(self, addresses: list[int]) -> list[Entry | None]:
        """Return the entry that covers each address, or None where there is none."""
        return self._current.lookup(addresses) if self._current else [None] * len(addresses)
