"""Keep the set of processes that are sampled through /proc and ptrace, and sample each in turn.

New processes and threads are added by periodic scans, and exited ones are removed.
`context.programs` tracks the mapped code of each process across fork, mmap and exec.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from stackpeek.errors import NoSuchProcessError, StackpeekError
from stackpeek.linux.perf import TaskEvent
from stackpeek.profile.ptrace.context import SamplerContext
from stackpeek.profile.ptrace.polling import PolledProcess
from stackpeek.profile.ptrace.threads import ThreadSampler
from stackpeek.profile.ptrace.timer import SamplingTimer

_MAPS_REFRESH_INTERVAL = 1.0  # a sample in new or changed code has the map reread at once
_MAX_SCAN_TIME_FRACTION = 0.05


class SampledProcesses:
    """Holds a ThreadSampler for each process, and keeps its threads and memory map up to date."""

    def __init__(self, context: SamplerContext, timer: SamplingTimer) -> None:
        self._context = context
        self._timer = timer
        self.samplers: dict[int, ThreadSampler] = {}
        """The sampler for each PID."""
        self.ignored_pids: set[int] = set()
        """Processes that a scan must not add, such as those that could not be read."""
        self.next_scan_time = 0.0
        self._next_maps_refresh = 0.0

    def add(self, pids: Iterable[int]) -> None:
        """Start sampling these processes. One that cannot be read is ignored from then on."""
        for pid in pids:
            try:
                sampler = ThreadSampler(PolledProcess(pid), self._context, self._timer)
                sampler.update_threads()
                sampler.polled.poll()  # so that the map has the stacks of those threads
            except StackpeekError:
                self.ignored_pids.add(pid)
            else:
                self.samplers[pid] = sampler
                self._context.programs.adopt(pid)
                with suppress(StackpeekError):
                    sampler.update_program()

    @property
    def may_scan(self) -> bool:
        """Whether a scan is allowed now. They are spaced to limit their CPU time."""
        return time.monotonic() >= self.next_scan_time

    def scan(self, find_processes: Callable[[], set[int]]) -> None:
        """Add new threads of the known processes, and any new PID from `find_processes`."""
        started = time.monotonic()
        for sampler in self.samplers.values():
            with suppress(NoSuchProcessError):
                if sampler.update_threads():
                    sampler.refresh_maps()
        pids = find_processes()
        self.ignored_pids &= pids
        self.next_scan_time = started + (time.monotonic() - started) / _MAX_SCAN_TIME_FRACTION
        self.add(pids - self.samplers.keys() - self.ignored_pids)

    def for_each(self, action: Callable[[ThreadSampler], object], valid_until: float) -> None:
        """Call `action` with each process's sampler, and remove the processes that have exited.

        A memory map that would be out of date by the time `valid_until` is reread first.
        """
        if refresh_all := valid_until > self._next_maps_refresh:
            self._next_maps_refresh = time.monotonic() + _MAPS_REFRESH_INTERVAL
        for pid, sampler in list(self.samplers.items()):
            try:
                if refresh_all or sampler.needs_fresh_maps or sampler.polled.has_changed_program():
                    sampler.refresh_maps()
                action(sampler)
            except StackpeekError:
                self._remove(pid)
            if self._context.must_detach:
                break

    def sample(self) -> None:
        """Sample every thread that is due at the timer's current tick."""
        self.for_each(ThreadSampler.sample, time.monotonic())
        self._context.update_programs()

    def _remove(self, pid: int) -> None:
        self.samplers.pop(pid).finish(has_exited=True)
        programs = self._context.programs
        run = None if self._context.bpf else programs.by_pid.get(pid)  # BPF has perf's events
        for tid in list(run.threads) if run else ():
            programs.apply(TaskEvent(time.monotonic_ns(), "exit", pid, tid=tid))

    def notes(self) -> list[str]:
        """Return notes for the user about dropped, incomplete and missed samples."""
        notes = []
        if dropped := self._context.dropped_samples:
            notes.append(
                f"{dropped:,} samples were dropped because a library was unloaded while they were "
                "taken"
            )
        if unstopped := self._context.unstopped_samples:
            notes.append(
                f"{unstopped:,} samples have no native frames, because a ptrace stop could have "
                "caused a short read or write. The BPF sampler has no such limit"
            )
        return notes + self._timer.notes()

    def clear_notes(self) -> None:
        context = self._context
        context.dropped_samples = context.unstopped_samples = 0
        for pid in context.stop_errors.keys() - self.samplers.keys():
            del context.stop_errors[pid]
        self._timer.clear_notes()

    def end_batch(self) -> None:
        """Flush the pending samples, and drop cached stack IDs, which the next batch reuses."""
        self._flush(ThreadSampler.end_batch)

    def stop(self) -> None:
        """Flush the pending samples. Blocked time whose stack was never read gets no stack."""
        self._flush(lambda sampler: sampler.finish(has_exited=False))

    def _flush(self, flush: Callable[[ThreadSampler], None]) -> None:
        """Reread every memory map, and then call `flush` with that process's sampler."""
        self._context.must_detach = False
        self.for_each(flush, float("inf"))
        self._context.programs.do_periodic_work()
