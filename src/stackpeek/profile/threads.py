"""Sampling one process's threads as a dump does: asleep where they sleep, or with a short stop."""

import errno
import os
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from stackpeek import _core
from stackpeek.cpython.runtime import ThreadState
from stackpeek.errors import StackpeekError
from stackpeek.linux import pthreads, syscalls
from stackpeek.linux.architecture import Architecture
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.kernel_stack import KernelStacks
from stackpeek.linux.syscalls import Sleep
from stackpeek.model import Frame
from stackpeek.profile.interpreter import Offsets
from stackpeek.profile.polling import PolledProcess
from stackpeek.profile.programs import Programs

_RESTS = (1, 3, 7, 17)  # primes, which seldom stay in step with a loop in the thread
_TICKS_FOR_EACH_REST = 30
_SECONDS_TO_STOP = 0.1
_SECONDS_OF_CAUTION = 5.0
_LONGEST_BETWEEN_SEARCHES = 1.0
_SHARE_FOR_SEARCHES = 0.05
# A stop would make these return early with a short count.
_SENDS = ("sendfile", "sendmsg", "sendto", "splice", "write", "writev")
_FLAGS_ARGUMENT, _MSG_WAITALL = {"recvfrom": 3, "recvmsg": 2}, 0x100
_NO_PYTHON = Offsets().pack()


class _Thread:
    """One that does nothing is looked at less often, and each look then counts for more."""

    def __init__(self, tick: int) -> None:
        self.last_tick = self.next_tick = tick
        self.quiet_since = tick
        self.state: ThreadState | None = None
        self.stack: int | None = None
        self.stop: tuple[int | None, int | None] = None, None
        """The last stack that lacked a register while it slept, and what a stop made of it."""
        self.signature: bytes | None = None
        self.careful_until = self.next_search = 0.0
        self.first_seen = time.monotonic()
        self.file: Descriptor | None = None
        """Its `syscall`, kept open while it is busy."""


class Duties:
    """What the samplers of all processes share."""

    def __init__(
        self,
        tally: _core.Tally,
        programs: Programs,
        architecture: Architecture,
        number_sleep: Callable[[tuple[Frame, ...]], int],
    ) -> None:
        self.tally = tally
        self.programs = programs
        self.architecture = architecture
        self.number_sleep = number_sleep
        self.running = self.sleeping = self.native = self.may_stop = False
        self.must_let_go = False
        """Set when a thread has not stopped in time. Only the tracing thread's exit frees it."""
        self.obstacles: dict[int, int] = {}
        """Why threads could not be stopped, as an errno by PID."""
        places = (
            architecture.prstatus[architecture.stack_pointer],
            architecture.prstatus_call_number,
        )
        self.layout = (*places, architecture.prstatus_call_result)
        self.repeatable = syscalls.repeatable_calls(architecture)


