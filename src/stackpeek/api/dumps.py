"""Stack dumps, for programs."""

from collections.abc import Iterable

from stackpeek.api.options import PathName, make_context
from stackpeek.errors import StackpeekError
from stackpeek.model import Failure, Report
from stackpeek.stacks.dump import dump_process
from stackpeek.stacks.reader import Stops


def dump(
    pid: int,
    *pids: int,
    native: bool = True,
    stop: Stops = "needed",
    debug_dirs: Iterable[PathName] = (),
    debug_info: bool = True,
) -> Report:
    """Every thread's stack in one or more processes.

    `stop` says which threads may be stopped: "needed" (running ones, one at a time), "all"
    (together, for one consistent picture) or "never". For a single process a failure is raised;
    for several it goes into the report's `errors`.
    """
    if stop not in ("needed", "all", "never"):
        raise ValueError(f'stop must be "needed", "all" or "never", not {stop!r}')
    context = make_context(debug_dirs, debug_info)
    processes, failures = [], []
    for target in dict.fromkeys((pid, *pids)):
        try:
            processes.append(dump_process(target, context, stop, native))
        except StackpeekError as error:
            if not pids:
                raise
            failures.append(Failure(str(target), str(error)))
    return Report(tuple(processes), tuple(failures))
