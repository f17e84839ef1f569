"""Open Linux perf events, for two separate purposes.

`TaskEventReader` reports the forks, execs, new code mappings and exits of processes.
`attach_to_cpu_clock` and `attach_uprobe` run a BPF program on a timer or at an instruction.
"""

import errno
import mmap
import os
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from stackpeek import _core
from stackpeek.errors import PermissionDeniedError, StackpeekError, UnsupportedError
from stackpeek.linux import permissions
from stackpeek.linux.descriptor import Descriptor, read_file
from stackpeek.linux.maps import Mapping
from stackpeek.linux.raw_syscalls import address_of, call

# perf_event_attr, up to clockid: type, size, config, sample_type, flags, wakeup_watermark, clockid
_TASK_EVENT_ATTRIBUTES = struct.Struct("<IIQ8xQ8xQI40xi")
# perf_event_attr, up to config2: type, size, config, sample_period, flags, config1, config2
_BPF_EVENT_ATTRIBUTES = struct.Struct("<IIQQ16xQ8xQQ")
_SOFTWARE, _CPU_CLOCK, _DUMMY, _SAMPLE_TIME = 1, 0, 9, 4
_DISABLED, _EXCLUDE_IDLE = 1, 1 << 7
_INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HV, _MMAP, _COMM, _TASK = (1 << n for n in (1, 5, 6, 8, 9, 13))
_WATERMARK, _SAMPLE_ID_ALL, _MMAP2, _COMM_EXEC, _USE_CLOCK = (1 << n for n in (14, 18, 23, 24, 25))
_PID_IS_CGROUP, _CLOSE_ON_EXEC = 4, 8
_ENABLE, _SET_PERIOD, _SET_OUTPUT, _SET_BPF = 0x2400, 0x40082404, 0x2405, 0x40042408  # ioctls
_RING_BYTES = 512 << 10  # fits the default per-CPU limit of locked memory, perf_event_mlock_kb

_HEADER = struct.Struct("<IHHII")  # type, misc, size, PID, then thread id or parent's PID
_MAPPING = struct.Struct("<QQQIIQ8xI4x")  # addr, len, pgoff, maj, min, ino, prot
_RECORD_LOST, _RECORD_COMM, _RECORD_EXIT, _RECORD_FORK, _RECORD_MMAP2 = 2, 3, 4, 7, 10
_MISC_COMM_EXEC = 1 << 13


class TaskEvent(NamedTuple):
    """A perf record of a fork, exec, new code mapping or exit.

    The kind "lost" means that the kernel dropped records.
    """

    time: int
    """Nanoseconds of CLOCK_MONOTONIC."""
    kind: Literal["fork", "exec", "map", "exit", "lost"]
    pid: int
    parent: int = 0
    """The parent's PID, for a fork or an exit."""
    tid: int = 0
    """The thread id, for a fork or an exit. These are reported for threads as well as processes."""
    mapping: Mapping | None = None
    """The new executable mapping, for "map". Its name is the path as the process sees it."""


def online_cpus() -> list[int]:
    """Return the numbers of the CPUs that are online."""
    try:
        spans = [s.split(b"-") for s in read_file("/sys/devices/system/cpu/online").split(b",")]
    except OSError:
        return list(range(os.cpu_count() or 1))
    return [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)]


