"""The ptrace sampler, and the blocked-thread sampler that is used alongside BPF.

The ptrace sampler is the fallback where BPF is unavailable. Both take samples at the ticks of a
timer. The fast loop is a C++ loop that samples running threads without calling into Python.
`context.programs` tracks the mapped code of each process across fork, mmap and exec.
"""

import time
from contextlib import suppress
from functools import partial

from stackpeek.errors import StackpeekError
from stackpeek.profile import members
from stackpeek.profile.ptrace.context import SamplerContext
from stackpeek.profile.ptrace.polling import ForkDetector, all_pids
from stackpeek.profile.ptrace.processes import SampledProcesses
from stackpeek.profile.ptrace.threads import BusyThread
from stackpeek.profile.ptrace.timer import SamplingTimer
from stackpeek.profile.ptrace.tracer import Tracer
from stackpeek.profile.settings import SamplingScope

_MEMBERSHIP_SCAN_INTERVAL = 0.1


class _ProcfsSampler:
    """What the two samplers do alike with the processes that they read through /proc."""

    _processes: SampledProcesses

    def notes(self) -> list[str]:
        """Return notes for the user about dropped and missed samples."""
        return self._processes.notes()

    def clear_notes(self) -> None:
        self._processes.clear_notes()

    def end_batch(self) -> None:
        """Flush the pending samples, and drop cached stack IDs, which the next batch reuses."""
        self._processes.end_batch()

    def stop(self) -> None:
        """Flush the pending samples to the aggregator."""
        self._processes.stop()


