"""Translating between the host's PIDs and those that a container shows."""

import os
from collections.abc import Iterator

from stackpeek.errors import NoSuchProcessError
from stackpeek.linux import rights
from stackpeek.linux.descriptor import Descriptor, open_path
from stackpeek.linux.status import Status

_NS_GET_PARENT = 0xB702
_INITIAL_PID_NAMESPACE = 0xEFFFFFFC  # its inode number, which the kernel fixes


def procfs_is_ours() -> bool:
    """Whether the ids in /proc are those that our own system calls take."""
    try:
        return len(Status("/proc/self/status").ids) == 1
    except FileNotFoundError:
        return False


def _processes() -> Iterator[Status]:
    for name in os.listdir("/proc"):
        if name.isdigit():
            try:
                yield Status(f"/proc/{name}/status")
            except OSError:
                continue


def _namespace(pid: int, levels_up: int = 0) -> int:
    """The inode number of the process's PID namespace, or of one above that."""
    import fcntl

    namespace = open_path(f"/proc/{pid}/ns/pid")
    for _ in range(levels_up):
        namespace = Descriptor(fcntl.ioctl(namespace.number, _NS_GET_PARENT))
    return os.fstat(namespace.number).st_ino


def _threads_seen_by(neighbor: int) -> Iterator[tuple[int, int]]:
    """Each thread that `neighbor` can see, as (its id there, its id here)."""
    level = len(Status(f"/proc/{neighbor}/status").ids) - 1
    namespace = _namespace(neighbor)
    for process in _processes():
        pid, depth = process.process_id, len(process.ids) - 1
        try:
            if depth < level or _namespace(pid, depth - level) != namespace:
                continue
            tids = os.listdir(f"/proc/{pid}/task")
        except OSError:
            continue
        for tid in tids:
            try:
                yield Status(f"/proc/{pid}/task/{tid}/status").ids[level], int(tid)
            except OSError:
                continue


def to_host(ns_id: int, neighbor: int) -> int:
    """Our id for the process or thread that the process `neighbor` knows as `ns_id`."""
    try:
        for there, here in _threads_seen_by(neighbor):
            if there == ns_id:
                return here
    except PermissionError:
        raise rights.denied(neighbor, "read the PID namespace of") from None
    except (FileNotFoundError, ProcessLookupError):
        raise NoSuchProcessError(explain_missing_pid(neighbor)) from None
    raise NoSuchProcessError(
        f"the container of process {neighbor} has no PID {ns_id}. Check it with `ps` in there."
    )


def to_namespace(host_id: int) -> int:
    """The id under which a process or thread knows itself."""
    try:
        return Status(f"/proc/{host_id:d}/status").ids[-1]
    except OSError:
        raise NoSuchProcessError(explain_missing_pid(host_id)) from None


def _known_inside_as(ns_pid: int) -> list[Status]:
    return [status for status in _processes() if status.ids[1:][-1:] == [ns_pid]]


def _listed(processes: list[Status]) -> str:
    return ", ".join(f"{status.process_id} ({status.name})" for status in processes)


def find_by_ns_pid(ns_pid: int) -> int:
    """The one process in any container that knows itself as `ns_pid`."""
    found = _known_inside_as(ns_pid)
    if len(found) == 1:
        return found[0].process_id
    if not found:
        raise NoSuchProcessError(
            f"no container has a process with PID {ns_pid}. Check it with `ps` in the container."
        )
    raise NoSuchProcessError(
        f"several containers have a PID {ns_pid}; here they are {_listed(found)}. "
        "Give one of these PIDs instead."
    )


def explain_missing_pid(pid: int) -> str:
    message = f"there is no process {pid}."
    if found := _known_inside_as(pid):
        return (
            f"{message} Inside a container that is the PID of {_listed(found)}: "
            f"give the host's PID, or --ns-pid {pid}."
        )
    if procfs_is_ours() and os.stat("/proc/self/ns/pid").st_ino != _INITIAL_PID_NAMESPACE:
        return (
            f"{message} stackpeek runs in a PID namespace, where the host's PIDs mean nothing: "
            "give the PID that `ps` shows here, or run stackpeek on the host."
        )
    return f"{message} It may have exited; check the PID with `ps`."
