"""What the formats share that are opened by a path and only name addresses."""

from collections.abc import Callable
from pathlib import Path

from fuzz import inputs
from stackpeek import Source, Symbol, Symbolizer
from stackpeek.formats.symbols import symbol_object, symbol_text


def symbolizer() -> Symbolizer:
    return Symbolizer(download=False, on_warning=lambda _: None)


def count_names(source: Source, addresses: list[int]) -> int:
    answers = source.symbolize(addresses)
    for answer in answers:
        symbol_text(answer)
        symbol_object(answer)
    return sum(isinstance(answer, Symbol) for answer in answers)


def run_table(open_source: Callable[[Symbolizer, Path], Source], data: bytes) -> int:
    """An input is addresses, and the file."""
    addresses, content = inputs.split(data, 2)
    with symbolizer() as owner:
        return count_names(open_source(owner, inputs.as_file(content)), inputs.numbers(addresses))
