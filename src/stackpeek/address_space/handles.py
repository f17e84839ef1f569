"""Open the root directory and mapped files of a process as soon as a perf event reports them.

The resulting descriptors ("handles") keep those files readable after the process exits, so that its
addresses can still be symbolized.

An ordinary system call from Python releases the GIL. If another thread is running Python code,
getting the GIL back takes a whole switch interval, 5 ms by default, and a short-lived process is
gone after a few system calls. So the system calls here keep the GIL (`ctypes.PyDLL`). To avoid
stalling the application that imported stackpeek, they are limited to those that the kernel serves
from memory, without asking a file system that might hang. Reading and parsing the files is left to
`MappingHistory`, in another thread.

File timestamps are coarse. A ctime has "settled" once any further write would get a later one.
"""

import ctypes
import os
import struct
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

from stackpeek.linux.descriptor import Descriptor, open_path
from stackpeek.linux.maps import Mapping
from stackpeek.linux.perf import TaskEvent
from stackpeek.linux.root import Root

# These bound the descriptors that unprocessed events can take from the application.
_MAX_ROOT_HANDLES = 64
_MAX_FILE_HANDLES = 128

_CLOCK_REALTIME_COARSE = 5
_SYS_OPENAT2 = 437  # the same on all architectures
_RESOLVE_NO_MAGICLINKS, _RESOLVE_IN_ROOT, _RESOLVE_CACHED = 0x02, 0x10, 0x20
_OPEN_HOW = struct.pack(
    "QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_NO_MAGICLINKS | _RESOLVE_IN_ROOT | _RESOLVE_CACHED
)
_AT_EMPTY_PATH, _AT_STATX_DONT_SYNC, _STATX_BASIC_STATS = 0x1000, 0x4000, 0x7FF
_STATX = struct.Struct("32xQQ48xqI4xqI4x128x")  # inode, size, ctime, mtime

_libc = ctypes.PyDLL(None)
_statx = getattr(_libc, "statx", None)


class FileState(NamedTuple):
    """The fields of `stat` that show whether a file has changed. Times are in nanoseconds."""

    inode: int
    size: int
    ctime: int
    mtime: int

    @classmethod
    def from_stat(cls, info: os.stat_result) -> "FileState":
        return cls(info.st_ino, info.st_size, info.st_ctime_ns, info.st_mtime_ns)


class RootHandle:
    """Descriptors of a process's root directory and of its mount namespace.

    Holding the namespace open keeps the mounts below the root alive.
    """

    def __init__(self, directory: Descriptor, namespace: Descriptor | None) -> None:
        self.directory = directory
        self.namespace = namespace
        """None if the process is in our own mount namespace."""
        self.root: Root | None = None
        """The equivalent `Root`, once `PinnedFiles` has opened it."""


class FileHandle:
    """An O_PATH descriptor of a mapped file, which keeps it readable even after its deletion."""

    def __init__(self, descriptor: Descriptor, state: FileState) -> None:
        self.descriptor = descriptor
        self.state = state
        """The file's state when the descriptor was opened."""
        self.was_still_mapped = False
        """Whether the process still mapped the file, in that state, after its ctime had settled."""


class EventHandles(NamedTuple):
    """The descriptors and the PID that were obtained when one perf event arrived.

    A field is None if it does not apply to the event or could not be obtained, as after an exit.
    """

    root: RootHandle | None = None
    ns_pid: int | None = None
    """For a fork or exec, the process's PID in its own PID namespace."""
    file: FileHandle | None = None


def to_epoch_ns(monotonic_ns: int) -> int:
    """Convert a CLOCK_MONOTONIC timestamp to nanoseconds since the epoch."""
    return monotonic_ns + time.time_ns() - time.monotonic_ns()


def settled_time(ctime: int) -> int:
    """Return the latest time at which a change that was stamped `ctime` can have happened.

    File times come from the kernel's coarse clock, which advances once a tick and may be a tick
    late. Some file systems store only whole seconds.
    """
    rounding = 10**9 if ctime % 10**9 == 0 else 0
    return ctime + rounding + int(2e9 * time.clock_getres(_CLOCK_REALTIME_COARSE))


def has_same_inode_number(inode: int, mapping: Mapping) -> bool:
    """Compare the low 32 bits only, since overlayfs may put a layer's number into the high ones."""
    return (inode ^ mapping.inode) & 0xFFFFFFFF == 0


