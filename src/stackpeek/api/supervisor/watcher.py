"""The process that watches the command of `stackpeek run`, and takes its dumps.

The process tree is front process, watcher, reaper, command. `__init__.py` explains why.
"""

import gc
import math
import os
import signal
import time
from contextlib import suppress

from stackpeek.api import watch_directory
from stackpeek.api.announcer import Announcer, note
from stackpeek.api.diagnosis import DEFAULT_DURATION
from stackpeek.api.dump_options import DumpOptions
from stackpeek.api.dump_runner import DumpRunner
from stackpeek.api.hang_watch import (
    HangWatch,
    Stuck,
    describe,
    diagnose_targets,
    watched_descendants,
)
from stackpeek.api.options import SymbolOptions
from stackpeek.api.report import Report, make_report
from stackpeek.api.supervisor.protocol import DUMP_REQUEST, DUMP_TIMEOUT, RunOptions
from stackpeek.api.supervisor.signals import HANDLED
from stackpeek.errors import NoSuchProcessError, StackpeekError
from stackpeek.formats.messages import WARNING_PREFIX
from stackpeek.formats.terminal import printable
from stackpeek.isolation.connection import Connection
from stackpeek.isolation.server import exit_with_parent
from stackpeek.linux import process_tree
from stackpeek.linux.stderr import write_message
from stackpeek.model.process import Process
from stackpeek.model.report import Failure
from stackpeek.model.targets import Targets
from stackpeek.snapshot.options import SnapshotOptions

_TIME_LIMIT_LEAD = 60
_TIME_TO_SAVE = 0.4
_TIME_TO_DIAGNOSE = 10
_FIRST_CHECK_DELAY = 1.0


class _DumpRequested(BaseException):
    """Interrupts whatever the watcher is doing, because the command is about to be terminated."""


def run(reaper_pid: int, front_pid: int, front: Connection, options: RunOptions) -> None:
    """Watch the reaper's descendants until the front process ends us, or has gone."""
    try:
        # Signals are meant for the command. Unlike SIG_IGN, a handler is not inherited by srun.
        for number in HANDLED - {signal.SIGCHLD}:
            signal.signal(number, lambda *_: None)
        exit_with_parent(front.fd)
        signal.pthread_sigmask(signal.SIG_SETMASK, [DUMP_REQUEST])
        process_tree.require_own_procfs()
        if not front.poll(0):
            _Watcher(reaper_pid, front_pid, front, options).run()
    except Exception as error:
        cause = str(error) if isinstance(error, StackpeekError) else f"{error!r}."
        write_message(f"{WARNING_PREFIX}the command runs on unwatched: {printable(cause)}\n")
    front.send("done")


