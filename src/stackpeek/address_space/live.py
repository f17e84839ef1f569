"""The address space of a live process, read from /proc/PID/maps.

It follows changes to the memory map, and opens the mapped files on demand.
"""

import time
from collections.abc import Callable, Iterable

from stackpeek import _core
from stackpeek.address_space import file_resolver
from stackpeek.address_space.process_view import ProcessView
from stackpeek.address_space.space import VDSO, AddressSpace, ArchiveMembers, OpenResult
from stackpeek.errors import NoSuchProcessError, PermissionDeniedError
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.maps import Mapping, parse_maps
from stackpeek.linux.process import LiveProcess
from stackpeek.linux.root import Root
from stackpeek.objects.context import SymbolContext
from stackpeek.objects.object_file import MissCause, ObjectFile
from stackpeek.objects.tables.perf_map import ProcessPerfMap

_MAX_STACK_GROWTH = 1 << 32


def _mapping_check(maps: Descriptor, mapping: Mapping) -> _core.Check:
    """Return a native check that asks the kernel whether `mapping` still exists."""
    fields = (mapping.start, mapping.end, mapping.offset, mapping.device, mapping.inode)
    return _core.same_mapping(maps.fd, maps, *fields)


def _is_pinned(file: OpenResult) -> bool:
    """Return whether we hold the mapped file itself open, and can still use it."""
    if not isinstance(file, ObjectFile):
        return not isinstance(file, (ArchiveMembers, MissCause))  # a jitdump
    return file.origin.route in ("map_files", "exe", "root") and not file.binary.changed


class LiveSpace(AddressSpace):
    """The address space of a running process. `refresh` follows its dlopen, dlclose and exec.

    After the process exits, the last map and the files that were already opened remain usable.
    """

    def __init__(
        self, process: LiveProcess, context: SymbolContext, known_root: Root | None = None
    ) -> None:
        super().__init__(process.pid)
        self.process = process
        self._context = context
        self.opened_at = time.monotonic_ns()
        """A CLOCK_MONOTONIC time, in nanoseconds, at which this process had the PID."""
        text = process.read_maps()
        self.started = process.start_time()
        self._auxv = self._read_auxv()
        self.view = ProcessView(process, known_root, context.use_files)
        self._load_maps(text)
        self._perf_map = ProcessPerfMap(process.ns_pid, self.started, context.warn)

    def _load_maps(self, text: bytes) -> None:
        self.memory = self.view.memory
        self._maps_text = text
        self.fast_path = _core.FastPath()
        self.queryable_maps: Descriptor | None = None
        """The open /proc/PID/maps, if the kernel supports PROCMAP_QUERY on it (Linux 6.11)."""
        self._has_probed_queries = False
        self._set_mappings(parse_maps(text))
        stacks = (mapping for mapping in self.mappings if mapping.name == "[stack]")
        self._stack_top = next(stacks, self.mappings[0]).end - 1  # mapped until the next exec
        # Keep only files that we hold open. They pin their inodes, so no other file can appear
        # under the same key. An image that was read from memory pins nothing.
        self._files = {
            key: file
            for key, file in self._files.items()
            if key in self._mappings_by_file and _is_pinned(file)
        }

    def refresh(self) -> bool:
        """Reread the memory map, and return whether it changed. An exited process keeps its map."""
        if self.has_exited:
            return False
        try:
            # An open /proc/PID/mem is empty after an exec, even if the new map is identical.
            lost_memory = self.memory is not None and not self._has_memory_at(self._stack_top)
            if (text := self.process.read_maps()) == self._maps_text and not lost_memory:
                return False
            self.view = ProcessView(self.process, self.view.root, self._context.use_files)
        except NoSuchProcessError:
            self.has_exited = True
            return False
        before, self._auxv = self._auxv, self._read_auxv()
        if lost_memory or (before and self._auxv and before != self._auxv):
            self._perf_map = self._perf_map.after_exec(self.view.root)
            self._jit_code = None
        self._load_maps(text)
        return True

    def _read_auxv(self) -> bytes | None:
        """Read the auxiliary vector, whose change reveals an exec if we may not read memory."""
        try:
            return self.process.read_thread_file(self.pid, "auxv")
        except PermissionDeniedError:
            return None

    def _has_memory_at(self, address: int) -> bool:
        return self.memory is not None and bool(self.memory.read(address, 1))

    def changed_code(self) -> set[Mapping]:
        if (text := self.process.read_maps()) == self._maps_text:
            return set()
        return {
            m for m in set(parse_maps(text)) ^ set(self.mappings) if m.executable and m.has_file
        }

    def is_current_at(self, addresses: Iterable[int]) -> bool:
        """Return True if the memory map that was last read is certainly valid for these addresses.

        That is, each address is still in the same executable mapping, or is still unmapped. This is
        much faster than `refresh`.
        """
        return not self.has_exited and all(map(self._is_current_at, addresses))

    def mapping_checks(self, mapping: Mapping) -> list[Callable[[], bool]]:
        """Return checks that pass while a code mapping exists, or none without PROCMAP_QUERY."""
        if not self._has_probed_queries:
            self._has_probed_queries = True
            maps = self.process.open_current_maps()
            self.queryable_maps = maps if maps and _mapping_check(maps, mapping)() else None
        return [_mapping_check(self.queryable_maps, mapping)] if self.queryable_maps else []

    def _is_current_at(self, address: int) -> bool:
        if mapping := self.mapping_at(address):
            if not mapping.executable:
                return False
            checks = self.mapping_checks(mapping)
            return checks[0]() if checks else self.process.still_maps(mapping)
        if 0 < self._stack_top - address < _MAX_STACK_GROWTH:  # a read would grow the stack
            return False
        return not self._has_memory_at(address) and self._has_memory_at(self._stack_top)

    def prepare_for_exit(self) -> None:
        """Open all files with code, and the perf map, since that is impossible after the exit."""
        for mapping in self.mappings:
            if mapping.executable:
                self.regions(mapping)
        self.perf_map()

    def _open(self, mappings: list[Mapping]) -> OpenResult:
        if self.has_exited:  # another file may have reused the inode number
            return MissCause("unreadable", "the process exited before this file was opened")
        if mappings[0].name == VDSO:
            return file_resolver.open_vdso(self.memory, mappings[0], self._context)
        if mappings[0].is_jitdump and self._context.use_files:
            from stackpeek.address_space.jit import open_jitdump

            path = self.mapped_path(mappings[0])
            return open_jitdump(self.process, self.view.root, mappings[0], path)
        return file_resolver.open_mapped(self.view, mappings, self._context)

    @property
    def program(self) -> Mapping | None:
        """The first mapping of the process's executable."""
        return next(filter(self.view.is_executable, self.mappings), None)

    def mapped_path(self, mapping: Mapping) -> str:
        return self.view.mapped_path(mapping)

    def perf_map(self) -> ProcessPerfMap:
        # After the exit, /tmp/perf-PID.map may belong to another process that reuses the PID.
        if not self.has_exited:
            self._perf_map.reopen(self.view.root)
        return self._perf_map
