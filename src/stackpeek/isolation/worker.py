"""Run function calls in a child process, the worker, and give up on it if it takes too long.

A read from a file system that has stopped answering cannot be interrupted, and a process cannot
exit while one of its threads is in such a read. Only a separate process can be abandoned.

A worker also keeps ptrace out of the calling program, whose `waitpid` would otherwise report the
ptrace stops of its children.
"""

import atexit
import math
import os
import signal
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

from stackpeek import isolation
from stackpeek.errors import StackpeekError, TimedOutError
from stackpeek.isolation import process, server
from stackpeek.isolation.connection import Connection
from stackpeek.isolation.server import Caller, Outcome, Server

if TYPE_CHECKING:
    from threading import Thread

_State = TypeVar("_State")
_Result = TypeVar("_Result")

WorkerKind = Literal["process", "thread", "none"]
"""Where a worker's calls run. If a kind cannot be started, the next one is used."""

_EXIT_TIMEOUT = 1.0
_KILL_TIMEOUT = 0.05

_open_workers: "weakref.WeakSet[Worker[Any]]" = weakref.WeakSet()


class DeadlineError(Exception):
    """A call took longer than its `timeout`. The caller turns this into a result or a message."""


class Worker(Generic[_State]):
    """Holds a state object in another process, and calls functions on it there.

    `create` builds the state object at the first call. It, the functions, and their results must
    be picklable. A worker that times out or is killed is closed. With `keep_output`, the worker
    keeps our standard output and error, for a command that it starts.
    """

    def __init__(
        self,
        create: Callable[[Caller], _State],
        kind: WorkerKind = "process",
        on_warning: Callable[[str], None] = lambda _: None,
        keep_output: bool = False,
    ) -> None:
        self._on_warning = on_warning
        self._why_closed: str | None = None
        self._call_number = 0
        self._interrupts = 0
        self._direct = Server(create, Caller(None, False))
        self._process: process.WorkerProcess | None = None
        self._thread: Thread | None = None
        self._connection: Connection | None = None
        if kind == "process":
            with suppress(OSError, EOFError):  # at a limit on tasks, or Python cannot be started
                self._process = process.start(create, keep_output)
                self._connection = self._process.connection
        if kind != "none" and self._connection is None:
            with suppress(OSError, RuntimeError):
                self._start_thread(create)
        _open_workers.add(self)

    def _start_thread(self, create: Callable[[Caller], _State]) -> None:
        import threading

        ours, theirs = Connection.pair()
        thread = threading.Thread(target=server.serve, args=(create, theirs), daemon=True)
        thread.start()
        self._thread, self._connection = thread, ours

    @property
    def pid(self) -> int | None:
        """The worker's PID, or None if it is not a process."""
        return self._process.pid if self._process else None

    @property
    def is_closed(self) -> bool:
        return self._why_closed is not None

    def call(
        self,
        function: Callable[[_State], _Result],
        *,
        timeout: float = math.inf,
        stall_timeout: float = math.inf,
    ) -> _Result:
        """Return `function(state)`, or raise what it raises.

        Raises DeadlineError if the call takes longer than `timeout`. Work that can legitimately
        take long uses `stall_timeout` instead, which limits only a single wait for a file system,
        and raises TimedOutError.
        """
        self.submit(function)
        result: _Result
        if self._connection is None:
            result = self._unpack(self._direct.run(function))
        else:
            result = self.result(timeout, stall_timeout)
        return result

    def result(self, timeout: float = math.inf, stall_timeout: float = math.inf) -> Any:
        """Wait for the call that was submitted last, and return its result, as `call` does."""
        assert self._connection is not None
        # Earlier outcomes are those of `submit`, and of calls that Ctrl-C has interrupted.
        while True:
            number, outcome = self._receive(self._connection, timeout, stall_timeout)
            result = self._unpack(outcome)
            if number == self._call_number:
                return result

    def submit(self, function: Callable[[_State], object]) -> None:
        """Start a call without waiting for it. The next `call` raises its error, if any.

        Where neither a process nor a thread could be started, this does nothing.
        """
        if self._why_closed is not None:
            raise StackpeekError(self._why_closed)
        self._call_number += 1
        if self._connection is not None:
            self._connection.send((self._call_number, function))

    def interrupt(self) -> None:
        """Ask the running call to return early. This is safe in a signal handler.

        After the second interrupt, a worker that waits for a file system is given up on at once.
        """
        self._interrupts += 1
        if self._connection is not None and not self.is_closed:
            self._connection.send(None)

    def _unpack(self, outcome: Outcome) -> Any:
        for message in outcome.warnings:
            self._on_warning(message)
        if outcome.error is not None:
            raise outcome.error
        return outcome.result

    def _receive(
        self, connection: Connection, timeout: float, stall_timeout: float
    ) -> tuple[int, Outcome]:
        try:
            if self.pid is not None and stall_timeout < math.inf:
                self._wait_unless_stalled(connection, self.pid, stall_timeout)
            elif timeout < math.inf and not connection.poll(timeout):
                raise DeadlineError(f"stackpeek's worker did not answer within {timeout:g} s.")
            reply: tuple[int, Outcome] = connection.receive()
        except (DeadlineError, TimedOutError) as error:
            self._end(str(error), signal.SIGKILL, _KILL_TIMEOUT)
            raise
        except EOFError:
            message = (
                "stackpeek's worker process was killed, perhaps for lack of memory. Raise the "
                "memory limit, or try --no-debug-syms."
            )
            self._end(message, signal.SIGKILL, _EXIT_TIMEOUT)
            raise StackpeekError(message) from None
        return reply

    def _wait_unless_stalled(self, connection: Connection, pid: int, seconds: float) -> None:
        if connection.poll(min(seconds / 4, 1)):
            return  # most calls end before the detector is worth importing
        from stackpeek.isolation.stalls import StallDetector

        detector = StallDetector(pid, seconds)
        while True:
            detector.check(give_up_early=self._interrupts > 1)
            if connection.poll(detector.period):
                return

    def close(self, wait: bool = True) -> None:
        """End the worker. A thread cannot be ended, and first finishes the call that it is in.

        The stackpeek command, which exits soon, can save a few milliseconds with `wait=False`.
        """
        must_wait = wait or not isolation.may_fork or self._thread is not None
        self._end(
            "stackpeek's worker has been closed.",
            server.EXIT_SIGNAL,
            _EXIT_TIMEOUT if must_wait else 0,
        )

    def _end(self, reason: str, signal_number: int, seconds: float) -> None:
        if self.is_closed:
            return
        self._why_closed = reason
        self._direct.close()
        if self._process is not None:
            process.end(self._process.pid, signal_number, seconds)
        self._close_channels()
        if self._thread is not None:
            # A thread that is in the native extension when Python exits would abort the process.
            with suppress(RuntimeError):  # the garbage collector may run this in that very thread
                self._thread.join(seconds)

    def _close_channels(self) -> None:
        if self._connection is not None:
            self._connection.close()
        if self._process is not None:
            self._process.lifeline.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()


def run_isolated(function: Callable[[], _Result], stall_timeout: float) -> _Result:
    """Return `function()`, called in a worker of its own, in case a file system hangs."""
    with Worker(id) as worker:
        return worker.call(partial(_call_without_state, function), stall_timeout=stall_timeout)


def _call_without_state(function: Callable[[], _Result], _: object) -> _Result:
    return function()


def worker_pids() -> set[int]:
    """Return the PIDs of this process's open workers."""
    return {w.pid for w in list(_open_workers) if w.pid is not None and not w.is_closed}


def worker_threads() -> set[int | None]:
    """Return the Python identifiers of the threads in this process that are workers."""
    return {w._thread.ident for w in list(_open_workers) if w._thread and w._thread.is_alive()}


def _close_all() -> None:
    for worker in list(_open_workers):
        worker.close()


def _disown_all() -> None:
    """In a forked child, leave the workers to the parent. The child must not talk to them."""
    for worker in list(_open_workers):
        worker._why_closed = "this was started before a fork, and works only in the parent."
        worker._close_channels()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_disown_all)
