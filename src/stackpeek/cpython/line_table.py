"""co_linetable, as CPython writes it from 3.11 on (InternalDocs/code_objects.md)."""

from collections.abc import Iterator

_ONE_LINE_FORMS = (10, 11, 12)
_NO_COLUMNS, _LONG_FORM, _NO_LOCATION = 13, 14, 15


def line_at(table: bytes, first_line: int, instruction: int) -> int | None:
    """The line of an instruction, which is counted in code units of two bytes."""
    line, end = first_line, 0
    data = iter(table)
    for byte in data:
        if byte < 0x80:  # only the first byte of an entry has its top bit set
            continue
        form = byte >> 3 & 15
        if form in _ONE_LINE_FORMS:
            line += form - _ONE_LINE_FORMS[0]
        elif form in (_NO_COLUMNS, _LONG_FORM):
            line += _signed_varint(data)
        end += (byte & 7) + 1
        if instruction < end:
            return None if form == _NO_LOCATION else line
    return None


def _signed_varint(data: Iterator[int]) -> int:
    value = 0
    for shift, byte in zip(range(0, 36, 6), data, strict=False):
        value |= (byte & 63) << shift
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
