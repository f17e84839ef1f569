"""The first process of `stackpeek run`. It relays the command's signals, stops and exit status.

The process tree is front process, watcher, reaper, command. `__init__.py` explains why.
"""

import os
import resource
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from stackpeek.api.supervisor import reaper
from stackpeek.api.supervisor.protocol import DUMP_REQUEST, DUMP_TIMEOUT, Message, RunOptions
from stackpeek.api.supervisor.signals import (
    JOB_CONTROL_STOPS,
    InheritedSignals,
    SignalQueue,
    raise_with_default_action,
)
from stackpeek.formats.messages import WARNING_PREFIX
from stackpeek.isolation.connection import Connection
from stackpeek.isolation.server import EXIT_SIGNAL
from stackpeek.linux import own_processes, prctl, process_tree
from stackpeek.linux.stderr import write_message

KILLED = 124
"""The exit status after a hang was ended, as that of `timeout`."""
_GRACE_PERIOD = 5


def run_command(argv: Sequence[str], options: RunOptions) -> int:
    """Run and watch a command, and return its exit status. If a signal ends it, it ends us too."""
    inherited, front_pid = InheritedSignals.block_all(), os.getpid()
    prctl.adopt_orphans()
    try:
        to_reaper, reapers_end = Connection.pair()
        to_watcher, watchers_end = Connection.pair()

        def run_reaper() -> None:
            watchers_end.close()
            reaper.run(argv, inherited, reapers_end, front_pid)

        def run_watcher() -> None:
            to_reaper.close()
            to_watcher.close()
            reaper_pid = _fork(run_reaper)
            reapers_end.close()
            reaper.release_descriptors(keep_stderr=True)
            reaper.set_title("watcher")
            from stackpeek.api.supervisor import watcher

            watcher.run(reaper_pid, front_pid, watchers_end, options)

        watcher_pid = _fork(run_watcher)
        reapers_end.close()
        watchers_end.close()
        reaper_pid, command = to_reaper.receive()
    except (OSError, EOFError):
        write_message(f"{WARNING_PREFIX}cannot start a process, so nobody watches the command.\n")
        reaper.execute(argv, inherited)
    reaper.release_descriptors(keep_stderr=True)
    status = _Front(command, reaper_pid, to_reaper, watcher_pid, to_watcher).wait()
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # it would replace the command's core file
    raise_with_default_action(-status)
    return 128 - status


def _fork(function: Callable[[], None]) -> int:
    if (pid := own_processes.fork()) == 0:
        try:
            function()
        finally:
            os._exit(0)
    return pid


class _Front:
    """Relays signals to the command, and its changes of state to our own parent."""

    def __init__(
        self,
        command: int,
        reaper_pid: int,
        to_reaper: Connection,
        watcher_pid: int,
        to_watcher: Connection,
    ) -> None:
        self._command = command
        self._reaper_pid = reaper_pid
        self._watcher_pid: int | None = watcher_pid
        self._reaper: Connection | None = to_reaper
        self._watcher: Connection | None = to_watcher
        self._signals = SignalQueue()
        self._status: int | None = None
        self._terminate_at: float | None = None
        self._was_asked_to_stop = False

    def wait(self) -> int:
        """Return the command's exit status, or the negated signal that killed it."""
        while self._status is None:
            connections = [c.fd for c in (self._reaper, self._watcher) if c]
            left = self._terminate_at and self._terminate_at - time.monotonic()
            for number in self._signals.wait(connections, left):
                self._on_signal(number)
            self._read_reaper()
            self._read_watcher()
            self._reap()
            if self._terminate_at and time.monotonic() >= self._terminate_at:
                self._terminate_at = None
                self._pass_on(signal.SIGTERM)
        self._end_helpers()
        return self._status

    def _on_signal(self, number: int) -> None:
        if number in (*JOB_CONTROL_STOPS, signal.SIGCONT):
            self._was_asked_to_stop = number != signal.SIGCONT
        if number == signal.SIGTERM and self._watcher_pid and not self._terminate_at:
            self._terminate_at = time.monotonic() + DUMP_TIMEOUT
            process_tree.send_signals([self._watcher_pid], DUMP_REQUEST)
        elif number != signal.SIGCHLD:
            self._pass_on(number)

    def _pass_on(self, number: int) -> None:
        if not (self._reaper and self._reaper.send(number)):
            process_tree.send_signals([self._command], number)

    def _on_status(self, status: int) -> None:
        if os.WIFSTOPPED(status):
            # Mirror only job control stops. Any other stop counts as a hang, so we must keep
            # running to end it.
            is_job_control = os.WSTOPSIG(status) in JOB_CONTROL_STOPS or self._was_asked_to_stop
            if is_job_control and process_tree.is_stopped(self._command):
                raise_with_default_action(os.WSTOPSIG(status))
        elif not os.WIFCONTINUED(status) and self._status is None:
            self._status = os.waitstatus_to_exitcode(status)

    def _read_reaper(self) -> None:
        try:
            while self._reaper and self._reaper.poll(0):
                self._on_status(self._reaper.receive())
        except EOFError:  # it was killed, and the command is now our own child
            self._reaper = None

    def _read_watcher(self) -> None:
        try:
            while self._watcher and self._watcher.poll(0):
                message: Message = self._watcher.receive()
                if message == "kill" and self._status is None:
                    self._kill()
                elif message == "done":
                    self._watcher = None
                if self._terminate_at:
                    self._terminate_at = time.monotonic()
        except EOFError:
            self._watcher = None
            write_message(f"{WARNING_PREFIX}the watcher has ended. The command runs on.\n")

    def _reap(self) -> None:
        """Wait for our children, which as PID 1 include every orphan of the container."""
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = found
                if pid == self._command:
                    self._on_status(status)
                elif pid == self._watcher_pid and not os.WIFSTOPPED(status):
                    self._watcher_pid = None

    def _kill(self) -> None:
        self._status = KILLED
        left = process_tree.end_processes(
            lambda: process_tree.descendants(self._reaper_pid), _GRACE_PERIOD
        )
        if left:
            pids = ", ".join(map(str, left))
            write_message(f"{WARNING_PREFIX}even SIGKILL did not end these processes: {pids}.\n")

    def _end_helpers(self) -> None:
        """End the watcher and the reaper, and reap them, as a container's PID 1 may never do."""
        if self._terminate_at and self._watcher:  # the command was signalled directly
            self._watcher.poll(self._terminate_at - time.monotonic())
        helpers = [self._watcher_pid] if self._watcher_pid else []
        process_tree.send_signals(helpers, EXIT_SIGNAL)
        if self._reaper:
            self._reaper.close()
            helpers.append(self._reaper_pid)
        deadline = time.monotonic() + 1
        for pid in helpers:
            with suppress(ChildProcessError):
                while not os.waitpid(pid, os.WNOHANG)[0] and time.monotonic() < deadline:
                    self._signals.wait([], deadline - time.monotonic())
        self._reap()  # the watcher's workers
