"""Store the mappings that perf events reported for a process, and rebuild its address space.

The mappings are stored per run (`ProcessRun`), which lasts from a fork or exec to the next exec or
the exit. The functions at the end select the address spaces that apply to a PID, which may have
been reused. Times are in nanoseconds of CLOCK_MONOTONIC.
"""

import time
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from stackpeek.address_space.jit import JitCode, SampledJitCode
from stackpeek.address_space.live import LiveSpace
from stackpeek.address_space.space import AddressSpace, OpenResult
from stackpeek.linux.maps import Mapping
from stackpeek.linux.root import Root
from stackpeek.model.process import Container
from stackpeek.objects.object_file import MissCause, ObjectFile
from stackpeek.objects.tables.perf_map import ProcessPerfMap

_MAX_RECORDS = 1 << 14
_STILL_RUNNING = 1 << 64
_START_TIME_TOLERANCE = 10**9


class RecordedMapping(NamedTuple):
    """An executable mapping, the time it was made, and its file (None for anonymous memory)."""

    time: int
    mapping: Mapping
    file: OpenResult | None


class RecordedSpace(AddressSpace):
    """An address space that is rebuilt from recorded mappings, without access to the process.

    perf does not report munmap, so a mapping lasts until a later one overlaps it.
    """

    has_exited = True

    def __init__(
        self,
        pid: int,
        records: list[RecordedMapping],
        perf_map: ProcessPerfMap | None,
        jit: SampledJitCode | None = None,
    ) -> None:
        super().__init__(pid)
        self._jit = jit or SampledJitCode(pid, 0)
        self._perf_map = perf_map
        self._opened = {record.mapping.file_key: record.file for record in records}
        mappings: list[Mapping] = []
        for _, new, _ in records:
            first = bisect_right(mappings, new.start, key=lambda mapping: mapping.end)
            last = bisect_left(mappings, new.end, key=lambda mapping: mapping.start)
            parts = [part for old in mappings[first:last] for part in _subtract(old, new)]
            mappings[first:last] = sorted([*parts, new])
        self._set_mappings(mappings)

    def _open(self, mappings: list[Mapping]) -> OpenResult:
        return self._opened[mappings[0].file_key] or MissCause(
            "unreadable", "the file was not opened"
        )

    def mapped_path(self, mapping: Mapping) -> str:
        return mapping.possible_paths()[0]

    def perf_map(self) -> ProcessPerfMap | None:
        return self._perf_map

    def jit_code(self) -> JitCode:
        return self._jit

    def loads(self) -> list[tuple[ObjectFile, int]]:
        """Return each loaded file with its bias, computed from code since data is not recorded."""
        regions = (region for mapping in self.mappings for region in self.regions(mapping))
        found = (
            (file, bias)
            for start, _, file, bias in regions
            if (load := file.elf.load_at(start - bias)) and load.executable
        )
        return list(dict.fromkeys(found))


def _subtract(old: Mapping, new: Mapping) -> list[Mapping]:
    """Return the parts of `old` that `new` does not overlap."""
    if old.end <= new.start or new.end <= old.start:
        return [old]
    after = old._replace(start=new.end, offset=old.offset + new.end - old.start)
    return [part for part in (old._replace(end=new.start), after) if part.start < part.end]


class ProcessRun:
    """The recorded mappings of a process from a fork or exec to its next exec or its exit."""

    def __init__(self, pid: int, start_time: int, root: Root | None) -> None:
        self.pid = pid
        self.start_time = start_time
        self.end_time = _STILL_RUNNING
        self.process_first_seen = start_time
        """The start of the process's first recorded run. It tells reuses of a PID apart."""
        self.is_truncated = False
        """Whether recording stopped at `end_time` while the process kept running."""
        self.root = root
        self.exec_time = 0.0
        """No later than the exec of its program, in seconds since the epoch. Forks inherit it."""
        self.container: Container | None = None
        """Set by api/process_labels.py, and inherited until an exec under another root."""
        self.is_container_known = False
        self.rank: int | None = None
        """Set by api/process_labels.py, and inherited until an exec."""
        self.threads = {pid}
        self.records: list[RecordedMapping] = []
        self.perf_map: ProcessPerfMap | None = None
        self.jit = SampledJitCode(pid, start_time)
        self._snapshot: tuple[int, RecordedSpace] | None = None

    def inherit(self, parent: "ProcessRun") -> None:
        """Take over what a process shares with the one that forked it."""
        self.exec_time, self.rank = parent.exec_time, parent.rank
        self.inherit_container(parent)

    def inherit_container(self, earlier: "ProcessRun") -> None:
        """Take over the container of a parent or of the previous program, under the same root."""
        if self.root is earlier.root:
            self.container, self.is_container_known = earlier.container, earlier.is_container_known

    def add(self, record: RecordedMapping) -> None:
        """Append a mapping. If there are too many, keep only the latest that have a file."""
        self.records.append(record)
        self.jit.add_records([record])
        if len(self.records) > _MAX_RECORDS:  # a JIT compiler may keep mapping memory
            files = [kept for kept in self.records if kept.file is not None]
            self.records = files[-_MAX_RECORDS // 2 :]
        self._snapshot = None

    def space(self, at: int | None) -> RecordedSpace:
        """Return the address space as it was at time `at`, or the latest one if `at` is None."""
        records = self.records if at is None else [r for r in self.records if r.time <= at]
        if self._snapshot is None or self._snapshot[0] != len(records):
            self._snapshot = len(records), RecordedSpace(self.pid, records, self.perf_map, self.jit)
        return self._snapshot[1]


def spaces_at(runs: list[ProcessRun], at: int) -> list[AddressSpace]:
    """Return the address space that a PID's runs show at time `at`, in a list that may be empty."""
    covering = [run for run in runs if run.start_time <= at <= run.end_time]
    return [max(covering, key=lambda run: run.start_time).space(at)] if covering else []


def latest_spaces(runs: list[ProcessRun], live: LiveSpace | None) -> list[AddressSpace]:
    """Return all known address spaces of the latest process with a PID, the most current first.

    `runs` are those recorded for the PID, and `live` is what was last read from /proc for it.
    """
    runs = sorted(runs, key=lambda run: (run.end_time, run.start_time), reverse=True)
    from_procfs: list[AddressSpace] = [live] if live else []
    if not runs or (live and _is_later_process(live, runs[0])):
        return from_procfs
    last = runs[0]
    if live and live.has_exited and live.opened_at < last.process_first_seen:
        from_procfs = []
    if last.is_truncated:  # the process may have exec'd another program since
        return from_procfs
    recorded = [
        run.space(None) for run in runs if run.process_first_seen == last.process_first_seen
    ]
    return [*from_procfs, *recorded] if live and not live.has_exited else [*recorded, *from_procfs]


def _is_later_process(live: LiveSpace, run: ProcessRun) -> bool:
    """Return whether `live` reused the PID of `run`, whose exit a cgroup watch may have missed."""
    started = int(live.started * 1e9) - time.time_ns() + time.monotonic_ns()
    return live.opened_at > run.end_time or started > run.process_first_seen + _START_TIME_TOLERANCE
