"""The address spaces that processes had, put together from the kernel's events."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from stackpeek.errors import StackpeekError
from stackpeek.linux.maps import Mapping
from stackpeek.linux.perf import Event
from stackpeek.linux.process import LiveProcess
from stackpeek.linux.root import Root
from stackpeek.objects.context import Context
from stackpeek.objects.object_file import ObjectFile, Shortfall
from stackpeek.objects.spaces import door
from stackpeek.objects.spaces.live import LiveSpace
from stackpeek.objects.spaces.space import VDSO, AddressSpace, Opened
from stackpeek.objects.tables.perf_map import ProcessPerfMap

MOST_ENDED = 4096
MOST_ROOTS = 64
_MOST_FILES = 4096
_MOST_RECORDS = 1 << 14


class _Record(NamedTuple):
    time: int
    mapping: Mapping
    file: Opened | None


class RecordedSpace(AddressSpace):
    has_exited = True

    def __init__(self, pid: int, records: list[_Record], perf_map: ProcessPerfMap | None) -> None:
        """No event tells of an unmapping, so a mapping lasts until a later one covers it."""
        super().__init__(pid)
        self._perf_map = perf_map
        self._opened = {record.mapping.file_key: record.file for record in records}
        mappings: list[Mapping] = []
        for _, new, _ in records:
            mappings = [part for old in mappings for part in _uncovered(old, new)] + [new]
        self._set_mappings(sorted(mappings))

    def _open(self, mappings: list[Mapping]) -> Opened:
        return self._opened[mappings[0].file_key] or Shortfall("unreadable", "it was never opened")

    def path_of(self, mapping: Mapping) -> str:
        return mapping.spellings()[0]

    def perf_map(self) -> ProcessPerfMap | None:
        return self._perf_map


def _uncovered(old: Mapping, new: Mapping) -> list[Mapping]:
    if old.end <= new.start or new.end <= old.start:
        return [old]
    after = old._replace(start=new.end, offset=old.offset + new.end - old.start)
    return [part for part in (old._replace(end=new.start), after) if part.start < part.end]


class _Run:
    """One program in one process: from a fork or an exec to the next exec or the exit."""

    def __init__(self, began: int, root: Root | None, by_exec: bool = False) -> None:
        self.began = began
        self.root = root
        self.by_exec = by_exec
        self.records: list[_Record] = []
        self.perf_map: ProcessPerfMap | None = None
        self.has_ended = False
        self._snapshot: tuple[int, RecordedSpace] | None = None

    def add(self, record: _Record) -> None:
        self.records.append(record)
        if len(self.records) > _MOST_RECORDS:  # a JIT compiler may map without end
            files = [each for each in self.records if each.file is not None]
            self.records = files[-_MOST_RECORDS // 2 :]
        self._snapshot = None

    def space(self, pid: int, at: int | None) -> RecordedSpace:
        records = self.records if at is None else [r for r in self.records if r.time <= at]
        if self._snapshot is None or self._snapshot[0] != len(records):
            self._snapshot = len(records), RecordedSpace(pid, records, self.perf_map)
        return self._snapshot[1]


class History:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._runs: dict[int, list[_Run]] = {}
        self._ended: dict[_Run, int] = {}
        # In each of these, the least recently used comes first.
        self._roots: dict[tuple[object, ...], Root] = {}
        self._files: dict[tuple[object, ...], ObjectFile] = {}

    def spaces(self, pid: int, at: int | None) -> list[RecordedSpace]:
        """The space at that moment. Without one, all of the PID's latest process, latest first."""
        found = []
        for run in reversed(self._runs.get(pid, [])):
            if at is None or run.began <= at:
                found.append(run.space(pid, at))
                if at is not None or not run.by_exec:
                    break
        return found

    def adopt(self, pid: int) -> None:
        """Take in a process that ran before the events began."""
        with suppress(StackpeekError):
            process = LiveProcess(pid)
            live = LiveSpace(process, self._context)
            run = self._begin(pid, _Run(0, self._root_of(process)))
            run.perf_map = ProcessPerfMap(process, self._context.warn)
            for mapping in filter(lambda mapping: mapping.executable, live.mappings):
                known = mapping._replace(name=live.path_of(mapping))
                run.add(_Record(0, known, self._open(process, run, known, time.time_ns())))

    def apply(self, event: Event) -> None:
        run = self._runs.get(event.pid, [None])[-1]
        if event.kind == "lost":
            self._start_over()
        elif event.kind == "fork":
            self._fork(event)
        elif event.kind == "exec":
            process = self._reach(event.pid)
            root = self._root_of(process) or (run.root if run else None)
            self._begin(
                event.pid, _Run(event.time, root, by_exec=True)
            ).perf_map = self._perf_map_of(process)
        elif event.kind == "exit" and run is not None:
            self._end(event.pid, run)
        elif event.mapping is not None:
            self._map(event, event.mapping, run)

    def _fork(self, event: Event) -> None:
        parent = self._runs.get(event.parent, [None])[-1]
        run = self._begin(event.pid, _Run(event.time, parent.root if parent else None))
        run.records = list(parent.records) if parent else []

    def _map(self, event: Event, mapping: Mapping, run: _Run | None) -> None:
        process = self._reach(event.pid)
        if run is None:  # it has come into the cgroup since
            self.adopt(event.pid)
            run = self._runs.get(event.pid, [None])[-1]
            run = run or self._begin(event.pid, _Run(event.time, None))
        if not run.has_ended:
            run.perf_map = run.perf_map or self._perf_map_of(process)
            if run.perf_map and not mapping.has_file:
                run.perf_map.reopen(run.root)
        when = event.time + time.time_ns() - time.monotonic_ns()
        run.add(_Record(event.time, mapping, self._open(process, run, mapping, when)))

    def _begin(self, pid: int, run: _Run) -> _Run:
        if pid in self._runs:
            self._end(pid, self._runs[pid][-1])
        self._runs.setdefault(pid, []).append(run)
        return run

    def _end(self, pid: int, run: _Run) -> None:
        if run.has_ended:
            return
        run.has_ended = True
        if run.perf_map is not None:
            run.perf_map.reopen(run.root)
            run.perf_map.finish()
        self._ended[run] = pid
        if len(self._ended) > MOST_ENDED:
            oldest = next(iter(self._ended))
            owner = self._ended.pop(oldest)
            self._runs[owner].remove(oldest)
            if not self._runs[owner]:
                del self._runs[owner]

    def _start_over(self) -> None:
        """A missed exec or mapping would give wrong names, so what is under way is read anew."""
        self._context.warn("events came faster than they were read; some processes have no names.")
        for pid, runs in list(self._runs.items()):
            if not runs[-1].has_ended:
                runs.pop()
                if not runs:
                    del self._runs[pid]
                self.adopt(pid)

    def _reach(self, pid: int) -> LiveProcess | None:
        with suppress(StackpeekError):
            if os.path.exists(f"/proc/{pid}"):
                return LiveProcess(pid)
        return None

    def _perf_map_of(self, process: LiveProcess | None) -> ProcessPerfMap | None:
        with suppress(StackpeekError):
            return ProcessPerfMap(process, self._context.warn) if process else None
        return None

    def _root_of(self, process: LiveProcess | None) -> Root | None:
        try:
            root = process.open_root() if process else None
        except StackpeekError:
            return None
        if root is None:
            return None
        key = root.identity()
        self._roots[key] = root = self._roots.pop(key, root)
        if len(self._roots) > MOST_ROOTS:
            self._roots.pop(next(iter(self._roots))).close()
        return root

    def _open(
        self, process: LiveProcess | None, run: _Run, mapping: Mapping, when: int
    ) -> Opened | None:
        if not mapping.has_file and mapping.name != VDSO:
            return None
        key = (run.root, mapping.file_key) if mapping.has_file else (mapping.start >> 32 > 0,)
        file: Opened | None = self._files.pop(key, None)
        if not isinstance(file, ObjectFile) or file.binary.changed:
            file = self._open_anew(process, run, mapping, when)
        if isinstance(file, ObjectFile):
            self._files[key] = file
            if len(self._files) > _MOST_FILES:
                del self._files[next(iter(self._files))]
        return file

    def _open_anew(
        self, process: LiveProcess | None, run: _Run, mapping: Mapping, when: int
    ) -> Opened:
        if mapping.name == VDSO:
            if not mapping.start >> 32:
                return Shortfall("unreadable", "the vDSO of a 32-bit process was not kept")
            own = LiveSpace(LiveProcess(os.getpid()), self._context)  # all have the same
            vdso = next((own.file_of(m) for m in own.mappings if m.name == VDSO), None)
            return vdso or Shortfall("unreadable", "the vDSO was not kept")
        file = door.open_recorded(process, run.root, mapping, when, self._context)
        if isinstance(file, Shortfall) and (root := self._root_of(process)) not in (None, run.root):
            run.root = root  # no event tells of a change of root
            file = door.open_recorded(process, root, mapping, when, self._context)
        if isinstance(file, ObjectFile):
            file.secure_debug_files()
        return file
