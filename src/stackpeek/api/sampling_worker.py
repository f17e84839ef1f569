"""The part of a profile or trace that runs in the worker process: find the targets, sample them."""

import _pickle
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from stackpeek.api.batch_queue import BatchQueue, Output
from stackpeek.api.options import SymbolOptions
from stackpeek.api.record_options import RecordOptions
from stackpeek.errors import StackpeekError
from stackpeek.formats.messages import describe_targets
from stackpeek.isolation.server import Caller
from stackpeek.linux.namespaces import PROCFS
from stackpeek.model.profile import Profile, TraceEvent
from stackpeek.model.targets import Targets
from stackpeek.profile.session import SamplingSession
from stackpeek.profile.settings import SamplingScope
from stackpeek.profile.totals import SampleTotals
from stackpeek.symbolize.demangle import stop_sandbox
from stackpeek.targets.lookup import find_pids, find_sampling_scope

if TYPE_CHECKING:
    from stackpeek.api.rotation import WindowWriter
    from stackpeek.targets.rank_index import RankIndex

_QUEUE_POLL_INTERVAL = 0.02


class SamplerInfo(NamedTuple):
    """Which sampler a recording uses, and the command that it has started."""

    name: str
    note: str
    """A sentence that says why this sampler was chosen."""
    command_pid: int | None


class RecordingStatus(NamedTuple):
    """How far a recording has got."""

    seconds: float
    samples: int
    is_finished: bool
    """Whether the duration is over, or the targets have exited."""


