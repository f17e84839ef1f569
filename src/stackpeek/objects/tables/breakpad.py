"""Breakpad's text format for symbols. A function's own records are read when it is asked for."""

import re
from bisect import bisect_left, bisect_right
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from stackpeek.errors import BadFileError

if TYPE_CHECKING:
    from stackpeek._core import Places

_HEX, _REST = rb"([0-9a-fA-F]{1,16})", rb"([^\r\n]*)"
_MODULE = re.compile(rb"(?:\xef\xbb\xbf)?MODULE ")
_CODE_ID = re.compile(rb"\nINFO CODE_ID ([0-9a-fA-F]+)")
_NUMBERED = re.compile(rb"\n(FILE|INLINE_ORIGIN) (\d{1,10}) " + _REST)
_FUNC = re.compile(rb"\nFUNC (?:m )?%s %s [0-9a-fA-F]+ ?%s" % (_HEX, _HEX, _REST))
_PUBLIC = re.compile(rb"\nPUBLIC (?:m )?%s [0-9a-fA-F]+ %s" % (_HEX, _REST))
_UNWIND = re.compile(rb"\nSTACK CFI INIT %s %s" % (_HEX, _HEX))
_BODY_END = re.compile(rb"\n(?:FUNC|PUBLIC|STACK) ")


class _Call(NamedTuple):
    depth: int
    line: int
    file: int
    origin: int
    spans: list[range]


class _Body(NamedTuple):
    rows: list[tuple[int, int, int, int]]
    """Address, size, line and file."""
    calls: list[_Call]


def _text(name: bytes) -> str | None:
    return name.decode("utf-8", "surrogateescape") or None


class Breakpad:
    """Messages of the errors raised here complete a sentence that starts with the file's name."""

    def __init__(self, data: memoryview) -> None:
        if not _MODULE.match(data):
            raise BadFileError("is not a Breakpad symbol file. Make one with dump_syms")
        self._data = data
        code_id = _CODE_ID.search(data, 0, 4096)
        self.build_id = code_id[1].decode().lower() if code_id else None
        self._numbered = {(m[1], int(m[2])): _text(m[3]) for m in _NUMBERED.finditer(data)}
        self._functions = sorted(
            (int(m[1], 16), int(m[2], 16), m[3], m.end()) for m in _FUNC.finditer(data)
        )
        self._body = lru_cache(maxsize=4096)(self._read_body)

    @cached_property
    def _publics(self) -> list[tuple[int, bytes]]:
        return sorted((int(m[1], 16), m[2]) for m in _PUBLIC.finditer(self._data))

    @cached_property
    def _unwind_entries(self) -> list[tuple[int, int]]:
        return sorted((int(m[1], 16), int(m[2], 16)) for m in _UNWIND.finditer(self._data))

    def locate(self, address: int) -> "Places | None":
        """Raises IndexError where the file is damaged."""
        previous = -1
        if at := bisect_left(self._functions, (address + 1,)):
            previous, size, name, position = self._functions[at - 1]
            if address - previous < size:
                return previous, self._places(_text(name), self._body(position), address)
        if at := bisect_left(self._publics, (address + 1,)):
            start, name = self._publics[at - 1]
            if start > previous and self._reaches(start, address, at < len(self._publics)):
                return start, [(_text(name), None, None, None)]
        return None

    def _reaches(self, start: int, address: int, is_followed: bool) -> bool:
        """A public symbol has no size, and nameless functions may follow it."""
        entries = self._unwind_entries
        if not entries:
            return is_followed or address == start
        at = bisect_left(entries, (address + 1,))
        first, size = entries[at - 1] if at else (0, 0)
        return address == start or (first <= start and address < first + size)

    def _places(
        self, name: str | None, body: _Body, address: int
    ) -> list[tuple[str | None, str | None, int | None, int | None]]:
        places: list[tuple[str | None, str | None, int | None, int | None]] = []
        for call in body.calls:
            if call.depth == len(places) and any(address in span for span in call.spans):
                places.append(
                    (name, self._numbered.get((b"FILE", call.file)), call.line or None, None)
                )
                name = self._numbered.get((b"INLINE_ORIGIN", call.origin))
        at = bisect_right(body.rows, address, key=lambda row: row[0])
        start, size, line, file = body.rows[at - 1] if at else (0, 0, 0, 0)
        if address - start >= size:
            return [*places, (name, None, None, None)]
        return [*places, (name, self._numbered.get((b"FILE", file)), line or None, None)]

    def _read_body(self, position: int) -> _Body:
        end = _BODY_END.search(self._data, position)
        rows, calls = [], []
        try:
            for line in bytes(self._data[position : end.start() if end else None]).splitlines():
                words = line.split()
                if words[:1] == [b"INLINE"]:
                    calls.append(_read_call(words))
                elif words and words[0] not in (b"FILE", b"INLINE_ORIGIN", b"INFO"):
                    rows.append(
                        (int(words[0], 16), int(words[1], 16), int(words[2]), int(words[3]))
                    )
        except ValueError:
            raise IndexError("a record has a word that is no number") from None
        return _Body(sorted(rows), sorted(calls, key=lambda call: call.depth))


def _read_call(words: list[bytes]) -> _Call:
    if len(words) % 2 == 0:  # an older form, without the file
        words = [*words[:3], b"-1", *words[3:]]
    depth, line, file, origin = map(int, words[1:5])
    numbers = [int(word, 16) for word in words[5:]]
    spans = [
        range(start, start + size) for start, size in zip(numbers[::2], numbers[1::2], strict=True)
    ]
    return _Call(depth, line, file, origin, spans)
