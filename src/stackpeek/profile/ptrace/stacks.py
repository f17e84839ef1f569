"""Read the stack of one thread for a sample, with a ptrace stop or through /proc.

The aggregator is the C++ object that copies a thread, unwinds the copy, and gives each distinct
stack an ID. A stack is represented by that ID, or by None if the options exclude the sample.
"""

import errno
import time
from collections.abc import Callable
from contextlib import suppress

from stackpeek import _core
from stackpeek.errors import StackpeekError
from stackpeek.linux import pthreads, syscalls
from stackpeek.linux.kernel_stack import KernelStackReader
from stackpeek.linux.syscalls import BlockedSyscall
from stackpeek.model.process import Frame
from stackpeek.model.profile import ThreadState
from stackpeek.profile.frame_pointers import FramePointerRecovery
from stackpeek.profile.interpreter import NO_PYTHON_OFFSETS
from stackpeek.profile.ptrace.context import SamplerContext
from stackpeek.profile.ptrace.polling import PolledProcess
from stackpeek.profile.ptrace.schedule import SampledThread

_HASHED_STACK_BYTES = 1 << 14
# A thread that was seen in a system call that a stop would disturb is not stopped for this long.
_NO_STOP_SECONDS = 5.0
_MAX_STATE_SEARCH_INTERVAL = 1.0
_MAX_STATE_SEARCH_TIME_FRACTION = 0.05
# One EPERM proves nothing: ptrace also fails briefly on the threads that an exec is killing.
_MAX_PTRACE_DENIALS = 5
_RUN_QUEUE = Frame("kernel", "<waiting for a CPU>", module="kernel")
_NOT_STOPPED = Frame("native", "<running, and not stopped>")


class MissedSampleError(Exception):
    """The thread could not be read, or it moved on while it was read."""


