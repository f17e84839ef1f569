"""Reading one thread: the loop of capturing, unwinding, and capturing again if that falls short."""

from typing import Literal, NamedTuple

from stackpeek.cpython.frames import FrameDecoder, PythonStack, chains_of
from stackpeek.cpython.runtime import Runtime, ThreadState
from stackpeek.linux.memory import Memory, Snapshot
from stackpeek.stacks import frame_pointer
from stackpeek.stacks.capture import Capture, Capturer, Plan
from stackpeek.stacks.unwind import StackWalker, Walk

Stops = Literal["needed", "all", "never"]

_MOST_CAPTURES = 4
_STACK_GROWTH = 8


class Interpreted(NamedTuple):
    """What a thread does in one interpreter."""

    state: ThreadState
    stack: PythonStack
    holds_gil: bool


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
        stops: Stops,
        native: bool,
    ) -> None:
        self._capturer = capturer
        self._walker = walker
        self._memory = memory
        self._runtime = runtime
        self._native = native
        self._stops = stops

    def read(self, states: dict[int, list[ThreadState]]) -> dict[int, RawThread]:
        """Read the threads with these ids and Python states, less those that exit meanwhile."""
        plans = {tid: self._plan(own) for tid, own in states.items()}
        together = self._capturer.stopped(plans) if self._stops == "all" else {}
        # All are captured before any is unwound, which opens files: the pictures lie close in time.
        first = {
            tid: together[tid] if together else self._capture(tid, plans[tid]) for tid in plans
        }
        self._walker.note_changes()
        return {
            tid: self._complete(tid, plans[tid], self._decode(capture, states[tid]))
            for tid, capture in first.items()
            if capture is not None
        }

    def _plan(self, states: list[ThreadState]) -> Plan:
        if self._runtime is None:
            return Plan()
        layout = self._runtime.layout
        chains = tuple(chain for state in states for chain in chains_of(state.address, layout))
        return Plan(chains, spans=tuple(map(self._runtime.gil_span, states)))

    def _capture(self, tid: int, plan: Plan, stop: bool = False) -> Capture | None:
        if not stop and (capture := self._capturer.asleep(tid, plan)):
            return capture
        if self._stops == "never":
            return self._capturer.running(
                tid, plan, "it is running, and --no-block forbids a stop."
            )
        return self._capturer.stopped({tid: plan})[tid]

    def _decode(self, capture: Capture, states: list[ThreadState]) -> RawThread:
        walk = self._walker.walk(capture) if self._native else Walk([], "complete")
        if capture.paused:
            self._walker.check_headers(capture, walk)
        if self._runtime is None:
            return RawThread(capture, walk, [])
        objects = self._runtime.objects.through(
            Snapshot(capture.copy.snapshot, self._memory.read).read
        )
        decoder, chains = FrameDecoder(objects), iter(capture.copy.chains)
        python = [
            Interpreted(s, decoder.decode(chains), self._runtime.holds_gil(s, objects))
            for s in states
        ]
        return RawThread(capture, walk, python)

    def _complete(self, tid: int, plan: Plan, thread: RawThread) -> RawThread:
        for _ in range(_MOST_CAPTURES - 1):
            capture, walk = thread.capture, thread.walk
            stop = capture.paused and self._stops == "all"
            if walk.end == "lacks-register" and self._may_stop(tid, capture):
                stop = True
            elif walk.end == "lacks-memory" and (wider := _widened(plan, thread)):
                plan = wider
            elif all(each.stack.complete for each in _own(thread)):
                break
            again = self._capture(tid, plan, stop)
            if again is None:
                break
            self._walker.note_changes()
            thread = self._decode(again, [each.state for each in thread.python])
        return self._with_inferred_frame_pointer(thread._replace(python=_own(thread)))

    def _may_stop(self, tid: int, capture: Capture) -> bool:
        tried = capture.paused or capture.obstacle is not None
        return self._stops != "never" and not tried and self._capturer.may_stop(tid, capture)

    def _with_inferred_frame_pointer(self, thread: RawThread) -> RawThread:
        capture, walk = thread.capture, thread.walk
        if walk.end != "lacks-register" or not walk.frames or capture.paused:
            return thread
        whole = frame_pointer.recover(self._walker, self._memory, capture, walk)
        return thread._replace(walk=whole, frame_pointer_inferred=True) if whole else thread


def _own(thread: RawThread) -> list[Interpreted]:
    """A state may bear the id of the thread that made it, or of one from before a fork."""
    capture = thread.capture

    def is_own(each: Interpreted) -> bool:
        markers = [entry.marker for entry in each.stack.entries if entry.marker]
        stacks = capture.copy.stacks
        if any(0 <= marker - start < len(data) for marker in markers for start, data in stacks):
            return True
        is_elsewhere = markers and stacks and not each.state.is_main
        return each.state.ns_tid == capture.status.ids[-1] and not is_elsewhere

    return list(filter(is_own, thread.python))


def _widened(plan: Plan, thread: RawThread) -> Plan | None:
    """A plan that copies what the walk lacked: a deeper stack, or the one under a signal stack."""
    position = thread.walk.frames[-1].stack_pointer
    if not any(start <= position < start + len(data) for start, data in thread.capture.copy.stacks):
        known = position in plan.other_stacks
        return None if known else plan._replace(other_stacks=(*plan.other_stacks, position))
    if any(len(data) >= plan.stack_limit for _, data in thread.capture.copy.stacks):
        return plan._replace(stack_limit=plan.stack_limit * _STACK_GROWTH)
    return None
