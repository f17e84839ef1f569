"""A thread's Python frames: which lists to copy, and what the copies mean."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from stackpeek.cpython.layout import Layout
from stackpeek.cpython.line_table import line_at
from stackpeek.cpython.objects import ObjectReader, UnreadableError, word
from stackpeek.model import Frame

Pointer = tuple[int, int, "Sequence[Pointer]"]
Chain = tuple[int, tuple[int, ...], int, int, Sequence[Pointer]]
Records = tuple[list[tuple[int, bytes]], bool]


class Entry(NamedTuple):
    """The Python frames that one call of the interpreter's C loop runs, innermost first."""

    marker: int | None
    """An address in that call's own part of the C stack."""
    frames: list[Frame]


class PythonStack(NamedTuple):
    entries: list[Entry]
    """Innermost first."""
    complete: bool


class _Code(NamedTuple):
    frame: Frame
    first_line: int
    line_table: bytes
    first_traceable: int
    length: int
    lines: dict[int, int | None]


def chains_of(state: int, layout: Layout) -> list[Chain]:
    """The frames of a thread state and, where they hold no markers, its _PyCFrames."""
    hops = tuple(hop for hop in (layout.thread_frame, layout.cframe_frame) if hop is not None)
    texts = (layout.code_name, layout.code_qualname, layout.code_file)
    parts = [*((offset, 384, ()) for offset in texts), (layout.code_line_table, 2048, ())]
    code = (layout.frame_code, layout.code_instructions, parts)
    chains: list[Chain] = [(state, hops, layout.frame_previous, layout.frame_size, [code])]
    if layout.cframe_previous is not None:
        chains.append((state, hops[:1], layout.cframe_previous, layout.cframe_previous + 8, ()))
    return chains


class FrameDecoder:
    """For one moment: a code object's address is soon another's."""

    def __init__(self, objects: ObjectReader) -> None:
        self._objects = objects
        self._layout = objects.layout
        self._codes: dict[int, _Code] = {}

    def decode(self, chains: Iterator[Records]) -> PythonStack:
        """Take from `chains` the copies of what `chains_of` named for one thread state."""
        layout = self._layout
        records, complete = next(chains)
        markers = self._markers(next(chains)[0]) if layout.cframe_previous is not None else {}
        entries: list[Entry] = []
        frames: list[Frame] = []
        marker = None
        for address, record in records:
            marker = markers.get(address, marker)
            if record[layout.frame_owner] == layout.owner_c_stack:
                marker, ends_entry = address, True
            else:
                try:
                    frames += self._frame(record)
                except UnreadableError:
                    frames.append(Frame("python", None))
                    complete = False
                is_entry = layout.frame_is_entry
                ends_entry = is_entry is not None and bool(record[is_entry])
            if ends_entry:
                entries.append(Entry(marker, frames))
                frames, marker = [], None
        entries.append(Entry(marker, frames))
        return PythonStack([entry for entry in entries if entry.frames], complete)

    def _markers(self, cframes: Sequence[tuple[int, bytes]]) -> dict[int, int]:
        """From the innermost frame of each entry to its _PyCFrame. The last one is no entry."""
        offset = self._layout.cframe_frame or 0
        return {word(record, offset): address for (address, record), _ in pairwise(cframes)}

    def _frame(self, record: bytes) -> list[Frame]:
        """Empty for a frame that tracebacks leave out too, as its function has not begun."""
        layout = self._layout
        address = word(record, layout.frame_code)
        if address not in self._codes:
            self._codes[address] = self._code(address)
        code = self._codes[address]
        position = (
            word(record, layout.frame_instruction) - address - layout.code_instructions
        ) // 2
        if not -1 <= position <= code.length:
            raise UnreadableError
        if position < code.first_traceable and record[layout.frame_owner] != layout.owner_generator:
            return []
        if position not in code.lines:
            code.lines[position] = line_at(code.line_table, code.first_line, position)
        return [code.frame._replace(line=code.lines[position])]

    def _code(self, address: int) -> _Code:
        layout, objects = self._layout, self._objects
        header = objects.header(address, layout.code_instructions, b"code")
        offsets = (layout.code_name, layout.code_qualname, layout.code_file, layout.code_line_table)
        name, qualname, file, line_table = (word(header, offset) for offset in offsets)
        return _Code(
            Frame(
                "python",
                objects.string(name),
                objects.string(file),
                qualname=objects.string(qualname),
            ),
            word(header, layout.code_first_line, 4),
            objects.byte_string(line_table),
            word(header, layout.code_first_traceable, 4),
            word(header, layout.object_length),
            {},
        )
