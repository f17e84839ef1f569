"""Reading one thread: the loop of capturing, unwinding, and capturing again if that falls short."""

from typing import NamedTuple

from stackpeek.cpython.code import KnownCodes
from stackpeek.cpython.frames import FrameDecoder, PythonStack, chains_of
from stackpeek.cpython.objects import ObjectReader
from stackpeek.cpython.runtime import Runtime, ThreadState
from stackpeek.linux.architecture import X86_64
from stackpeek.linux.memory import Memory, Snapshot
from stackpeek.stacks.capture import Capture, Capturer, Plan
from stackpeek.stacks.request import Request
from stackpeek.stacks.states import is_own
from stackpeek.stacks.unwind import StackWalker, Walk

_MOST_CAPTURES = 5
_STACK_GROWTH = 8


class Interpreted(NamedTuple):
    """What a thread does in one interpreter."""

    state: ThreadState
    stack: PythonStack
    holds_gil: bool
    is_collecting: bool | None
    """Of the interpreter, by any of its threads."""
    objects: ObjectReader
    """As they were at the capture."""


class RawThread(NamedTuple):
    """A thread whose native frames have no names yet."""

    capture: Capture
    walk: Walk
    python: list[Interpreted]
    frame_pointer_inferred: bool = False


class ThreadReader:
    def __init__(
        self,
        capturer: Capturer,
        walker: StackWalker,
        memory: Memory,
        runtime: Runtime | None,
        request: Request,
    ) -> None:
        self._capturer = capturer
        self._walker = walker
        self._memory = memory
        self._runtime = runtime
        self._request = request
        self._codes = KnownCodes()

    def read(self, states: dict[int, list[ThreadState]]) -> dict[int, RawThread]:
        """Read the threads with these ids and Python states, less those that exit meanwhile."""
        plans = {tid: self._plan(own) for tid, own in states.items()}
        # All are captured before any is unwound, which opens files: the pictures lie close in time.
        first = self._capturer.capture(plans)
        self._walker.note_changes()
        return {
            tid: self._complete(tid, plans[tid], states[tid], self._decode(capture, states[tid]))
            for tid, capture in first.items()
            if capture is not None
        }

    def _plan(self, states: list[ThreadState]) -> Plan:
        runtime, with_locals = self._runtime, self._request.locals or self._request.is_repeated
        if runtime is None:
            return Plan()
        chains = (c for s in states for c in chains_of(s.address, runtime.layout, with_locals))
        return Plan(tuple(chains), spans=tuple(span for s in states for span in runtime.spans(s)))

    def _decode(self, capture: Capture, states: list[ThreadState]) -> RawThread:
        # Only its native frames say what kind of lock a thread waits for.
        is_locked = capture.sleep is not None and capture.sleep.call in ("futex", "restart_syscall")
        is_wanted = self._request.native or is_locked
        walk = self._walker.walk(capture) if is_wanted else Walk([], "complete")
        if capture.paused:
            self._walker.check_headers(capture, walk)
        if (runtime := self._runtime) is None:
            return RawThread(capture, walk, [])
        objects = runtime.objects.through(Snapshot(capture.copy.snapshot, self._memory.read).read)
        decoder = FrameDecoder(objects, self._request.locals, self._codes)
        chains = iter(capture.copy.chains)
        python = [
            Interpreted(
                state,
                decoder.decode(chains),
                runtime.holds_gil(state, objects),
                runtime.is_collecting(state, objects),
                objects,
            )
            for state in states
        ]
        python = [each for each in python if runtime.is_unchanged(each.state, objects)]
        return RawThread(capture, walk, python)

    def _complete(
        self, tid: int, plan: Plan, states: list[ThreadState], thread: RawThread
    ) -> RawThread:
        for _ in range(_MOST_CAPTURES - 1):
            walk, stop = thread.walk, False
            end = walk.end if self._request.native else "complete"
            if end == "lacks-register" and self._capturer.may_stop(tid, thread.capture):
                stop = True
            elif end == "lacks-memory" and (wider := _widened(plan, thread)):
                plan = wider
            elif thread.capture.is_too_deep or all(each.stack.complete for each in _own(thread)):
                break
            again = self._capturer.again(tid, plan, stop)
            if again is None:
                break
            self._walker.note_changes()
            thread = self._decode(again, states)
        return self._with_inferred_frame_pointer(thread._replace(python=_own(thread)))

    def _with_inferred_frame_pointer(self, thread: RawThread) -> RawThread:
        capture, walk = thread.capture, thread.walk
        is_stuck = walk.end == "lacks-register" and walk.frames and not capture.has_all_registers
        if not is_stuck or self._walker.architecture is not X86_64:
            return thread
        from stackpeek.stacks import frame_pointer

        whole = frame_pointer.recover(self._walker, self._memory, capture, walk)
        return thread._replace(walk=whole, frame_pointer_inferred=True) if whole else thread


def _own(thread: RawThread) -> list[Interpreted]:
    return [each for each in thread.python if is_own(each.state, each.stack, thread.capture)]


def _widened(plan: Plan, thread: RawThread) -> Plan | None:
    """A plan that copies what the walk lacked: a deeper stack, or the one under a signal stack."""
    position = thread.walk.frames[-1].stack_pointer
    stacks = thread.capture.copy.stacks
    is_copied = any(start <= position < start + len(data) for start, data in stacks)
    if not is_copied and position not in plan.other_stacks:
        return plan._replace(other_stacks=(*plan.other_stacks, position))
    if any(len(data) >= plan.stack_limit for _, data in stacks):
        return plan._replace(stack_limit=plan.stack_limit * _STACK_GROWTH)
    return None
