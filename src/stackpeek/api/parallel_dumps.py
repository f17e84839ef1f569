"""Dump many processes on several CPUs. Only the command does this, since it needs to fork."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial

from stackpeek.api.dump_options import DumpOptions
from stackpeek.api.dump_runner import MIN_PIDS_PER_WORKER, DumpRunner
from stackpeek.errors import PermissionDeniedError, StackpeekError
from stackpeek.isolation.server import Caller
from stackpeek.isolation.worker import Worker
from stackpeek.model.process import Process

_MAX_WORKERS = 4


def dump_in_parallel(
    runner: DumpRunner, pids: Sequence[int], options: DumpOptions
) -> dict[int, Process | StackpeekError]:
    """Return what `runner.dump(pids)` would. Each share but the first gets a runner of its own."""
    count = min(len(pids) // MIN_PIDS_PER_WORKER, len(os.sched_getaffinity(0)), _MAX_WORKERS)
    with ExitStack() as stack:
        helpers = []
        for number in range(1, count):
            helper = Worker(partial(_create_runner, options))
            stack.callback(helper.close, wait=False)
            if helper.pid is not None:
                helper.submit(partial(_dump, pids[number::count]))
                helpers.append(helper)
        results = runner.dump(pids[::count])
        for helper in helpers:
            with suppress(StackpeekError):  # it was killed
                results |= helper.result()
    # Under Yama, this process may be allowed to read what its helpers are not.
    results |= runner.dump([pid for pid in pids if pid not in results])
    return {pid: results[pid] for pid in pids}


def _create_runner(options: DumpOptions, _: Caller) -> DumpRunner:
    return DumpRunner(options)


def _dump(pids: Sequence[int], runner: DumpRunner) -> dict[int, Process | StackpeekError]:
    return {
        pid: result
        for pid, result in runner.dump(pids).items()
        if not isinstance(result, PermissionDeniedError)
    }