class PtraceSampler(_ProcfsSampler):
    """Samples running threads by stopping them briefly with ptrace, and blocked ones from /proc.

    While only running threads need sampling, the cheaper C++ fast loop handles the timer ticks.
    Python handles all other ticks, such as the first one after a fork.
    """

    def __init__(self, scope: SamplingScope, rate: int, context: SamplerContext) -> None:
        self._scope = scope
        self._context = context
        self._forks = ForkDetector()
        self._needs_scan = False
        # If there is a fork at every tick, the fast loop returns at once, so sample in Python.
        self._forked_recently = True
        self._tracer = Tracer()
        self._timer = SamplingTimer(rate, context.include_blocked)
        self._processes = SampledProcesses(context, self._timer)
        self._processes.add(members.initial_pids(scope))
        # Children that exist already are sampled only on request. Later children always are.
        if not scope.children and not scope.command:
            self._processes.ignored_pids = self._child_pids()
        self._timer.start_time = time.monotonic()  # opening the processes' files has taken a while

    def advance(self, seconds: float) -> None:
        """Take the samples that are due within the next `seconds`."""
        # Joining a cgroup is not a fork, so the fast loop would not notice it.
        if self._scope.has_changing_members:
            seconds = min(seconds, _MEMBERSHIP_SCAN_INTERVAL)
        if seconds < self._timer.seconds_to_next:
            time.sleep(max(0, seconds))
            return
        self._tracer.run(partial(self._sample_until, time.monotonic() + seconds))

    def _sample_until(self, deadline: float, may_time_out: bool) -> bool:
        """Sample on the tracer thread until `deadline`, and return whether a stop timed out."""
        timer, context = self._timer, self._context
        context.begin_batch(may_time_out)
        while not context.must_detach and timer.tick < (last_tick := timer.tick_at(deadline)):
            if not (timer.seconds_to_next > 0 and self._run_fast_loop(last_tick)):
                time.sleep(max(0, timer.seconds_to_next))
                if timer.advance():
                    self._scan_if_needed()
                    self._processes.sample()
            if not self._processes.samplers:  # the caller may be waiting for the last exit
                break
        return context.must_detach

    def _last_fast_loop_tick(self, limit: int) -> int:
        """Return the last tick, up to `limit`, that the fast loop can handle without Python."""
        timer = self._timer
        if self._forked_recently or self._context.programs.is_waiting_for_python:
            return timer.tick
        if self._needs_scan:
            limit = min(limit, timer.tick_at(self._processes.next_scan_time))
        samplers = self._processes.samplers.values()
        ticks = (sampler.last_fast_loop_tick(limit) for sampler in samplers)
        return min(ticks, default=timer.tick)

    def _run_fast_loop(self, last_tick: int) -> bool:
        """Run the fast loop up to `last_tick`, or return False if the next tick needs Python."""
        context, timer = self._context, self._timer
        if (last_tick := self._last_fast_loop_tick(last_tick)) <= timer.tick:
            return False
        self._scan_if_needed()
        busy: list[BusyThread] = []
        self._processes.for_each(
            lambda sampler: busy.extend(sampler.busy_threads()), timer.time_at(last_tick)
        )
        # The scan and the map refresh may have found new threads or a changed memory map.
        last_tick = self._last_fast_loop_tick(last_tick)
        if last_tick <= timer.tick or not (fork_check := self._forks.fast_loop_check):
            return False
        ticks = range(timer.tick + 1, last_tick + 1)
        timer.tick, samples = context.aggregator.sample_busy(
            [(thread.target, thread.syscall_fd) for thread in busy],
            context.stop_rules,
            (ticks.start, list(map(timer.time_at, ticks)), timer.period),
            fork_check,
            context.ignorable_syscalls,
        )
        for position, (index, tick, timestamp, outcome) in enumerate(samples, 1):
            sampler, tid, _, _ = busy[index]
            # A sample from after an exec would get the old program's symbols. Only the last one can
            # be affected, because the fast loop returns as soon as it cannot read the memory.
            discard = position == len(samples) and sampler.polled.has_changed_program()
            with suppress(StackpeekError):  # it has exited, which the next tick finds too
                sampler.add_fast_loop_sample(tid, tick, timestamp, outcome, discard)
        context.update_programs()
        return True

    def _scan_if_needed(self) -> None:
        """Scan for new threads and processes after a fork, or if processes can join the scope."""
        self._forked_recently = self._forks.poll()
        self._needs_scan |= self._forked_recently
        if self._processes.may_scan and (self._needs_scan or self._scope.has_changing_members):
            self._needs_scan = False
            self._processes.scan(self._find_processes)

    def _find_processes(self) -> set[int]:
        scope = self._scope
        return self._child_pids() | (
            all_pids() if scope.everything else members.current_pids(scope)
        )

    def _child_pids(self) -> set[int]:
        return {
            child
            for sampler in self._processes.samplers.values()
            for child in sampler.polled.children(list(sampler.threads))
        }

    def notes(self) -> list[str]:
        """Return notes for the user about samples that are missing or incomplete."""
        return self._processes.notes() + [
            f"process {pid} could not be stopped, so its running threads have only Python frames"
            for pid in self._context.stop_errors
        ]

    def close(self) -> None:
        """End the tracer thread and close the files of all processes."""
        self._tracer.end_thread()
        self._processes.samplers.clear()


class BlockedThreadSampler(_ProcfsSampler):
    """Samples the threads that are blocked or wait for a CPU, which BPF's clock does not see.

    It stops no thread, and leaves it to the BPF sampler to follow forks, execs and mappings.
    """

    def __init__(self, scope: SamplingScope, rate: int, context: SamplerContext) -> None:
        self._scope = scope
        self._programs = context.programs
        self.timer = SamplingTimer(rate, is_wall_clock=True)
        self._processes = SampledProcesses(context, self.timer)
        self._processes.add(self._find_processes())
        self.timer.start_time = time.monotonic()

    def sample_if_due(self) -> None:
        """Sample the blocked threads if a tick is due. This does not wait."""
        if self.timer.advance():
            if self._processes.may_scan:
                self._processes.scan(self._find_processes)
            self._processes.sample()

    def _find_processes(self) -> set[int]:
        return set(self._programs.by_pid) | (all_pids() if self._scope.everything else set())

    def close(self) -> None:
        """Close the files of all processes."""
        self._processes.samplers.clear()
