"""Symbolize addresses by a standalone symbol file: a perf map, a Gsym file or a Breakpad file."""

import os
from collections.abc import Callable, Sequence

from stackpeek import _core
from stackpeek.errors import BadFileError
from stackpeek.model.symbols import Definition, InlinedCall, Miss, Symbol
from stackpeek.objects.debug.info import thread_count
from stackpeek.objects.elf.binary import map_file
from stackpeek.objects.object_file import open_user_path
from stackpeek.objects.tables.perf_map import PerfMapFile
from stackpeek.objects.tables.symbol_files import SymbolFile
from stackpeek.symbolize.demangle import function_name
from stackpeek.symbolize.resolver import Resolver, in_sorted_order, jit_symbol

_MAX_TABLE_SIZE = 16 << 30


class PerfMapResolver(Resolver):
    """Symbolizes JIT code with a perf map file, and reads new lines as the file grows."""

    def __init__(self, path: str, warn: Callable[[str], None]) -> None:
        self._path = path
        self._map = PerfMapFile(open_user_path(path), path, warn)
        self._map.check_format()

    def symbolize(self, addresses: Sequence[int]) -> list[Symbol | Miss]:
        path = self._path
        detail = f"{path} has no entry for it"
        entries = self._map.lookup(list(addresses))
        if (last := self._map.last_line()) is None:
            detail += ", unless in its last line, which has no newline yet"
        else:
            entries = [a or b for a, b in zip(last.lookup(addresses), entries, strict=True)]
        return [
            Miss(address, "no-symbol", detail, path)
            if entry is None
            else jit_symbol(address, entry, path)
            for address, entry in zip(addresses, entries, strict=True)
        ]


class TableResolver(Resolver):
    """Symbolizes a binary's addresses with a Gsym or Breakpad file, which `open_table` parses."""

    def __init__(self, path: str, open_table: Callable[[memoryview], SymbolFile]) -> None:
        self._path = path
        with open_user_path(path) as file:
            try:
                if (size := os.fstat(file.fd).st_size) > _MAX_TABLE_SIZE:
                    raise BadFileError(
                        f"is larger than {_MAX_TABLE_SIZE >> 30} GiB. Pass the ELF file instead"
                    )
                self._mapping: _core.MappedFile = map_file(file, size)
                self._table, self._build_id = open_table(memoryview(self._mapping))
            except BadFileError as error:
                raise BadFileError(f"{path} {error}.") from None
            except OSError as error:
                raise BadFileError(f"cannot read {path}: {error.strerror}.") from None

    def symbolize(self, addresses: Sequence[int]) -> list[Symbol | Miss]:
        return in_sorted_order(self._symbolize_sorted, addresses)

    def _symbolize_sorted(self, addresses: list[int]) -> list[Symbol | Miss]:
        locations = self._table.lookup(
            addresses, thread_count(addresses), InlinedCall, function_name
        )
        if self._mapping.damaged:
            return [Miss(a, "file-changed", f"{self._path} was overwritten") for a in addresses]
        nothing = [None] * len(addresses)
        found = _core.make_symbols(
            Symbol, function_name, addresses, addresses, nothing, nothing, locations, "",
            self._path, self._build_id,
        )  # fmt: skip
        return [
            symbol or self._make_miss(address, is_damaged=location is not None)
            for symbol, address, location in zip(found, addresses, locations, strict=True)
        ]

    def definitions(self, name: str | None) -> list[Definition]:
        from stackpeek.symbolize.definitions import matches_name

        if not isinstance(self._table, _core.Breakpad):
            return super().definitions(name)
        return [
            Definition(function_name(symbol), symbol, start, size or None, "function", self._path)
            for symbol, start, size in self._table.functions()
            if name is None or matches_name(symbol, name)
        ]

    def _make_miss(self, address: int, is_damaged: bool) -> Miss:
        path, build_id = self._path, self._build_id
        if is_damaged:
            detail = f"this function's record in {path} is damaged"
            return Miss(address, "corrupt", detail, path, build_id)
        detail = f"no function in {path} covers it; give addresses of the binary, not of a process"
        return Miss(address, "no-symbol", detail, path, build_id)
