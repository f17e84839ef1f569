"""Telling, from cheap looks, when a job's stacks have stopped moving."""

import re
import time
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from stackpeek.errors import NoSuchProcessError, StackpeekError, TimedOutError
from stackpeek.formats.jobs.findings import who
from stackpeek.jobs import places
from stackpeek.jobs.identity import annotator
from stackpeek.jobs.roles import roles_of
from stackpeek.linux import deadline
from stackpeek.model import Process, Thread
from stackpeek.objects.context import Context
from stackpeek.stacks.progress import Look, compare
from stackpeek.stacks.request import Request
from stackpeek.stacks.series import Schedule, Series

_SHARE_OF_A_WORKER = 0.1
_JOINS = re.compile(r"/concurrent/futures/|/threading\.py:(join|_shutdown)$")


class _Record(NamedTuple):
    look: Look
    still_since: float
    is_reported: bool = False


class Stillness:
    def __init__(self, context: Context, seconds: float, timeout: float, may_stop: bool) -> None:
        self._context, self._seconds, self._may_stop = context, seconds, may_stop
        self._schedule = Schedule(1, 0, timeout)
        self._records: dict[int, _Record] = {}
        self.has_workers = False
        """Whether the last look found more than shells and launchers."""

    def look(self, pids: Sequence[int]) -> str | None:
        """Who is stuck: any rank, or where there are none, everyone. It is said once a standstill.

        Raises a StackpeekError if none of the processes can be read.
        """
        records = {pid: self._updated(pid, look) for pid, look in self._looks(pids).items()}
        self._records = records
        roles = roles_of([record.look.process for record in records.values()])
        self.has_workers = bool(roles.workers)
        due = time.monotonic() - self._seconds
        still = [worker for worker in roles.workers if records[worker.pid].still_since <= due]
        is_enough = roles.are_ranks or len(still) == len(roles.workers)
        if not is_enough or all(records[worker.pid].is_reported for worker in still):
            return None
        self._records = {pid: record._replace(is_reported=True) for pid, record in records.items()}
        return who(still)

    def _looks(self, pids: Sequence[int]) -> dict[int, Look]:
        """Python frames need no stop and no symbols, so only other programs get native ones."""
        native = [
            p for p in pids if p in self._records and not self._records[p].look.process.python
        ]
        outcomes: dict[int, Look | StackpeekError] = {}
        for some, is_native in (([p for p in pids if p not in native], False), (native, True)):
            stops = is_native and self._may_stop
            request = Request(is_native, stops="needed" if stops else "never", is_repeated=True)
            series = Series(self._context, request, self._schedule, deadline.in_child, annotator)
            looks, errors = series.look(some)
            outcomes |= errors | {pid: each[-1] for pid, each in looks.items() if each}
        for pid, outcome in outcomes.items():
            if isinstance(outcome, TimedOutError) and pid in self._records:
                outcomes[pid] = self._records[pid].look  # what hangs us hangs it too
        found = {pid: look for pid, look in outcomes.items() if isinstance(look, Look)}
        failures = [each for each in outcomes.values() if isinstance(each, StackpeekError)]
        if failures and not found:
            raise min(failures, key=lambda error: isinstance(error, NoSuchProcessError))
        return found

    def _updated(self, pid: int, look: Look) -> _Record:
        record = self._records.get(pid)
        if record and not _has_moved(record.look, look):
            return record._replace(look=look)
        return _Record(look, time.monotonic())


def _has_moved(before: Look, now: Look) -> bool:
    """A heartbeat or a polling thread goes on in a job that hangs, so those do not count."""
    process = compare([before, now])
    main = places.main_thread(process)
    delegates = main is not None and any(_JOINS.search(f"{f.file}:{f.name}") for f in main.frames)
    counted = (t for t in process.threads if t is main or delegates or _works(t, process))
    if any(thread.progress and thread.progress.activity == "moving" for thread in counted):
        return True
    # A native program may have its whole loop in a library.
    earlier, later = _place(before.process), _place(now.process)
    return bool(earlier and later and earlier != later)


def _place(process: Process) -> list[Hashable]:
    if process.python or (main := places.main_thread(process)) is None:
        return []
    path = places.path_of(main.frames, places.opaque_modules(process, main._replace(state="R")))
    return list(map(places.key_of, path))


def _works(thread: Thread, process: Process) -> bool:
    progress = thread.progress
    if not (progress and progress.cpu_seconds > _SHARE_OF_A_WORKER * progress.seconds):
        return False
    if process.python:
        return any(frame.kind == "python" for frame in thread.frames)
    return process.rank is None  # in a rank, it is likely MPI's or NCCL's
