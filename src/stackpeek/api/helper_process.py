"""Start a helper process that may trace the calling process, and that exits with it.

The calling process is the helper's "host". Unlike a worker, such a helper acts by itself, and it
is still there while the host exits. It is no child of the host, whose `wait` would otherwise never
run out of children.
"""

import fcntl
import os
import select
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from os import fstat  # bound now, since the tests of a host may mock `os.fstat`
from typing import Any, NamedTuple, NoReturn

from stackpeek import isolation
from stackpeek.errors import UnsupportedError
from stackpeek.isolation.connection import Connection, move_above_stdio
from stackpeek.isolation.process import python_command
from stackpeek.isolation.server import EXIT_SIGNAL, exit_with_parent
from stackpeek.linux import namespaces, prctl, process_tree

MARKER = "stackpeek-helper"
"""The word in a helper's command line by which other watchers know it."""
_MAIN = """\
import os, sys
if pid := os.fork():
    os.write(1, b"\\n%d" % pid)
    os._exit(0)
os.dup2(0, 1)
sys.path[:] = sys.argv[5:]
from stackpeek.api.helper_process import serve
serve(*map(int, sys.argv[2:5]))
"""
_EXIT_TIMEOUT = 1

_running: list["Helper"] = []  # also keeps them from the garbage collector


class Host(NamedTuple):
    """What a helper knows of its host."""

    pid: int
    connection: Connection

    @property
    def is_alive(self) -> bool:
        return namespaces.is_alive(self.pid, namespaces.PROCFS)


class Helper:
    """Runs `function(host)` in a new interpreter, until it is closed or this process ends."""

    def __init__(self, function: Callable[[Host], None], descriptors: tuple[int, ...] = ()) -> None:
        """`function` must be picklable. The helper inherits `descriptors` under their numbers."""
        process_tree.require_own_procfs()
        self._connection, theirs = Connection.pair()
        reader, self._lifeline = map(move_above_stdio, os.pipe())
        try:
            self.pid = _spawn(theirs.fd, reader, descriptors)
        except BaseException:
            os.close(self._lifeline)
            raise
        finally:
            theirs.close()
            os.close(reader)
        # A second descriptor keeps the connection open after the exiting interpreter has closed
        # the `Connection`.
        duplicate = fcntl.fcntl(self._connection.fd, fcntl.F_DUPFD_CLOEXEC, 3)
        numbers = self._connection.fd, self._lifeline, duplicate
        self._inodes = {number: _inode_of(number) for number in numbers}
        _running.append(self)
        _allow_tracing()
        self.send(function)

    def send(self, message: object) -> None:
        if self in _running and self._is_own(self._connection.fd):
            self._connection.send(message)

    def close(self) -> None:
        """End the helper. In a forked child, this does nothing."""
        if self not in _running:
            return
        # If it is still there, the PID is still its own.
        if self._is_own(self._connection.fd) and not self._connection.poll(0):
            process_tree.send_signals([self.pid], EXIT_SIGNAL)
            if self._connection.poll(_EXIT_TIMEOUT):
                with suppress(ChildProcessError):  # PID 1 and subreapers have adopted it
                    os.waitpid(self.pid, 0)
        self._release()
        _allow_tracing()

    def _release(self) -> None:
        _running.remove(self)
        self._connection.detach()
        for number in filter(self._is_own, self._inodes):
            os.close(number)

    def _is_own(self, number: int) -> bool:
        """Return False if the program has closed a descriptor, whose number may be in use again."""
        return _inode_of(number) == self._inodes[number]


def _inode_of(descriptor: int) -> tuple[int, int] | None:
    with suppress(OSError):
        status = fstat(descriptor)
        return status.st_dev, status.st_ino
    return None


def _spawn(connection: int, lifeline: int, descriptors: tuple[int, ...]) -> int:
    command = python_command(_MAIN, MARKER, os.getpid(), connection, lifeline)
    if command is None:
        raise UnsupportedError(
            "this program has no Python executable to start a helper with. Use `stackpeek run`."
        )
    try:
        output = subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            pass_fds=(connection, lifeline, *descriptors),
            start_new_session=True,  # Ctrl-C is for the host
        )
        return int(output.rpartition(b"\n")[2])
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        cause = getattr(error, "strerror", "Python did not start")
        raise UnsupportedError(
            f"cannot start a helper process: {cause}. Check the limit on processes."
        ) from None


def _allow_tracing() -> None:
    """Yama lets a process name one tracer. That is the newest helper, until it is closed."""
    if _running:
        prctl.allow_tracing_by(_running[-1].pid)


def _after_fork() -> None:
    """Let the helper trace a forked child too, but leave the helper to the host."""
    _allow_tracing()
    for helper in list(_running):
        helper._release()


def serve(host_pid: int, connection: int, lifeline: int) -> NoReturn:
    """Run as the helper, until the host's end of the pipe `lifeline` closes."""
    try:
        exit_with_parent(lifeline)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
        poller = select.poll()
        poller.register(lifeline, select.POLLIN)
        if not poller.poll(0):
            isolation.allow_fork()
            host = Host(host_pid, Connection(connection))
            function: Any = host.connection.receive()
            function(host)
    except EOFError:
        pass
    except Exception as error:
        os.write(2, f"stackpeek: warning: the helper process has failed: {error!r}.\n".encode())
    finally:
        os._exit(0)


os.register_at_fork(after_in_child=_after_fork)
