"""Normalize runtime addresses to build IDs and file offsets, and symbolize those later.

A normalized address no longer depends on its process, so another machine can symbolize it.
"""

import posixpath
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from stackpeek.address_space.space import VDSO, AddressSpace
from stackpeek.formats.normalized import NormalizedAddress, normalized_object
from stackpeek.linux.root import Root
from stackpeek.model.symbols import Miss, Module, Symbol
from stackpeek.objects.context import SymbolContext
from stackpeek.objects.debug import search
from stackpeek.objects.debug.search import FileSearch, FoundFile
from stackpeek.objects.elf.binary import Binary
from stackpeek.objects.elf.headers import SHF_EXECINSTR, SHT_NOBITS, Elf
from stackpeek.objects.locations import FileLocation, index_by_build_id
from stackpeek.objects.object_file import MissCause, ObjectFile, Origin
from stackpeek.objects.rate_limit import RateLimited
from stackpeek.symbolize.file import FileResolver, symbolize_in_file
from stackpeek.symbolize.modules import describe_module
from stackpeek.symbolize.process import group_by_file

_MAX_FILES = 1024


def normalize(space: AddressSpace, addresses: Sequence[int]) -> list[dict[str, object]]:
    """Return a JSON object for each address, reading only the headers of the mapped files.

    Addresses in JIT code and the vDSO have no file to refer to, and are symbolized at once.
    """
    by_load, resolved = group_by_file(space, addresses)
    records = {}
    for (file, bias), batch in by_load.items():
        if file.path == VDSO:  # no other machine has this file
            resolved.update(zip(batch, symbolize_in_file(file, batch, bias), strict=True))
            resolved.update({a: _use_runtime_start(resolved[a]) for a in batch})
            continue
        for address in batch:
            offset = file.elf.address_to_offset(address - bias)
            records[address] = NormalizedAddress(
                address, file.path, file.elf.build_id, offset, address - bias
            )
    for address, found in resolved.items():
        records[address] = NormalizedAddress(
            address, found.module, found.build_id, found.file_offset, None, found
        )
    return [normalized_object(records[address]) for address in addresses]


def use_map_files(
    space: AddressSpace, addresses: Sequence[int], records: list[dict[str, object]]
) -> list[dict[str, object]]:
    """Return the records with the entries in /proc/PID/map_files in place of their paths."""
    return [
        record | {"module": f"/proc/{space.pid}/{mapping.link}"}
        if mapping and mapping.has_file and record["file_offset"] is not None
        else record
        for record, mapping in zip(records, map(space.mapping_at, addresses), strict=True)
    ]


def _use_runtime_start(found: Symbol | Miss) -> Symbol | Miss:
    """Express a vDSO symbol like JIT code: with a runtime start address and no file offset."""
    if isinstance(found, Miss):
        return found
    return found._replace(start=found.address - found.offset, file_offset=None)


class _Build(NamedTuple):
    """The files that were found for one build ID."""

    file: ObjectFile
    """The one with the most symbols, which may be a debug file."""
    layout: Elf
    """The headers that convert a file offset to an address."""


