"""Recognize the standard library's queues, events, futures and the like from a stack's frames.

All of these end in a wait for some internal lock or future. The frames above that wait show which
object the program itself waits for.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from stackpeek.analysis.own_code import is_in_file, origin_of
from stackpeek.model.wait import ObjectType, Operation
from stackpeek.runtimes.cpython.frame_values import FrameValues
from stackpeek.runtimes.cpython.heap import Heap


class Primitive(NamedTuple):
    """A synchronization object that a thread or task waits for."""

    address: int
    type: ObjectType
    operation: Operation
    parts: tuple[int, ...] = ()
    """The futures or tasks that the wait depends on, if that is not the object itself."""
    needs_all_parts: bool = False


# The functions that wait, by file. Each waits for its `self`, unless `_ARGUMENTS` names a variable.
_WAITING_FUNCTIONS: dict[str, tuple[str, ...]] = {
    "threading.py": ("wait", "wait_for", "acquire"),
    "queue.py": ("get", "put", "join"),
    "subprocess.py": ("_wait",),
    "concurrent/futures/_base.py": ("result", "exception", "wait", "as_completed"),
    "multiprocessing/pool.py": ("wait", "next"),
    "multiprocessing/queues.py": ("put", "join"),
    "multiprocessing/synchronize.py": ("wait", "wait_for"),
    "asyncio/locks.py": ("acquire", "wait"),
    "asyncio/queues.py": ("get", "put", "join"),
    "asyncio/tasks.py": ("_wait", "wait_for"),
    "asyncio/taskgroups.py": ("__aexit__",),
    "asyncio/base_subprocess.py": ("_wait",),
}
_ARGUMENTS = ("pending", "not_done", "fs", "fut")
_TYPES_BY_CLASS: dict[str, ObjectType] = {
    "Lock": "lock", "RLock": "lock", "_thread.lock": "lock", "_thread.RLock": "lock",
    "Semaphore": "semaphore", "Condition": "condition", "Event": "event", "Barrier": "barrier",
    "Queue": "queue", "_queue.SimpleQueue": "queue", "Thread": "thread",
    "_asyncio.Task": "task", "Task": "task", "TaskGroup": "task",
    "_asyncio.Future": "future", "Future": "future", "ApplyResult": "future",
    "IMapIterator": "future",
    "Popen": "process", "BaseProcess": "process", "BaseSubprocessTransport": "process",
}  # fmt: skip
_OPERATIONS: dict[str, Operation] = {"get": "get", "put": "put", "join": "join"}
_WRAPPER_FILES = (*_WAITING_FUNCTIONS, "multiprocessing/connection.py", "contextlib.py")
_SHARED_OBJECTS = "multiprocessing/synchronize.py"
_DOTTED_NAME_AND_CALL = r"([A-Za-z_][\w.]*)(\(?)"
_MAX_PARTS = 1000
_MAX_FRAMES_SEARCHED = 4
_MAX_FUTURE_MEMBERS = 8


@lru_cache(maxsize=1024)
def _library_file(path: str | None) -> str:
    """Return the item of `_WRAPPER_FILES` that a path stands for, or ""."""
    files = () if path is None or origin_of(path) == "own" else _WRAPPER_FILES
    return next((file for file in files if path and path.endswith(f"/{file}")), "")


def library_frames(frames: Sequence[FrameValues]) -> list[FrameValues]:
    """Return the innermost run of standard library frames. Both lists are outermost first."""
    inner = takewhile(lambda values: origin_of(values.frame.file) == "standard", frames[::-1])
    return list(inner)[::-1]


def is_reentered(frames: Sequence[FrameValues]) -> bool:
    """Return whether a call on a shared object, as from a signal handler, interrupted another."""
    inner = library_frames(frames)
    outer = (v for v in frames[: len(frames) - len(inner)] if is_in_file(v.frame, _SHARED_OBJECTS))
    return not {values.receiver for values in outer}.isdisjoint(v.receiver or -1 for v in inner)


def object_type(heap: Heap, address: int) -> ObjectType | None:
    """Return which kind of synchronization object this is, judged by its class and base classes."""
    return next(filter(None, map(_TYPES_BY_CLASS.get, heap.class_names(address))), None)


def primitive_of(heap: Heap, address: int, method: str) -> Primitive | None:
    """Return what a call of one of an object's methods waits for, or checks."""
    if (kind := object_type(heap, address)) is None:
        return None
    if kind == "queue":
        return Primitive(address, kind, _OPERATIONS.get(method.removesuffix("_nowait"), "get"))
    if kind in ("lock", "semaphore"):
        return Primitive(address, kind, "acquire")
    for attribute in ("_children", "_tasks") if kind in ("future", "task") else ():
        if members := heap.elements(heap.attribute(address, attribute), _MAX_PARTS):
            return Primitive(address, "task", "wait", tuple(members), needs_all_parts=True)
    return Primitive(address, kind, "wait")


