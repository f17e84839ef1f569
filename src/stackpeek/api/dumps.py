"""Stack dumps, for programs."""

from collections.abc import Iterable

from stackpeek.api.options import PathName, checked_pid, make_context
from stackpeek.errors import StackpeekError
from stackpeek.linux.namespaces import PROCFS
from stackpeek.model import Failure, Report
from stackpeek.objects.cache import BinaryCache
from stackpeek.stacks.dump import dump_process
from stackpeek.stacks.reader import Stops


def dump(
    pid: int,
    *pids: int,
    native: bool = True,
    stop: Stops = "needed",
    debug_dirs: Iterable[PathName] = (),
    debug_info: bool = True,
    download: bool = True,
    procfs: PathName = PROCFS,
) -> Report:
    """Every thread's stack in one or more processes.

    `stop` says which threads may be stopped: "needed" (running ones, one at a time), "all"
    (together, for one consistent picture) or "never". For a single process a failure is raised;
    for several it goes into the report's `errors`.
    """
    if stop not in ("needed", "all", "never"):
        raise ValueError(f'stop must be "needed", "all" or "never", not {stop!r}')
    context = make_context(BinaryCache(), debug_dirs, debug_info, download, procfs)
    processes, failures = [], []
    for target in dict.fromkeys(map(checked_pid, (pid, *pids))):
        try:
            processes.append(dump_process(target, context, stop, native))
        except StackpeekError as error:
            if not pids:
                raise
            failures.append(Failure(str(target), str(error)))
    return Report(tuple(processes), tuple(failures))
