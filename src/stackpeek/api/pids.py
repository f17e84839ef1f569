"""Process and thread ids, between the host and a container."""

from stackpeek.linux import namespaces


def host_pid(ns_pid: int, *, within: int | None = None) -> int:
    """Our id for what a container knows as `ns_pid`.

    `within` is our PID of any process in that container, and `ns_pid` may then be a thread's id
    too. Without it, exactly one container must have such a process.
    """
    if within is None:
        return namespaces.find_by_ns_pid(ns_pid)
    return namespaces.to_host(ns_pid, within)


def namespace_pid(pid: int) -> int:
    """The id under which the process or thread that we know as `pid` knows itself."""
    return namespaces.to_namespace(pid)
