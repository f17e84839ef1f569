"""Own and total samples for each function, as text or JSON."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from stackpeek.formats.profiles.graph import Graph
from stackpeek.formats.profiles.labels import Function
from stackpeek.formats.terminal import Palette

_WIDEST_NAME = 60


class Row(NamedTuple):
    function: Function
    own: int
    total: int
    """A stack counts once, however often the function recurs in it."""
    own_before: int = 0
    total_before: int = 0


class Table(NamedTuple):
    rows: list[Row]
    samples: int
    rate: int | None
    samples_before: int | None = None
    """None unless two profiles are compared."""

    def change(self, now: int, before: int) -> float:
        """Of the share of all samples."""
        return now / (self.samples or 1) - before / (self.samples_before or 1)


def table_of(graph: Graph) -> Table:
    function_at = [place.function for place in graph.places]
    alike = defaultdict(list)  # most stacks share their counts with many, and Counter is quick
    for places, samples, before in graph.paths:
        alike[samples, before].append(places)
    sums = [[0, 0, 0, 0] for _ in graph.functions]
    for (samples, before), paths in alike.items():
        leaves = Counter(function_at[places[-1]] for places in paths)
        passed = chain.from_iterable(set(map(function_at.__getitem__, p)) for p in paths)
        for column, counts in enumerate((leaves, Counter(passed))):
            for function, count in counts.items():
                sums[function][column] += count * samples
                sums[function][column + 2] += count * before
    return Table(
        [Row(f, *row) for f, row in zip(graph.functions, sums, strict=True) if f.kind != "group"],
        sum(path.samples for path in graph.paths),
        graph.rate,
        sum(path.before for path in graph.paths) if graph.is_comparison else None,
    )


def ranked(table: Table, by: str) -> list[Row]:
    """By "own" or "total" samples; in a comparison, by how much that share changed."""

    def key(row: Row) -> tuple[float, float, Function]:
        own = -abs(table.change(row.own, row.own_before))
        total = -abs(table.change(row.total, row.total_before))
        return (own, total, row.function) if by == "own" else (total, own, row.function)

    return sorted(table.rows, key=key)


def table_object(graph: Graph, table: Table, rows: Sequence[Row]) -> dict[str, object]:
    def counts(own: int, total: int, samples: int) -> dict[str, object]:
        shares = {"own_share": own / (samples or 1), "total_share": total / (samples or 1)}
        return {"own": own, "total": total, **shares}

    functions = []
    for function, own, total, own_before, total_before in rows:
        entry: dict[str, object] = {"name": function.name, "kind": function.kind}
        entry |= {"where": function.where or None, **counts(own, total, table.samples)}
        if table.samples_before is not None:
            entry["old"] = counts(own_before, total_before, table.samples_before)
        functions.append(entry)
    old = {} if table.samples_before is None else {"old_samples": table.samples_before}
    about = {"title": graph.title, "rate": table.rate, "notes": graph.notes}
    return {"format": 1, **about, "samples": table.samples, **old, "functions": functions}


def heading_lines(graph: Graph, palette: Palette, width: int | None = None) -> list[str]:
    def fit(text: str) -> str:
        return clip(text, width) if width else text

    notes = (palette.faint(fit(note)) for note in graph.notes)
    return [palette.heading(fit(graph.title)), fit(graph.summary), *notes]


def table_lines(
    table: Table, rows: Sequence[Row], palette: Palette, width: int | None = None
) -> list[str]:
    """A heading and the rows. Without a width, nothing is cut."""
    if table.samples_before is None:
        titles = ("OWN%", "OWN", "TOTAL%", "TOTAL")
    else:
        titles = ("OWN%", "CHANGE", "TOTAL%", "CHANGE")
    cells = [titles, *(_figures(table, row) for row in rows)]
    widths = [max(6, *map(len, column)) for column in zip(*cells, strict=True)]
    figures = ["  ".join(map(str.rjust, row, widths)) for row in cells]
    functions = [Function("KIND", "FUNCTION", "WHERE"), *(row.function for row in rows)]
    names = [function.label for function in functions]
    name_width = min(_WIDEST_NAME, max(map(_columns, names)))
    room = max(0, (width or 0) - len(figures[0]) - len("  python  ") - 2)
    if width:
        name_width = min(name_width, max(room * 2 // 3, min(room, 20)))
    paint = {"python": palette.python, "native": palette.native, "kernel": palette.alert}
    lines = []
    for numbers, (kind, _, where), name in zip(figures, functions, names, strict=True):
        if width:
            name = clip(name, name_width)
            where = clip(where[::-1], room - name_width)[::-1]  # a path's end says most
        start = f"{numbers}  {kind:6}  "
        gap = " " * (max(0, name_width - _columns(name)) + 2) if where else ""
        if kind in paint:
            lines.append(start + paint[kind](name) + gap + palette.faint(where))
        else:
            lines.append(palette.heading(start + name + gap + where))
    return lines


def _figures(table: Table, row: Row) -> tuple[str, str, str, str]:
    def pair(samples: int, before: int) -> tuple[str, str]:
        share = f"{samples / (table.samples or 1):.1%}"
        if table.samples_before is not None:
            return share, f"{100 * table.change(samples, before):+z.1f}"
        return share, f"{samples / table.rate:,.2f}s" if table.rate else f"{samples:,}"

    return (*pair(row.own, row.own_before), *pair(row.total, row.total_before))


def _columns(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(c) in "WF" for c in text if c > "~")


def clip(text: str, width: int) -> str:
    if _columns(text) <= width:
        return text
    text = text[: max(0, width - 1)]
    while text and _columns(text) >= width:
        text = text[:-1]
    return text + "…" * (width > 0)
