"""Reading one thread: the loop of capturing, unwinding, and capturing again if that falls short."""

from typing import Literal, NamedTuple

from stackpeek.cpython.frames import FrameDecoder, PythonStack, chains_of
from stackpeek.cpython.runtime import Runtime, ThreadState
from stackpeek.linux.memory import Memory
from stackpeek.stacks import frame_pointer
from stackpeek.stacks.capture import Capture, Capturer, Plan
from stackpeek.stacks.unwind import StackWalker, Walk

Stops = Literal["needed", "all", "never"]

_MOST_CAPTURES = 4
_STACK_GROWTH = 8


class RawThread(NamedTuple):
    """A thread whose native frames have no names yet."""

    capture: Capture
    walk: Walk
    python: list[tuple[ThreadState, PythonStack]]
    frame_pointer_inferred: bool = False


class ThreadReader:
    def __init__(
        self,
        capturer: Capturer,
        walker: StackWalker,
        memory: Memory,
        runtime: Runtime | None,
        stops: Stops,
    ) -> None:
        self._capturer = capturer
        self._walker = walker
        self._memory = memory
        self._runtime = runtime
        self._decoder = runtime and FrameDecoder(runtime.objects)
        self._stops = stops

    def read(self, states: dict[int, list[ThreadState]]) -> dict[int, RawThread]:
        """Read the threads with these ids and Python states, less those that exit meanwhile."""
        plans = {tid: self._plan(own) for tid, own in states.items()}
        together = self._capturer.stopped(plans) if self._stops == "all" else {}
        # All are captured before any is unwound, which opens files: the pictures lie close in time.
        first = {}
        for tid, plan in plans.items():
            if capture := together[tid] if together else self._capture(tid, plan):
                first[tid] = capture, self._decode(capture, states[tid])
        return {
            tid: self._complete(tid, plans[tid], RawThread(capture, self._walker.walk(capture), py))
            for tid, (capture, py) in first.items()
        }

    def _plan(self, states: list[ThreadState]) -> Plan:
        if self._runtime is None:
            return Plan()
        layout = self._runtime.layout
        return Plan(tuple(chain for state in states for chain in chains_of(state.address, layout)))

    def _capture(self, tid: int, plan: Plan, stop: bool = False) -> Capture | None:
        if not stop and (capture := self._capturer.asleep(tid, plan)):
            return capture
        if self._stops == "never":
            return self._capturer.running(
                tid, plan, "it is running, and --no-block forbids a stop."
            )
        return self._capturer.stopped({tid: plan})[tid]

    def _decode(
        self, capture: Capture, states: list[ThreadState]
    ) -> list[tuple[ThreadState, PythonStack]]:
        chains = iter(capture.chains)
        return [(state, self._decoder.decode(chains)) for state in states] if self._decoder else []

    def _complete(self, tid: int, plan: Plan, thread: RawThread) -> RawThread:
        for _ in range(_MOST_CAPTURES - 1):
            capture, walk = thread.capture, thread.walk
            stop = capture.paused and self._stops == "all"
            if walk.end == "lacks-register" and self._may_stop(tid, capture):
                stop = True
            elif walk.end == "lacks-memory" and (wider := _widened(plan, thread)):
                plan = wider
            elif all(stack.complete for _, stack in thread.python):
                break
            again = self._capture(tid, plan, stop)
            if again is None:
                break
            python = self._decode(again, [state for state, _ in thread.python])
            thread = RawThread(again, self._walker.walk(again), python)
        return self._with_inferred_frame_pointer(thread)

    def _may_stop(self, tid: int, capture: Capture) -> bool:
        tried = capture.paused or capture.obstacle is not None
        return self._stops != "never" and not tried and self._capturer.may_stop(tid, capture)

    def _with_inferred_frame_pointer(self, thread: RawThread) -> RawThread:
        capture, walk = thread.capture, thread.walk
        if walk.end != "lacks-register" or not walk.frames or capture.paused:
            return thread
        whole = frame_pointer.recover(self._walker, self._memory, capture, walk)
        return thread._replace(walk=whole, frame_pointer_inferred=True) if whole else thread


def _widened(plan: Plan, thread: RawThread) -> Plan | None:
    """A plan that copies what the walk lacked: a deeper stack, or the one under a signal stack."""
    position = thread.walk.frames[-1].stack_pointer
    if not any(start <= position < start + len(data) for start, data in thread.capture.stacks):
        known = position in plan.other_stacks
        return None if known else plan._replace(other_stacks=(*plan.other_stacks, position))
    if any(len(data) >= plan.stack_limit for _, data in thread.capture.stacks):
        return plan._replace(stack_limit=plan.stack_limit * _STACK_GROWTH)
    return None
