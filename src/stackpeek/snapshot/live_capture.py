"""Copy the registers and stacks of a live process's threads, stopping as few as possible.

A thread that is blocked in the kernel is copied without a stop: /proc/PID/task/TID/syscall gives
its stack pointer and program counter. A running thread is stopped with ptrace for the copy.
"""

import errno
import os
import time

from stackpeek import _core
from stackpeek.linux import permissions, syscalls
from stackpeek.linux.architecture import Architecture
from stackpeek.linux.code_mappings import CodeMappings
from stackpeek.linux.kernel_stack import KernelStackReader
from stackpeek.linux.maps import Mapping
from stackpeek.linux.memory import LiveMemory
from stackpeek.linux.namespaces import procfs_is_ours
from stackpeek.linux.process import LiveProcess
from stackpeek.linux.status import Status
from stackpeek.linux.syscalls import BlockedSyscall
from stackpeek.model.process import Frame
from stackpeek.snapshot.capture_lock import CaptureLock
from stackpeek.snapshot.options import SnapshotOptions
from stackpeek.unwind.capture import Capture, CapturePlan, CopiedMemory, capture_from_registers

_STOP_TIMEOUT = 1.0
_MAX_BLOCKED_ATTEMPTS = 4
_LONG_SYSCALL_CPU_SECONDS = 0.02
_LONG_SYSCALL_TIMEOUT = 0.5


