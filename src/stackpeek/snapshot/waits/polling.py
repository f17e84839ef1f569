"""Find the loop in which a thread sleeps, and the object or locked file that the loop polls."""

import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stackpeek.analysis.own_code import is_in_file
from stackpeek.analysis.progress import is_native_or_blocking
from stackpeek.model.process import LoopKind
from stackpeek.model.wait import Wait
from stackpeek.runtimes.cpython import primitives
from stackpeek.runtimes.cpython.frame_values import FrameValues
from stackpeek.runtimes.cpython.heap import Heap
from stackpeek.runtimes.cpython.source import MethodCall
from stackpeek.snapshot.waits.python_objects import ObjectWaitReader

_MAX_FRAMES_SEARCHED = 4
_MAX_ATTRIBUTE_DEPTH = 2
_MAX_PATHS = 32
# A loop that calls one of these supervises other threads or processes.
_SUPERVISING_METHODS = ("poll", "is_alive", "done", "ready")
_POLLING_METHODS = (
    *_SUPERVISING_METHODS, "acquire", "locked", "is_set", "get_nowait", "put_nowait",
)  # fmt: skip


class EnclosingLoop(NamedTuple):
    """The innermost loop that a stack is in."""

    kind: LoopKind
    values: FrameValues
    """The frame that contains the loop."""
    calls: tuple[MethodCall, ...]


def find_loop(frames: Sequence[FrameValues]) -> EnclosingLoop | None:
    """Return the innermost loop in the innermost few Python frames, or None without their source.

    Frames of wait code, as in `threading` and `queue`, are skipped.
    """
    outer = [values for values in frames if not _is_library_wait(values)]
    for values in outer[: -_MAX_FRAMES_SEARCHED - 1 : -1]:
        if values.source is None:
            return None
        if loop := values.source.loop():
            supervises = any(call.method in _SUPERVISING_METHODS for call in loop.calls)
            kind = "idle" if loop.kind == "retry" and supervises else loop.kind
            return EnclosingLoop(kind, values, loop.calls)
    return None


def _is_library_wait(values: FrameValues) -> bool:
    """Return whether a frame is library wait code, or is in a frozen module like `os.path`."""
    frame = values.frame
    is_frozen = (frame.file or "").startswith("<frozen ") and "importlib" not in (frame.file or "")
    return is_frozen or is_native_or_blocking(frame) or is_in_file(frame, "asyncio/tasks.py")


def add_polled_resource(reader: ObjectWaitReader, tid: int, wait: Wait) -> Wait:
    """Return the wait of a sleeping thread, with what it checks between its sleeps."""
    heap, files, frames = reader.stacks.heap, reader.stacks.files, reader.stacks.of_thread(tid)
    loop = find_loop(frames)
    if loop is None or loop.kind not in ("retry", "idle"):
        return wait
    for receiver, method in loop.calls:
        address = loop.values.resolve(receiver) if method in _POLLING_METHODS else 0
        if primitive := primitives.primitive_of(heap, address, method):
            return reader.add_object(wait, primitive, frames[: frames.index(loop.values) + 1])
    if files and loop.kind == "retry":
        from stackpeek.linux.file_locks import find_locked_file, with_locked_file

        directory = files.process.link("cwd") or "/"
        paths = (
            posixpath.normpath(posixpath.join(directory, p)) for p in _paths(heap, loop.values)
        )
        opened = (link for link, _ in files.peers.own_links() if link.startswith("/"))
        uses_locks = not loop.values.names.isdisjoint(("flock", "lockf", "fcntl"))
        candidates = list(dict.fromkeys([*paths, *(opened if uses_locks else ())]))
        return with_locked_file(wait, find_locked_file(files, candidates[:_MAX_PATHS]))
    return wait


def _paths(heap: Heap, values: FrameValues) -> Iterator[str]:
    """Yield the strings among a frame's variables and their attributes, which may be paths."""
    level = [
        *values.variables.values(),
        *map(values.globals.__getitem__, values.names & values.globals.keys()),
    ]
    for depth in range(_MAX_ATTRIBUTE_DEPTH + 1):
        yield from filter(None, map(heap.string, level))
        instances = (value for value in level if not heap.type_of(value).is_built_in)
        if depth < _MAX_ATTRIBUTE_DEPTH:
            level = [value for owner in instances for value in heap.attributes(owner).values()]
            del level[4 * _MAX_PATHS :]
