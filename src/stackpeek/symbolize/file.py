"""Naming addresses that all lie in one file."""

import os
from collections.abc import Sequence

from stackpeek import _core
from stackpeek.model import InlinedCall, Miss, Symbol
from stackpeek.objects.object_file import ObjectFile, Shortfall
from stackpeek.symbolize.demangle import demangle

_MOST_THREADS = 8
_ADDRESSES_PER_THREAD = 8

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
    # Between the functions of a complete table lies only padding, which DWARF would search for.
    ask_all = None not in symbols or file.is_stripped
    asked = addresses if ask_all else [a for a, s in zip(addresses, symbols, strict=True) if s]
    threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS, len(asked) // _ADDRESSES_PER_THREAD)
    locations = iter(file.dwarf.lookup(asked, threads) if file.dwarf else ())
    faults = file.report_faults()
    why = _explain_miss(file, faults) if None in symbols else None

    path, build_id, offset_of = file.path, file.elf.build_id, file.elf.offset_of
    results: list[Symbol | Miss] = []
    for address, symbol in zip(addresses, symbols, strict=True):
        location = next(locations, None) if symbol or ask_all else None
        name = source = line = column = None
        start = 0
        inlined: tuple[InlinedCall, ...] = ()
        if location is not None:
            start, places = location
            name, source, line, column = places[0]
            if len(places) > 1:
                inlined = tuple(
                    [InlinedCall(n and demangle(n), f, ln, c) for n, f, ln, c in places[1:]]
                )
        if symbol is not None:
            name, start = symbol[0], symbol[1]
        if name is not None:
            results.append(
                Symbol(
                    address + bias,
                    demangle(name),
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
            results.append(_miss(file, address, bias, why))
    return results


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
