"""Run one profile or trace: choose a sampler (BPF or ptrace), drive it, and collect its results."""

import os
import resource
import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from stackpeek import _core
from stackpeek.address_space.recorded import ProcessRun
from stackpeek.errors import UnsupportedError
from stackpeek.linux import namespaces
from stackpeek.linux.architecture import BY_NAME
from stackpeek.model.profile import Profile, TraceEvent
from stackpeek.objects.context import SymbolContext
from stackpeek.profile import members
from stackpeek.profile.batch import BatchContext, SampleBatch, StartTime
from stackpeek.profile.children import UnsampledChildren
from stackpeek.profile.command import Command
from stackpeek.profile.kernel_stacks import KernelStacks
from stackpeek.profile.programs import ProgramTracker
from stackpeek.profile.ptrace.context import SamplerContext
from stackpeek.profile.settings import SamplingOptions, SamplingScope
from stackpeek.profile.thread_names import REFRESH_INTERVAL, ThreadNames

if TYPE_CHECKING:
    from stackpeek.profile.bpf.sampler import BpfSampler
    from stackpeek.profile.ptrace.sampler import BlockedThreadSampler, PtraceSampler

# Each batch reads the symbols and names its stacks again, so larger ones take less CPU time in all.
# Continuous profiles and traces have no end, and keep their peak of memory low instead.
_MAX_BATCH_BYTES = 32 << 20
_MAX_ENDLESS_BATCH_BYTES = 4 << 20
_MAX_ENDED_PROGRAMS = 200


