"""Fuzz the search for the objects that Python threads and tasks await, hold and can reach.

An input is that of the `frames` target, with the futex of each thread before the memory. A thread
whose futex is 0 sleeps.
"""

import struct

from fuzz.memory import RecordedMemory
from fuzz.targets.interpreter import EmptySpace, dump_target, open_runtime, read_threads
from fuzz.targets.word_mutator import mutate
from stackpeek.linux.memory import Memory
from stackpeek.model.process import Thread
from stackpeek.model.wait import AwaitedLock, Wait
from stackpeek.snapshot import activity
from stackpeek.snapshot.assemble import read_tasks
from stackpeek.snapshot.options import SnapshotOptions
from stackpeek.snapshot.waits.python_stacks import PythonStacks
from stackpeek.snapshot.waits.python_waits import add_python_waits

__all__ = ["COVERAGE_MODULES", "mutate", "run"]
COVERAGE_MODULES = (
    *(f"runtimes.cpython.{name}" for name in ("frame_values", "holders", "locks", "primitives")),
    *(f"snapshot.waits.python_{name}" for name in ("holders", "objects", "stacks", "waits")),
    *("runtimes.cpython.references", "snapshot.waits.polling", "snapshot.waits.tasks"),
    "snapshot.activity",
)
MAX_THREADS = 8
HEAD = struct.Struct(f"<QQ128s{MAX_THREADS}Q")
_OPTIONS = SnapshotOptions(tasks=True, is_repeated=True, searches_references=True)


def run(data: bytes) -> int:
    return read(RecordedMemory(data[HEAD.size :]), *HEAD.unpack_from(data.ljust(HEAD.size)))


def read(memory: Memory, build: int, address: int, asyncio: bytes, *futexes: int) -> int:
    """Read what a diagnosis would, and count the frames of those whose wait has an object."""
    if (runtime := open_runtime(memory, build, address, asyncio)) is None:
        return 0
    target, raw = dump_target(runtime, memory, EmptySpace()), read_threads(runtime, False)
    stacks, raw_tasks = (
        PythonStacks(target, runtime.objects, raw, None),
        read_tasks(target, _OPTIONS),
    )
    threads = []
    for tid, futex in zip(raw, futexes, strict=False):
        wait = Wait("futex", kind="lock", lock=AwaitedLock("futex", futex))
        wait = wait if futex else Wait("clock_nanosleep", kind="sleep")
        frames = stacks.of_thread(tid)
        shown = tuple(values.frame for values in frames)
        threads.append(Thread(tid, tid, "", "S", False, wait, shown, None, False, ()))
        activity._frame_states(frames)
        list(activity._loop_counters(stacks.heap, frames))
        for values in frames[-1:]:
            list(activity._referenced_values(stacks.heap, values))
    for task in raw_tasks:
        activity._read_task(stacks, task)
    threads, tasks = add_python_waits(stacks, threads, raw_tasks, _OPTIONS)
    return sum(len(t.frames) for t in (*threads, *tasks) if t.waiting_on and t.waiting_on.object)
