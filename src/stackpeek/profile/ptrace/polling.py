"""Detect forks, execs and new mappings by polling /proc, without perf events."""

import os
import time
from contextlib import suppress

from stackpeek import _core
from stackpeek.address_space.process_view import ProcessView
from stackpeek.errors import StackpeekError
from stackpeek.linux import own_processes
from stackpeek.linux.code_mappings import CodeMappings
from stackpeek.linux.descriptor import open_path
from stackpeek.linux.maps import Mapping, parse_maps
from stackpeek.linux.perf import TaskEvent
from stackpeek.linux.process import LiveProcess

# A process that has unloaded a library is expected to unload more for this many seconds.
_UNLOADING_SECONDS = 2.0
_ENTRY_FRAME_SIZE = 16  # the entry point pops argc, so its frame reaches above the stack's start


class PolledProcess:
    """A process whose execs and new code mappings are found by rereading /proc/PID/maps."""

    def __init__(self, pid: int) -> None:
        """Raise StackpeekError if the process has exited or may not be read."""
        self.process = LiveProcess(pid)
        self.memory = self.process.open_memory()
        self.exec_count = 0
        self._unloading_until = 0.0
        self._by_line: dict[bytes, Mapping] = {}
        self._load_code(self._parse(self.process.read_maps()))

    def _load_code(self, mappings: list[Mapping]) -> None:
        stack = next((mapping for mapping in mappings if mapping.name == "[stack]"), mappings[0])
        # Copying the environment with each sample would only prolong the stop.
        frames_end = self.process.stack_start() + _ENTRY_FRAME_SIZE
        self.stack_top = (frames_end if stack.start < frames_end < stack.end else stack.end) - 1
        """The last address that the main thread's frames can have."""
        self.code = CodeMappings(self.process, mappings)
        self._create_copier(mappings)

    def _parse(self, text: bytes) -> list[Mapping]:
        """Parse only the lines that are new. A busy process changes a few of thousands."""
        known, lines = self._by_line, text.split(b"\n")[:-1]
        self._by_line = {line: known.get(line) or parse_maps(line + b"\n")[0] for line in lines}
        self._maps_text = text
        return list(self._by_line.values())

    def _create_copier(self, mappings: list[Mapping]) -> None:
        ends = sorted({self.stack_top + 1, *(mapping.end for mapping in mappings)})
        self.copier = _core.Copier(self.memory.file.fd, ends, self.code.native)

    @property
    def is_unloading(self) -> bool:
        """Whether a library was unloaded recently. Each sample then comes with its own map."""
        return time.monotonic() < self._unloading_until

    def has_changed_program(self) -> bool:
        """Return whether the process has called exec, or exited, since the last poll.

        An open /proc/PID/mem stays with the old address space, so reads from it then fail.
        """
        return not self.memory.read(self.stack_top, 1)

    def poll(self, text: bytes | None = None) -> None:
        """Follow an exec, and load `text` as the memory map, or by default the current one.

        Raise StackpeekError once the process has exited.
        """
        if self.has_changed_program():
            self.memory = self.process.open_memory()
            self.exec_count += 1
            self._load_code(self._parse(self.process.read_maps()))
            return
        text, is_usable = text or self.process.read_maps(), self.code.is_usable()
        if text == self._maps_text and is_usable:
            return
        mappings, previous = self._parse(text), self.code.mappings
        if is_usable and previous == [mapping for mapping in mappings if mapping.executable]:
            self._create_copier(mappings)
            return
        self._load_code(mappings)
        if any(mapping.has_file for mapping in set(previous).difference(self.code.mappings)):
            self._unloading_until = time.monotonic() + _UNLOADING_SECONDS

    def mapping_events(self, mappings: list[Mapping]) -> list[TaskEvent]:
        """Return the events that perf would have reported for these new mappings."""
        if not mappings:
            return []
        view, pid, now = (
            ProcessView(self.process, None, True),
            self.process.pid,
            time.monotonic_ns(),
        )
        renamed = (mapping._replace(name=view.mapped_path(mapping)) for mapping in mappings)
        return [TaskEvent(now, "map", pid, mapping=mapping) for mapping in renamed]

    def children(self, tids: list[int]) -> list[int]:
        """Return the PIDs of the child processes of these threads."""
        pids: list[int] = []
        for tid in tids:
            with suppress(StackpeekError):
                pids += map(int, (self.process.read_thread_file(tid, "children") or b"").split())
        return pids


class ForkDetector:
    """Detects with one read that a thread or process was created anywhere on the machine.

    The last field of /proc/loadavg is the most recently allocated PID.
    """

    def __init__(self) -> None:
        self._loadavg = open_path("/proc/loadavg")
        self._last_pid = 0

    @property
    def fast_loop_check(self) -> tuple[int, str] | None:
        """The descriptor of /proc/loadavg, and the text that it ends with until the next fork.

        The C++ sampling loop uses them to detect forks. None if the last PID is unknown.
        """
        return (self._loadavg.fd, f" {self._last_pid}\n") if self._last_pid else None

    def poll(self) -> bool:
        """Return whether a thread or process may have been created since the last poll."""
        previous = self._last_pid
        self._last_pid = int(os.pread(self._loadavg.fd, 128, 0).split()[4])
        # A container's emulated /proc/loadavg may always show 0.
        return previous != self._last_pid or not previous


def all_pids() -> set[int]:
    """Return the PIDs of all visible processes except stackpeek's own."""
    with open_path("/proc") as directory:
        pids = {int(name) for name in os.listdir(directory.fd) if name.isdigit()}
    return pids - own_processes.pids()
