"""The sampler that needs no more rights than a dump. It also adds sleeping threads to BPF's."""

import signal
import time
from _thread import get_native_id
from contextlib import suppress
from functools import partial

from stackpeek.errors import NoSuchProcessError, StackpeekError
from stackpeek.linux.deadline import in_threads
from stackpeek.linux.perf import Event
from stackpeek.profile import members
from stackpeek.profile.polling import Births, PolledProcess, everyone
from stackpeek.profile.settings import Scope, Settings
from stackpeek.profile.threads import Duties, ThreadSampler

_SECONDS_BETWEEN_MAPS = 0.25
_SHARE_FOR_LISTING = 0.05
_MOST_MADE_UP = 4
_HELD_BACK = (signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class PtraceSampler:
    def __init__(self, scope: Scope, settings: Settings, duties: Duties) -> None:
        """If it does not sample running threads, the other sampler follows the processes."""
        self._scope = scope
        self._rate = settings.rate
        self._duties = duties
        self._programs = duties.programs
        self._leads = duties.running
        self._processes: dict[int, ThreadSampler] = {}
        self._refused: set[int] = set()
        self._births = Births()
        self._began = time.monotonic()
        self._tick = self._skipped = self._dropped = 0
        self._next_listing = self._next_maps = 0.0
        # Unless asked for, the children that they have already stay out.
        for pid in members.at_first(scope) if self._leads else ():
            self._add(pid)
        if not scope.children and not scope.command:
            self._refused = {c for each in self._processes.values() for c in _children(each)}

    def _add(self, pid: int) -> None:
        try:
            sampler = ThreadSampler(PolledProcess(pid), self._duties)
            sampler.list_threads(self._tick)
            sampler.polled.events()  # with the stacks of those threads
        except StackpeekError:
            self._refused.add(pid)
            return
        self._processes[pid] = sampler
        self._programs.adopt(pid)

    @property
    def seconds_to_next(self) -> float:
        return self._began + (self._tick + 1) / self._rate - time.monotonic()

    def advance(self, seconds: float) -> None:
        """Take the samples that are due within so long."""
        if not self._leads:
            self._take_due()
            return
        # Ctrl-Z during a stop would leave the target stopped with us.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _HELD_BACK)
        try:
            next(in_threads([partial(self._trace, time.monotonic() + seconds)], float("inf")))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _trace(self, until: float) -> None:
        self._duties.must_let_go = False
        self._births.discount(get_native_id())
        while not self._duties.must_let_go and (left := until - time.monotonic()) > 0:
            time.sleep(max(0, min(left, self.seconds_to_next)))
            self._take_due()

    def _take_due(self) -> None:
        due = int((time.monotonic() - self._began) * self._rate)
        if due <= self._tick:
            return
        # A look that comes late counts for the ticks before it too, but only for a few.
        skipped = max(0, due - self._tick - _MOST_MADE_UP)
        self._skipped += skipped
        self._began += skipped / self._rate
        self._tick = due - skipped
        self._list()
        is_time = time.monotonic() > self._next_maps
        started = time.monotonic()
        for pid, sampler in list(self._processes.items()):
            try:
                # One that has unloaded a library may put the next at the same address at any time.
                is_unsteady = sampler.has_strayed or sampler.polled.unloads
                if is_time or is_unsteady or sampler.polled.has_changed_program():
                    self._refresh(sampler)
                sampler.sample(self._tick)
            except StackpeekError:
                self._remove(pid)
        if is_time:
            self._next_maps = started + _SECONDS_BETWEEN_MAPS
        self._programs.attend()

    def _refresh(self, sampler: ThreadSampler) -> None:
        sampler.has_strayed = False
        unloads, events = sampler.polled.unloads, sampler.polled.events()
        # What is new may lie where a library lay before, which the samples still took it for.
        if sampler.polled.unloads != unloads or (unloads and events):
            self._dropped += sum(sample[-1] for sample in sampler.pending)
            sampler.pending.clear()
        self._count(sampler)
        for event in events:
            if event.kind == "exec":
                sampler.forget_states()
            if self._leads:
                self._programs.apply(event)

    def _count(self, sampler: ThreadSampler) -> None:
        for sample in sampler.pending:
            self._duties.tally.count(*sample)
        sampler.pending.clear()

    def _remove(self, pid: int) -> None:
        self._count(self._processes.pop(pid))
        if self._leads and (run := self._programs.runs.get(pid)):
            for tid in list(run.threads):
                self._programs.apply(Event(time.monotonic_ns(), "exit", pid, tid=tid))

    def _list(self) -> None:
        """Look for new threads and processes, within a share of the time."""
        started = time.monotonic()
        if started < self._next_listing or not (
            self._births or self._scope.can_be_joined or not self._leads
        ):
            return
        found = set() if self._leads else set(self._programs.runs)
        for sampler in self._processes.values():
            with suppress(NoSuchProcessError):
                if sampler.list_threads(self._tick):
                    self._refresh(sampler)
                found.update(_children(sampler) if self._leads else ())
        if self._leads or self._scope.everything:
            found |= everyone() if self._scope.everything else members.by_now(self._scope)
        self._refused &= found
        cost = time.monotonic() - started
        for pid in found - self._processes.keys() - self._refused:
            self._add(pid)
        self._next_listing = started + cost / _SHARE_FOR_LISTING

    def notes(self) -> list[str]:
        missed = self._skipped / self._rate
        dropped = f"{self._dropped:,} samples were left out, as a library was unloaded meanwhile"
        return [
            *[dropped] * bool(self._dropped),
            *[f"{missed:.1f} s went unsampled, as stackpeek could not keep up"] * (missed >= 0.05),
            *(
                f"process {pid} could not be stopped, so running threads have Python frames only"
                for pid in self._duties.obstacles
            ),
        ]

    def stop(self) -> None:
        for pid, sampler in list(self._processes.items()):
            try:
                self._refresh(sampler)
            except StackpeekError:
                self._remove(pid)
        self._programs.attend()

    def close(self) -> None:
        self._processes.clear()


def _children(sampler: ThreadSampler) -> list[int]:
    return sampler.polled.children(list(sampler.threads))