class SamplingSession:
    """A running profile or trace. Call `advance` in a loop, then `stop` and `close`.

    Its memory stays flat as long as the caller ends each batch of samples when that is full.

    Each sampled process takes several descriptors, so `raise_file_limit` raises this process's
    soft limit on open files to the hard limit.
    """

    def __init__(
        self,
        scope: SamplingScope,
        settings: SamplingOptions,
        context: SymbolContext,
        is_trace: bool = False,
        raise_file_limit: bool = False,
    ) -> None:
        architecture = BY_NAME.get(os.uname().machine)
        if architecture is None or not namespaces.procfs_is_ours(namespaces.PROCFS):
            raise UnsupportedError(
                "sampling needs x86-64 or aarch64, and a /proc that belongs to stackpeek's own PID "
                "namespace. Mount that namespace's procfs at /proc."
            )
        self._scope = scope = members.check_scope(scope, context.warn)
        self._settings, self._context, self._architecture = settings, context, architecture
        self.command = Command(scope.command, scope.redirect_stdout) if scope.command else None
        if raise_file_limit:  # after the fork, so that the command keeps its own limit
            with suppress(OSError, ValueError):
                _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
                resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        self._aggregator = self._create_aggregator()
        self._programs = ProgramTracker(self._aggregator, architecture, context)
        self._kernel = KernelStacks(context.procfs, not is_trace)
        self._thread_names = ThreadNames(architecture)
        self._needs_names = settings.threads or settings.keep_timeline
        self._bpf: BpfSampler | None = None
        self._ptrace: PtraceSampler | None = None
        self._blocked_sampler: BlockedThreadSampler | None = None
        try:
            self.sampler_note = self._start()
        except BaseException:
            self.close()
            raise
        self._started, self._stopped = time.monotonic(), 0.0
        self._window_start = start = StartTime(time.time(), self._started)
        self._thread_names.reads_kernel_names = bool(
            self._ptrace or self._blocked_sampler or not settings.threads
        )
        self._command_line = () if is_trace else members.command_line(scope)
        self._children = None if is_trace else UnsampledChildren(scope)
        self._earlier_samples = 0
        is_endless = settings.is_continuous or is_trace
        self._max_batch_bytes = _MAX_ENDLESS_BATCH_BYTES if is_endless else _MAX_BATCH_BYTES
        self._batch_context = BatchContext(settings, context, self._kernel, start, is_trace)
        self._batch = self._create_batch()

    def _create_aggregator(self) -> _core.SampleAggregator:
        prstatus, settings = self._architecture.prstatus, self._settings
        pc, stack_pointer = self._architecture.prstatus_pc, self._architecture.stack_pointer
        return _core.SampleAggregator(
            prstatus,
            pc,
            prstatus[stack_pointer],
            settings.threads,
            settings.gil,
            settings.keep_timeline,
        )

    def _create_batch(self) -> SampleBatch:
        return SampleBatch(
            self._aggregator, self._programs.code, self._thread_names.by_tid, self._batch_context
        )

    def _start(self) -> str:
        """Start the best sampler that is permitted, and return a note on that choice."""
        settings, command = self._settings, self.command
        scope = self._scope._replace(pids=(command.pid,)) if command else self._scope
        reason = "as asked"
        if settings.sampler != "ptrace":
            from stackpeek.profile.bpf.sampler import BpfSampler, BpfUnavailableError

            try:
                self._bpf = BpfSampler(
                    scope,
                    settings,
                    self._aggregator,
                    self._programs,
                    self._architecture,
                    self._context,
                )
            except BpfUnavailableError as error:
                if settings.sampler == "bpf" or settings.event != "cpu":
                    raise
                reason = f"since {error.cause}"
                self._programs = ProgramTracker(self._aggregator, self._architecture, self._context)
        if self._bpf and settings.is_continuous and settings.native:
            self._kernel.preload()
        if command:
            command.release()
        shared = (
            self._aggregator,
            self._programs,
            self._architecture,
            self._kernel.intern,
            settings,
        )
        if self._bpf is None:
            from stackpeek.profile.ptrace.sampler import PtraceSampler

            self._ptrace = PtraceSampler(scope, settings.rate, SamplerContext(*shared))
        elif settings.idle:
            from stackpeek.profile.ptrace.sampler import BlockedThreadSampler

            self._blocked_sampler = BlockedThreadSampler(
                scope, settings.rate, SamplerContext(*shared, self._bpf)
            )
        if self._bpf:
            return "sampled with BPF, which stops nothing"
        if not settings.may_stop:
            return f"sampled without a stop, so running threads have Python frames only, {reason}"
        return f"sampled with ptrace, which stops each running thread for a moment, {reason}"

    @property
    def seconds(self) -> float:
        return (self._stopped or time.monotonic()) - self._started

    @property
    def _samplers(self) -> "list[BpfSampler | PtraceSampler | BlockedThreadSampler]":
        return list(filter(None, (self._bpf, self._ptrace, self._blocked_sampler)))

    @property
    def sampler(self) -> str:
        return "bpf" if self._bpf else "ptrace"

    @property
    def pids(self) -> list[int]:
        """The processes that are being sampled."""
        return list(self._programs.by_pid)

    @property
    def runs(self) -> Collection[ProcessRun]:
        """What is known about each of these processes."""
        return self._programs.by_pid.values()

    def has_samples(self, pid: int) -> bool:
        """Return whether a process has been sampled in the current batch."""
        return pid in self._programs.current

    @property
    def samples(self) -> int:
        return self._earlier_samples + self._aggregator.sample_count()

    @property
    def is_over(self) -> bool:
        """Whether sampling was stopped, or all processes have exited and no new one can join."""
        if self._stopped:
            return True
        if self.command:
            return self.command.status() is not None
        if self._scope.waits_for_members or any(map(os.path.isdir, self._scope.cgroups)):
            return False
        return not self._scope.everything and not self._programs.by_pid

    def advance(self, seconds: float) -> None:
        """Take samples for at most `seconds`."""
        seconds = min(seconds, REFRESH_INTERVAL) if self._needs_names else seconds
        if self._bpf and self._blocked_sampler:
            self._bpf.advance(min(seconds, self._blocked_sampler.timer.seconds_to_next))
            self._blocked_sampler.sample_if_due()
        elif sampler := self._bpf or self._ptrace:
            sampler.advance(seconds)
        if self._needs_names:
            self._thread_names.refresh_if_due(self._programs)

    def stop(self) -> None:
        """Take no more samples, and flush those that are pending."""
        if not self._stopped:
            if self._ptrace or self._blocked_sampler:
                self.advance(0)  # on a busy machine, ticks may be overdue, or even all of them
            self._stopped = time.monotonic()
            for sampler in self._samplers:
                sampler.stop()

    def close(self) -> None:
        for sampler in self._samplers:
            sampler.close()
        if self.command:
            self.command.cancel()

    def notes(self) -> list[str]:
        """Return the samplers' notes on samples that were lost or are incomplete."""
        notes = [note for sampler in self._samplers for note in sampler.notes()]
        return notes + self._programs.notes() + (self._children.notes() if self._children else [])

    def events(self) -> list[TraceEvent]:
        """Return the events that have occurred since the last call."""
        events = list(self.current_batch().events())
        if self.is_batch_full:
            self.end_batch()
        return events

    def current_batch(self) -> SampleBatch:
        """Return the samples since the last `end_batch`. Later ones are added to it."""
        self._programs.decode_new_locations()
        return self._batch

    @property
    def is_batch_full(self) -> bool:
        """Whether the raw samples, and the programs that they keep alive, take enough memory."""
        programs = self._programs
        running = len(programs.current.keys() & programs.by_pid.keys())
        return (
            self._aggregator.footprint() > self._max_batch_bytes
            or len(programs.code.programs) - running > _MAX_ENDED_PROGRAMS
        )

    def end_batch(self) -> SampleBatch:
        """Return the samples since the previous call, and forget them. Sampling goes on."""
        if not self._stopped and (sampler := self._ptrace or self._blocked_sampler):
            sampler.end_batch()
        self._programs.end_batch()
        self._thread_names.end_batch()
        self._earlier_samples = self.samples
        ended, self._batch = self._batch, self._create_batch()
        ended.aggregator = self._create_aggregator()
        self._aggregator.move_samples(ended.aggregator)
        return ended

    def heading(self, title: str) -> Profile:
        """Return a profile without samples that describes the recording, or its current window."""
        return self._heading(title, self._stopped or time.monotonic())

    def end_window(self, title: str) -> Profile:
        """Return `heading`, and let the next one start where this one ends."""
        now = StartTime(time.time(), self._stopped or time.monotonic())
        heading, self._window_start = self._heading(title, now.monotonic), now
        for source in (*self._samplers, self._programs):
            source.clear_notes()
        return heading

    def _heading(self, title: str, end: float) -> Profile:
        settings, start = self._settings, self._window_start
        heading = Profile(
            (),
            title,
            started=start.since_epoch,
            seconds=end - start.monotonic,
            notes=(self.sampler_note, *self.notes()),
            timeline=() if settings.keep_timeline else None,
            command=self._command_line,
        )
        if settings.event != "cpu":
            return heading._replace(event=settings.event)
        return heading._replace(clock="wall" if settings.idle else "cpu", rate=settings.rate)
