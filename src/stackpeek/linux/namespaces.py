"""List processes and process trees from /proc, and translate PIDs between PID namespaces.

It also explains why a PID does not exist, such as when it is only valid inside a container.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stackpeek.errors import NoSuchProcessError
from stackpeek.linux import permissions
from stackpeek.linux.descriptor import Descriptor, open_path, read_file
from stackpeek.linux.status import Status

PROCFS = "/proc"
_NS_GET_PARENT = 0xB702
_INITIAL_PID_NAMESPACE = 0xEFFFFFFC  # PROC_PID_INIT_INO, the fixed inode number of that namespace


def procfs_is_ours(procfs: str) -> bool:
    """Return whether `procfs` belongs to our PID namespace, so our system calls accept its PIDs."""
    try:
        return len(Status(f"{procfs}/self/status").ids) == 1
    except FileNotFoundError:
        return False


def in_pid_namespace() -> bool:
    """Return whether stackpeek runs in a PID namespace other than the host's."""
    return os.stat("/proc/self/ns/pid").st_ino != _INITIAL_PID_NAMESPACE


def process_ids(procfs: str) -> list[int]:
    """Return the PIDs of all processes in `procfs`."""
    return [int(name) for name in os.listdir(procfs) if name.isdigit()]


def process_statuses(procfs: str) -> Iterator[Status]:
    """Yield the status of each process in `procfs`, skipping any that cannot be read."""
    for pid in process_ids(procfs):
        with suppress(OSError):
            yield Status(f"{procfs}/{pid}/status")


def is_alive(pid: int, procfs: str) -> bool:
    """Return whether the process exists and is neither a zombie nor a kernel thread."""
    try:
        status = Status(f"{procfs}/{pid}/status")
    except OSError:
        return False
    # Zombies and kernel threads have no VmSize, but neither has a main thread that exited early.
    return bool(status.field("VmSize")) or status.field("Threads") != "1"


def process_tree(pid: int, procfs: str) -> list[Status]:
    """Return the status of a process and of all its descendants, parents before children."""
    statuses = {status.process_id: status for status in process_statuses(procfs)}
    if pid not in statuses:
        return []
    return [statuses[descendant] for descendant in _walk_tree([pid], statuses.values())]


def with_descendants(pids: set[int], procfs: str) -> set[int]:
    """Return `pids` together with the PIDs of all their descendants."""
    return set(_walk_tree(pids, process_statuses(procfs)))


def children_by_parent(statuses: Iterable[Status]) -> dict[int, list[int]]:
    """Return the PIDs of these processes, grouped by the PID of their parent."""
    children: dict[int, list[int]] = {}
    for status in statuses:
        children.setdefault(status.parent_id, []).append(status.process_id)
    return children


def read_children(pid: int, procfs: str) -> list[int]:
    """Return the PIDs of a process's children. This needs CONFIG_PROC_CHILDREN.

    Unlike a scan of all processes, it is fast on a busy machine.
    """
    children: list[int] = []
    with suppress(OSError):
        for tid in os.listdir(f"{procfs}/{pid}/task"):
            with suppress(OSError):
                children += map(int, read_file(f"{procfs}/{pid}/task/{tid}/children").split())
    return children


def _walk_tree(roots: Iterable[int], statuses: Iterable[Status]) -> list[int]:
    """Return `roots` and their descendants, in breadth-first order."""
    children, pids = children_by_parent(statuses), list(roots)
    for pid in pids:
        pids += children.pop(pid, [])
    return pids


def _namespace_inode(directory: str, levels_up: int = 0) -> int:
    """Return the inode number of a process's PID namespace, or of an ancestor of that namespace."""
    import fcntl

    namespace = open_path(f"{directory}/ns/pid")
    for _ in range(levels_up):
        namespace = Descriptor(fcntl.ioctl(namespace.fd, _NS_GET_PARENT))
    return os.fstat(namespace.fd).st_ino


