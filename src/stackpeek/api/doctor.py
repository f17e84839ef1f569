"""Check what stackpeek can do on this machine, and where the symbols of processes come from."""

import os
from collections.abc import Iterable
from functools import partial

import stackpeek
from stackpeek.api.options import (
    DEFAULT_TIMEOUT,
    Listener,
    PathName,
    SymbolOptions,
    checked_procfs,
    checked_timeout,
    make_symbol_options,
)
from stackpeek.api.symbolizer import Symbolizer
from stackpeek.api.targets import Names, make_targets, resolve_slurm_job
from stackpeek.errors import StackpeekError
from stackpeek.formats.doctor import doctor_text
from stackpeek.formats.terminal import Palette
from stackpeek.isolation.server import Caller
from stackpeek.isolation.worker import Worker
from stackpeek.linux.features import check_features
from stackpeek.linux.maps import parse_maps
from stackpeek.linux.namespaces import PROCFS
from stackpeek.linux.process import LiveProcess
from stackpeek.model import doctor as model
from stackpeek.model.doctor import ProgramModules
from stackpeek.model.targets import Targets
from stackpeek.targets.lookup import find_pids


class DoctorReport(model.DoctorReport):
    """The `features` that work on this machine, and where the symbols of `programs` come from.

    `str(report)` is the text that `stackpeek doctor` prints.
    """

    __slots__ = ()

    def __str__(self) -> str:
        return "".join(doctor_text(self, Palette(color=False)))


def doctor(
    *pids: int,
    children: bool = False,
    container: Names | None = None,
    pod: Names | None = None,
    cgroup: PathName | Iterable[PathName] | None = None,
    slurm_job: int | str | None = None,
    ns_pid: int | None = None,
    all_processes: bool = False,
    timeout: float | None = DEFAULT_TIMEOUT,
    debug_dirs: Iterable[PathName] = (),
    debug_info: bool = True,
    procfs: PathName = PROCFS,
) -> DoctorReport:
    """Check which features the permissions and the kernel allow, as `stackpeek doctor` does.

    For the processes that the arguments name, as for `stackpeek.dump`, the report also lists the
    modules. Those that cannot be found or read are in its `errors`.
    """
    targets = make_targets(
        pids,
        children=children,
        container=container,
        pod=pod,
        cgroup=cgroup,
        slurm_job=slurm_job,
        ns_pid=ns_pid,
        all_processes=all_processes,
        local=True,
    )
    symbols = make_symbol_options(debug_dirs, debug_info, False, (), (), procfs)
    symbols.make_context()  # raises if a directory does not exist
    return check(targets, symbols, checked_timeout(timeout), Listener())


def check(
    targets: Targets, symbols: SymbolOptions, timeout: float, listener: Listener
) -> DoctorReport:
    """Return the machine's features, and the modules of the targets if there are any."""
    available = list(check_features(checked_procfs(symbols.procfs)))
    programs: list[ProgramModules] = []
    errors: list[str] = []
    if not targets.is_empty:
        with Worker(partial(_make_symbolizer, symbols), on_warning=listener.warning) as worker:
            try:
                examine = partial(_examine, resolve_slurm_job(targets), symbols.procfs)
                programs, errors = worker.call(examine, stall_timeout=timeout)
            except StackpeekError as error:
                errors = [str(error)]
    kernel = os.uname().release
    return DoctorReport(stackpeek.__version__, kernel, os.geteuid(), available, programs, errors)


def _make_symbolizer(symbols: SymbolOptions, caller: Caller) -> Symbolizer:
    return Symbolizer(
        debug_dirs=symbols.debug_dirs,
        debug_info=symbols.debug_info,
        download=False,  # for all libraries of a process, that would take long
        procfs=symbols.procfs,
        on_warning=caller.warn,
    )


def _examine(
    targets: Targets, procfs: str, symbolizer: Symbolizer
) -> tuple[list[ProgramModules], list[str]]:
    programs: dict[frozenset[object], ProgramModules] = {}
    errors = []
    for pid in find_pids(targets, procfs):
        try:
            process = LiveProcess(pid, procfs)
            code = frozenset(m.file_key for m in parse_maps(process.read_maps()) if m.executable)
            if code not in programs:
                with symbolizer.process(pid) as source:
                    programs[code] = ProgramModules([], process.command(), source.modules())
            programs[code].pids.append(pid)
        except StackpeekError as error:
            errors.append(str(error))
    return list(programs.values()), errors
