"""Check which of stackpeek's features this kernel and our permissions allow.

Each unavailable feature is reported with the reason or the remedy.
"""

import mmap
import os
import threading
from collections.abc import Iterator

from stackpeek.errors import StackpeekError
from stackpeek.linux import bpf, namespaces, permissions
from stackpeek.linux.descriptor import open_path
from stackpeek.linux.maps import parse_maps
from stackpeek.linux.perf import TaskEventReader
from stackpeek.linux.process import LiveProcess
from stackpeek.model.doctor import Feature


def check_features(procfs: str) -> Iterator[Feature]:
    """Check each feature, and yield the result."""
    capabilities = permissions.our_capabilities()
    may_trace = (
        permissions.can_trace(capabilities) and permissions.read_sysctl("yama/ptrace_scope") != 3
    )
    yield Feature("own-processes", "read this user's processes", _check_yama(may_trace))
    yield Feature(
        "all-processes",
        "read other users' processes",
        None
        if may_trace and permissions.can_read_any_file(capabilities)
        else "needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH; use sudo",
    )
    yield Feature("host-pids", "use the host's PIDs", _check_pid_namespace(procfs))
    yield Feature(
        "map-files", "open libraries that were deleted or mounted over", _check_map_files()
    )
    yield Feature("kernel-addresses", "symbolize kernel addresses", _check_kernel_addresses(procfs))
    perf_error = _check_perf_events()
    yield Feature("watch-own", "watch a process of this user", perf_error)
    may_watch_all = (
        permissions.can_use_perf(capabilities)
        or (permissions.read_sysctl("perf_event_paranoid") or 0) <= 0
    )
    yield Feature(
        "watch-all",
        "watch a cgroup or all processes",
        perf_error or (None if may_watch_all else "needs CAP_PERFMON; use sudo"),
    )
    yield Feature(
        "bpf",
        "profile without stopping threads, and trace",
        _check_bpf(perf_error is None),
    )
    has_servers = os.environ.get("DEBUGINFOD_URLS", "").strip()
    yield Feature(
        "debuginfod", "download debug files", None if has_servers else "set DEBUGINFOD_URLS"
    )


# Each check returns why its feature is unavailable, or None if it is available.


def _check_bpf(has_perf_events: bool) -> str | None:
    level = permissions.read_sysctl("perf_event_paranoid")
    capabilities = permissions.our_capabilities()
    if not has_perf_events and permissions.lacks_perf_capability(capabilities, level):
        return f"needs CAP_SYS_ADMIN while kernel.perf_event_paranoid is {level}; use sudo"
    if not permissions.may_load_bpf():
        return "needs CAP_BPF and CAP_PERFMON; use sudo"
    try:
        bpf.Map.create(bpf.RINGBUF, 0, 0, mmap.PAGESIZE)
        os.stat("/sys/kernel/btf/vmlinux")
    except OSError as error:
        return bpf.explain_failure(error)[0].removeprefix("BPF ")
    return None


def _check_yama(may_trace: bool) -> str | None:
    scope = permissions.read_sysctl("yama/ptrace_scope")
    if may_trace or not scope:
        return None
    if scope >= 3:
        return f"Yama's ptrace_scope is {scope}, which only a reboot can lower"
    return (
        f"Yama's ptrace_scope is {scope}, which allows only processes in a user namespace that "
        "you own; use sudo"
    )


def _check_pid_namespace(procfs: str) -> str | None:
    if namespaces.procfs_is_ours(procfs) and namespaces.in_pid_namespace():
        return "stackpeek runs in a PID namespace; mount the host's /proc and pass it to --procfs"
    return None


def _check_map_files() -> str | None:
    try:
        own_process = LiveProcess(int(os.readlink("/proc/self")))
        mapping = next(m for m in parse_maps(own_process.read_maps()) if m.has_file)
        own_process.open_mapped_file(mapping).close()
    except (OSError, StackpeekError):
        return "needs CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE; use sudo"
    return None


def _check_kernel_addresses(procfs: str) -> str | None:
    try:
        with open_path(f"{procfs}/kallsyms") as file:
            lines = os.read(file.fd, 4096).splitlines()[:-1]
    except OSError as error:
        return f"cannot read {procfs}/kallsyms: {error.strerror}"
    if any(line.partition(b" ")[0].strip(b"0") for line in lines):
        return None
    return "needs CAP_SYSLOG, and kernel.kptr_restrict below 2; use sudo"


def _check_perf_events() -> str | None:
    events = TaskEventReader()
    try:
        events.follow_thread(threading.get_native_id())
    except StackpeekError as error:
        return str(error).partition(": ")[2]
    finally:
        events.close()
    return None
