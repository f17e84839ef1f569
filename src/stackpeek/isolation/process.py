"""Start and end the process of a worker (see `worker.py`), by fork or as a new interpreter."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from stackpeek import isolation
from stackpeek.isolation import server
from stackpeek.isolation.connection import Connection, move_above_stdio
from stackpeek.linux import own_processes
from stackpeek.linux.descriptor import Descriptor

_START_TIMEOUT = 30.0
_SPAWNED_MAIN = """\
import sys
connection, lifeline, keep_output = map(int, sys.argv[1:4])
sys.path[:] = sys.argv[4:]
from stackpeek.isolation import server
server.run_process(None, server.Connection(connection), lifeline, bool(keep_output))
"""

_unreaped: set[int] = set()


class WorkerProcess(NamedTuple):
    """A running worker process, and the parent's ends of the channels to it."""

    pid: int
    connection: Connection
    lifeline: Descriptor
    """The write end of a pipe. The kernel ends the worker when it is closed."""


def start(create: Callable[[server.Caller], object], keep_output: bool) -> WorkerProcess:
    """Start a worker process. Raises OSError or EOFError if that is not possible.

    `create` builds the object that the worker serves. With `keep_output`, the worker keeps our
    standard streams open.
    """
    ours, theirs = Connection.pair()
    reader, writer = (Descriptor(move_above_stdio(end)) for end in os.pipe())
    if isolation.may_fork:
        if (pid := own_processes.fork()) == 0:
            ours.close()
            writer.close()
            server.run_process(create, theirs, reader.fd, keep_output)
        return WorkerProcess(pid, ours, writer)
    pid = _spawn(theirs.fd, reader.fd, keep_output)
    theirs.close()
    try:
        ours.send(create)
        if not ours.poll(_START_TIMEOUT):
            raise EOFError
        ours.receive()
    except BaseException:
        end(pid, signal.SIGKILL, 1)
        raise
    return WorkerProcess(pid, ours, writer)


def python_command(code: str, *arguments: object) -> list[str] | None:
    """Return the command that runs `code` in a new interpreter, or None if none can be started.

    The entries of our `sys.path` follow the arguments, for the code to adopt.
    """
    # In a frozen or embedding program, sys.executable would start that program again.
    is_python = os.path.basename(sys.executable or "").startswith("python")
    if not is_python or getattr(sys, "frozen", False):
        return None
    # A relative entry would let files in the current directory replace standard modules.
    path = [entry for entry in map(str, sys.path) if os.path.isabs(entry)]
    path.append(os.path.abspath(f"{isolation.__path__[0]}/../.."))
    inherited = {"-E": sys.flags.ignore_environment, "-s": sys.flags.no_user_site}
    flags = [flag for flag, is_set in inherited.items() if is_set]
    return [sys.executable, "-P", *flags, "-c", code, *map(str, arguments), *path]


def _spawn(connection: int, lifeline: int, keep_output: bool) -> int:
    """Start a worker in a new interpreter, and return its PID."""
    import subprocess

    command = python_command(_SPAWNED_MAIN, connection, lifeline, int(keep_output))
    if command is None:
        raise FileNotFoundError
    streams = None if keep_output else subprocess.DEVNULL
    process = subprocess.Popen(
        command,
        stdin=streams,
        stdout=streams,
        stderr=streams,
        pass_fds=(connection, lifeline),
    )
    process.returncode = 0  # `end` reaps it, so subprocess must not
    return process.pid


def end(pid: int, signal_number: int, seconds: float) -> None:
    """Signal a worker and reap it. One that is still there after `seconds` is reaped later."""
    _unreaped.difference_update([old for old in list(_unreaped) if _try_reap(old)])
    if _try_reap(pid):
        return
    with suppress(ProcessLookupError):
        os.kill(pid, signal_number)
    deadline = time.monotonic() + seconds
    while not _try_reap(pid):
        if time.monotonic() >= deadline:
            _unreaped.add(pid)
            return
        time.sleep(0.001)


def _try_reap(pid: int) -> bool:
    """Return whether the child is gone. The calling program may have reaped it already."""
    with suppress(ChildProcessError):
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    return True
