"""The perf map in which a process's JIT compiler names its code."""

import os
import time
from collections.abc import Callable

from stackpeek import _core
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.process import LiveProcess
from stackpeek.linux.root import Root

_CHUNK = 1 << 22
_LARGEST = 1 << 31
_SAMPLE = 256
_CLOCK_SLACK = 2.0


class LivePerfMap:
    """Follows the file as it grows or is rewritten, and keeps it past the process's exit."""

    def __init__(self, process: LiveProcess, warn: Callable[[str], None]) -> None:
        self.path = f"/tmp/perf-{process.ns_pid}.map"
        self.absence: str | None = f"there is no {self.path}"
        self._started = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + process.start_time()
        self._warn = warn
        self._file: Descriptor | None = None
        self._reset()

    def _reset(self) -> None:
        self._entries = _core.PerfMap()
        self._consumed = 0
        self._sample = b""
        self._warned = False

    def reopen(self, root: Root | None) -> None:
        if root is None:
            self.absence = "the process's root cannot be read"
            return
        try:
            file = root.open(self.path)
        except OSError as error:
            if self._file is None and not isinstance(error, FileNotFoundError):
                self.absence = f"{self.path} cannot be opened ({error.strerror})"
            return
        info = os.fstat(file.number)
        # PIDs repeat, in a restarted container above all, and nobody deletes these files.
        if info.st_mtime < self._started - _CLOCK_SLACK:
            self.absence = f"{self.path} is older than the process"
        elif info.st_size > _LARGEST:
            self.absence = f"{self.path} is larger than 2 GiB"
        elif self._file is None or not os.path.samestat(info, os.fstat(self._file.number)):
            self._file, self.absence = file, None
            self._reset()

    def lookup(self, addresses: list[int]) -> list[tuple[str, int, int] | None]:
        if self._file is not None:
            self._catch_up(self._file.number)
        return self._entries.lookup(addresses)

    def _read_sample(self, file: int) -> bytes:
        size = min(_SAMPLE, self._consumed)
        return os.pread(file, size, 0) + os.pread(file, size, self._consumed - size)

    def _catch_up(self, file: int) -> None:
        if self._read_sample(file) != self._sample:  # Java writes the whole file anew
            self._reset()
        rejected = 0
        # A last line without its newline is still being written, and waits.
        while self._consumed < _LARGEST and (
            end := (text := os.pread(file, _CHUNK, self._consumed)).rfind(b"\n") + 1
        ):
            rejected += self._entries.add_lines(memoryview(text)[:end])
            self._consumed += end
        self._sample = self._read_sample(file)
        if rejected and not self._warned:
            self._warned = True
            self._warn(f"{self.path} has lines that are not START SIZE NAME; they are skipped.")