class TaskEventReader:
    """Reads fork, exec, mapping and exit events from perf, through one ring buffer per CPU.

    The ids in the events are those of our own PID namespace.
    """

    def __init__(self) -> None:
        self.descriptors: list[Descriptor] = []
        self._rings: dict[int, tuple[Descriptor, mmap.mmap]] = {}
        self._pending: list[TaskEvent] = []
        self.read_until = time.monotonic_ns()
        """The timestamp up to which `read` has returned all events."""

    def follow_thread(self, tid: int) -> None:
        """Report the events of a thread, and of all threads and processes that it starts later."""
        self._open(tid, _INHERIT, 0, f"thread {tid}")

    def follow_cgroup(self, directory: Descriptor) -> None:
        """Report the events of all processes in the cgroup with this open directory."""
        self._open(directory.fd, 0, _PID_IS_CGROUP, "a cgroup")

    def follow_all(self) -> None:
        """Report the events of all processes on the machine."""
        self._open(-1, 0, 0, "all processes")

    def _open(self, target: int, inherit: int, flags: int, description: str) -> None:
        import fcntl

        records = _MMAP | _MMAP2 | _COMM | _COMM_EXEC | _TASK | _SAMPLE_ID_ALL | _USE_CLOCK
        bits = inherit | records | _WATERMARK | _EXCLUDE_KERNEL | _EXCLUDE_HV
        size, wakeup_bytes = _TASK_EVENT_ATTRIBUTES.size, 1
        fields = _SOFTWARE, size, _DUMMY, _SAMPLE_TIME, bits, wakeup_bytes, time.CLOCK_MONOTONIC
        attributes = bytearray(_TASK_EVENT_ATTRIBUTES.pack(*fields))
        try:
            for cpu in online_cpus():
                number = call(
                    "perf_event_open", attributes, target, cpu, -1, flags | _CLOSE_ON_EXEC
                )
                self.descriptors.append(event := Descriptor(number))
                if cpu in self._rings:
                    fcntl.ioctl(number, _SET_OUTPUT, self._rings[cpu][0].fd)
                else:
                    self._rings[cpu] = event, _map_ring(number)
        except OSError as error:
            if error.errno != errno.ESRCH:  # the thread has exited meanwhile
                raise _explain_open_error(error, description) from None

    def wait_for(self, pids: set[int], seconds: float) -> None:
        """Wait up to `seconds` for an event of `pids`. Others' events may be dropped meanwhile."""
        rings = [(event.fd, ring) for event, ring in self._rings.values()]
        self._pending += _parse_records(_core.await_records(rings, pids, seconds))

    def read(self) -> list[TaskEvent]:
        """Return the new events up to the present, ordered by time."""
        # Hold back later events: an event that precedes one of them may still arrive in a ring
        # that this loop has already drained.
        now = self.read_until = time.monotonic_ns()
        for _, ring in self._rings.values():
            self._pending += _parse_records(_core.drain_ring(ring))
        events = sorted(self._pending, key=lambda event: event.time)
        self._pending = [event for event in events if event.time > now]
        return events[: len(events) - len(self._pending)]

    def has_unread_mappings(self, pid: int) -> bool:
        """Return whether `read` has yet to report that a process has mapped a file."""
        for _, ring in self._rings.values():
            if records := _core.drain_ring(ring):
                self._pending += _parse_records(records)
        return any(e.pid == pid and e.mapping and e.mapping.has_file for e in self._pending)

    @property
    def has_pending(self) -> bool:
        """Whether events were taken from the ring buffers, but `read` has yet to return them."""
        return bool(self._pending)

    def abandon_rings(self) -> None:
        """Leak the ring buffers instead of unmapping them. A forked child must call this.

        The child does not inherit the mappings, so munmap would remove whatever is there now.
        """
        import ctypes

        for _, ring in self._rings.values():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(ring))
        self._rings.clear()

    def close(self) -> None:
        for _, ring in self._rings.values():
            ring.close()
        self._rings.clear()
        for descriptor in self.descriptors:
            descriptor.close()


def _map_ring(event: int) -> mmap.mmap:
    """Map an event's ring buffer, halving its size until the kernel allows it.

    The limit on locked memory is per user, so another tool may have used it up.
    """
    pages = _RING_BYTES // mmap.PAGESIZE
    while pages > 1:
        with suppress(PermissionError):
            return mmap.mmap(event, (1 + pages) * mmap.PAGESIZE)
        pages //= 2
    return mmap.mmap(event, 2 * mmap.PAGESIZE)


