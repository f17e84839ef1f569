"""From a raw thread and the names of its addresses to the finished record."""

from collections.abc import Mapping

from stackpeek.cpython.frames import Entry
from stackpeek.cpython.runtime import Runtime
from stackpeek.model import Frame, Miss, Symbol, Thread, Wait
from stackpeek.objects.sources import SourceFiles
from stackpeek.stacks import explain
from stackpeek.stacks.merge import merge
from stackpeek.stacks.reader import RawThread
from stackpeek.stacks.unwind import Walk


class ThreadBuilder:
    def __init__(
        self,
        sources: SourceFiles,
        names: Mapping[int, Symbol | Miss],
        thread_names: Mapping[int, str],
        runtime: Runtime | None,
        native: bool,
    ) -> None:
        self._sources = sources
        self._names = names
        self._thread_names = thread_names
        self._interpreter = runtime.file.path if runtime else None
        self._native = native

    def build(self, tid: int, thread: RawThread) -> Thread:
        thread = _without_strangers(thread)
        if not self._native:
            thread = thread._replace(walk=Walk([], "complete"), frame_pointer_inferred=False)
        capture = thread.capture
        frames, paired = merge(thread.walk, self._names, _entries(thread), self._interpreter)
        python_names = (self._thread_names.get(state.ident) for state, _ in thread.python)
        return Thread(
            tid=tid,
            ns_tid=capture.status.ids[-1],
            name=next(filter(None, python_names), capture.status.name),
            state=capture.status.state,
            holds_gil=any(state.holds_gil for state, _ in thread.python),
            waiting_on=Wait(capture.sleep.call) if capture.sleep and capture.sleep.call else None,
            frames=tuple(map(self._with_source, frames)),
            truncated=explain.truncation(thread, self._names),
            paused=capture.paused,
            notes=explain.notes(thread, self._names, paired or not self._native),
        )

    def _with_source(self, frame: Frame) -> Frame:
        if frame.kind != "python" or frame.file is None or frame.line is None:
            return frame
        return frame._replace(source=self._sources.line(frame.file, frame.line))


def _without_strangers(thread: RawThread) -> RawThread:
    """Drop the states that do not bear the thread's id, unless they run on its stack."""
    capture = thread.capture

    def on_stack(entry: Entry) -> bool:
        return any(0 <= (entry.marker or 0) - start < len(data) for start, data in capture.stacks)

    own = [
        (state, stack)
        for state, stack in thread.python
        if state.ns_tid == capture.status.ids[-1] or any(map(on_stack, stack.entries))
    ]
    return thread._replace(python=own)


def _entries(thread: RawThread) -> list[Entry]:
    """Innermost first. A thread has a state in each interpreter that it has entered."""
    stacks = [stack.entries for _, stack in thread.python if stack.entries]
    entries = [entry for stack in stacks for entry in stack]
    return sorted(entries, key=lambda entry: entry.marker or 0) if len(stacks) > 1 else entries
