"""One profile or trace, from choosing the sampler to the result."""

import os
import resource
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from stackpeek import _core
from stackpeek.errors import StackpeekError, UnsupportedError
from stackpeek.linux import namespaces, pthreads
from stackpeek.linux.architecture import BY_NAME
from stackpeek.linux.process import LiveProcess
from stackpeek.model import Frame, Profile, Stack, Tick, Traced
from stackpeek.objects.context import Context
from stackpeek.profile import members
from stackpeek.profile.duties import Duties
from stackpeek.profile.launch import Command
from stackpeek.profile.naming import Named, StackNamer
from stackpeek.profile.programs import Programs
from stackpeek.profile.settings import Scope, Settings

if TYPE_CHECKING:
    from stackpeek.profile.bpf_sampler import BpfSampler
    from stackpeek.profile.ptrace_sampler import PtraceSampler
    from stackpeek.profile.sleep_sampler import SleepSampler

# A thread takes its Python name with it when it ends.
_SECONDS_BETWEEN_NAMES, _SHARE_FOR_NAMES = 0.1, 0.02


class Session:
    def __init__(
        self, scope: Scope, settings: Settings, context: Context, is_trace: bool = False
    ) -> None:
        architecture = BY_NAME.get(os.uname().machine)
        if architecture is None or not namespaces.procfs_is_ours(namespaces.PROCFS):
            raise UnsupportedError(
                "sampling needs x86-64 or aarch64, and the /proc of stackpeek's own PID namespace. "
                "Mount that."
            )
        self._scope = scope = members.checked(scope)
        self._settings, self._context, self._architecture = settings, context, architecture
        self.command = Command(scope.command, scope.diverts_output) if scope.command else None
        with suppress(OSError, ValueError):  # after the command's fork, which keeps its own limit
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        places = (
            architecture.prstatus,
            architecture.prstatus_pc,
            architecture.prstatus[architecture.stack_pointer],
        )
        self._tally = _core.Tally(*places, settings.threads, settings.gil, settings.keeps_moments)
        self._programs = Programs(self._tally, architecture, context)
        self._namer = StackNamer(self._programs, context, settings, not is_trace)
        self._sleeps: dict[tuple[Frame, ...], int] = {}
        self._thread_names: dict[int, str] = {}
        self._next_names = 0.0
        self._ticks: list[Tick] = []
        self._last_ticks: dict[int, int] = {}
        self._bpf: BpfSampler | None = None
        self._ptrace: PtraceSampler | None = None
        self._sleepers: SleepSampler | None = None
        try:
            self.choice = self._start()
        except BaseException:
            self.close()
            raise
        self.started, self._began, self._ended = time.time(), time.monotonic(), 0.0

    def _start(self) -> str:
        """Which sampler runs, and why."""
        settings, command = self._settings, self.command
        scope = self._scope._replace(pids=(command.pid,)) if command else self._scope
        reason = "as asked"
        if settings.sampler != "ptrace":
            from stackpeek.profile.bpf_sampler import BpfSampler, NoBpfError

            try:
                self._bpf = BpfSampler(
                    scope, settings, self._tally, self._programs, self._architecture, self._context
                )
            except NoBpfError as error:
                if settings.sampler == "bpf":
                    raise
                reason = f"since {error.cause}"
                self._programs = Programs(self._tally, self._architecture, self._context)
                self._namer.programs = self._programs
        if command:
            command.release()
        shared = self._tally, self._programs, self._architecture, self._number_sleep, settings
        if self._bpf is None:
            from stackpeek.profile.ptrace_sampler import PtraceSampler

            self._ptrace = PtraceSampler(scope, settings.rate, Duties(*shared, running=True))
        elif settings.idle:
            from stackpeek.profile.sleep_sampler import SleepSampler

            self._sleepers = SleepSampler(scope, settings.rate, Duties(*shared, running=False))
        if self._bpf:
            return "sampled with BPF, which stops nothing"
        if not settings.may_stop:
            return f"sampled without a stop, so running threads have Python frames only, {reason}"
        return f"sampled with ptrace, which stops each running thread for a moment, {reason}"

    def _number_sleep(self, frames: tuple[Frame, ...]) -> int:
        if frames not in self._sleeps:
            self._sleeps[frames] = len(self._namer.sleeps)
            self._namer.sleeps.append(frames)
        return self._sleeps[frames]

    @property
    def seconds(self) -> float:
        return (self._ended or time.monotonic()) - self._began

    @property
    def _samplers(self) -> "list[BpfSampler | PtraceSampler | SleepSampler]":
        return [each for each in (self._bpf, self._ptrace, self._sleepers) if each is not None]

    @property
    def sampler(self) -> str:
        return "bpf" if self._bpf else "ptrace"

    @property
    def pids(self) -> list[int]:
        """Of the processes that are being sampled."""
        return list(self._programs.runs)

    @property
    def samples(self) -> int:
        return sum(self._tally.counts())

    @property
    def is_over(self) -> bool:
        """Whether there is nothing left to sample, and nothing can come."""
        if self.command:
            return self.command.status() is not None
        if any(map(os.path.isdir, self._scope.cgroups)):
            return False
        return not self._scope.everything and not self._programs.runs

    def advance(self, seconds: float) -> None:
        """Sample for at most so long."""
        seconds = min(seconds, _SECONDS_BETWEEN_NAMES) if self._settings.threads else seconds
        if self._bpf and self._sleepers:
            self._bpf.advance(min(seconds, self._sleepers.clock.seconds_to_next))
            self._sleepers.take_due()
        elif sampler := self._bpf or self._ptrace:
            sampler.advance(seconds)
        if self._settings.threads and (started := time.monotonic()) > self._next_names:
            spent = time.thread_time()
            for pid in list(self._programs.runs):
                with suppress(StackpeekError):
                    self._name_threads(pid)
            self._next_names = started + (time.thread_time() - spent) / _SHARE_FOR_NAMES

    def _name_threads(self, pid: int) -> None:
        if runtime := self._programs.runtime_of(pid):
            process = LiveProcess(pid)
            memory, architecture = process.open_memory(), self._architecture
            names = {
                pthreads.thread_id(memory, architecture, i): n
                for i, n in runtime.thread_names().items()
            }
            for tid in process.thread_ids():
                if (status := process.thread_status(tid)) and status.ids[-1] in names:
                    self._thread_names[tid] = names[status.ids[-1]]

    def stop(self) -> None:
        self._ended = time.monotonic()
        for sampler in self._samplers:
            sampler.stop()

    def close(self) -> None:
        for sampler in self._samplers:
            sampler.close()
        if self.command:
            self.command.cancel()

    def _named(self) -> list[Named]:
        self._programs.name_new_places()
        self._namer.name(self._tally.take_trunks(), self._tally.take_stacks())
        return self._namer.named

    def notes(self) -> list[str]:
        return [note for sampler in self._samplers for note in sampler.notes()]

    def events(self) -> Iterator[Traced]:
        """Those since the last time."""
        moments = self._tally.take_moments()
        named = self._named() if moments else []
        for moment, pid, tid, cpu, number, _ in moments:
            stack = named[self._namer.numbers[number]]
            if not stack.program.is_hidden:
                ns_pid = perf_map.ns_pid if (perf_map := stack.program.run.perf_map) else None
                since = moment / 1e9 + self.started - self._began
                yield Traced(
                    self._settings.event,
                    since,
                    pid,
                    ns_pid,
                    tid,
                    stack.thread,
                    cpu,
                    stack.frames,
                    stack.is_cut_short,
                )

    def profile(self, title: str) -> Profile:
        """Of all samples so far."""
        counts = [0] * len(named := self._named())
        for number, samples in zip(self._namer.numbers, self._tally.counts(), strict=True):
            counts[number] += samples
        pairs = zip(named, counts, strict=True)
        counted = [(stack, 0 if stack.program.is_hidden else n) for stack, n in pairs]
        # A kernel thread has no program, and nor has a process in the midst of its exec or exit.
        programs = {program.name for program in {stack.program for stack, n in counted if n}}
        is_mixed = len(programs if self._scope.everything else programs - {""}) > 1
        numbers: dict[Stack, int] = {}
        totals: Counter[int] = Counter()
        places = []
        for stack, samples in counted:
            key = Stack(stack.frames, 0, *self._labels(stack, is_mixed))
            places.append(numbers.setdefault(key, len(numbers)) if samples else -1)
            totals[places[-1]] += samples
        total = sum(n for _, n in counted)
        flaws = (
            (
                sum(n for stack, n in counted if stack.is_cut_short),
                "are cut short: outer frames are missing, as in code without unwind information",
            ),
            (
                sum(n for stack, n in counted if stack.is_unpaired),
                "have their Python frames out of place",
            ),
        )
        return Profile(
            tuple(key._replace(samples=totals[number]) for key, number in numbers.items()),
            title,
            "wall" if self._settings.idle else "cpu",
            self._settings.rate,
            self.started,
            self.seconds,
            (
                self.choice,
                *self.notes(),
                *(f"{n:,} of {total:,} samples {how}" for n, how in flaws if n),
            ),
            self._timeline([places[number] for number in self._namer.numbers])
            if self._settings.keeps_moments
            else None,
        )

    def _labels(self, stack: Named, is_mixed: bool) -> tuple[str | None, str | None]:
        program = stack.program
        if not self._settings.threads:
            return program.name or "kernel" if is_mixed else None, None
        name = self._thread_names.get(stack.tid) or stack.thread
        return f"{program.run.pid} {program.name}".rstrip(), f"{stack.tid} {name}".rstrip()

    def _timeline(self, places: list[int]) -> tuple[Tick, ...]:
        period = 1 / self._settings.rate
        for moment, pid, tid, _, number, weight in self._tally.take_moments():
            seconds = max(0.0, moment / 1e9 - self._began - (weight - 1) * period)
            last = self._ticks[self._last_ticks[tid]] if tid in self._last_ticks else None
            if (
                last
                and last.stack == places[number]
                and seconds < last.seconds + (last.samples + 1) * period
            ):
                self._ticks[self._last_ticks[tid]] = last._replace(samples=last.samples + weight)
            elif places[number] >= 0:
                self._last_ticks[tid] = len(self._ticks)
                self._ticks.append(Tick(seconds, pid, tid, places[number], weight))
        return tuple(self._ticks)
