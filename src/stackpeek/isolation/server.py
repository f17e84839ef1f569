"""The code that runs inside a worker (see `worker.py`). It answers the parent's calls."""

import fcntl
import os
import signal
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

from stackpeek import errors
from stackpeek.isolation.connection import Connection

_State = TypeVar("_State")

EXIT_SIGNAL = signal.SIGIO
"""Ends one of stackpeek's own processes. It is blocked during a ptrace stop, so that the target's
thread is always resumed properly. It is SIGIO because the kernel sends that when a pipe closes."""


class Caller:
    """Lets the code in a worker send warnings, and notice that it should return early."""

    def __init__(self, connection: Connection | None, is_own_process: bool) -> None:
        self._connection = connection
        self.is_own_process = is_own_process
        """False if the worker runs in the calling program, whose settings must stay."""
        self.warnings: list[str] = []

    def warn(self, message: str) -> None:
        """Queue a warning, which the parent receives with the next result."""
        self.warnings.append(message)

    def is_waiting(self) -> bool:
        """Return whether the parent has sent another call or an interrupt, or has gone."""
        return self._connection is not None and self._connection.poll(0)


class Outcome(NamedTuple):
    """What one call returned or raised, and the warnings that it gave."""

    result: Any
    error: Exception | None
    warnings: list[str]


class Server(Generic[_State]):
    """The worker's side of `Worker.call`: runs each function that the parent sends.

    Each function gets the worker's state object, which `create` builds at the first call.
    """

    def __init__(self, create: Callable[[Caller], _State], caller: Caller) -> None:
        self._create = create
        self._caller = caller
        self._state: _State | None = None

    def run(self, function: Callable[[_State], object]) -> Outcome:
        result, error = None, None
        try:
            if self._state is None:
                self._state = self._create(self._caller)
            result = function(self._state)
        except Exception as raised:
            error = _prepare_for_pickling(raised)
        warnings, self._caller.warnings = self._caller.warnings, []
        return Outcome(result, error, warnings)

    def close(self) -> None:
        """Release the state object, with its `close` method if it has one."""
        state, self._state = self._state, None
        if close := getattr(state, "close", None):
            close()


def _prepare_for_pickling(error: Exception) -> Exception:
    if isinstance(error, errors.StackpeekError):
        # A private subclass may take other arguments, and a traceback keeps descriptors open.
        public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        copy: Exception = public(str(error))
        return copy
    import traceback

    error.add_note("".join(traceback.format_tb(error.__traceback__)))
    return error


def serve(
    create: Callable[[Caller], _State], connection: Connection, is_own_process: bool = False
) -> None:
    """Answer calls until the parent closes the connection."""
    server = Server(create, Caller(connection, is_own_process))
    try:
        while True:
            # None is an interrupt, which only makes a running call return early.
            if (request := connection.receive()) is not None:
                number, function = request
                connection.send((number, server.run(function)))
    except EOFError:
        server.close()
    finally:
        connection.close()


def run_process(
    create: Callable[[Caller], object] | None,
    connection: Connection,
    lifeline: int,
    keep_output: bool,
) -> NoReturn:
    """Run a worker process's main loop. A spawned one first receives `create` from the parent.

    `lifeline` is the read end of a pipe whose write end only the parent holds.
    """
    try:
        exit_with_parent(lifeline)
        _leave_signals_to_parent(forward=keep_output and create is not None)
        if not keep_output:
            _close_output()
        if create is None:
            create = connection.receive()  # unpickling it imports the modules that it needs
            connection.send(None)  # so the time-out of the first call starts only now
        serve(create, connection, is_own_process=True)
    finally:
        os._exit(0)


def exit_with_parent(lifeline: int) -> None:
    """Have the kernel send EXIT_SIGNAL to this process when the parent's end of a pipe closes.

    PR_SET_PDEATHSIG would need ctypes, and also fires when only the parent's thread exits.
    """
    signal.signal(EXIT_SIGNAL, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [EXIT_SIGNAL])
    os.set_inheritable(lifeline, False)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _leave_signals_to_parent(forward: bool) -> None:
    """Survive the signals that a terminal or a scheduler sends to the whole process group.

    These are handlers and not SIG_IGN, so that a command started from here gets the dispositions
    that the parent had. With `forward`, SIGTERM and SIGHUP are passed to the parent, because that
    command may send them to its own parent in order to end stackpeek.
    """
    parent = os.getppid()

    def on_signal(number: int, _: object) -> None:
        if forward and number in (signal.SIGTERM, signal.SIGHUP) and os.getppid() == parent:
            os.kill(parent, number)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, a child leaves no status
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, on_signal)


def _close_output() -> None:
    """Release the parent's pipes, whose reader would otherwise wait for a worker that hangs.

    A terminal stays open, for the progress of downloads.
    """
    null = os.open(os.devnull, os.O_RDWR)
    for number in (1, 2):
        if not os.isatty(number):
            os.dup2(null, number)
