"""What lies where in a live process."""

from bisect import bisect_right
from collections.abc import Iterator

from stackpeek.errors import NoSuchProcessError
from stackpeek.linux.maps import Mapping, parse_maps
from stackpeek.linux.process import LiveProcess
from stackpeek.objects import door, layout
from stackpeek.objects.context import Context
from stackpeek.objects.layout import Region
from stackpeek.objects.object_file import ObjectFile, Shortfall
from stackpeek.objects.perf_map import LivePerfMap
from stackpeek.objects.view import TargetView

_VDSO = "[vdso]"
_FARTHEST_NEIGHBOR = 8

_FileKey = tuple[int, int, str]


class AddressSpace:
    """A snapshot of the memory map. Files are opened when an address first needs them."""

    def __init__(self, process: LiveProcess, context: Context) -> None:
        self.process = process
        self.has_exited = False
        self._context = context
        self._files: dict[_FileKey, ObjectFile | Shortfall] = {}
        self._take(process.read_maps())
        self.perf_map = LivePerfMap(process, context.warn)

    def _take(self, text: bytes) -> None:
        self.view = TargetView(self.process)
        self._text = text
        self.mappings = parse_maps(text)
        self._starts = [mapping.start for mapping in self.mappings]
        self._regions: dict[int, list[Region]] = {}
        self._mappings_by_file: dict[_FileKey, list[Mapping]] = {}
        for mapping in self.mappings:
            if mapping.has_file or mapping.name == _VDSO:
                self._mappings_by_file.setdefault(mapping.file_key, []).append(mapping)
        # An open file pins its inode, so no other can appear under the same key. An image in
        # memory pins nothing.
        self._files = {
            key: file
            for key, file in self._files.items()
            if key in self._mappings_by_file
            and isinstance(file, ObjectFile)
            and file.route in ("map_files", "exe", "root")
            and not file.binary.changed
        }

    def refresh(self) -> bool:
        """Read the map again, and say whether it changed. After the exit, the last one stays."""
        try:
            if not self.has_exited and (text := self.process.read_maps()) != self._text:
                self._take(text)
                return True
        except NoSuchProcessError:
            self.has_exited = True
        return False

    def prepare_for_exit(self) -> None:
        """Open now what could not be opened after the process's exit."""
        for mapping in self.mappings:
            if mapping.executable:
                self.regions(mapping)
        self.perf_map.reopen(self.view.root)

    def mapping_at(self, address: int) -> Mapping | None:
        index = bisect_right(self._starts, address) - 1
        return self.mappings[index] if index >= 0 and address < self.mappings[index].end else None

    def file_of(self, mapping: Mapping) -> ObjectFile | Shortfall | None:
        """None for memory without a file."""
        key = mapping.file_key
        if key in self._mappings_by_file and key not in self._files:
            self._files[key] = self._open(self._mappings_by_file[key])
        return self._files.get(key)

    def _open(self, mappings: list[Mapping]) -> ObjectFile | Shortfall:
        if self.has_exited:  # its inode's number may be another file's by now
            return Shortfall("unreadable", "the process exited before this file was opened")
        if mappings[0].name == _VDSO:
            return door.open_vdso(self.view, mappings[0], self._context)
        return door.open_mapped(self.view, mappings, self._context)

    def regions(self, mapping: Mapping) -> list[Region]:
        """The parts of ELF files in a mapping. Where they overlap, the first counts."""
        if mapping.start not in self._regions:
            file = self.file_of(mapping)
            self._regions[mapping.start] = (
                layout.regions_in(mapping, file)
                if isinstance(file, ObjectFile)
                else list(self._regions_of_neighbors(mapping))
            )
        return self._regions[mapping.start]

    def region_at(self, address: int) -> Region | None:
        mapping = self.mapping_at(address)
        regions = self.regions(mapping) if mapping else []
        return next((region for region in regions if region.start <= address < region.end), None)

    def _regions_of_neighbors(self, mapping: Mapping) -> Iterator[Region]:
        index = bisect_right(self._starts, mapping.start) - 1
        below = self.mappings[max(0, index - _FARTHEST_NEIGHBOR) : index][::-1]
        for side in (below, self.mappings[index + 1 : index + 1 + _FARTHEST_NEIGHBOR]):
            neighbors = (m for m in side if m.has_file and m.file_key != mapping.file_key)
            if load := next(filter(None, map(self.load_of, neighbors)), None):
                yield from layout.regions_without_file(mapping, *load, self.view.memory)

    def load_of(self, mapping: Mapping) -> tuple[ObjectFile, int] | None:
        """The file and bias of the loaded program or library that a mapping is part of."""
        file = self.file_of(mapping)
        if not isinstance(file, ObjectFile):
            return None
        bias = layout.load_bias(mapping, file, self.mapping_at)
        return None if bias is None else (file, bias)
