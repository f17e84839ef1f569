"""Dump the stacks of live processes, on this machine or across a cluster job."""

from collections.abc import Callable, Iterable

from stackpeek import isolation
from stackpeek.api.dump_options import DumpOptions
from stackpeek.api.options import (
    DEFAULT_TIMEOUT,
    Listener,
    PathName,
    checked_timeout,
    make_symbol_options,
)
from stackpeek.api.report import Report, make_report
from stackpeek.api.targets import Names, make_targets, require_targets
from stackpeek.errors import BadFileError, StackpeekError
from stackpeek.formats.messages import describe_targets
from stackpeek.linux import namespaces
from stackpeek.linux.namespaces import PROCFS
from stackpeek.model.process import Process
from stackpeek.model.report import Failure
from stackpeek.model.targets import ClusterOptions, Targets
from stackpeek.snapshot.options import SnapshotOptions, StopPolicy


def dump(
    pid: int | None = None,
    *pids: int,
    children: bool = False,
    container: Names | None = None,
    pod: Names | None = None,
    selector: str | None = None,
    cgroup: PathName | Iterable[PathName] | None = None,
    slurm_job: int | str | None = None,
    ns_pid: int | None = None,
    all_processes: bool = False,
    local: bool = False,
    cluster: ClusterOptions | None = None,
    native: bool = True,
    locals: bool = False,
    tasks: bool = False,
    stop: StopPolicy = "needed",
    repeat: int = 1,
    interval: float = 1.0,
    timeout: float | None = DEFAULT_TIMEOUT,
    library_dirs: Iterable[PathName] = (),
    library_roots: Iterable[PathName] = (),
    debug_dirs: Iterable[PathName] = (),
    debug_info: bool = True,
    download: bool = True,
    procfs: PathName = PROCFS,
) -> Report:
    """Return the stack of every thread in the named processes, as `stackpeek dump` does.

    Name the processes by PID, `container`, `pod`, `selector`, `cgroup` or `slurm_job`. `children`
    adds their descendants. Pods and Slurm jobs are dumped on all their nodes, unless `local` is
    set, and `cluster` says how to reach those.

    `stop` says which threads may be stopped for a moment: "needed" (running ones, one at a time),
    "all" (together, for one consistent view) or "never". With `repeat`, each thread's `progress`
    says whether it moved between the dumps.

    A process or node that cannot be dumped is listed in the report's `errors`. A StackpeekError is
    raised if the targets cannot be found, or if they are a single process and that fails.
    """
    if stop not in ("needed", "all", "never"):
        raise ValueError(f'stop must be "needed", "all" or "never", not {stop!r}')
    if not (repeat >= 1 and 0 <= interval < 1e6):
        raise ValueError("repeat must be at least 1, and interval at least 0")
    targets = make_targets(
        pids if pid is None else (pid, *pids),
        children=children,
        container=container,
        pod=pod,
        selector=selector,
        cgroup=cgroup,
        slurm_job=slurm_job,
        ns_pid=ns_pid,
        all_processes=all_processes,
        local=local,
    )
    require_targets(targets)
    symbols = make_symbol_options(
        debug_dirs, debug_info, download, library_dirs, library_roots, procfs
    )
    snapshot = SnapshotOptions(native, locals, tasks, stop)
    options = DumpOptions(snapshot, symbols, repeat, interval, checked_timeout(timeout))
    if targets.is_remote:
        return dump_remote(targets, options, cluster or ClusterOptions(), Listener())
    return dump_local(targets, options, raise_errors=True)


def dump_local(
    targets: Targets,
    options: DumpOptions,
    raise_errors: bool = False,
    meanwhile: Callable[[], object] | None = None,
) -> Report:
    """Dump the targets' processes on this machine.

    With `raise_errors`, the failure of the search or of the only process is raised. Otherwise only
    a bad option is. `meanwhile` is called while the worker process starts.
    """
    from stackpeek.api.dump_runner import MIN_PIDS_PER_WORKER, DumpRunner

    with DumpRunner(options) as runner:
        if meanwhile:
            runner.start()
            meanwhile()
        try:
            pids = runner.find(targets)
        except StackpeekError as error:
            if raise_errors or isinstance(error, BadFileError):
                raise
            name = targets.ns_pid or next(iter(targets.pids), describe_targets(targets))
            return make_report((), [Failure(str(name), str(error))])
        if isolation.may_fork and options.repeat == 1 and len(pids) >= 2 * MIN_PIDS_PER_WORKER:
            from stackpeek.api.parallel_dumps import dump_in_parallel

            results = dump_in_parallel(runner, pids, options)
        else:
            results = runner.dump(pids)
    # A thread's ID names its process, which may have been named as well.
    processes = list({r.pid: r for r in results.values() if isinstance(r, Process)}.values())
    errors = {pid: result for pid, result in results.items() if isinstance(result, StackpeekError)}
    if errors and len(pids) == 1 and len(targets.pids) < 2:
        (only_error,) = errors.values()
        if raise_errors:
            raise only_error
        return make_report((), [Failure(str(targets.ns_pid or pids[0]), str(only_error))])
    # In a container or a job, some process is always just exiting. That is no failure.
    failures = [
        Failure(str(pid), str(error))
        for pid, error in errors.items()
        if not processes or pid in targets.pids or namespaces.is_alive(pid, options.symbols.procfs)
    ]
    return make_report(processes, failures)


def dump_remote(
    targets: Targets, options: DumpOptions, cluster: ClusterOptions, listener: Listener
) -> Report:
    """Dump a Slurm job or a set of pods, with a collector on each node."""
    from stackpeek.api.merge import DumpMerger
    from stackpeek.api.remote import RemoteDump

    merger = DumpMerger(keep_addresses=True)
    with RemoteDump(targets, options, cluster, listener) as remote:
        for document in remote.documents():
            merger.add(document)
    return make_report(merger.processes_by_rank(), merger.errors)
