"""Which processes a scope names."""

import os

from stackpeek.errors import BadFileError
from stackpeek.linux import namespaces
from stackpeek.linux.process import LiveProcess
from stackpeek.profile.settings import Scope

_MOUNTS = "/sys/fs/cgroup"


def checked(scope: Scope) -> Scope:
    """With each process's own PID for a thread's id, and the cgroup's whole path."""
    processes = [LiveProcess(pid) for pid in scope.pids]
    for process in processes:
        process.read_maps()
        process.open_memory()  # says which right is missing, if one is
    cgroup = scope.cgroup
    if cgroup is not None:
        folders = (os.path.abspath(cgroup), f"{_MOUNTS}/{cgroup}", f"{_MOUNTS}/unified/{cgroup}")
        cgroup = next((f for f in folders if os.path.isfile(f"{f}/cgroup.procs")), None)
        if cgroup is None:
            raise BadFileError(f"{scope.cgroup} is no cgroup. Name a folder under {_MOUNTS}.")
    return scope._replace(pids=tuple(process.pid for process in processes), cgroup=cgroup)


def at_first(scope: Scope) -> set[int]:
    found = set(scope.pids) | by_now(scope)
    for pid in scope.pids if scope.children else ():
        found.update(status.process_id for status in namespaces.family(pid, namespaces.PROCFS))
    return found - {os.getpid()}


def by_now(scope: Scope) -> set[int]:
    """Those of its cgroup."""
    return set(namespaces.in_cgroup(scope.cgroup) if scope.cgroup else ()) - {0, os.getpid()}
