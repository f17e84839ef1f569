"""The kernel's list of its symbols, with those of modules and BPF programs. It has no sizes."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

KERNEL = "kernel"
_LINE = re.compile(
    r"^[ \t\ufeff]*(?:0x)?([0-9a-fA-F]{8,16})[ \t]+(\S)[ \t]+(\S+)(?:[ \t]+\[(\S+)\])?[ \t]*\r?$",
    re.MULTILINE,
)
_PAGE = 4096
_LONGEST_FUNCTION = 1 << 20
# The linker's marks for where something ends: what follows is not theirs.
_ENDS = re.compile(r"_e(text|inittext|data)|_end|__\w+_end|__(end|stop)_\w+")
# Hundreds of functions have such names too, such as __stop_tty. In code, only these are marks.
_ENDS_OF_CODE = re.compile(
    r"_e(init)?text|_end|__end_entry_\w+|__(\w+_|init|exit)text_end"
    r"|__(init|bhi_args|\w+_(retpoline|thunk)|alt_instructions|relocate_new_kernel)_end"
)
_STARTS = re.compile(r"_s?(init)?text|__\w+_start|__start_\w+")


class KernelSymbol(NamedTuple):
    start: int
    type: str
    name: str
    module: str


class Kallsyms:
    def __init__(self, text: str, sizes: Mapping[int, int], modules: Mapping[str, range]) -> None:
        """`sizes` of symbols by their start, and the spans of `modules`, where they are known."""
        rows = _LINE.findall(text.replace("\r\n", "\n").replace("\r", "\n"))
        self.count = len(rows)
        self.skipped = sum(1 for line in text.splitlines() if line.strip()) - len(rows)
        # Absolute symbols are offsets of per-CPU variables.
        self._rows = [row for row in rows if row[1] not in "aA" and row[2][0] not in "$."]
        self._rows.sort(key=lambda row: row[0].lower().zfill(16))
        self._starts = [int(row[0], 16) for row in self._rows]
        self._sizes = sizes
        self._modules = modules

    @property
    def is_hidden(self) -> bool:
        return bool(self._starts) and self._starts[-1] == 0

    def _symbol(self, index: int) -> KernelSymbol:
        _, kind, name, module = self._rows[index]
        return KernelSymbol(self._starts[index], kind, name, module or KERNEL)

    def __iter__(self) -> Iterator[KernelSymbol]:
        return map(self._symbol, range(len(self._rows)))

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, row in enumerate(self._rows):
            found.setdefault(row[2], []).append(index)
        return found

    def named(self, name: str) -> list[KernelSymbol]:
        return list(map(self._symbol, self._by_name.get(name, ())))

    def find(self, address: int) -> KernelSymbol | None:
        after = bisect_right(self._starts, address)
        if after == 0 or self._starts[after - 1] == 0:
            return None
        aliases = range(bisect_left(self._starts, self._starts[after - 1]), after)
        symbol = min(map(self._symbol, aliases), key=_rank)
        following = self._symbol(after) if after < len(self._rows) else None
        return symbol if address < self._end(symbol, following) else None

    def _end(self, symbol: KernelSymbol, following: KernelSymbol | None) -> int:
        if symbol.start in self._sizes:
            return symbol.start + self._sizes[symbol.start]
        if _is_end(symbol):
            return symbol.start
        is_code = symbol.type in "tTwW"
        if following is not None and following.module == symbol.module:
            is_near = following.start - symbol.start <= _LONGEST_FUNCTION
            if is_near or (symbol.module == KERNEL and not is_code and symbol.start >> 31):
                return following.start
        span = self._modules.get(symbol.module)
        if (
            span is not None
            and symbol.start in span
            and span.stop - symbol.start <= _LONGEST_FUNCTION
        ):
            return span.stop
        return (symbol.start | _PAGE - 1) + 1  # nothing says how far it reaches beyond its page


def _is_end(symbol: KernelSymbol) -> bool:
    return bool((_ENDS_OF_CODE if symbol.type in "tTwW" else _ENDS).fullmatch(symbol.name))


def _rank(symbol: KernelSymbol) -> tuple[bool, bool, bool, int]:
    """Among aliases, the order in which the kernel chooses for its own traces."""
    name = symbol.name
    is_mark = _is_end(symbol), bool(_STARTS.fullmatch(name))
    return *is_mark, symbol.type in "wW", len(name) - len(name.lstrip("_"))
