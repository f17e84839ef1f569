"""Naming addresses that all lie in one file."""

import os
from collections.abc import Sequence

from stackpeek import _core
from stackpeek.model import InlinedCall, Miss, Symbol
from stackpeek.objects.object_file import ObjectFile, Shortfall
from stackpeek.symbolize.demangle import function_name

_MOST_THREADS = 8
_PER_THREAD = 8

_Found = tuple[str, int, int, int]  # name, start, size, type


def symbolize_elf(file: ObjectFile, addresses: Sequence[int]) -> list[Symbol | Miss]:
    """Name virtual addresses, which need not lie in the file at all."""
    inside = [address for address in addresses if file.elf.load_at(address)]
    found = symbolize_in_file(file, inside, 0)
    if len(inside) == len(addresses):
        return found
    end = max((load.address + load.memory_size for load in file.elf.loads), default=0)
    start = min((load.address for load in file.elf.loads), default=0)
    detail = (
        f"in no segment of {file.path}, which spans {start:#x} to {end:#x}; "
        "for an address in a running program use `stackpeek symbolize process`"
    )
    results = iter(found)
    return [
        next(results)
        if file.elf.load_at(address)
        else Miss(address, "outside-file", detail, file.path, file.elf.build_id)
        for address in addresses
    ]


def symbolize_in_file(file: ObjectFile, addresses: Sequence[int], bias: int) -> list[Symbol | Miss]:
    """Name addresses that lie in the file's segments once `bias` is taken off."""
    if not addresses:
        return []
    virtual = [address - bias for address in addresses]
    try:
        results = _name(file, virtual, bias)
        trouble = None
    except _core.CorruptError as error:
        trouble = Shortfall("corrupt", f"the symbol table of {file.path} is damaged: {error}")
    if file.changed:
        trouble = Shortfall("file-changed", f"{file.path} or its debug file was overwritten")
    if trouble is None:
        return results
    return [_miss(file, address, bias, trouble) for address in virtual]


def _miss(file: ObjectFile, address: int, bias: int, why: Shortfall) -> Miss:
    return Miss(address + bias, *why, file.path, file.elf.build_id, file.elf.offset_of(address))


def _name(file: ObjectFile, addresses: list[int], bias: int) -> list[Symbol | Miss]:
    symbols = _find_symbols(file, addresses)
    locations = _find_locations(file, addresses, symbols)
    faults = file.report_faults()
    why = _explain_miss(file, faults) if None in symbols else None

    path, build_id, offset_of = file.path, file.elf.build_id, file.elf.offset_of
    results: list[Symbol | Miss] = []
    for address, symbol, location in zip(addresses, symbols, locations, strict=True):
        name = source = line = column = None
        start = 0
        inlined: tuple[InlinedCall, ...] = ()
        if location is not None:
            start, places = location
            name, source, line, column = places[0]
            if len(places) > 1:
                inlined = tuple(
                    [InlinedCall(n and function_name(n), f, ln, c) for n, f, ln, c in places[1:]]
                )
        if symbol is not None:
            # Symbols know the public alias. But where identical C++ functions share their code,
            # only DWARF's name goes with DWARF's lines.
            if not (name and start == symbol[1] and name.startswith("_Z")):
                name = symbol[0]
            start = symbol[1]
        if name is not None:
            results.append(
                Symbol(
                    address + bias,
                    function_name(name),
                    start,
                    address - start,
                    path,
                    build_id,
                    offset_of(address),
                    source,
                    line,
                    column,
                    inlined,
                )
            )
        elif why is not None:
            miss = _miss(file, address, bias, why)
            results.append(miss._replace(file=source, line=line, column=column))
    return results


def _find_locations(
    file: ObjectFile, addresses: list[int], symbols: list[_Found | None]
) -> "Sequence[_core.Location | None]":
    if file.dwarf is None:
        return [None] * len(addresses)
    threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS, len(addresses) // _PER_THREAD)
    # Between the functions of a complete table lies only padding. Searching for it is slow.
    complete = None in symbols and not file.is_stripped
    padding = [symbol is None for symbol in symbols] if complete else []
    return file.dwarf.lookup(addresses, padding, threads)


def _explain_miss(file: ObjectFile, faults: list[str]) -> Shortfall:
    if file.shortfall is not None and file.debug_file is None:
        return file.shortfall
    if faults:
        return Shortfall("corrupt", faults[0])
    if not file.is_stripped:
        return Shortfall("no-symbol", f"between the symbols of {file.path}")
    return Shortfall("no-symbol", f"{file.path} is stripped; its debug file would name this")


def _find_symbols(file: ObjectFile, addresses: list[int]) -> list[_Found | None]:
    symbols: list[_Found | None] = [None] * len(addresses)
    missing = list(range(len(addresses)))
    for table in file.symbol_tables:
        if not missing:
            break
        for index, found in zip(
            missing, table.lookup([addresses[i] for i in missing]), strict=True
        ):
            if found and (found[2] or _reaches(file, found[1], addresses[index])):
                symbols[index] = found
        missing = [index for index in missing if symbols[index] is None]
    return symbols


def _reaches(file: ObjectFile, start: int, address: int) -> bool:
    """Whether a symbol without a size, as assembly has them, extends to `address`."""
    if not any(start in span and address in span for span in file.elf.code):
        return False  # a marker such as _end
    if address == start:
        return True
    function = file.function_range(address)
    return function[0] <= start if function else not file.is_stripped
