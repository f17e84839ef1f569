"""Read a live process through its directory in /proc.

This covers its threads, CPU times, command line, memory map, memory and files.
"""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from stackpeek.errors import NoSuchProcessError, StackpeekError, UnsupportedError
from stackpeek.linux import permissions
from stackpeek.linux.descriptor import Descriptor, open_path, read_file
from stackpeek.linux.maps import Mapping
from stackpeek.linux.memory import LiveMemory
from stackpeek.linux.namespaces import PROCFS, explain_missing_pid
from stackpeek.linux.process_root import ProcessRoot
from stackpeek.linux.root import Root, open_regular
from stackpeek.linux.status import Status, parse_stat

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_EXITED_ERRNOS = (errno.ENOENT, errno.ESRCH)
_FLAGS_FIELD, _USER_TIME_FIELD, _SYSTEM_TIME_FIELD, _START_TIME_FIELD = 9, 14, 15, 22  # of stat
_STACK_START_FIELD = 28
_KERNEL_THREAD = 0x00200000  # PF_KTHREAD
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC

# An exec empties a maps file that is being read, and gives the calling thread the main thread's id.
# A search for a live thread that races with it finds none, and must be repeated.
_MAX_ATTEMPTS = 4
_T = TypeVar("_T")


def exit_status(procfs: str, pid: int) -> int:
    """Return a zombie's exit status, or the negated signal that killed it. 0 if unknown."""
    try:
        status = int(read_file(f"{procfs}/{pid}/stat").split()[-1])
        return os.waitstatus_to_exitcode(status)
    except (OSError, ValueError, OverflowError):
        return 0


