"""Dump processes on this machine in a worker process, and enforce the time-out for each.

If a target's files do not answer, the dump is repeated without opening them.
"""

import math
import os
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Self

from stackpeek.api.dump_options import DumpOptions
from stackpeek.api.options import SymbolOptions
from stackpeek.api.targets import lookup_timed_out, resolve_slurm_job
from stackpeek.errors import PermissionDeniedError, StackpeekError, TimedOutError
from stackpeek.isolation.server import Caller
from stackpeek.isolation.worker import DeadlineError, Worker, WorkerKind, worker_pids
from stackpeek.model.process import Process
from stackpeek.model.snapshot import Snapshot
from stackpeek.model.targets import Targets
from stackpeek.snapshot.options import SnapshotOptions

if TYPE_CHECKING:
    from stackpeek.api.dump_worker import Dumper

# The shares of the time-out that an attempt with the target's files gets. The rest is left for an
# attempt from memory. After one hang the share is small, as a node's ranks use the same files.
_FIRST_SHARE = 0.75
_SHARE_AFTER_HANG = 0.15
MIN_PIDS_PER_WORKER = 4
"""Each worker reads the libraries again, which pays only if it has this many processes to dump."""
_REMEDY = "A file system or a debuginfod server may not be answering. If not, raise --timeout."


def _create_dumper(symbols: SymbolOptions, native: bool, _: Caller) -> "Dumper":
    from stackpeek.api.dump_worker import Dumper

    return Dumper(symbols, native)


def _find(targets: Targets, dumper: "Dumper") -> list[int]:
    return dumper.find(targets)


def _snapshot(pid: int, options: SnapshotOptions, dumper: "Dumper") -> Snapshot:
    return dumper.snapshot(pid, options)


class DumpRunner:
    """Finds and dumps processes, and replaces its worker when that hangs or is killed."""

    def __init__(self, options: DumpOptions) -> None:
        """Raises BadFileError if one of the options' directories does not exist."""
        options.symbols.make_context()
        self._options = options
        self._workers: dict[tuple[SymbolOptions, WorkerKind], Worker[Dumper]] = {}
        self._share = _FIRST_SHARE

    def start(self) -> None:
        """Start the worker without waiting for it. Otherwise the first call does."""
        self._worker(self._options.symbols, "process").submit(bool)  # any call creates its state

    def find(self, targets: Targets) -> list[int]:
        """Return the targets' PIDs on this machine."""
        if targets == Targets(targets.pids, local=targets.local):
            return list(dict.fromkeys(targets.pids))
        find = partial(_find, resolve_slurm_job(targets))
        timeout = self._options.timeout
        try:
            pids = self._worker(self._options.symbols, "process").call(find, timeout=timeout)
        except DeadlineError:
            raise lookup_timed_out(targets, timeout) from None
        ours = worker_pids().difference(targets.pids)  # such as that of a running Recorder
        return [pid for pid in pids if pid not in ours]

    def dump(self, pids: Sequence[int]) -> dict[int, Process | StackpeekError]:
        """Dump each process as often as the options say, and compare its snapshots."""
        snapshots: dict[int, list[Snapshot]] = {pid: [] for pid in pids}
        errors: dict[int, StackpeekError] = {}
        hung: set[int] = set()
        options = self._options.snapshot._replace(is_repeated=self._options.repeat > 1)
        for repetition in range(self._options.repeat):
            if repetition:
                if len(hung) == len(pids) or not any(snapshots.values()):
                    break
                time.sleep(self._options.interval)
            for pid in (pid for pid in pids if pid not in hung):
                try:
                    try:
                        snapshots[pid].append(self._with_files(pid, options))
                    except DeadlineError:
                        hung.add(pid)
                        snapshots[pid].append(self._from_memory(pid, options))
                except StackpeekError as error:
                    errors[pid] = error
        return {pid: _combine(snapshots[pid], errors.get(pid)) or errors[pid] for pid in pids}

    def snapshot(self, pid: int, options: SnapshotOptions) -> Snapshot:
        """Take one snapshot, without opening the target's files if they do not answer."""
        try:
            return self._with_files(pid, options)
        except DeadlineError:
            return self._from_memory(pid, options)

    def _with_files(self, pid: int, options: SnapshotOptions) -> Snapshot:
        return self._call(pid, options, self._options.symbols, self._share * self._options.timeout)

    def _from_memory(self, pid: int, options: SnapshotOptions) -> Snapshot:
        self._share = _SHARE_AFTER_HANG
        timeout, symbols = self._options.timeout, self._options.symbols.from_memory_only()
        try:
            snapshot = self._call(
                pid, options._replace(tasks=False), symbols, (1 - _FIRST_SHARE) * timeout
            )
        except DeadlineError:
            raise TimedOutError(
                f"process {pid} could not be read within {timeout:g} s. {_REMEDY}"
            ) from None
        warning = f"process {pid} took too long, so it was dumped without its files. {_REMEDY}"
        return snapshot._replace(process=_add_warning(snapshot.process, warning))

    def _call(
        self, pid: int, options: SnapshotOptions, symbols: SymbolOptions, timeout: float
    ) -> Snapshot:
        if timeout == math.inf and self._is_harmless_here(pid, options):
            worker = self._worker(symbols, "none")
            return worker.call(partial(_snapshot, pid, options))
        worker = self._worker(symbols, "process")
        if worker.pid is not None:
            try:
                return worker.call(partial(_snapshot, pid, options), timeout=timeout)
            except PermissionDeniedError:
                from stackpeek.api import in_process

                if not in_process.can_read_here(pid, symbols.procfs):
                    raise
            worker = self._worker(symbols, "thread")
        options = self._restrict_stops(pid, options)
        return worker.call(partial(_snapshot, pid, options), timeout=timeout)

    def _is_harmless_here(self, pid: int, options: SnapshotOptions) -> bool:
        """Return whether this process can take the dump itself, which saves starting a worker."""
        from stackpeek.api import in_process

        return pid != os.getpid() and (
            options.stops == "never" or not in_process.may_call_waitpid()
        )

    def _restrict_stops(self, pid: int, options: SnapshotOptions) -> SnapshotOptions:
        """Return the options, without ptrace stops if this process cannot make them safely."""
        from stackpeek.api import in_process

        if options.stops == "all":  # the caller has asked for stops explicitly
            return options
        procfs = self._options.symbols.procfs
        reason = in_process.why_not_stop_here(pid, procfs, in_process.has_other_threads())
        return options._replace(stop_refusal=reason)

    def _worker(self, symbols: SymbolOptions, kind: WorkerKind) -> "Worker[Dumper]":
        worker = self._workers.get((symbols, kind))
        if worker is None or worker.is_closed:
            create = partial(_create_dumper, symbols, self._options.snapshot.native)
            worker = self._workers[symbols, kind] = Worker(create, kind)
        return worker

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.close(wait=False)


def _combine(snapshots: list[Snapshot], error: StackpeekError | None) -> Process | None:
    if not snapshots:
        return None
    process = snapshots[0].process
    if len(snapshots) > 1:
        from stackpeek.analysis.progress import compare_snapshots

        process = compare_snapshots(snapshots)
    return _add_warning(process, f"one of the repeated dumps failed: {error}") if error else process


def _add_warning(process: Process, warning: str) -> Process:
    return process._replace(warnings=(*process.warnings, warning))