class Sampler:
    """Owns the sampling session inside the worker process. Sampling starts when it is created."""

    def __init__(self, targets: Targets, options: RecordOptions, caller: Caller) -> None:
        self._targets = targets
        self._options = options
        self._caller = caller
        self._title = " ".join(options.command) or describe_targets(targets)
        if options.command:
            scope = SamplingScope(
                children=targets.children,
                command=options.command,
                redirect_stdout=options.redirect_stdout,
            )
        else:
            scope = find_sampling_scope(targets, caller.warn)
        sampling = options.sampling
        self._ranks = _make_rank_index(targets, options)
        if self._ranks:
            sampling = sampling._replace(threads=True, idle=not options.cpu_time)
        self._windows: WindowWriter | None = None
        if options.rotation:
            from stackpeek.api import rotation

            self._windows = rotation.WindowWriter(options.rotation, targets, options, caller.warn)
            scope = rotation.follow_restarts(scope, targets)
            sampling = sampling._replace(is_continuous=True)
        context = options.symbols.make_context(caller.warn)
        self._queue = BatchQueue(options.timeout, caller)
        self._session = SamplingSession(
            scope, sampling, context, options.is_trace, raise_file_limit=caller.is_own_process
        )
        self._update_identities()

    def info(self) -> SamplerInfo:
        session = self._session
        return SamplerInfo(
            session.sampler, session.sampler_note, session.command.pid if session.command else None
        )

    def sample(self, seconds: float, step: float) -> RecordingStatus:
        """Sample for at most `seconds`. After each `step`, return if the parent needs an answer."""
        deadline = time.monotonic() + seconds
        while not (is_finished := self._is_finished):
            if (remaining := deadline - time.monotonic()) <= 0 or self._caller.is_waiting():
                break
            self._advance(min(step, remaining))
        return RecordingStatus(self._session.seconds, self._session.samples, is_finished)

    @property
    def _is_finished(self) -> bool:
        return self._session.is_over or self._session.seconds >= self._options.duration

    def _advance(self, seconds: float) -> None:
        """End the window or batch if that is due, and then sample for at most `seconds`."""
        session, queue, windows = self._session, self._queue, self._windows
        queue.advance()
        # While the queue is full, the current window grows, and no sample is lost.
        if windows and session.seconds >= windows.next_end and not queue.is_full:
            self._end_window(windows)
        elif session.is_batch_full and not (queue.is_full or self._options.is_trace):
            queue.add(session.end_batch())
        window_end = windows.next_end if windows and not queue.is_full else math.inf
        session.advance(
            max(0, min(seconds, min(window_end, self._options.duration) - session.seconds))
        )
        self._update_identities()

    def _update_identities(self) -> None:
        if self._ranks:
            self._ranks.update(self._session.pids)
        if self._windows:
            self._windows.labeler.update(self._session)

    def _end_window(
        self, windows: "WindowWriter", keep: Callable[[bytes], None] | None = None
    ) -> None:
        batch = self._session.end_batch()
        build = self._profile_builder(self._session.end_window(self._title))
        self._queue.add(batch, windows.end_window(build, self._session.seconds, keep))
        if self._ranks:  # it remembers every process that it has seen
            self._ranks = _make_rank_index(self._targets, self._options._replace(by_rank=True))

    def _profile_builder(self, heading: Profile) -> Callable[[SampleTotals], Profile]:
        """Return a function that completes a profile, with the ranks that are known now."""
        ranks, keep_threads = self._ranks, self._options.sampling.threads

        def build(totals: SampleTotals) -> Profile:
            profile = totals.profile(heading, has_kernel=self._targets.all_processes)
            return ranks.assign_ranks(profile, keep_threads) if ranks else profile

        return build

    def _empty_queue(self) -> None:
        while not (self._queue.is_empty or self._is_finished):
            self._session.advance(_QUEUE_POLL_INTERVAL)
            self._queue.advance()
        if not self._queue.is_empty:
            self.stop()
            self._queue.advance(wait=True)

    def sample_to_end(self, step: float) -> None:
        """Sample until the parent calls. If the recording finishes first, stop the samplers."""
        if self.sample(float("inf"), step).is_finished:
            self.stop()

    def stop(self) -> None:
        self._session.stop()

    def profile(self) -> Profile:
        """Return the profile so far. Frequent calls are cheap, but sampling pauses."""
        self._empty_queue()
        totals = self._queue.totals()
        self._session.current_batch().add_to(totals)
        return self._profile_builder(self._session.heading(self._title))(totals)

    def pickled_profile(self, is_final: bool) -> bytes:
        """Return the profile so far. Unless sampling has stopped, it goes on meanwhile.

        With `--rotate`, this is the current time window, which ends and is written.
        """
        results: list[bytes] = []
        if self._windows:
            self._end_window(self._windows, results.append)
        else:
            batch = self._session.end_batch()
            build = self._profile_builder(self._session.heading(self._title))
            output = Output(partial(_pickle_profile, build), results.append, is_final)
            self._queue.add(batch, output)
        self._empty_queue()
        return results[0]

    def window_counts(self) -> tuple[int, int, int]:
        """Return (windows written, samples in them, windows that could not be written)."""
        windows = self._windows
        return (windows.written, windows.samples, windows.lost) if windows else (0, 0, 0)

    def events(self) -> list[TraceEvent]:
        return self._session.events()

    def notes(self) -> list[str]:
        return self._session.notes()

    def is_command_running(self) -> bool:
        return self._session.command is not None and self._session.command.status() is None

    def command_status(self) -> int | None:
        return self._session.command.status() if self._session.command else None

    def wait_for_command(self) -> int | None:
        return self._session.command.reap() if self._session.command else None

    def close(self) -> None:
        self._queue.close()
        self._session.close()
        stop_sandbox()


def _pickle_profile(build: Callable[[SampleTotals], Profile], totals: SampleTotals) -> bytes:
    return _pickle.dumps(build(totals))


def _make_rank_index(targets: Targets, options: RecordOptions) -> "RankIndex | None":
    """Return an index of the targets' ranks, or None if the profile is not to compare ranks."""
    if options.by_rank is False or options.sampling.event != "cpu":
        return None
    pids = []
    if not (options.command or targets.all_processes):
        with suppress(StackpeekError):  # processes may still come, as to an empty cgroup
            pids = find_pids(targets, PROCFS)
    if not options.by_rank and len(pids) < 2:
        return None
    from stackpeek.targets.rank_index import RankIndex

    symbols = SymbolOptions(debug_info=False, use_files=options.symbols.use_files)
    ranks = RankIndex(symbols.make_context())
    ranks.update(pids)
    return ranks if options.by_rank or ranks.has_several_ranks else None
