"""Read the counters and the variables that show whether a thread or a task makes progress."""

import re
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile

from stackpeek.analysis.own_code import origin_of, own_frame
from stackpeek.analysis.progress import is_native_or_blocking
from stackpeek.linux.process import LiveProcess
from stackpeek.linux.status import Status
from stackpeek.model.activity import FrameState, TaskActivity, ThreadActivity
from stackpeek.model.process import LoopCounter, Thread
from stackpeek.model.snapshot import Snapshot
from stackpeek.runtimes.cpython.frame_values import FrameValues
from stackpeek.runtimes.cpython.heap import Heap
from stackpeek.runtimes.cpython.objects import DICT, LIST, ObjectReader, UnreadableError
from stackpeek.runtimes.cpython.tasks import RawTask
from stackpeek.runtimes.cpython.values import describe, is_scalar
from stackpeek.snapshot.target import DumpTarget
from stackpeek.snapshot.thread_reader import RawThread
from stackpeek.snapshot.waits.polling import find_loop
from stackpeek.snapshot.waits.python_stacks import PythonStacks

_MAX_FRAMES = 500
_MAX_COUNTING_FRAMES = 50
_MAX_VALUES = 200


def add_activity(
    snapshot: Snapshot,
    process: LiveProcess,
    target: DumpTarget,
    raw_threads: dict[int, RawThread],
    raw_tasks: Sequence[RawTask],
    statuses: dict[int, Status],
) -> Snapshot:
    """Return the snapshot with its activities. `statuses` were read before the threads were."""
    runtime = target.runtime
    stacks = PythonStacks(target, runtime.objects, raw_threads, None) if runtime else None
    activities = {
        thread.tid: _read_activity(process, thread, int(statuses[thread.tid].switches[0]), stacks)
        for thread in snapshot.process.threads
    }
    tasks = {hex(raw.address): _read_task(stacks, raw) for raw in raw_tasks if stacks}
    return snapshot._replace(activities=activities, tasks=tasks)


def _read_task(stacks: PythonStacks, raw: RawTask) -> TaskActivity:
    frames = stacks.of_task(raw)
    sleeps = frames[-1].frame.name in ("sleep", "__sleep0")
    loop = find_loop(frames) if sleeps else None
    return TaskActivity(
        _frame_states(frames), (loop.kind, frames.index(loop.values)) if loop else None
    )


def _read_activity(
    process: LiveProcess, thread: Thread, switches_before: int, stacks: PythonStacks | None
) -> ThreadActivity:
    """Return a thread's counters, and a fingerprint of its Python variables.

    A loop may be at the same line in every dump, but then its variables usually differ.
    """
    tid, status = thread.tid, process.thread_status(thread.tid)
    counters = re.findall(rb"(?m)^[rw]char: (\d+)", process.read_thread_file(tid, "io") or b"")
    switches = int(status.switches[0]) if status else 0
    if status and status.state == "R" and thread.paused:
        switches += 1  # a thread that the dump has stopped may not have blocked again yet
    activity = ThreadActivity(
        time.monotonic(),
        *process.scheduled_seconds(tid),
        frames=(),
        switches=(switches_before, switches),
        transferred=sum(map(int, counters)),
    )
    if stacks is None or not (frames := stacks.of_thread(tid)):
        return activity
    outer = list(dropwhile(lambda values: is_native_or_blocking(values.frame), frames[::-1]))[::-1]
    loop = find_loop(outer)
    own = own_frame([values.frame for values in outer])
    innermost = next((values for values in outer[::-1] if values.frame is own), None)
    return activity._replace(
        frames=_frame_states(outer),
        loop=(loop.kind, outer.index(loop.values)) if loop else None,
        referenced_values=tuple(_referenced_values(stacks.heap, innermost)) if innermost else None,
        counters=tuple(_loop_counters(stacks.heap, outer[-_MAX_COUNTING_FRAMES:])),
    )


def _loop_counters(heap: Heap, frames: Sequence[FrameValues]) -> Iterator[LoopCounter]:
    for values in frames:
        if origin_of(values.frame.file) == "own" and values.source:
            for name in values.source.counter_names():
                if (value := heap.integer(values.resolve(name))) is not None:
                    yield LoopCounter(name, value)


def _frame_states(frames: Sequence[FrameValues]) -> tuple[FrameState, ...]:
    """Return the position of each frame, and the variables of the innermost few hundred."""
    first = len(frames) - _MAX_FRAMES
    return tuple(
        FrameState(v.frame.name, v.frame.file, v.frame.line, _variables(v) if i >= first else ())
        for i, v in enumerate(frames)
    )


def _variables(values: FrameValues) -> tuple[Hashable, ...]:
    objects = values.objects
    if values.frame.name == "<module>":
        addresses = [values.globals[name] for name in sorted(values.names & values.globals.keys())]
    else:  # skip closure cells, which another thread may change
        addresses = [value for slot, value in values.slots.items() if not slot.in_cell]
    found = (_fingerprint(objects, address) for address in addresses[:_MAX_VALUES])
    # An idle server makes a new list of events each time that it polls.
    is_server = values.frame.name == "serve_forever"
    return tuple(value for value in found if not is_server or isinstance(value, str))


def _fingerprint(objects: ObjectReader, address: int) -> Hashable:
    """Return the value of a scalar, and the address of any other object."""
    with suppress(UnreadableError):
        if is_scalar(objects, address):
            return describe(objects, address)
    return address


def _referenced_values(heap: Heap, values: FrameValues) -> Iterator[Hashable]:
    """Yield the globals and attributes that a frame's code names, and its containers' lengths."""
    names = sorted(values.names)
    direct = [*values.variables.values(), *filter(None, map(values.globals.get, names))]
    for address in direct[:_MAX_VALUES]:
        attributes = {} if heap.type_of(address).is_built_in else heap.attributes(address)
        for value in (address, *filter(None, map(attributes.get, names))):
            yield _fingerprint(heap.objects, value)
            if heap.type_of(value).flags & (LIST | DICT):
                yield heap.member(value, 0)
