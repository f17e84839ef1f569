"""Telling, from cheap looks, when a job's stacks have stopped moving."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from stackpeek.errors import NoSuchProcessError, StackpeekError, TimedOutError
from stackpeek.formats.jobs.findings import who
from stackpeek.jobs.identity import annotator
from stackpeek.jobs.places import main_thread
from stackpeek.linux import deadline
from stackpeek.model import Process, Thread
from stackpeek.objects.context import Context
from stackpeek.stacks.progress import Look, compare
from stackpeek.stacks.request import Request
from stackpeek.stacks.series import Schedule, Series

_SHARE_OF_A_WORKER = 0.1


class _Record(NamedTuple):
    look: Look
    still_since: float
    is_reported: bool = False


class Stillness:
    def __init__(self, context: Context, seconds: float, timeout: float, may_stop: bool) -> None:
        self._context, self._seconds, self._may_stop = context, seconds, may_stop
        self._schedule = Schedule(1, 0, timeout)
        self._records: dict[int, _Record] = {}

    def look(self, pids: Sequence[int]) -> str | None:
        """Who is stuck: any rank, or where there are none, everyone. It is said once a standstill.

        Raises a StackpeekError if none of the processes can be read.
        """
        records = {pid: self._updated(pid, look) for pid, look in self._looks(pids).items()}
        self._records = records
        ranks = [r for r in records.values() if _is_a_rank(r.look.process)]
        due = time.monotonic() - self._seconds
        still = [r for r in ranks or records.values() if r.still_since <= due]
        if all(r.is_reported for r in still) or not (ranks or len(still) == len(records)):
            return None
        self._records = {pid: record._replace(is_reported=True) for pid, record in records.items()}
        return who([record.look.process for record in still])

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
        if record and not _has_moved(compare([record.look, look])):
            return record._replace(look=look)
        return _Record(look, time.monotonic())


def _is_a_rank(process: Process) -> bool:
    return process.rank is not None and process.helper_of is None


def _has_moved(process: Process) -> bool:
    """A heartbeat or a polling thread goes on in a job that hangs, so those do not count."""
    main = main_thread(process)
    return any(
        thread.progress and thread.progress.activity == "moving"
        for thread in process.threads
        if thread is main or _works(thread, process)
    )


def _works(thread: Thread, process: Process) -> bool:
    progress = thread.progress
    is_own = not process.python or any(frame.kind == "python" for frame in thread.frames)
    is_busy = progress and progress.cpu_seconds > _SHARE_OF_A_WORKER * progress.seconds
    return bool(is_busy and is_own and (process.python or process.rank is None))
