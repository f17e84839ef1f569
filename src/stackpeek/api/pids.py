"""Process and thread ids, between the host and a container."""

from stackpeek.api.options import PathName, checked_pid, checked_procfs
from stackpeek.linux import namespaces
from stackpeek.linux.namespaces import PROCFS


def host_pid(ns_pid: int, *, within: int | None = None, procfs: PathName = PROCFS) -> int:
    """Our id for what a container knows as `ns_pid`.

    `within` is our PID of any process in that container, and `ns_pid` may then be a thread's id
    too. Without it, exactly one container must have such a process.
    """
    if within is None:
        return namespaces.find_by_ns_pid(checked_pid(ns_pid), checked_procfs(procfs))
    return namespaces.to_host(checked_pid(ns_pid), checked_pid(within), checked_procfs(procfs))


def namespace_pid(pid: int, *, procfs: PathName = PROCFS) -> int:
    """The id under which the process or thread that we know as `pid` knows itself."""
    return namespaces.to_namespace(checked_pid(pid), checked_procfs(procfs))
