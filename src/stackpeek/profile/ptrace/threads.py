"""Sample the threads of one process at the ticks of a timer, and account for all their time.

The fast loop is a C++ loop that samples running threads without calling into Python. The aggregator
is the C++ object that unwinds samples and counts them by stack. A sample's weight is the number of
ticks that it stands for.
"""

import math
import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from stackpeek import _core
from stackpeek.linux import syscalls
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.perf import TaskEvent
from stackpeek.linux.syscalls import BlockedSyscall
from stackpeek.model.process import Frame
from stackpeek.profile.interpreter import NO_PYTHON_OFFSETS
from stackpeek.profile.ptrace.context import SamplerContext
from stackpeek.profile.ptrace.polling import PolledProcess
from stackpeek.profile.ptrace.schedule import SampledThread, SchedulerStats
from stackpeek.profile.ptrace.stacks import MissedSampleError, StackReader
from stackpeek.profile.ptrace.timer import SamplingTimer

_RUNNING = b"running\n"
_MAX_UNREAD_WAIT_AGE = 1.0
_SHORT_WAIT = Frame("kernel", "<wait too short to read>", module="kernel")


class BusyThread(NamedTuple):
    """A thread that ran recently and is due at every tick, so the fast loop can sample it."""

    sampler: "ThreadSampler"
    tid: int
    target: "_core.Thread"
    syscall_fd: int
    """An open descriptor of /proc/PID/task/TID/syscall."""


