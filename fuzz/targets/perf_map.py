"""Perf maps. An input is addresses, the file, and what is appended to it while it is open."""

from fuzz import inputs
from fuzz.targets.tables import count_names, symbolizer
from stackpeek import _core

GUIDES = ("objects.tables.perf_map", "symbolize.demangle")


def run(data: bytes) -> int:
    asked, first, later = inputs.split(data, 3)
    addresses, path = inputs.numbers(asked), inputs.as_file(first)
    _core.PerfMap().add_lines(inputs.guarded(first + b"\n"))
    with symbolizer() as owner:
        source = owner.perf_map(path)
        count = count_names(source, addresses)
        with open(path, "ab") as file:
            file.write(later)
        return count + count_names(source, addresses)