def find_primitive(heap: Heap, frames: Sequence[FrameValues]) -> Primitive | None:
    """Return the outermost object that the innermost library frames of a stack wait for."""
    library = library_frames(frames)
    for values in library:
        frame = values.frame
        if frame.name not in _WAITING_FUNCTIONS.get(_library_file(frame.file), ()):
            continue
        if values.receiver:
            return primitive_of(heap, values.receiver, frame.name or "")
        # From 3.12, asyncio.wait_for() runs a coroutine directly, and inner frames follow.
        if frame.name != "wait_for" or values is library[-1]:
            return _awaited_futures(heap, values)
    return None


def _awaited_futures(heap: Heap, values: FrameValues) -> Primitive | None:
    """Return what `wait`, `as_completed` or `wait_for` waits for."""
    argument = next(filter(None, map(values.variables.get, _ARGUMENTS)), 0)
    if single := primitive_of(heap, argument, "wait"):
        return single
    futures = heap.elements(argument, _MAX_PARTS)
    if not futures or (kind := object_type(heap, futures[0])) not in ("future", "task"):
        return None
    needs_all = heap.string(values.variables.get("return_when", 0)) == "ALL_COMPLETED"
    return Primitive(argument, kind, "wait", tuple(futures), needs_all)


def is_pending(heap: Heap, future: int) -> bool:
    """Return False for a future that is known to have finished."""
    return heap.string(heap.attribute(future, "_state")) in (None, "PENDING", "RUNNING")


def source_of(heap: Heap, future: int) -> int:
    """Return the task or future whose result asyncio copies into this future, or else itself.

    `run_in_executor` and `run_coroutine_threadsafe` link two futures through a callback's closure.
    """
    if heap.type_name(future) == "_asyncio.Future":
        callbacks = heap.members(future, _MAX_FUTURE_MEMBERS)
    else:
        callbacks = heap.elements(heap.attribute(future, "_done_callbacks"), _MAX_FUTURE_MEMBERS)
    linked = (
        value
        for callback in filter(None, callbacks)
        if heap.function_name(callback) == "_call_check_cancel"
        for value in heap.closure(callback)
    )
    return next((value for value in linked if object_type(heap, value)), future)


def find_timeout(heap: Heap, frames: Sequence[FrameValues]) -> float | None:
    """Return the `timeout` argument of the outermost library call that has one."""
    timeouts = (heap.number(v.variables.get("timeout", 0)) for v in library_frames(frames))
    return next((timeout for timeout in timeouts if timeout is not None), None)


def find_name(heap: Heap, frames: Sequence[FrameValues], address: int) -> str | None:
    """Return what the code that waits calls an object. `self.lock` becomes "CLASS.lock"."""
    wrappers, callers = {address}, list(frames)
    while callers and _library_file(callers[-1].frame.file):
        values = callers.pop()
        if object_type(heap, values.receiver) not in (None, "thread"):
            wrappers.add(values.receiver)
    for values in callers[: -_MAX_FRAMES_SEARCHED - 1 : -1]:
        for name in _candidate_names(heap, values):
            found = values.resolve(name)
            if found and (found in wrappers or heap.attribute(found, "_semlock") == address):
                # A global's name says more than that of the argument that it was passed as.
                names = (key for key, value in values.globals.items() if value == found)
                first, dot, rest = (name if "." in name else next(names, name)).partition(".")
                return heap.type_name(values.receiver) + dot + rest if first == "self" else name
    return None


def _candidate_names(heap: Heap, values: FrameValues) -> Iterator[str]:
    """Yield the names on the frame's line first, and then the others that its code uses."""
    yield from _names_on_line(values.line_text)
    yield from values.variables
    yield from sorted(values.names & values.globals.keys())
    yield from (f"self.{name}" for name in heap.attributes(values.receiver))


@lru_cache(maxsize=256)
def _names_on_line(text: str) -> list[str]:
    """Return each dotted name and the object that it is an attribute of, but no called function."""
    names = []
    for dotted, call in re.findall(_DOTTED_NAME_AND_CALL, text):
        owner = dotted.rpartition(".")[0]
        names += [owner] if call else [dotted, owner]
    return list(dict.fromkeys(filter(None, names)))