class ThreadSampler:
    """Samples the threads of one process. A stack is represented by its ID in the aggregator.

    Each sample's libraries are checked as it is taken. Before Linux 6.11 that check misses a new
    file at an old path, so samples stay pending until the next read of the memory map.
    """

    def __init__(
        self, polled: PolledProcess, context: SamplerContext, timer: SamplingTimer
    ) -> None:
        self.polled = polled
        self.threads: dict[int, SampledThread] = {}
        self._process = polled.process
        self._context = context
        self._timer = timer
        this = weakref.proxy(self)  # without a cycle, the process's files close as soon as it exits
        self._stacks = StackReader(
            polled, self.threads, context, lambda text: this.refresh_maps(text)
        )
        self._pending: list[tuple[int, int, int, int, int]] = []
        """Samples that are not counted yet, as (timestamp, PID, thread id, stack, weight)."""

    @property
    def needs_fresh_maps(self) -> bool:
        """Whether the memory map must be reread before the next sample."""
        return self._stacks.saw_unknown_code

    def refresh_maps(self, text: bytes | None = None) -> None:
        """Bring the process's program up to date, and commit or drop the pending samples.

        `text` is that of /proc/PID/maps at the moment of a sample. By default it is read now.
        """
        polled, context, pid = self.polled, self._context, self._process.pid
        self._stacks.saw_unknown_code = False
        code, exec_count, was_unloading = polled.code, polled.exec_count, polled.is_unloading
        polled.poll(text)
        if polled.is_unloading and not (was_unloading or code.compares_inodes):
            context.dropped_samples += sum(weight for *_, weight in self._pending)
            self._pending.clear()
        self._commit_samples()
        if polled.exec_count != exec_count:
            self._reset_after_exec()
            if not context.bpf:
                context.programs.apply(TaskEvent(time.monotonic_ns(), "exec", pid))
        if polled.code is not code:
            self.update_program()

    def update_program(self) -> None:
        """Make the process's program match the last poll. With BPF, perf events do that."""
        if not self._context.bpf:
            programs = self._context.programs
            unknown = programs.keep_mappings(self._process.pid, self.polled.code.mappings)
            for event in self.polled.mapping_events(unknown):
                programs.apply(event)

    def _commit_samples(self) -> None:
        for sample in self._pending:
            self._context.aggregator.count(*sample)
        self._pending.clear()

    def finish(self, has_exited: bool) -> None:
        """Add the time since each thread's last sample to the profile."""
        for thread in self.threads.values():
            self._finish_thread(thread, has_exited)
        self._commit_samples()

    def end_batch(self) -> None:
        """Flush the samples up to now, and drop cached stack IDs. Sampling can go on."""
        for thread in self.threads.values():
            self._add(thread, *thread.end_batch(self._timer.tick))
        self._stacks.forget_stack_ids()
        self._commit_samples()

    def _finish_thread(self, thread: SampledThread, has_exited: bool) -> None:
        """Add a thread's time since its last sample, or half of that if it exited meanwhile."""
        weight = thread.take_weight(self._timer.tick)
        self._add(thread, thread.blocked_stack, weight // 2 if has_exited else weight)
        thread.blocked_stack = None
        self._give_up_on_unread_waits(thread, math.inf)

    def update_threads(self) -> bool:
        """Reread the list of threads, and return whether any are new."""
        threads, tids = self.threads, self._process.thread_ids()
        for tid in threads.keys() - tids:
            self._finish_thread(threads.pop(tid), True)
        new = [tid for tid in tids if tid not in threads]
        # A scan precedes the samples of its tick, so a new thread is due at once.
        threads.update((tid, SampledThread(tid, max(0, self._timer.tick - 1))) for tid in new)
        return bool(new)

    def _reset_after_exec(self) -> None:
        for thread in self.threads.values():
            thread.python_state = thread.blocked_stats = None
            thread.first_seen, thread.next_state_search = time.monotonic(), 0
        self._stacks.reset_after_exec()

    def sample(self) -> None:
        """Sample every thread that is due at the timer's current tick."""
        tick = self._timer.tick
        for thread in self.threads.values():
            if thread.next_tick <= tick and not self._context.must_detach:
                is_active = True
                with suppress(MissedSampleError):  # the next sample makes up for this one
                    is_active = self._sample_thread(thread)
                thread.schedule_next(tick, is_active)
                if thread.unread_waits:
                    self._give_up_on_unread_waits(thread, time.monotonic() - _MAX_UNREAD_WAIT_AGE)

    def last_fast_loop_tick(self, limit: int) -> int:
        """Return the last tick, up to `limit`, that the fast loop can handle for this process.

        Until that tick, only `busy_threads` need samples, and each of them may be stopped.
        """
        timer = self._timer
        if self.needs_fresh_maps or self.polled.is_unloading:
            return timer.tick
        pid, now = self._process.pid, time.monotonic()
        has_python = self._context.programs.get_interpreter(pid) is not None
        for thread in self.threads.values():
            if not thread.syscall_file:
                limit = min(limit, thread.next_tick - 1)
            elif now < thread.no_stop_until or not self._context.may_stop(pid):
                return timer.tick
            elif has_python and not thread.has_main_state:
                next_search = max(self._stacks.next_state_search, thread.next_state_search)
                limit = min(limit, timer.tick_at(next_search))
        return limit

    def busy_threads(self) -> list[BusyThread]:
        """Return the threads that the fast loop should sample at every tick."""
        return [
            BusyThread(self, tid, self._stacks.describe(thread), thread.syscall_file.fd)
            for tid, thread in self.threads.items()
            if thread.syscall_file
        ]

    def add_fast_loop_sample(
        self, tid: int, tick: int, timestamp: int, outcome: "_core.Outcome | None", discard: bool
    ) -> None:
        """Record a sample from the fast loop. `outcome` is None if the thread was blocked."""
        thread = self.threads[tid]
        with suppress(MissedSampleError):
            stack = None
            if outcome:
                thread.blocked_stack = thread.blocked_stats = None
                stack = self._stacks.finish_stop(thread, outcome, [])
            if not discard:
                self._add(thread, stack, thread.take_weight(tick), timestamp)
        thread.schedule_next(tick, outcome is not None)

    def _sample_thread(self, thread: SampledThread) -> bool:
        """Sample one thread, and return whether it is running or its stack has changed."""
        context, process, tid = self._context, self._process, thread.tid
        stats_file = process.open_thread_file(tid, "schedstat") if context.include_blocked else None
        stats = SchedulerStats.parse(_reread(stats_file))
        is_unchanged = stats is not None and stats == thread.blocked_stats
        prstatus = context.bpf.off_cpu_registers(tid) if context.bpf and not is_unchanged else None

        def read_syscall() -> bytes | None:
            file = thread.syscall_file
            return _reread(file) if file else process.read_thread_file(tid, "syscall")

        def has_run() -> bool:
            if stats is None:
                return read_syscall() != text or text == _RUNNING
            now = SchedulerStats.parse(_reread(stats_file))
            return now is None or now.time_slices != stats.time_slices

        text = read_syscall()
        if text == _RUNNING:
            if context.bpf:
                self._sample_runnable(thread, stats, prstatus, has_run)
            else:
                self._sample_running(thread)
            thread.syscall_file = thread.syscall_file or process.open_thread_file(tid, "syscall")
            return True
        syscall = syscalls.parse_blocked_syscall(text, context.architecture)
        if syscall is None:
            self._finish_thread(thread, True)
            return False
        previous_stack = thread.blocked_stack
        if not context.include_blocked:
            thread.take_weight(self._timer.tick)
        elif is_unchanged:
            self._add(thread, previous_stack, self._take_waiting_weight(thread, stats))
        else:
            self._sample_blocked(thread, syscall, stats, prstatus, has_run)
        if context.may_stop(process.pid):
            self._stacks.protect(thread, syscall)
        return thread.blocked_stack != previous_stack or bool(thread.unread_waits)

    def _sample_running(self, thread: SampledThread) -> None:
        thread.blocked_stack = thread.blocked_stats = None
        stack = self._stacks.read_running(thread)
        # After an exec, the sample would get the old program's symbols.
        if not self.polled.has_changed_program():
            self._add(thread, stack, thread.take_weight(self._timer.tick))

    def _sample_runnable(
        self,
        thread: SampledThread,
        stats: SchedulerStats | None,
        prstatus: list[int] | None,
        has_run: Callable[[], bool],
    ) -> None:
        """Sample a thread if it waits for a CPU. BPF samples it while it has one."""
        if thread.blocked_stack is not None and self._timer.tick - thread.last_tick > 1 and stats:
            # The thread was idle and seldom sampled, so the rest of that wait may be long.
            self._add(thread, thread.blocked_stack, self._take_waiting_weight(thread, stats))
        thread.blocked_stack = thread.blocked_stats = None
        if prstatus:
            stack = self._stacks.read_queued(thread, prstatus, has_run)
            self._add(thread, stack, self._take_waiting_weight(thread, stats))
        else:
            thread.take_weight(self._timer.tick)

    def _sample_blocked(
        self,
        thread: SampledThread,
        syscall: BlockedSyscall,
        stats: SchedulerStats | None,
        prstatus: list[int] | None,
        has_run: Callable[[], bool],
    ) -> None:
        """Sample a blocked thread. If it wakes too soon, its next wait at that call counts more."""
        call_site = syscall.pc, syscall.stack_pointer, self._stacks.blocked_state(thread, syscall)
        thread.blocked_stack = thread.blocked_stats = None
        try:
            thread.blocked_stack = self._stacks.read_blocked(thread, syscall, prstatus, has_run)
            thread.blocked_stats = stats
        except MissedSampleError:
            since, weight = thread.unread_waits.get(call_site, (time.monotonic(), 0))
            weight += self._take_waiting_weight(thread, stats)
            thread.unread_waits[call_site] = since, weight
        else:
            _, unread = thread.unread_waits.pop(call_site, (0, 0))
            self._add(
                thread, thread.blocked_stack, unread + self._take_waiting_weight(thread, stats)
            )

    def _take_waiting_weight(self, thread: SampledThread, stats: SchedulerStats | None) -> int:
        timer = self._timer
        if self._context.bpf:
            return thread.take_off_cpu_weight(timer.tick, stats, timer.period)
        return thread.take_weight(timer.tick)

    def _give_up_on_unread_waits(self, thread: SampledThread, before: float) -> None:
        """Add the blocked time whose stack has not been read since `before`, without a stack."""
        context, pid = self._context, self._process.pid
        for call_site, (since, weight) in list(thread.unread_waits.items()):
            if since < before:
                del thread.unread_waits[call_site]
                context.programs.begin(pid)
                target = self.polled.copier, pid, thread.tid, 0, 0, NO_PYTHON_OFFSETS, 0, False
                label = [context.intern_kernel_stack((_SHORT_WAIT,), call_site[2])]
                stack, *_ = context.aggregator.read_unstopped(target, None, {}, 0, label)
                self._add(thread, stack, weight)

    def _add(self, thread: SampledThread, stack: int | None, weight: int, at: int = 0) -> None:
        if stack is not None and weight > 0:
            timestamp = at or time.monotonic_ns()
            self._pending.append((timestamp, self._process.pid, thread.tid, stack, weight))


def _reread(file: Descriptor | None) -> bytes | None:
    """Read an open file of a thread from its start. Return None if the thread has exited."""
    try:
        return os.pread(file.fd, 256, 0) if file else None
    except OSError:
        return None