class HandleOpener:
    """Opens descriptors on the root directories and files that perf events refer to.

    Events that refer to one root or file share a handle. The handle is closed when the last of
    these events has been processed.
    """

    def __init__(self) -> None:
        self._own_namespace = _readlink("/proc/self/ns/mnt")
        self._roots: WeakValueDictionary[tuple[object, ...], RootHandle] = WeakValueDictionary()
        self._files: WeakValueDictionary[tuple[object, ...], FileHandle] = WeakValueDictionary()
        self._last_roots: WeakValueDictionary[int, RootHandle] = WeakValueDictionary()  # by PID
        self._unsettled: deque[tuple[int, Mapping, FileHandle]] = deque()

    @property
    def has_unsettled_files(self) -> bool:
        """Whether `confirm_settled_files` needs to be called again soon."""
        return bool(self._unsettled)

    def open_for(self, events: list[TaskEvent]) -> list[EventHandles]:
        """Return the handles for each event."""
        # Threads come and go without changing their process's root.
        pids = {e.pid for e in events if e.kind in ("exec", "map") or _is_process_fork(e)}
        roots = {pid: self._open_root(pid) for pid in pids}
        return [self._open_for_event(event, roots.get(event.pid)) for event in events]

    def _open_for_event(self, event: TaskEvent, root: RootHandle | None) -> EventHandles:
        pid, is_fork = event.pid, _is_process_fork(event)
        # If the process is already gone, its files may still be found under its last known root.
        last_root = root or self._last_roots.get(event.parent if is_fork else pid)
        if last_root is None or (event.kind == "exit" and event.tid == pid):
            self._last_roots.pop(pid, None)
        else:
            self._last_roots[pid] = last_root
        if is_fork or event.kind == "exec":
            return EventHandles(root, _read_ns_pid(pid))
        if event.mapping is not None and event.mapping.has_file and last_root is not None:
            return EventHandles(root, None, self._open_file(event, event.mapping, last_root))
        return EventHandles(root)

    def _open_root(self, pid: int) -> RootHandle | None:
        number = _open(f"/proc/{pid}/root", os.O_PATH | os.O_DIRECTORY)
        if number < 0:
            return None
        state = _stat(number)
        key = state and state.inode, _read_field(f"/proc/self/fdinfo/{number}", b"mnt_id:")
        handle = self._roots.get(key)
        if handle is not None or len(self._roots) >= _MAX_ROOT_HANDLES:
            _libc.close(number)
            return handle
        path, namespace = f"/proc/{pid}/ns/mnt", -1
        if _readlink(path) != self._own_namespace:
            namespace = _open(path, os.O_RDONLY)
        handle = RootHandle(Descriptor(number), Descriptor(namespace) if namespace >= 0 else None)
        self._roots[key] = handle
        return handle

    def _open_file(self, event: TaskEvent, mapping: Mapping, root: RootHandle) -> FileHandle | None:
        # An open descriptor prevents the reuse of its inode number, so the key stays unambiguous.
        key = root, mapping.file_key
        handle = self._files.get(key)
        if handle is not None or len(self._files) >= _MAX_FILE_HANDLES:
            return handle
        file = _open_cached(root.directory, mapping.name) or _open_map_file(event.pid, mapping)
        state = _stat(file.fd) if file else None
        if file is None or state is None or not has_same_inode_number(state.inode, mapping):
            return None
        handle = self._files[key] = FileHandle(file, state)
        if state.ctime <= to_epoch_ns(event.time) < settled_time(state.ctime):
            self._unsettled.append((event.pid, mapping, handle))
        return handle

    def confirm_settled_files(self) -> None:
        """Check that files which were written just before they were mapped are still mapped.

        The ctime of such a file cannot show that it was not overwritten after the mapping ended.
        """
        for _ in range(len(self._unsettled)):
            pid, mapping, handle = entry = self._unsettled.popleft()
            if time.time_ns() < settled_time(handle.state.ctime):
                self._unsettled.append(entry)
                continue
            # Following map_files needs CAP_SYS_ADMIN, but the owner may follow exe.
            for link in ("exe", mapping.link):
                with suppress(OSError):
                    if FileState.from_stat(os.stat(f"/proc/{pid}/{link}")) == handle.state:
                        handle.was_still_mapped = True
                        break

    def close(self) -> None:
        """Drop the handles that are still waiting to be confirmed."""
        self._unsettled.clear()


def _is_process_fork(event: TaskEvent) -> bool:
    return event.kind == "fork" and event.tid == event.pid


def _open_map_file(pid: int, mapping: Mapping) -> Descriptor | None:
    """Open a file that has no cached path. This can block on the process, so it frees the GIL."""
    try:
        return open_path(f"/proc/{pid}/{mapping.link}", os.O_PATH)
    except OSError:
        return None


def _open_cached(root: Descriptor, path: str) -> Descriptor | None:
    """Open a path inside `root` from the kernel's dentry cache alone. This needs Linux 5.12."""
    number = _libc.syscall(
        ctypes.c_long(_SYS_OPENAT2),
        ctypes.c_long(root.fd),
        os.fsencode(path),
        _OPEN_HOW,
        ctypes.c_size_t(len(_OPEN_HOW)),
    )
    return Descriptor(number) if number >= 0 else None


def _open(path: str, flags: int) -> int:
    """Open a path in /proc, and return its descriptor or -1."""
    number: int = _libc.open(path.encode(), flags | os.O_CLOEXEC)
    return number


def _stat(number: int) -> FileState | None:
    """Return an open file's cached attributes, without asking an NFS or FUSE server."""
    buffer, flags = ctypes.create_string_buffer(_STATX.size), _AT_EMPTY_PATH | _AT_STATX_DONT_SYNC
    if _statx is not None and _statx(number, b"", flags, _STATX_BASIC_STATS, buffer) == 0:
        inode, size, ctime, ctime_ns, mtime, mtime_ns = _STATX.unpack(buffer.raw)
        return FileState(inode, size, ctime * 10**9 + ctime_ns, mtime * 10**9 + mtime_ns)
    try:
        return FileState.from_stat(os.fstat(number))
    except OSError:
        return None


def _readlink(path: str) -> bytes:
    buffer = ctypes.create_string_buffer(64)
    _libc.readlink(path.encode(), buffer, ctypes.c_size_t(len(buffer) - 1))
    return buffer.value


def _read_field(path: str, name: bytes) -> bytes | None:
    """Return the last value on the line of a /proc file that starts with `name`."""
    if (number := _open(path, os.O_RDONLY)) < 0:
        return None
    buffer, text = ctypes.create_string_buffer(4096), b""
    while (size := _libc.read(number, buffer, ctypes.c_size_t(len(buffer)))) > 0:
        text += buffer.raw[:size]
    _libc.close(number)
    values = text.partition(b"\n" + name)[2].partition(b"\n")[0].split()
    return values[-1] if values else None


def _read_ns_pid(pid: int) -> int | None:
    value = _read_field(f"/proc/{pid}/status", b"NSpid:")
    return (int(value) or None) if value else None  # a process that is being reaped shows 0