class LiveProcess:
    """Reads the files in /proc/PID of one live process.

    It holds that directory open, so a later process that reuses the PID is never mistaken for this
    one.
    """

    def __init__(self, pid: int, procfs: str = PROCFS) -> None:
        """Open the process. `pid` may also be the id of any of its threads."""
        self.pid = pid
        self.procfs = procfs
        with self._translate_errors(f"{procfs}/{pid}"):
            try:
                self.pid = Status(f"{procfs}/{pid}/status").process_id
                self._directory = self._open_directory(self.pid)
                status = Status("status", self._directory)
                self.ns_pid, self.parent_pid = status.ids[-1], status.parent_id or None
            except (FileNotFoundError, ProcessLookupError):
                raise NoSuchProcessError(explain_missing_pid(pid, procfs)) from None
        # Once the main thread has exited, /proc/PID/maps, root and exe are empty, so these are read
        # from the directory of a thread that is still alive.
        self._live_thread = self._directory

    def _open_directory(self, pid: int) -> Descriptor:
        return open_path(f"{self.procfs}/{pid}", os.O_PATH | os.O_DIRECTORY)

    @contextmanager
    def _translate_errors(self, subject: str) -> Iterator[None]:
        """Turn an OSError into a StackpeekError that says why `subject` could not be read."""
        try:
            yield
        except PermissionError:
            raise permissions.access_denied_error(
                self.pid, f"read {subject} of", self.procfs
            ) from None
        except OSError as error:
            if error.errno in _EXITED_ERRNOS:
                raise self.exited_error() from None
            raise StackpeekError(
                f"cannot read {subject} of process {self.pid}: {error.strerror}"
            ) from None

    def exited_error(self) -> NoSuchProcessError:
        """Return the error which reports that this process has exited."""
        return NoSuchProcessError(
            f"process {self.pid} has exited, so there is nothing left to read. "
            "Try again while it is running."
        )

    def _stat_field(self, number: int) -> int:
        """Return a field of /proc/PID/stat, numbered as in proc(5)."""
        with self._translate_errors("the status"):
            return int(parse_stat(read_file("stat", self._directory))[number])

    def stack_start(self) -> int:
        """Return the main thread's first stack pointer. Its arguments and environment lie above."""
        return self._stat_field(_STACK_START_FIELD)

    def is_forked(self) -> bool:
        """Return whether the process was created by fork, and has not called exec since."""
        return bool(self._stat_field(_FLAGS_FIELD) & _FORKED_WITHOUT_EXEC)

    def start_time(self) -> float:
        """Return the time at which the process started, in seconds since the epoch."""
        return (
            time.time()
            - time.clock_gettime(time.CLOCK_BOOTTIME)
            + self._stat_field(_START_TIME_FIELD) / _TICKS_PER_SECOND
        )

    def cpu_seconds(self, tid: int) -> tuple[float, float]:
        """Return a thread's user and system CPU time, or zeros if it has exited."""
        if not (content := self.read_thread_file(tid, "stat")):
            return 0, 0
        fields = parse_stat(content)
        user, system = int(fields[_USER_TIME_FIELD]), int(fields[_SYSTEM_TIME_FIELD])
        return user / _TICKS_PER_SECOND, system / _TICKS_PER_SECOND

    def scheduled_seconds(self, tid: int) -> tuple[float, float]:
        """Return the time that a thread has spent on a CPU, and waiting in a run queue.

        If the kernel keeps no scheduler statistics, the first is coarse and the second is zero.
        """
        running, queued, *_ = (self.read_thread_file(tid, "schedstat") or b"0 0").split()
        return int(running) / 1e9 or sum(self.cpu_seconds(tid)), int(queued) / 1e9

    def running_seconds(self, tid: int) -> float:
        """Return the time that a thread has spent on a CPU."""
        return self.scheduled_seconds(tid)[0]

    def has_high_system_time(self, tid: int) -> bool:
        """Return whether more than a fifth of the thread's CPU time is system time."""
        user, kernel = self.cpu_seconds(tid)
        return 4 * kernel > user

    def thread_ids(self) -> list[int]:
        """Return the thread ids: the main thread's first, then the others in order of creation."""
        with (
            self._translate_errors("the threads"),
            open_path("task", relative_to=self._directory) as tasks,
        ):
            return [int(name) for name in os.listdir(tasks.fd)]

    def thread_status(self, tid: int) -> Status | None:
        """Return a thread's status, or None if the thread no longer exists."""
        try:
            return Status(f"task/{tid}/status", self._directory)
        except (FileNotFoundError, ProcessLookupError):
            return None

    def read_thread_file(self, tid: int, name: str) -> bytes | None:
        """Read /proc/PID/task/TID/NAME. Return None if the thread or the file does not exist."""
        with self._translate_errors("the threads"):
            try:
                return read_file(f"task/{tid}/{name}", self._directory)
            except (FileNotFoundError, ProcessLookupError):
                return None
            except PermissionError:
                if self._is_exiting(tid):
                    return None
                # During an exec, another thread may have taken over this id.
                return read_file(f"task/{tid}/{name}", self._directory)

    def _is_exiting(self, tid: int) -> bool:
        """Return whether a thread has released its memory. Its /proc files then belong to root."""
        try:
            return not Status(f"task/{tid}/status", self._directory).field("VmSize")
        except (FileNotFoundError, ProcessLookupError):
            return True

    def open_thread_file(self, tid: int, name: str) -> Descriptor | None:
        """Open /proc/PID/task/TID/NAME, or return None if that fails."""
        try:
            return open_path(f"task/{tid}/{name}", relative_to=self._directory)
        except OSError:
            return None

    def read_thread_link(self, tid: int, name: str) -> str | None:
        """Return the target of the symlink /proc/PID/task/TID/NAME, or None if that fails."""
        try:
            return os.readlink(f"task/{tid}/{name}", dir_fd=self._directory.fd)
        except OSError:
            return None

    def descriptor_mode(self, tid: int, descriptor: int) -> int:
        """Return the st_mode of a pipe, socket or device that a thread has open, or else 0."""
        path = self.read_thread_link(tid, f"fd/{descriptor}") or "/"
        # Avoid stat on an ordinary path: its file system may be the one that the thread hangs in.
        # A named pipe is recognized by the kernel function in which the thread waits.
        if path.startswith("/") and not path.startswith("/dev/"):
            return stat.S_IFIFO if b"pipe" in (self.read_thread_file(tid, "wchan") or b"") else 0
        try:
            return os.stat(f"task/{tid}/fd/{descriptor}", dir_fd=self._directory.fd).st_mode
        except OSError:
            return 0

    def read_maps(self) -> bytes:
        """Read /proc/PID/maps. Raise NoSuchProcessError once every thread has exited."""
        with self._translate_errors("the memory map"):
            for directory in self._thread_directories():
                try:
                    if text := read_file("maps", directory):
                        self._live_thread = directory
                        return text
                except (FileNotFoundError, ProcessLookupError):
                    continue
        if self._stat_field(_FLAGS_FIELD) & _KERNEL_THREAD:
            raise UnsupportedError(
                f"process {self.pid} is a kernel thread and has no user memory. "
                f"Its stack is in /proc/{self.pid}/stack."
            )
        raise self.exited_error()

    def _thread_directories(self) -> Iterator[Descriptor]:
        """Yield the directories of threads that may be alive, starting with the last known one."""
        yield self._live_thread
        for tid in (tid for _ in range(_MAX_ATTEMPTS) for tid in self.thread_ids()):
            try:
                # /proc/PID/task/TID has no map_files, but /proc/TID, which is not listed, does.
                directory = self._open_directory(tid)
            except (FileNotFoundError, ProcessLookupError):
                continue
            status = self.thread_status(tid)
            if status is not None and not status.has_exited:
                yield directory

    def open_current_maps(self) -> Descriptor | None:
        """Open the maps file of the current program. It reads as empty after an exec or exit.

        Return None if the process has not called exec yet. After a vfork it shares its parent's
        address space, so the file would stay readable after the exec.
        """
        try:
            return None if self.is_forked() else open_path("maps", relative_to=self._live_thread)
        except (OSError, StackpeekError):
            return None

    def _with_live_thread(self, subject: str, operation: Callable[[Descriptor], _T]) -> _T:
        """Call `operation` with a live thread's directory, trying another if that thread exits."""
        with self._translate_errors(subject):
            for _ in range(_MAX_ATTEMPTS):
                try:
                    return operation(self._live_thread)
                except (FileNotFoundError, ProcessLookupError, PermissionError):
                    self.read_maps()
            return operation(self._live_thread)

    def command(self) -> tuple[str, ...]:
        """Return the command line as a tuple of arguments."""
        text = os.fsdecode(
            self._with_live_thread("the command line", partial(read_file, "cmdline"))
        )
        return tuple(text.rstrip("\0").split("\0"))

    def open_memory(self) -> LiveMemory:
        return LiveMemory(
            self._with_live_thread("the memory", partial(open_path, "mem", os.O_RDONLY))
        )

    def open_root(self) -> Root:
        """Open the process's root directory, through which its files are read."""
        return self._with_live_thread("the files", ProcessRoot)

    def link(self, name: str) -> str | None:
        """Return the target of "root", "cwd" or "exe", in the form of paths in the memory map."""
        try:
            return os.readlink(name, dir_fd=self._live_thread.fd)
        except OSError:
            return None

    def open_mapped_file(self, mapping: Mapping) -> Descriptor:
        """Open a mapping's file. This needs CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE."""
        return open_regular(mapping.link, self._live_thread)

    def still_maps(self, mapping: Mapping) -> bool:
        """Check cheaply that the mapping still has the same file. Return False if unsure.

        This needs the same capabilities as `open_mapped_file`.
        """
        name = mapping.link
        try:
            info = os.stat(name, dir_fd=self._live_thread.fd)
        except OSError:
            return False
        return (info.st_dev, info.st_ino) == (mapping.device, mapping.inode)

    def open_executable(self) -> Descriptor:
        return open_regular("exe", self._live_thread)
