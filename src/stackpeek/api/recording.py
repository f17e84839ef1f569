"""Record a profile or a trace of processes on this machine, by controlling a worker process."""

import _pickle
import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Self, TypeVar

from stackpeek.api.options import Listener
from stackpeek.api.profiles import Profile
from stackpeek.api.record_options import RecordOptions
from stackpeek.api.sampling_worker import RecordingStatus, Sampler, SamplerInfo
from stackpeek.api.targets import resolve_slurm_job
from stackpeek.errors import PermissionDeniedError, TimedOutError
from stackpeek.isolation.worker import Worker, WorkerKind
from stackpeek.linux.namespaces import PROCFS
from stackpeek.model.profile import TraceEvent
from stackpeek.model.targets import Targets

_Result = TypeVar("_Result")

# How often the worker checks whether it should stop. Each check wakes Python, which costs as much
# as several samples, so the short step is used only where the caller needs a quick reaction.
_LONG_STEP = 0.25
_SHORT_STEP = 0.1


class LocalRecording:
    """A running profile or trace. Samples are taken in `wait` and after `continue_in_background`.

    If a file system hangs, sampling starts again without opening the targets' files.
    `runs_in_background` says that the calling program will do other work during the recording.
    """

    def __init__(
        self,
        targets: Targets,
        options: RecordOptions,
        listener: Listener,
        runs_in_background: bool = False,
    ) -> None:
        self.status = RecordingStatus(0, 0, False)
        self._targets = resolve_slurm_job(targets)
        self._options = options
        self._listener = listener
        self._runs_in_background = runs_in_background
        self._warnings: set[str] = set()
        self._is_stopping = False
        self._is_command_reaped = False
        self.info = self._start()

    def _start(self) -> SamplerInfo:
        try:
            return self._start_worker("process")
        except TimedOutError as error:
            return self._restart_from_memory(error)

    def _start_worker(self, kind: WorkerKind) -> SamplerInfo:
        options = self._restrict_stops() if kind == "thread" else self._options
        create = partial(Sampler, self._targets, options)
        self._worker = worker = Worker(create, kind, self._warn, bool(options.command))
        try:
            if worker.pid is None and kind == "process":
                worker.close()
                return self._start_worker("thread")
            try:
                return self._call(Sampler.info)
            except PermissionDeniedError:
                from stackpeek.api import in_process

                pids = self._targets.pids
                is_readable = pids and all(in_process.can_read_here(pid, PROCFS) for pid in pids)
                if worker.pid is None or not is_readable:
                    raise
            if pids == (os.getpid(),):  # a process cannot stop its own threads
                from stackpeek.linux import prctl

                prctl.allow_tracing_by(worker.pid)
                return self._call(Sampler.info)
            worker.close()
            return self._start_worker("thread")
        except BaseException:
            worker.close()
            raise

    def _restrict_stops(self) -> RecordOptions:
        """Return the options, without ptrace stops if this process cannot make them safely."""
        from stackpeek.api import in_process

        options = self._options
        keeps_running = self._runs_in_background or in_process.has_other_threads()
        for pid in self._targets.pids if options.sampling.may_stop else ():
            if reason := in_process.why_not_stop_here(pid, PROCFS, keeps_running):
                self._warn(f"process {pid} is sampled without ptrace stops: {reason}")
                return options._replace(sampling=options.sampling._replace(may_stop=False))
        return options

    def _restart_from_memory(self, error: TimedOutError) -> SamplerInfo:
        symbols = self._options.symbols
        if self._is_stopping or not symbols.use_files:
            raise error
        self._warn(
            f"{error} Sampling starts again without opening the target's files, so only exported "
            "symbols are resolved."
        )
        self._options = self._options._replace(symbols=symbols._replace(use_files=False))
        return self._start_worker("process")

    def _call(self, function: Callable[[Sampler], _Result]) -> _Result:
        # A command is the worker's child, and killing the worker would lose its exit status.
        timeout = math.inf if self._options.command else self._options.timeout
        return self._worker.call(function, stall_timeout=timeout)

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self._listener.warning(message)

    def wait(self, seconds: float = math.inf) -> bool:
        """Sample for at most `seconds`, and return whether the recording has finished."""
        if not self._is_stopping:
            step = _LONG_STEP if seconds > _LONG_STEP else _SHORT_STEP
            try:
                self.status = self._call(partial(Sampler.sample, seconds=seconds, step=step))
            except TimedOutError as error:
                self.info = self._restart_from_memory(error)
        return self._is_stopping or self.status.is_finished

    def continue_in_background(self) -> None:
        """Keep sampling until the next call of any other method."""
        if not self._worker.is_closed:
            self._worker.submit(partial(Sampler.sample_to_end, step=_SHORT_STEP))

    def request_stop(self) -> None:
        """Make `wait` return soon. This is safe in a signal handler."""
        self._is_stopping = True
        self._worker.interrupt()

    def profile(self) -> Profile:
        """Return the profile of the samples so far."""
        try:
            return Profile(*self._call(Sampler.profile))
        except TimedOutError as error:
            self.info = self._restart_from_memory(error)
            return self.profile()

    def snapshot(self) -> Profile:
        """Return the profile so far, while sampling goes on.

        With `--rotate`, this ends and writes the current time window, and returns its profile.
        """
        pickled = self._call(partial(Sampler.pickled_profile, is_final=False))
        self.continue_in_background()
        return Profile(*_pickle.loads(pickled))

    def stop(self) -> Profile:
        """Stop sampling, and return the final profile or window."""
        self._is_stopping = True
        self._call(Sampler.stop)
        return Profile(*_pickle.loads(self._call(partial(Sampler.pickled_profile, is_final=True))))

    def window_counts(self) -> tuple[int, int, int]:
        """Return (windows written, samples in them, windows that could not be written)."""
        return self._call(Sampler.window_counts)

    def events(self) -> Iterator[list[TraceEvent]]:
        """Yield the events of a trace in batches, until it finishes or `request_stop` is called."""
        while not self.wait(_SHORT_STEP):
            yield self._call(Sampler.events)
        self._call(Sampler.stop)
        yield self._call(Sampler.events)

    def notes(self) -> list[str]:
        """Return notes on samples that were lost."""
        return self._call(Sampler.notes)

    def is_command_running(self) -> bool:
        return self._call(Sampler.is_command_running)

    def command_status(self) -> int | None:
        """Return the command's exit status, or None while it runs or if there is none."""
        return self._call(Sampler.command_status)

    def signal_command(self, number: int) -> None:
        """Send a signal to the command, if there is one. This is safe in a signal handler."""
        if self.info.command_pid is not None and not self._is_command_reaped:
            with suppress(ProcessLookupError):
                os.kill(self.info.command_pid, number)

    def wait_for_command(self) -> int | None:
        """Return the command's exit status as a shell reports it, or None without a command."""
        status = self._call(Sampler.wait_for_command)
        self._is_command_reaped = True
        return status

    def close(self) -> None:
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