class NormalizedResolver:
    """Symbolizes addresses that were saved as a build ID and an offset, without their process.

    It finds the files by build ID, and caches them.
    """

    def __init__(self, context: SymbolContext) -> None:
        self._context = context
        self._files: dict[tuple[str | None, str | None, bool], _Build] = {}
        self._catalog = RateLimited(partial(index_by_build_id, context.debug_dirs))

    def symbolize(self, records: Sequence[NormalizedAddress]) -> list[Symbol | Miss]:
        """Return a result for each record, in order."""
        results = {i: record.answer for i, record in enumerate(records) if record.answer}
        groups: dict[tuple[str | None, str | None, bool], list[int]] = {}
        for index, record in enumerate(records):
            if index not in results:
                key = record.build_id, record.module, record.virtual_address is None
                groups.setdefault(key, []).append(index)
        for key, indices in groups.items():
            build = self._files.pop(key, None) or self._open(*key)
            batch = [records[index] for index in indices]
            if isinstance(build, _Build):
                self._files[key] = build
                results.update(zip(indices, _symbolize_records(build, batch), strict=True))
            else:
                results.update(zip(indices, (_make_miss(r, build) for r in batch), strict=True))
            if len(self._files) > _MAX_FILES:
                del self._files[next(iter(self._files))]
        return [results[index] for index in range(len(records))]

    def find_file(self, build_id: str, module: str | None) -> ObjectFile | MissCause:
        """Return the binary or debug file with this build ID. `module` is a path to try."""
        build = self._open(build_id, module, by_offset=False)
        return build.file if isinstance(build, _Build) else build

    def modules(self) -> list[Module]:
        """Describe the files that have been found so far."""
        return list(dict.fromkeys(describe_module(build.file) for build in self._files.values()))

    def _open(
        self, build_id: str | None, module: str | None, by_offset: bool
    ) -> _Build | MissCause:
        """Find a file by build ID. A stripped one is used only if there is no other.

        With `by_offset`, the binary itself is needed too, since a debug file lacks its offsets.
        """
        if build_id is None:
            return MissCause("unreadable", f"{module or 'the file'} has no build ID to find it by")
        finder = FileSearch(self._context.cache)
        best: ObjectFile | None = None
        layout: Elf | None = None
        candidates = self._candidates(build_id, module, by_offset)
        for found in finder.matches(candidates, lambda other: other.elf.build_id == build_id):
            if not (by_offset and _is_debug_file(found.binary)):
                layout = layout or found.binary.elf
            if best is None or best.is_stripped:
                file = self._make_object_file(found, module)
                best = best if best and file.is_stripped else file
            if layout and not best.is_stripped:
                break
        if best and layout:
            return _Build(best, layout)
        if best:
            cause = "a debug file cannot resolve a bare file offset; add the binary to --debug-dirs"
        else:
            cause = finder.rejections[0] if finder.rejections else "no file has this build ID"
            cause += "; put the matching file in --debug-dirs, or set DEBUGINFOD_URLS"
        return MissCause("unreadable", f"{module or build_id}: {cause}")

    def _make_object_file(self, found: FoundFile, module: str | None) -> ObjectFile:
        origin = Origin("debug-dir", "build ID")
        file = ObjectFile(str(found.location), found.binary, Root("/"), self._context, origin)
        # Search for debug files before changing the path, since debug links are relative to it.
        file.debug  # noqa: B018
        file.path = module or file.path
        return file

    def _candidates(
        self, build_id: str, module: str | None, by_offset: bool
    ) -> Iterator[FileLocation]:
        """Yield the paths to try, with downloads last."""
        context, entry = self._context, search.build_id_path(build_id)
        paths = [module, posixpath.basename(module)] if module else []
        yield from (
            FileLocation(Root("/"), directory + entry) for directory in context.host_debug_dirs
        )
        yield from search.in_host_directories(context, *paths)
        yield from (FileLocation(Root("/"), path) for path in paths[:1])
        yield from search.by_build_id(build_id, None, context)
        yield from search.in_host_directories(context, *(path + ".debug" for path in paths))
        yield from (FileLocation(Root("/"), path) for path in self._catalog.get().get(build_id, ()))
        kinds = ("executable",) if by_offset else ("debuginfo", "executable")
        yield from chain.from_iterable(search.from_debuginfod(build_id, k, context) for k in kinds)


def _is_debug_file(binary: Binary) -> bool:
    return any(s.type == SHT_NOBITS and s.flags & SHF_EXECINSTR for s in binary.elf.sections)


def _make_miss(record: NormalizedAddress, miss_cause: MissCause) -> Miss:
    return Miss(record.address, *miss_cause, record.module, record.build_id, record.file_offset)


def _virtual_address(layout: Elf, record: NormalizedAddress) -> int | None:
    if record.virtual_address is not None or record.file_offset is None:
        return record.virtual_address
    return layout.offset_to_address(record.file_offset)


def _symbolize_records(build: _Build, records: list[NormalizedAddress]) -> Iterator[Symbol | Miss]:
    file, layout = build
    virtual = [_virtual_address(layout, record) for record in records]
    found = iter(
        FileResolver(file).symbolize([address for address in virtual if address is not None])
    )
    for record, address in zip(records, virtual, strict=True):
        if address is None:
            yield _make_miss(record, MissCause("outside-file", f"in no segment of {file.path}"))
        else:
            yield next(found)._replace(address=record.address, file_offset=record.file_offset)
