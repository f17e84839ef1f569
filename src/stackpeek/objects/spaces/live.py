"""The address space of a live process, as /proc shows it."""

from collections.abc import Iterable

from stackpeek.errors import NoSuchProcessError
from stackpeek.linux.maps import Mapping, parse_maps
from stackpeek.linux.process import LiveProcess
from stackpeek.objects.context import Context
from stackpeek.objects.object_file import ObjectFile, Shortfall
from stackpeek.objects.spaces import door
from stackpeek.objects.spaces.space import VDSO, AddressSpace, Opened
from stackpeek.objects.spaces.view import TargetView
from stackpeek.objects.tables.perf_map import ProcessPerfMap


class LiveSpace(AddressSpace):
    def __init__(self, process: LiveProcess, context: Context) -> None:
        super().__init__(process.pid)
        self.process = process
        self._context = context
        text = process.read_maps()
        self.view = TargetView(process)
        self._take(text)
        self._perf_map = ProcessPerfMap(process, context.warn)

    def _take(self, text: bytes) -> None:
        self.memory = self.view.memory
        self._text = text
        self._set_mappings(parse_maps(text))
        # An open file pins its inode, so no other can appear under the same key. An image in
        # memory pins nothing.
        self._files = {
            key: file
            for key, file in self._files.items()
            if key in self._mappings_by_file
            and isinstance(file, ObjectFile)
            and file.origin.route in ("map_files", "exe", "root")
            and not file.binary.changed
        }

    def refresh(self) -> bool:
        """Read the map again, and say whether it changed. After the exit, the last one stays."""
        try:
            if not self.has_exited and (text := self.process.read_maps()) != self._text:
                self.view = TargetView(self.process, self.view)
                self._take(text)
                return True
        except NoSuchProcessError:
            self.has_exited = True
        return False

    def changed_code(self) -> set[Mapping]:
        if (text := self.process.read_maps()) == self._text:
            return set()
        return {
            m for m in set(parse_maps(text)) ^ set(self.mappings) if m.executable and m.has_file
        }

    def is_current_at(self, addresses: Iterable[int]) -> bool:
        """Whether these lie in files that are still mapped there. Far quicker than `refresh`."""
        mappings = map(self.mapping_at, addresses)
        return all(m is not None and m.executable and self.process.still_maps(m) for m in mappings)

    def prepare_for_exit(self) -> None:
        """Open now what could not be opened after the process's exit."""
        for mapping in self.mappings:
            if mapping.executable:
                self.regions(mapping)
        self.perf_map()

    def _open(self, mappings: list[Mapping]) -> Opened:
        if self.has_exited:  # its inode's number may be another file's by now
            return Shortfall("unreadable", "the process exited before this file was opened")
        if mappings[0].name == VDSO:
            return door.open_vdso(self.memory, mappings[0], self._context)
        return door.open_mapped(self.view, mappings, self._context)

    def path_of(self, mapping: Mapping) -> str:
        return self.view.path_of(mapping)

    def perf_map(self) -> ProcessPerfMap:
        if not self.has_exited:  # its PID, and so the file's name, may be another's by now
            self._perf_map.reopen(self.view.root)
        return self._perf_map
