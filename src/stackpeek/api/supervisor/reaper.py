"""The command's parent: it starts the command, reports its changes of state, and signals it."""

import errno
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from stackpeek.api.supervisor.signals import InheritedSignals, SignalQueue
from stackpeek.formats.messages import ERROR_PREFIX
from stackpeek.formats.terminal import printable
from stackpeek.isolation.connection import Connection
from stackpeek.linux import prctl, process_tree
from stackpeek.linux.descriptor import read_file
from stackpeek.linux.status import parse_stat

_ARG_START_FIELD, _ARG_END_FIELD = 48, 49  # of /proc/PID/stat
_CANNOT_EXECUTE, _NOT_FOUND = 126, 127
# Slurm and systemd signal the processes of a job one after another.
_SIGNAL_DELAY = 0.05
_SIGNAL_LIFETIME = 3


def release_descriptors(keep_stderr: bool) -> None:
    """Close the inherited files, so that a pipe's other end sees when the command closes it."""
    with suppress(OSError):
        for number in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if os.get_inheritable(number) and not (number == 2 and keep_stderr):
                    os.close(number)
    # Fill descriptors 0 to 2, so that no later file is taken for a standard stream.
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(null)


def set_title(name: str, arguments: Sequence[str] = ()) -> None:
    """Change what `ps` shows, so that `pkill` does not take this process for the front one."""
    with suppress(OSError):
        stat = parse_stat(read_file("/proc/self/stat"))
        start, end = int(stat[_ARG_START_FIELD]), int(stat[_ARG_END_FIELD])
        title = os.fsencode(" ".join([f"[{name}]", *arguments]))[: end - start - 1]
        with open("/proc/self/comm", "w") as file:
            file.write(name)
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), title.ljust(end - start, b"\0"), start)


def execute(argv: Sequence[str], inherited: InheritedSignals) -> NoReturn:
    """Exec the command. If that fails, exit with 126 or 127, as a shell does."""
    status = _CANNOT_EXECUTE
    try:
        environment = _original_environment()
        inherited.restore()
        try:
            os.execvpe(argv[0], list(argv), environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execve("/bin/sh", ["sh", "-c", '"$@"', "sh", *argv], environment)  # it has no #!
    except (OSError, ValueError) as error:
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE
        cause = getattr(error, "strerror", "its name is empty")
        message = f"cannot run {argv[0]}: {cause}. Check its name and your PATH."
        os.write(2, f"{ERROR_PREFIX}{printable(message)}\n".encode(errors="replace"))
    finally:
        os._exit(status)


def _original_environment() -> dict[bytes, bytes]:
    """Return the environment that we started with. In the C locale, Python adds LC_CTYPE."""
    with suppress(OSError):
        entries = (entry.partition(b"=") for entry in read_file("/proc/self/environ").split(b"\0"))
        return {name: value for name, _, value in entries if name}
    return dict(os.environb)


def run(
    argv: Sequence[str], inherited: InheritedSignals, front: Connection, front_pid: int
) -> None:
    """Start the command, and serve the front process until that has gone.

    The messages to it are the PIDs of this process and the command, and then each wait status. It
    sends the numbers of the signals that it receives.
    """
    prctl.adopt_orphans()
    reaper = os.getpid()
    if (command := os.fork()) == 0:
        front.send((reaper, os.getpid()))  # so the front always has the command's PID
        execute(argv, inherited)
    release_descriptors(keep_stderr=False)
    set_title("reaper", argv)
    _Reaper(command, front, front_pid).serve()


class _Reaper:
    """Waits for the children, and passes on the signals that the command has not received itself.

    A terminal, `timeout` or a scheduler signals a whole process group or job. This process gets
    such a signal too, which tells it apart from one that was sent to the front process alone.
    """

    def __init__(self, command: int, front: Connection, front_pid: int) -> None:
        self._command: int | None = command
        self._front = front
        self._front_pid = front_pid
        self._signals = SignalQueue()
        self._received: list[tuple[int, float]] = []

    def serve(self) -> None:
        with suppress(EOFError):
            while True:
                self._reap()
                self._receive_signals([self._front.fd], None)
                while self._front.poll(0):
                    self._pass_on(self._front.receive())
        self._reap()

    def _receive_signals(self, descriptors: list[int], seconds: float | None) -> None:
        numbers, now = self._signals.wait(descriptors, seconds), time.monotonic()
        self._received = [(n, at) for n, at in self._received if at > now - _SIGNAL_LIFETIME]
        self._received += [(number, now) for number in numbers if number != signal.SIGCHLD]

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = found
                if pid != self._command:
                    continue
                self._front.send(status)
                if not (os.WIFSTOPPED(status) or os.WIFCONTINUED(status)):
                    self._command = None
                if not os.WIFSTOPPED(status) and process_tree.is_stopped(self._front_pid):
                    self._received.append((signal.SIGCONT, time.monotonic()))
                    process_tree.send_signals([self._front_pid], signal.SIGCONT)

    def _pass_on(self, number: int) -> None:
        deadline = time.monotonic() + _SIGNAL_DELAY
        while number not in dict(self._received) and (left := deadline - time.monotonic()) > 0:
            self._receive_signals([], left)
        own_copy = next((entry for entry in self._received if entry[0] == number), None)
        if own_copy:
            self._received.remove(own_copy)
        with suppress(OSError):
            if self._command and not (own_copy and os.getpgid(self._command) == os.getpgrp()):
                os.kill(self._command, number)
