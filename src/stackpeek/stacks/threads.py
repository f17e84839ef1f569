"""From a raw thread and the names of its addresses to the finished record."""

from collections.abc import Mapping

from stackpeek.cpython.frames import Entry
from stackpeek.cpython.runtime import Runtime
from stackpeek.model import Frame, Miss, Symbol, Thread, Wait
from stackpeek.objects.sources import SourceFiles
from stackpeek.stacks import explain
from stackpeek.stacks.merge import merge
from stackpeek.stacks.reader import RawThread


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
        capture = thread.capture
        frames, paired = merge(thread.walk, self._names, _entries(thread), self._interpreter)
        python_names = (self._thread_names.get(each.state.ident) for each in thread.python)
        frames = list(map(self._with_source, frames))
        files = dict.fromkeys(frame.file for frame in frames if frame.source and frame.file)
        edits = [
            f"{file} was written after the process started, and its lines may be others now"
            for file in filter(self._sources.is_newer, files)
        ]
        return Thread(
            tid=tid,
            ns_tid=capture.status.ids[-1],
            name=next(filter(None, python_names), capture.status.name),
            state=capture.state,
            holds_gil=any(each.holds_gil for each in thread.python),
            waiting_on=Wait(capture.sleep.call) if capture.sleep and capture.sleep.call else None,
            frames=tuple(frames),
            truncated=explain.truncation(thread, self._names),
            paused=capture.paused,
            notes=(*explain.notes(thread, self._names, paired or not self._native), *edits),
        )

    def _with_source(self, frame: Frame) -> Frame:
        if frame.kind != "python" or frame.file is None or frame.line is None:
            return frame
        return frame._replace(source=self._sources.line(frame.file, frame.line))


def _entries(thread: RawThread) -> list[Entry]:
    """Innermost first. A thread has a state in each interpreter that it has entered."""
    stacks = [each.stack.entries for each in thread.python if each.stack.entries]
    entries = [entry for stack in stacks for entry in stack]
    return sorted(entries, key=lambda entry: entry.marker or 0) if len(stacks) > 1 else entries