def _threads_in_namespace(member: Status, procfs: str) -> Iterator[tuple[int, int]]:
    """Yield (id in the namespace, id in `procfs`) for each thread that `member` can see."""
    level = len(member.ids) - 1
    namespace = _namespace_inode(f"{procfs}/{member.ids[0]}")
    for process in process_statuses(procfs):
        directory, depth = f"{procfs}/{process.process_id}", len(process.ids) - 1
        try:
            if depth < level or _namespace_inode(directory, depth - level) != namespace:
                continue
            tids = os.listdir(f"{directory}/task")
        except OSError:
            continue
        for tid in tids:
            try:
                yield Status(f"{directory}/task/{tid}/status").ids[level], int(tid)
            except OSError:
                continue


def to_host_pid(ns_id: int, member: int, procfs: str) -> int:
    """Translate a PID or thread id from the namespace of process `member` to that of `procfs`."""
    try:
        status = Status(f"{procfs}/{member}/status")
        if len(status.ids) == 1 and ns_id != member:
            raise NoSuchProcessError(_explain_not_in_container(member, procfs))
        for inner_tid, host_tid in _threads_in_namespace(status, procfs):
            if inner_tid == ns_id:
                return host_tid
    except PermissionError:
        raise permissions.access_denied_error(member, "read the PID namespace of", procfs) from None
    except (FileNotFoundError, ProcessLookupError):
        raise NoSuchProcessError(explain_missing_pid(member, procfs)) from None
    raise NoSuchProcessError(
        f"the container of process {member} has no PID {ns_id}. Check with `ps` inside it."
    )


def _explain_not_in_container(pid: int, procfs: str) -> str:
    inside = [status for status in process_tree(pid, procfs) if len(status.ids) > 1]
    example = f", such as its descendant {_format_processes(inside[:1])}" if inside else ""
    return (
        f"process {pid} is not in a separate PID namespace. "
        f"Specify a process inside the container{example}."
    )


def to_namespace_pid(host_id: int, procfs: str) -> int:
    """Return the id that a process or thread has in its own PID namespace."""
    try:
        return Status(f"{procfs}/{host_id}/status").ids[-1]
    except OSError:
        raise NoSuchProcessError(explain_missing_pid(host_id, procfs)) from None


def _processes_with_ns_pid(ns_pid: int, procfs: str) -> list[Status]:
    in_containers = (status for status in process_statuses(procfs) if len(status.ids) > 1)
    return [status for status in in_containers if status.ids[-1] == ns_pid]


def _format_processes(matches: list[Status]) -> str:
    return ", ".join(f"{status.process_id} ({status.name})" for status in matches)


def find_by_ns_pid(ns_pid: int, procfs: str) -> int:
    """Return the host PID of the process that has the PID `ns_pid` inside its container.

    Raise NoSuchProcessError unless exactly one container has such a process.
    """
    matches = _processes_with_ns_pid(ns_pid, procfs)
    if len(matches) == 1:
        return matches[0].process_id
    if not matches:
        raise NoSuchProcessError(
            f"no container has a process with PID {ns_pid}. Check it with `ps` in the container."
        )
    raise NoSuchProcessError(
        f"several containers have a PID {ns_pid}. Their host PIDs are "
        f"{_format_processes(matches)}. Specify one of these instead."
    )


def explain_missing_pid(pid: int, procfs: str) -> str:
    """Return the error message for a PID that does not exist, with the most likely reason."""
    message = f"there is no process {pid}."
    if matches := _processes_with_ns_pid(pid, procfs):
        return (
            f"{message} Inside a container, that is the PID of host process "
            f"{_format_processes(matches)}. Specify the host PID, or use --ns-pid {pid}."
        )
    if procfs_is_ours(procfs) and in_pid_namespace():
        return (
            f"{message} stackpeek runs in a PID namespace, where host PIDs, such as those from "
            "BPF, are not valid. Specify the PID that `ps` shows here (in BPF, use "
            "bpf_get_ns_current_pid_tgid), or mount the host's /proc and pass it to --procfs."
        )
    return f"{message} It may have exited; check the PID with `ps`."