class ThreadSampler:
    def __init__(self, polled: PolledProcess, duties: Duties) -> None:
        self.polled = polled
        self.threads: dict[int, _Thread] = {}
        self._process = polled.process
        self._duties = duties
        self._kernel = KernelStacks(polled.process)
        self._next_search = 0.0
        self.pending: list[tuple[int, int, int, int, int]] = []
        """Samples that count once the map is known to have held since."""
        self.has_strayed = False
        """Whether a stack has led into code that is newer than the map."""

    def list_threads(self, tick: int) -> bool:
        """Whether there are new ones."""
        before = self.threads
        self.threads = {t: before.get(t) or _Thread(tick) for t in self._process.thread_ids()}
        return not self.threads.keys() <= before.keys()

    def forget_states(self) -> None:
        for thread in self.threads.values():
            thread.state = thread.signature = None
            thread.first_seen, thread.next_search = time.monotonic(), 0
        self._next_search = 0

    def sample(self, tick: int) -> None:
        for tid, thread in self.threads.items():
            if thread.next_tick <= tick and not self._duties.must_let_go:
                weight, thread.last_tick = max(1, tick - thread.last_tick), tick
                if self._look(tid, thread, weight):
                    thread.quiet_since = tick
                rests = _RESTS[: (tick - thread.quiet_since) // _TICKS_FOR_EACH_REST + 1]
                thread.next_tick = tick + rests[-1]
                thread.file = thread.file if len(rests) == 1 else None

    def _look(self, tid: int, thread: _Thread, weight: int) -> bool:
        """Whether the thread is doing anything."""
        duties, process = self._duties, self._process
        text = _read_again(thread.file) if thread.file else process.thread_file(tid, "syscall")
        if text == b"running\n":
            thread.file = thread.file or process.open_thread_file(tid, "syscall")
            thread.signature = None
            if duties.running:
                self._count(tid, self._running(tid, thread), weight)
            return True
        sleep = syscalls.parse_sleep(text, duties.architecture)
        if sleep is None:
            return False
        if _is_transfer(sleep.call, sleep.arguments) or (
            not duties.repeatable and not self._is_safe(tid, sleep)
        ):
            thread.careful_until = time.monotonic() + _SECONDS_OF_CAUTION
        if not duties.sleeping:
            return False
        before, signature = thread.stack, process.thread_file(tid, "schedstat")
        if signature is None or signature != thread.signature or signature.startswith(b"0 "):
            thread.stack = self._sleeping(tid, thread, sleep)
            if process.thread_file(tid, "syscall") != text and not duties.running:
                thread.stack = signature = None  # it has woken, and is the other sampler's
            thread.signature = signature
        self._count(tid, thread.stack, weight)
        return thread.stack != before

    def _is_safe(self, tid: int, sleep: Sleep) -> bool:
        return syscalls.stop_goes_unnoticed(self._process, tid, sleep)

    def _count(self, tid: int, stack: int | None, weight: int) -> None:
        if stack is not None:
            self.pending.append((time.monotonic_ns(), self._process.pid, tid, stack, weight))

    def _target(self, tid: int, thread: _Thread) -> tuple[_core.Copier, int, int, int, int, bytes]:
        pid, programs = self._process.pid, self._duties.programs
        programs.begin(pid)
        interpreter = programs.interpreter_of(pid)
        now = time.monotonic()
        if (
            interpreter
            and thread.state is None
            and now > max(self._next_search, thread.next_search)
        ):
            # The longer that it has been without, the likelier it is no thread of Python's.
            thread.next_search = now + min((now - thread.first_seen) / 2, _LONGEST_BETWEEN_SEARCHES)
            self._find_states()
        state = thread.state if interpreter else None
        address, ident = (state.address, state.ident) if state else (0, 0)
        return (
            self.polled.copier,
            pid,
            tid,
            address,
            ident,
            interpreter.packed if interpreter else _NO_PYTHON,
        )

    def _find_states(self) -> None:
        process, duties = self._process, self._duties
        started = time.monotonic()
        runtime = duties.programs.runtime_of(process.pid)
        memory, architecture = self.polled.memory, duties.architecture
        by_id = {
            pthreads.thread_id(memory, architecture, state.ident) or state.ns_tid: state
            for state in (runtime.thread_states() if runtime else ())
            if state.is_main
        }
        for tid, thread in self.threads.items():
            if thread.state is None and (status := process.thread_status(tid)):
                thread.state = by_id.get(status.ids[-1])
        self._next_search = started + (time.monotonic() - started) / _SHARE_FOR_SEARCHES

    def _running(self, tid: int, thread: _Thread) -> int | None:
        duties = self._duties
        is_careful = time.monotonic() < thread.careful_until or not duties.may_stop
        if not is_careful and self._process.pid not in duties.obstacles:
            stack, error = self._stopped(tid, thread, [])
            if error != errno.EPERM:
                return stack
            with suppress(StackpeekError):
                if (status := self._process.thread_status(tid)) and not status.has_exited:
                    duties.obstacles[self._process.pid] = error
        return self._checked(
            thread, duties.tally.read_unstopped(self._target(tid, thread), None, {}, 0, [])
        )

    def _stopped(self, tid: int, thread: _Thread, kernel: list[int]) -> tuple[int | None, int]:
        duties = self._duties
        outcome = duties.tally.read_stopped(
            self._target(tid, thread), duties.layout, duties.repeatable, _SECONDS_TO_STOP, kernel
        )
        duties.must_let_go |= outcome[2] not in (0, errno.EPERM)
        if outcome[4] and self._was_cut_short(tid, outcome[4]):
            thread.careful_until = time.monotonic() + _SECONDS_OF_CAUTION
        return self._checked(thread, outcome), outcome[2]

    def _was_cut_short(self, tid: int, words: list[int]) -> bool:
        """A read from /dev/zero, for one, never sleeps, so only a stop shows that there is one."""
        architecture = self._duties.architecture
        call = architecture.calls.get(words[architecture.prstatus_call_number])
        arguments = [words[architecture.prstatus[each]] for each in architecture.call_arguments]
        done, wanted = (
            words[architecture.prstatus_call_result],
            arguments[1 if call == "getrandom" else 2],
        )
        if call is None or not 0 < done < wanted:
            return False
        is_device = call == "read" and stat.S_ISCHR(
            self._process.descriptor_mode(tid, arguments[0])
        )
        return is_device or call == "getrandom" or _is_transfer(call, arguments)

    def _checked(self, thread: _Thread, outcome: "_core.Outcome") -> int | None:
        stack, is_own, _, end, _ = outcome
        thread.state = thread.state if is_own else None
        self.has_strayed |= end == "unknown-code"
        return stack

    def _sleeping(self, tid: int, thread: _Thread, sleep: Sleep) -> int | None:
        duties, architecture = self._duties, self._duties.architecture
        kernel = [duties.number_sleep(self._kernel.read(tid))] if duties.native else []
        registers = sleep.registers(architecture)
        target = self._target(tid, thread)
        outcome = duties.tally.read_unstopped(
            target, sleep.pc, registers, sleep.stack_pointer, kernel
        )
        stack = self._checked(thread, outcome)
        may_stop = (
            duties.may_stop
            and duties.running
            and duties.native
            and self._process.pid not in duties.obstacles
        )
        if outcome[3] != "lacks-register" or not may_stop or not self._is_safe(tid, sleep):
            return stack
        if thread.stop[0] != stack:
            whole, _ = self._stopped(tid, thread, kernel)
            thread.stop = stack, stack if whole is None else whole
        return thread.stop[1]


def _is_transfer(call: str | None, arguments: Sequence[int]) -> bool:
    flags = _FLAGS_ARGUMENT.get(call or "")
    return call in _SENDS or (flags is not None and bool(arguments[flags] & _MSG_WAITALL))


def _read_again(file: Descriptor) -> bytes | None:
    with suppress(OSError):
        return os.pread(file.number, 256, 0)
    return None
