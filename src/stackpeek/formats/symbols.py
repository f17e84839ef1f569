"""The answers of `symbolize`, as text and as JSON."""

from stackpeek.formats.terminal import printable
from stackpeek.model import InlinedCall, Miss, Symbol


def hexadecimal(number: int | None) -> str | None:
    return None if number is None else f"{number:#x}"


def _position(place: Symbol | InlinedCall) -> str:
    if not place.line:
        return place.file or ""
    if place.column:
        return f"{place.file or '?'}:{place.line}:{place.column}"
    return f"{place.file or '?'}:{place.line}"


def symbol_text(found: Symbol | Miss) -> str:
    label = f"{found.address:#016x}: "
    if isinstance(found, Miss):
        return f"{label}<no-symbol> ({found.reason}: {printable(found.detail)})\n"
    line = f"{label}{found.name} @ {found.start:#x}+{found.offset:#x} {_position(found)}"
    text = printable(line.rstrip(" ")) + "\n"
    for call in found.inlined:
        line = f"{call.name or '<no-name>'} @ {_position(call) or '?'} [inlined]"
        text += f"{' ' * len(label)}{printable(line)}\n"
    return text


def miss_object(miss: Miss | None) -> dict[str, str] | None:
    return None if miss is None else {"reason": miss.reason, "detail": miss.detail}


def symbol_object(found: Symbol | Miss) -> dict[str, object]:
    symbol = found if isinstance(found, Symbol) else None
    return {
        "address": hexadecimal(found.address),
        "name": found.name,
        "linkage_name": symbol and symbol.linkage_name,
        "start": symbol and hexadecimal(symbol.start),
        "offset": symbol and symbol.offset,
        "module": found.module,
        "build_id": found.build_id,
        "file_offset": hexadecimal(found.file_offset),
        "file": found.file,
        "line": found.line,
        "column": found.column,
        "inlined": [
            {"name": call.name, "file": call.file, "line": call.line, "column": call.column}
            for call in (symbol.inlined if symbol else ())
        ],
        "miss": miss_object(found if isinstance(found, Miss) else None),
    }