def _explain_open_error(error: OSError, description: str) -> StackpeekError:
    if isinstance(error, PermissionError):
        level = permissions.read_sysctl("perf_event_paranoid")
        return PermissionDeniedError(
            f"cannot watch {description}: perf events are not permitted "
            f"(kernel.perf_event_paranoid is {level}). Run as root, or with "
            f"{permissions.perf_capability(level)} and CAP_IPC_LOCK. At level 2 or lower, users "
            "may watch their own processes by PID."
        )
    if error.errno == errno.EMFILE:
        return StackpeekError(
            f"cannot watch {description}: too many open files, since each thread needs one for "
            "each CPU. Raise `ulimit -n`, or watch the cgroup instead."
        )
    return UnsupportedError(
        f"cannot watch {description}: {error.strerror}. Watching needs perf events, and a cgroup "
        "must belong to cgroup v2 or to the perf_event controller."
    )


def _parse_records(records: bytes) -> Iterator[TaskEvent]:
    position = 0
    while position < len(records):
        kind, misc, size, pid, parent = _HEADER.unpack_from(records, position)
        body = records[position + _HEADER.size : position + size - 8]
        timestamp = int.from_bytes(records[position + size - 8 : position + size], "little")
        position += size
        if kind == _RECORD_LOST:
            yield TaskEvent(timestamp, "lost", 0)
        elif pid == 0:  # outside our PID namespace
            continue
        elif kind == _RECORD_MMAP2:
            yield TaskEvent(timestamp, "map", pid, mapping=_parse_mapping(body))
        elif kind == _RECORD_COMM and misc & _MISC_COMM_EXEC:
            yield TaskEvent(timestamp, "exec", pid)
        elif kind in (_RECORD_FORK, _RECORD_EXIT):
            tid = int.from_bytes(body[:4], "little")
            yield TaskEvent(timestamp, "fork" if kind == _RECORD_FORK else "exit", pid, parent, tid)


def _parse_mapping(body: bytes) -> Mapping:
    start, size, offset, major, minor, inode, protection = _MAPPING.unpack_from(body)
    name = os.fsdecode(body[_MAPPING.size :].partition(b"\0")[0])
    permissions = "rwxp" if protection & mmap.PROT_WRITE else "r-xp"
    name = "" if name.startswith("//") else name  # "//anon", "//toolong"
    return Mapping(start, start + size, permissions, offset, os.makedev(major, minor), inode, name)


def attach_to_cpu_clock(program: Descriptor, cpu: int, rate: int) -> Descriptor:
    """Run a BPF program `rate` times a second on one CPU, until the result is closed.

    One such event for each CPU serves any number of threads.
    """
    flags = _DISABLED | _EXCLUDE_IDLE
    return _open_bpf_event(program, -1, cpu, _SOFTWARE, _CPU_CLOCK, 10**9 // rate, flags, 0, 0)


def set_clock_period(event: Descriptor, seconds: float) -> None:
    """Change the period of an event from `attach_to_cpu_clock`. The first one starts now."""
    import fcntl

    fcntl.ioctl(event.fd, _SET_PERIOD, struct.pack("<Q", round(seconds * 1e9)))


def attach_uprobe(
    program: Descriptor, file: Descriptor, offset: int, pid: int | None
) -> Descriptor:
    """Run a BPF program whenever the instruction at `offset` in `file` is executed.

    The probe applies to one process, or to all if `pid` is None, until the result is closed.
    """
    # The event must not be inherited. At each fork or new thread, the kernel would try to read the
    # path from the target's memory, and make the fork or clone fail.
    event_type = int(read_file("/sys/bus/event_source/devices/uprobe/type"))
    path = bytearray(b"/proc/self/fd/%d\0" % file.fd)
    pid, cpu = (-1, 0) if pid is None else (pid, -1)
    return _open_bpf_event(program, pid, cpu, event_type, 0, 1, _DISABLED, address_of(path), offset)


def _open_bpf_event(
    program: Descriptor, pid: int, cpu: int, event_type: int, *fields: int
) -> Descriptor:
    """Open and enable a perf event whose only effect is to run `program`."""
    import fcntl

    attributes = _BPF_EVENT_ATTRIBUTES.pack(event_type, _BPF_EVENT_ATTRIBUTES.size, *fields)
    event = Descriptor(call("perf_event_open", bytearray(attributes), pid, cpu, -1, _CLOSE_ON_EXEC))
    fcntl.ioctl(event.fd, _SET_BPF, program.fd)
    fcntl.ioctl(event.fd, _ENABLE, 0)
    return event
