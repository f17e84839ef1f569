"""Run a function in a fork of a worker process, while the worker goes on with other things."""

import operator
import signal
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from stackpeek import isolation
from stackpeek.errors import StackpeekError
from stackpeek.isolation import process
from stackpeek.isolation.server import EXIT_SIGNAL, Caller, Outcome
from stackpeek.isolation.stalls import StallDetector

_Result = TypeVar("_Result")
_EXIT_TIMEOUT = 1.0


class BackgroundCall(Generic[_Result]):
    """A call that sees the worker's state as it was at the start, and cannot change it.

    So the worker can try something else if the call hangs or is killed. All memory that the call
    has used is returned when it ends. With `outlives_worker`, it also runs to its end if the worker
    is killed. Raises OSError if the worker cannot fork.
    """

    def __init__(
        self,
        function: Callable[[], _Result],
        stall_timeout: float,
        caller: Caller,
        outlives_worker: bool = False,
    ) -> None:
        def call() -> tuple[_Result, list[str]]:
            if outlives_worker:
                signal.signal(EXIT_SIGNAL, signal.SIG_IGN)
            caller.warnings = []
            return function(), caller.warnings

        isolation.allow_fork()
        self._caller = caller
        self._process = process.start(lambda _: call, keep_output=False)
        self._process.connection.send((0, operator.call))
        self._stalls = StallDetector(self._process.pid, stall_timeout)
        self._next_check = time.monotonic() + self._stalls.period

    def poll(self, wait: bool) -> tuple[_Result] | None:
        """Return the result in a tuple, or None if there is none yet and `wait` is false.

        Raise what the function has raised, or a StackpeekError if it has hung or was killed.
        """
        try:
            if not self._has_answered(wait):
                return None
            outcome: Outcome = self._process.connection.receive()[1]
        except EOFError:
            raise StackpeekError(
                "the process that looked up its names was killed, perhaps for lack of memory. "
                "Raise the memory limit, or try --no-debug-syms."
            ) from None
        if outcome.error is not None:
            raise outcome.error
        result, warnings = outcome.result
        self._caller.warnings += warnings
        return (result,)

    def _has_answered(self, wait: bool) -> bool:
        while not self._process.connection.poll(self._next_check - time.monotonic() if wait else 0):
            if time.monotonic() >= self._next_check:
                self._next_check = time.monotonic() + self._stalls.period
                self._stalls.check(give_up_early=wait and self._caller.is_waiting())
            if not wait:
                return False
        return True

    def close(self, wait: bool) -> None:
        """End the process. Without `wait` it may remain a zombie until this is called again."""
        process.end(self._process.pid, signal.SIGKILL, _EXIT_TIMEOUT if wait else 0)
        self._process.connection.close()
        self._process.lifeline.close()
