"""Naming runtime addresses of a process."""

from collections.abc import Sequence

from stackpeek.linux.maps import Mapping
from stackpeek.linux.process import LiveProcess
from stackpeek.model import Miss, Symbol
from stackpeek.objects.address_space import AddressSpace
from stackpeek.objects.context import Context
from stackpeek.objects.layout import Region
from stackpeek.objects.object_file import ObjectFile, Shortfall
from stackpeek.symbolize.demangle import demangle
from stackpeek.symbolize.file import symbolize_in_file

_KERNEL_START = 0xFFFF_8000_0000_0000


class FollowedProcess:
    """Answers from the process's present map, or once it has exited, from its last."""

    def __init__(self, process: LiveProcess, context: Context) -> None:
        self._space = AddressSpace(process, context)
        self._space.prepare_for_exit()

    def symbolize(self, addresses: Sequence[int]) -> list[Symbol | Miss]:
        if self._space.refresh():
            self._space.prepare_for_exit()
        return symbolize_process(self._space, addresses)


def symbolize_process(space: AddressSpace, addresses: Sequence[int]) -> list[Symbol | Miss]:
    results: dict[int, Symbol | Miss] = {}
    by_load: dict[tuple[ObjectFile, int], list[int]] = {}
    elsewhere: list[tuple[int, Mapping]] = []
    region: Region | None = None
    for address in sorted(set(addresses)):
        if region is None or address >= region.end:
            region = space.region_at(address)
        if region is not None:
            by_load.setdefault((region.file, region.bias), []).append(address)
        elif mapping := space.mapping_at(address):
            elsewhere.append((address, mapping))
        else:
            results[address] = _unmapped(space, address)
    for (file, bias), batch in by_load.items():
        results.update(zip(batch, symbolize_in_file(file, batch, bias), strict=True))
    if elsewhere:
        results.update((found.address, found) for found in _name_jit_code(space, elsewhere))
    return [results[address] for address in addresses]


def _unmapped(space: AddressSpace, address: int) -> Miss:
    if address >= _KERNEL_START:
        hint = "it is an address in the kernel"
    elif space.has_exited:
        hint = "it has exited, and this is its map as last seen"
    else:
        hint = "addresses change from run to run"
    return Miss(address, "unmapped", f"process {space.process.pid} maps nothing there; {hint}")


def _name_jit_code(space: AddressSpace, wanted: list[tuple[int, Mapping]]) -> list[Symbol | Miss]:
    perf_map = space.perf_map
    if not space.has_exited:  # its PID, and so the file's name, may be another's by now
        perf_map.reopen(space.view.root)
    entries = perf_map.lookup([address for address, _ in wanted])
    return [
        _outside_files(space, address, mapping)
        if entry is None
        else Symbol(address, demangle(entry[0]), entry[1], address - entry[1], perf_map.path)
        for (address, mapping), entry in zip(wanted, entries, strict=True)
    ]


def _outside_files(space: AddressSpace, address: int, mapping: Mapping) -> Miss:
    file = space.file_of(mapping)
    offset = address - mapping.start + mapping.offset
    if isinstance(file, ObjectFile):
        detail = f"between the segments of {file.path}"
        return Miss(address, "no-symbol", detail, file.path, file.elf.build_id, offset)
    if isinstance(file, Shortfall) and not mapping.is_shared_memory:
        return Miss(address, *file, space.view.path_of(mapping), None, offset)
    detail = f"in {mapping.name or 'memory'}, which no file backs"
    if mapping.executable:
        perf_map = space.perf_map
        detail += f", and {perf_map.absence or f'{perf_map.path} has no entry for it'}"
    return Miss(address, "anonymous", detail)