class _Watcher:
    """Dumps the command when it is stuck, before its time limit, and before it is terminated."""

    def __init__(
        self, reaper_pid: int, front_pid: int, front: Connection, options: RunOptions
    ) -> None:
        self._reaper_pid = reaper_pid
        self._front_pid = front_pid
        self._front = front
        self._options = options
        self._announcer = Announcer(options.directory or watch_directory.DEFAULT_DIRECTORY)
        self._watch = HangWatch(options.seconds, DumpOptions())
        self._watch.next_check += min(self._watch.min_interval, _FIRST_CHECK_DELAY)
        self._time_limit_dump_at = math.inf
        self._is_prepared = False
        gc.freeze()

    def run(self) -> None:
        def interrupt(*_: object) -> None:
            signal.pthread_sigmask(signal.SIG_BLOCK, [DUMP_REQUEST])
            raise _DumpRequested

        signal.signal(DUMP_REQUEST, interrupt)
        while True:
            try:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [DUMP_REQUEST])
                while True:
                    self._step()
            except _DumpRequested:
                self._dump_before_termination()
                self._front.send("dumped")

    def _step(self) -> None:
        try:
            if not self._is_prepared:
                self._prepare()
            time.sleep(
                max(min(self._watch.next_check, self._time_limit_dump_at) - time.monotonic(), 0)
            )
            if time.monotonic() >= self._time_limit_dump_at:
                self._dump_before_time_limit()
            elif self._is_suspended():
                self._watch.skip()
            elif (stuck := self._watch.check(self._targets)) and not self._is_suspended():
                self._on_stuck(stuck)
            elif self._watch.denial:
                self._announcer.warn(f"not all processes are watched: {self._watch.denial}")
        except NoSuchProcessError:
            pass
        except Exception as error:
            self._announcer.warn_of(error)

    def _is_suspended(self) -> bool:
        """Return whether the whole job is stopped, as by Ctrl-Z. That may happen during a check."""
        return process_tree.is_stopped(self._front_pid)

    def _prepare(self) -> None:
        self._is_prepared = True
        if "SLURM_JOB_ID" in os.environ:
            from stackpeek.api.supervisor.time_limit import seconds_left

            left = seconds_left()
            if 0 < left < math.inf:
                self._time_limit_dump_at = time.monotonic() + left - min(_TIME_LIMIT_LEAD, left / 2)
        if self._options.directory:
            watch_directory.check_directory(self._options.directory)

    def _targets(self) -> Targets:
        """Return the command's processes. The ranks that srun starts are not its descendants."""
        pids = watched_descendants(self._reaper_pid)
        if not pids:
            raise NoSuchProcessError("the command has ended.")
        job = os.environ.get("SLURM_JOB_ID", "")
        programs = (os.path.basename(process_tree.command_line(pid)[0]) for pid in pids)
        if job.isdecimal() and "srun" in programs:
            return Targets(slurm_job=job)
        return Targets(tuple(pids))

    def _on_stuck(self, stuck: Stuck) -> None:
        try:
            self._announcer.announce(stuck.headline, stuck.text(), stuck.report, "stuck")
        except Exception as error:  # the command must be ended all the same
            self._announcer.warn_of(error)
        if not self._options.kill:
            return
        if _has_other_watchers(stuck.report):
            # The ranks on other nodes fail as soon as ours are gone, so give those nodes' watchers
            # time to see the hang first.
            time.sleep(self._watch.max_interval + _TIME_TO_DIAGNOSE)
        note("ending the command, because of --kill.")
        self._front.send("kill")
        while True:
            signal.pause()

    def _dump_before_time_limit(self) -> None:
        self._time_limit_dump_at = math.inf
        report = diagnose_targets(self._targets(), DumpOptions(), DEFAULT_DURATION)
        text = describe(report) if report.findings else ""
        self._announcer.announce(
            "the job is about to reach its time limit", text, report, "timelimit"
        )

    def _dump_before_termination(self) -> None:
        """Save the Python stacks, which is quick, and then the full ones if time allows."""
        deadline = time.monotonic() + DUMP_TIMEOUT - _TIME_TO_SAVE
        path = watch_directory.new_path(self._announcer.directory, "terminated")
        saved: dict[int, Process] = {}
        try:
            for native in (False, True):
                pids = watched_descendants(self._reaper_pid)
                if not (found := _dump_until(deadline, pids, native)):
                    break
                is_first, saved = not saved, saved | found
                missed = [pid for pid in pids if pid not in saved]
                errors = [Failure(str(p), f"process {p} was not dumped in time.") for p in missed]
                watch_directory.save(make_report(list(saved.values()), errors), path)
                if is_first:
                    note(f"got SIGTERM. See the dump with: stackpeek report {path}")
        except Exception as error:
            self._announcer.warn_of(error)


def _dump_until(deadline: float, pids: list[int], native: bool) -> dict[int, Process]:
    found = {}
    options = SnapshotOptions(native, tasks=True, greenlets=False)
    symbols = SymbolOptions(debug_info=False)
    with DumpRunner(DumpOptions(options, symbols, timeout=DUMP_TIMEOUT / 2)) as runner:
        for pid in pids:
            with suppress(StackpeekError):
                if time.monotonic() < deadline:
                    found[pid] = runner.snapshot(pid, options).process
    return found


def _has_other_watchers(report: Report) -> bool:
    """Return whether the job has ranks on other nodes, which another `stackpeek run` may watch."""
    ranks = {process.rank for process in report.processes} - {None}
    has_unseen_ranks = any((process.world_size or 0) > len(ranks) for process in report.processes)
    has_dead_rank = bool(report.findings) and report.findings[0].kind == "missing-rank"
    return has_unseen_ranks and not has_dead_rank