class StackReader:
    """Reads the stacks of one process's threads, and decides which of them may be stopped.

    `refresh_maps` makes the process's program match a text of /proc/PID/maps, or the current one.
    """

    def __init__(
        self,
        polled: PolledProcess,
        threads: dict[int, SampledThread],
        context: SamplerContext,
        refresh_maps: Callable[[bytes | None], None],
    ) -> None:
        self._polled = polled
        self._process = polled.process
        self._threads = threads
        self._context = context
        self._refresh_maps = refresh_maps
        self._frame_pointers = FramePointerRecovery(
            context.aggregator, context.programs, context.architecture
        )
        self._kernel_stacks = KernelStackReader(polled.process)
        self._kernel_frames: dict[int, tuple[Frame, ...]] = {}  # the latest one for each blocked pc
        self._ptrace_denials = 0
        self.next_state_search = 0.0
        self.saw_unknown_code = False
        """Whether unwinding reached code that was mapped after the map was last read."""

    def reset_after_exec(self) -> None:
        self.next_state_search = self._ptrace_denials = 0
        self._kernel_frames.clear()

    def forget_stack_ids(self) -> None:
        self._frame_pointers.clear()

    def describe(self, thread: SampledThread) -> "_core.Thread":
        """Describe a thread to the native extension, searching for its Python state if due."""
        polled, pid, programs = self._polled, self._process.pid, self._context.programs
        programs.begin(pid)
        interpreter = programs.get_interpreter(pid)
        now = time.monotonic()
        if (
            interpreter
            and not thread.has_main_state
            and now > max(self.next_state_search, thread.next_state_search)
        ):
            # The longer a thread has had no state, the less likely it is to be a Python thread.
            delay = min((now - thread.first_seen) / 2, _MAX_STATE_SEARCH_INTERVAL)
            thread.next_state_search = now + delay
            self._find_python_states()
        state = thread.python_state if interpreter else None
        address, ident = (state.address, state.ident) if state else (0, 0)
        offsets = interpreter.packed if interpreter else NO_PYTHON_OFFSETS
        on_stack = polled.stack_top if thread.tid == pid else ident
        return (
            polled.copier,
            pid,
            thread.tid,
            address,
            ident,
            offsets,
            on_stack,
            polled.is_unloading,
        )

    def _find_python_states(self) -> None:
        """Find the PyThreadState in the main interpreter for each thread that has none yet.

        A thread that only subinterpreters know gets a state without an address, for its `ident`.
        """
        process, context = self._process, self._context
        started = time.monotonic()
        runtime = context.programs.get_runtime(process.pid)
        memory, architecture = self._polled.memory, context.architecture
        by_ns_tid = {  # the main interpreter's states come last
            pthreads.thread_id(memory, architecture, state.ident) or state.ns_tid: state
            for state in (runtime.thread_states() if runtime else ())
        }
        for tid, thread in self._threads.items():
            if not thread.has_main_state and (status := process.thread_status(tid)):
                state = by_ns_tid.get(status.ids[-1])
                thread.python_state = state and (
                    state if state.is_main else state._replace(address=0)
                )
        elapsed = time.monotonic() - started
        self.next_state_search = started + elapsed / _MAX_STATE_SEARCH_TIME_FRACTION

    def protect(self, thread: SampledThread, syscall: BlockedSyscall) -> None:
        """Suspend the stops of a thread if one would disturb the call that it is blocked in."""
        process, tid = self._process, thread.tid
        if syscalls.may_return_short_count(process, tid, syscall) or not (
            self._context.can_retry_syscalls or syscalls.is_safe_to_stop(process, tid, syscall)
        ):
            thread.no_stop_until = time.monotonic() + _NO_STOP_SECONDS

    def read_running(self, thread: SampledThread) -> int | None:
        """Stop the thread and unwind it. If it may not be stopped, read only its Python frames."""
        context, aggregator = self._context, self._context.aggregator
        if context.may_stop(self._process.pid):
            if time.monotonic() >= thread.no_stop_until:
                outcome = aggregator.read_stopped(self.describe(thread), context.stop_rules, [])
                _, _, error, _, _ = outcome
                try:
                    return self.finish_stop(thread, outcome, [])
                except MissedSampleError:
                    if error != errno.EPERM:
                        raise
            else:
                context.unstopped_samples += 1
        target = self.describe(thread)
        label = (
            [] if thread.python_state else [context.intern_kernel_stack((_NOT_STOPPED,), "running")]
        )
        return self._finish(thread, aggregator.read_unstopped(target, None, {}, 0, label), label)[0]

    def finish_stop(
        self, thread: SampledThread, outcome: "_core.Outcome", kernel: list[int]
    ) -> int | None:
        """React to a stop that failed or disturbed a system call, and return the stack."""
        context, process = self._context, self._process
        _, _, error, _, registers = outcome
        if error == errno.EPERM:
            with suppress(StackpeekError):
                # A thread without memory is exiting, so its denial does not count.
                if (status := process.thread_status(thread.tid)) and status.field("VmSize"):
                    self._ptrace_denials += 1
            if self._ptrace_denials >= _MAX_PTRACE_DENIALS:
                context.stop_errors[process.pid] = error
        elif error:
            context.must_detach = True
        if error:
            raise MissedSampleError
        self._ptrace_denials = 0
        if registers and syscalls.was_cut_short(
            process, thread.tid, registers, context.architecture
        ):
            thread.no_stop_until = time.monotonic() + _NO_STOP_SECONDS
        return self._finish(thread, outcome, kernel)[0]

    def _finish(
        self, thread: SampledThread, outcome: "_core.Outcome", kernel: list[int]
    ) -> tuple[int | None, str]:
        """Bring up to date what an outcome shows to be stale. Return its stack and how it ends."""
        aggregator = self._context.aggregator
        stack, state_is_valid, _, end, _ = outcome
        if end == "unknown-code" and (maps := aggregator.take_maps()) is not None:
            exec_count = self._polled.exec_count
            self._refresh_maps(maps or None)
            if not maps or self._polled.exec_count != exec_count:
                raise MissedSampleError
            self._context.programs.begin(self._process.pid)
            stack, _, _, end, _ = aggregator.identify_copy(kernel)
        elif end == "unknown-code":
            self.saw_unknown_code = True
        if not state_is_valid:
            thread.python_state = None
            raise MissedSampleError
        return stack, end

    def _copy_unstopped(
        self,
        target: "_core.Thread",
        pc: int,
        registers: dict[int, int],
        has_run: Callable[[], bool],
    ) -> None:
        """Have the aggregator copy a thread that is off its CPU, and check that it stays so."""
        context = self._context
        stack_pointer = registers[context.architecture.stack_pointer]
        context.aggregator.copy_unstopped(target, pc, registers, stack_pointer)
        if has_run() or (context.bpf and context.bpf.has_unread_mappings(self._process.pid)):
            raise MissedSampleError

    def read_queued(
        self, thread: SampledThread, prstatus: list[int], has_run: Callable[[], bool]
    ) -> int | None:
        """Unwind a thread that waits for a CPU, from the registers that BPF has saved."""
        context, architecture = self._context, self._context.architecture
        pc, registers = prstatus[architecture.prstatus_pc], self._by_dwarf_number(prstatus)
        self._copy_unstopped(self.describe(thread), pc, registers, has_run)
        kernel = [context.intern_kernel_stack((_RUN_QUEUE,), "runnable")]
        return self._finish(thread, context.aggregator.identify_copy(kernel), kernel)[0]

    def _by_dwarf_number(self, prstatus: list[int]) -> dict[int, int]:
        return dict(enumerate(map(prstatus.__getitem__, self._context.architecture.prstatus)))

    def read_blocked(
        self,
        thread: SampledThread,
        syscall: BlockedSyscall,
        prstatus: list[int] | None,
        has_run: Callable[[], bool],
    ) -> int | None:
        """Unwind a blocked thread from the registers that BPF has saved, or else that /proc shows.

        If unwinding needs another register and a stop is harmless, stop the thread. Otherwise infer
        the frame pointer.
        """
        context, process = self._context, self._process
        registers = (
            self._by_dwarf_number(prstatus) if prstatus else syscall.registers(context.architecture)
        )
        self._copy_unstopped(self.describe(thread), syscall.pc, registers, has_run)
        frames = self._read_kernel_stack(thread.tid, syscall.pc, has_run) if context.native else ()
        kernel = [context.intern_kernel_stack(frames, self.blocked_state(thread, syscall))]
        stack, end = self._finish(thread, context.aggregator.identify_copy(kernel), kernel)
        if end != "lacks-register" or not context.native or prstatus:
            return stack
        if context.may_stop(process.pid) and syscalls.is_safe_to_stop(process, thread.tid, syscall):
            return self._stop_blocked(thread, stack, syscall, kernel, has_run)
        memory = self._polled.memory
        stack = self._frame_pointers.complete(stack, self.describe(thread), memory, syscall, kernel)
        if has_run():
            raise MissedSampleError
        return stack

    def blocked_state(self, thread: SampledThread, syscall: BlockedSyscall) -> ThreadState:
        """Return whether a blocked thread waits for the main interpreter's GIL, or sleeps."""
        interpreter = self._context.programs.get_interpreter(self._process.pid)
        runtime, state = interpreter and interpreter.runtime, thread.python_state
        if not (runtime and state and syscall.call == "futex"):
            return "sleeping"
        return "gil" if runtime.is_gil_futex(state, syscall.arguments[0]) else "sleeping"

    def _read_kernel_stack(
        self, tid: int, pc: int, has_run: Callable[[], bool]
    ) -> tuple[Frame, ...]:
        """Read a blocked thread's kernel stack. If it wakes first, use the last one at this pc."""
        frames = self._kernel_stacks.read(tid)
        if frames and not has_run():
            self._kernel_frames[pc] = frames
        return self._kernel_frames.get(pc, ())

    def _stop_blocked(
        self,
        thread: SampledThread,
        truncated: int | None,
        syscall: BlockedSyscall,
        kernel: list[int],
        has_run: Callable[[], bool],
    ) -> int | None:
        """Stop a blocked thread once, and reuse the result while its stack memory is the same."""
        context = self._context

        def stack_key() -> int:
            # Equal truncated stacks may have different callers, so hash the stack memory too.
            memory = self._polled.memory.read(syscall.stack_pointer, _HASHED_STACK_BYTES)
            return hash((truncated, syscall.stack_pointer, memory))

        if thread.stopped_stack_key != stack_key():
            if has_run():
                raise MissedSampleError
            outcome = context.aggregator.read_stopped(
                self.describe(thread), context.stop_rules, kernel
            )
            thread.stopped_stack = truncated
            with suppress(MissedSampleError):
                thread.stopped_stack = self.finish_stop(thread, outcome, kernel)
            thread.stopped_stack_key = stack_key()  # the stop itself can write to the stack
        return thread.stopped_stack