class LiveCapturer:
    """Copies the registers, stacks and Python frames of a live process's threads.

    The result for each thread is a `Capture`, or None if the thread has exited.
    """

    def __init__(
        self,
        process: LiveProcess,
        memory: LiveMemory,
        mappings: list[Mapping],
        architecture: Architecture,
        options: SnapshotOptions,
        is_frozen: bool,
        lock: CaptureLock,
        statuses: dict[int, Status],
    ) -> None:
        """`statuses` are those of the threads, by ID, if the caller has read them recently."""
        self._earlier_statuses = dict(statuses)
        self._blocks: dict[int, tuple[int, bytes]] = {}
        self._process = process
        self._architecture = architecture
        self._memory = memory  # keeps open the descriptor that the copier borrows
        self._stop_policy = options.stops
        self._stop_refusal = options.stop_refusal
        self._is_frozen = is_frozen
        self._lock = lock
        self._kernel_stacks = KernelStackReader(process)
        self._code = CodeMappings(process, mappings)
        ends = [mapping.end for mapping in mappings]
        self._copier = _core.Copier(memory.file.fd, ends, self._code.native)

    def capture(self, plans: dict[int, CapturePlan]) -> dict[int, Capture | None]:
        """Capture every thread in `plans`: in one stop with --stop, and otherwise one by one."""
        with self._lock:
            if self._stop_policy == "all":
                return self._stop_and_capture(plans)
            return {tid: self._capture_thread(tid, plan, False) for tid, plan in plans.items()}

    def capture_one(self, tid: int, plan: CapturePlan, stop: bool) -> Capture | None:
        """Capture one thread again. With `stop`, stop it even if it is blocked."""
        with self._lock:
            return self._capture_thread(tid, plan, stop)

    def may_stop(self, tid: int, capture: Capture) -> bool:
        """Return whether a stop would give more registers, at once and without side effects."""
        if self._stop_policy == "never" or capture.paused or capture.stop_error is not None:
            return False
        syscall = capture.syscall
        return capture.state == "T" or (
            capture.state == "S"
            and syscall is not None
            and syscalls.is_safe_to_stop(self._process, tid, syscall)
        )

    def _capture_thread(self, tid: int, plan: CapturePlan, stop: bool) -> Capture | None:
        needs_stop = stop or self._stop_policy == "all"
        if not needs_stop and (capture := self._capture_blocked(tid, plan)):
            return capture
        if self._stop_policy == "never":
            return self._capture_running(tid, plan, "it is running, and --no-block forbids a stop.")
        return self._stop_and_capture({tid: plan})[tid]

    def _capture_blocked(self, tid: int, plan: CapturePlan) -> Capture | None:
        """Capture a blocked thread without a stop. Return None if it is running or has exited."""
        process, architecture = self._process, self._architecture
        before = self._earlier_statuses.pop(tid, None) or process.thread_status(tid)
        for _ in range(_MAX_BLOCKED_ATTEMPTS):
            syscall = syscalls.read_blocked_syscall(process, tid, architecture)
            if before is None or syscall is None:
                break
            copy = CopiedMemory(*self._copier.copy(syscall.stack_pointer, plan))
            changed_code = self._find_changed_code(syscall, copy)
            kernel_frames = self._kernel_stacks.read(tid)
            # If the thread ran during the copy, it is either still running or has one more
            # context switch.
            is_still_blocked = syscalls.read_blocked_syscall(process, tid, architecture) == syscall
            after = process.thread_status(tid)
            if is_still_blocked and after is not None and after.switches == before.switches:
                capture = self._make_blocked_capture(after, syscall, copy, kernel_frames)
                return capture._replace(changed_code=changed_code)
            before = after
        return self._capture_in_long_syscall(tid, plan)

    def _capture_in_long_syscall(self, tid: int, plan: CapturePlan) -> Capture | None:
        """Capture a thread that keeps blocking and waking in one system call, such as a write.

        A stop would make that system call return early. The user stack does not change until it
        returns, so two equal copies are accepted. Return None if the thread is not in such a system
        call.
        """
        process = self._process
        if not process.has_high_system_time(tid):
            return None
        # The thread gets some CPU time in which to block, which takes longer on a busy machine.
        deadline = time.monotonic() + _LONG_SYSCALL_TIMEOUT
        cpu_deadline = process.running_seconds(tid) + _LONG_SYSCALL_CPU_SECONDS
        previous = None
        while time.monotonic() < deadline and (
            previous or process.running_seconds(tid) < cpu_deadline
        ):
            if syscall := syscalls.read_blocked_syscall(process, tid, self._architecture):
                if syscalls.is_safe_to_stop(process, tid, syscall):
                    break
                copy = CopiedMemory(*self._copier.copy(syscall.stack_pointer, plan))
                changed_code = self._find_changed_code(syscall, copy)
                current = syscall, copy.stacks, copy.chains, changed_code
                if current == previous and (status := process.thread_status(tid)):
                    capture = self._make_blocked_capture(status, syscall, copy, ())
                    return capture._replace(changed_code=changed_code)
                previous = current
            elif process.thread_status(tid) is None:
                break
        return None

    def _find_changed_code(
        self, syscall: BlockedSyscall, copy: CopiedMemory
    ) -> tuple[Mapping, ...]:
        return self._code.starting_at(self._code.native.find_changed([syscall.pc], copy.stacks))

    def _make_blocked_capture(
        self,
        status: Status,
        syscall: BlockedSyscall,
        copy: CopiedMemory,
        kernel_frames: tuple[Frame, ...],
    ) -> Capture:
        registers = syscall.registers(self._architecture)
        copy = copy._replace(snapshot=list(map(self._share_block, copy.snapshot)))
        state = status.state.replace("R", "S")
        return Capture(
            status.ids[-1], status.name, state, syscall, copy, registers, syscall.pc, kernel_frames
        )

    def _share_block(self, block: tuple[int, bytes]) -> tuple[int, bytes]:
        """Return an equal block that another thread's copy has. Most are of shared code objects."""
        if (known := self._blocks.get(block[0])) == block:
            return known
        self._blocks[block[0]] = block
        return block

    def _capture_running(self, tid: int, plan: CapturePlan, reason: str) -> Capture | None:
        """Copy only the Python frames of a running thread, which may change during the copy.

        `reason` says why the thread is not stopped.
        """
        status = self._process.thread_status(tid)
        if status is None:
            return None
        copy = CopiedMemory(*self._copier.copy(0, plan))
        return Capture(
            status.ids[-1], status.name, status.state, None, copy, {}, None, stop_error=reason
        )

    def _capture_unstoppable(self, tid: int, plan: CapturePlan, reason: str) -> Capture | None:
        """Capture what is readable of a thread that cannot be stopped, and record the reason."""
        if capture := self._capture_blocked(tid, plan):
            return capture._replace(stop_error=reason)
        return self._capture_running(tid, plan, reason)

    def _stop_and_capture(self, plans: dict[int, CapturePlan]) -> dict[int, Capture | None]:
        """Stop these threads together, for just as long as it takes to copy their stacks."""
        process, architecture = self._process, self._architecture
        if reason := self._why_no_thread_can_stop():
            return {tid: self._capture_unstoppable(tid, p, reason) for tid, p in plans.items()}
        captures: dict[int, Capture | None] = dict.fromkeys(plans)
        statuses, kernel_stacks = {}, {}
        for tid, plan in plans.items():
            # The status is read through the open /proc/PID directory, which proves that the ID
            # still belongs to a thread of this process.
            status = process.thread_status(tid)
            if status and status.state == "D" and (capture := self._capture_blocked(tid, plan)):
                captures[tid] = capture._replace(stop_error="it cannot be stopped in state D.")
            elif status:
                statuses[tid] = status
                syscall = syscalls.read_blocked_syscall(process, tid, architecture)
                kernel_stacks[tid] = (
                    {syscall.stack_pointer: self._kernel_stacks.read(tid)} if syscall else {}
                )
        results = self._copier.stop_and_copy(
            [(tid, plans[tid]) for tid in statuses],
            (
                architecture.prstatus[architecture.stack_pointer],
                architecture.prstatus_syscall_number,
                architecture.prstatus_syscall_result,
            ),
            syscalls.retryable_syscalls(architecture),
            _STOP_TIMEOUT,
        )
        for (tid, status), result in zip(statuses.items(), results, strict=True):
            error, prstatus, copy, changed = result
            if error:
                reason = self._explain_stop_error(error, status)
                captures[tid] = self._capture_unstoppable(tid, plans[tid], reason)
            else:
                captures[tid] = self._make_stopped_capture(
                    status, prstatus, CopiedMemory(*copy), kernel_stacks[tid]
                )._replace(changed_code=self._code.starting_at(changed))
        return captures

    def _make_stopped_capture(
        self,
        status: Status,
        prstatus: list[int],
        copy: CopiedMemory,
        kernel_stacks: dict[int, tuple[Frame, ...]],
    ) -> Capture:
        """Build the capture of a thread that was stopped.

        `status` and `kernel_stacks` were read just before the stop. The kernel stack is keyed by
        the user stack pointer at that time, so that it is dropped if the thread has moved since.
        """
        ns_tid, name = status.ids[-1], status.name
        capture = capture_from_registers(
            ns_tid, name, prstatus, copy, self._memory, self._architecture
        )
        return capture._replace(
            state=capture.state if status.state in "RSD" else status.state,
            kernel=kernel_stacks.get(capture.syscall.stack_pointer, ()) if capture.syscall else (),
            paused=True,
        )

    def _why_no_thread_can_stop(self) -> str | None:
        if self._stop_refusal is not None:
            return self._stop_refusal
        if self._is_frozen:
            return "its cgroup is frozen."
        if not procfs_is_ours(self._process.procfs):
            return "it cannot be stopped from another PID namespace. Run in the host's namespace."
        if self._process.pid == os.getpid():
            return "a process cannot stop its own threads. Dump it from another process."
        return None

    def _explain_stop_error(self, error: int, status: Status) -> str:
        if error == errno.ETIMEDOUT:
            return f"it did not stop within {_STOP_TIMEOUT:g} s. It is busy in the kernel."
        if error == errno.EAGAIN:
            return "stackpeek may not start the thread that --stop needs. Leave that flag out."
        if status.tracer:
            return permissions.explain_tracer(status.tracer, self._process.procfs)
        if error == errno.EPERM:
            return str(
                permissions.access_denied_error(
                    self._process.pid, "stop a thread of", self._process.procfs
                )
            )
        return f"it cannot be stopped: {os.strerror(error)}."
