"""Find the generated code at an address, among what a process's JIT compilers have published.

There are two sources: the GDB JIT interface, and jitdump files. Both give names, and may give
unwind tables. Perf maps, which have only names, are read by `ProcessPerfMap`.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from stackpeek import _core
from stackpeek.address_space import layout
from stackpeek.address_space.handles import has_same_inode_number
from stackpeek.address_space.loaded_file import LoadedFile
from stackpeek.errors import StackpeekError
from stackpeek.linux.maps import Mapping
from stackpeek.linux.memory import Memory, read_number
from stackpeek.linux.process import LiveProcess
from stackpeek.linux.root import Root
from stackpeek.objects.object_file import MissCause, ObjectFile
from stackpeek.objects.tables.gdb_jit import DESCRIPTOR_SYMBOL, JitObject, JitObjectList
from stackpeek.objects.tables.jitdump import DumpedFunction, FunctionIndex, JitDump

GeneratedCode: TypeAlias = JitObject | DumpedFunction

_STDIO_FILE = struct.Struct(
    "<32xQQ56xQ"
)  # glibc's FILE: start and end of the buffered output, next
_MAX_FILES = 1 << 13
_MAX_STDIO_FILES = 64
_MAX_BUFFER_SIZE = 1 << 22
_REUSED = MissCause("anonymous", "the JIT compiler has used that address for several functions")


def open_jitdump(
    process: LiveProcess | None, root: Root | None, mapping: Mapping, path: str
) -> JitDump | MissCause:
    """Open the jitdump behind a mapping. `path` is its path under the process's `root`."""
    routes = [partial(process.open_mapped_file, mapping)] if process else []
    routes += [partial(root.open, path)] if root else []
    cause = "it is not the file that the process has mapped"
    for open_file in routes:
        try:
            file = open_file()
            if not mapping.inode or has_same_inode_number(os.fstat(file.fd).st_ino, mapping):
                return JitDump(file, path)
        except OSError as error:
            cause = error.strerror or cause
    return MissCause("unreadable", f"{path} cannot be opened ({cause})")


class JitCode:
    """The code that the JIT compilers in one process have published, between two execs."""

    def __init__(self) -> None:
        self._examined: set[Mapping] = set()
        self._lists: dict[int, JitObjectList] = {}
        self._dumps: dict[JitDump, bool] = {}
        self._unopened: str | None = None
        self._stdio_files = 0

    @property
    def problems(self) -> Iterator[str]:
        """Yield the reasons why some of the published code is not known."""
        if self._unopened and not self._dumps:
            yield self._unopened
        yield from (f"{dump.path} {dump.problem}" for dump in self._dumps if dump.problem)
        if any(objects.is_over_limit for objects in self._lists.values()):
            yield "the process has registered too much code with the GDB JIT interface"

    @property
    def jitdump_paths(self) -> list[str]:
        return [dump.path for dump in self._dumps]

    def add_file(self, mapping: Mapping, file: object, is_own: bool) -> None:
        """Take note of an executable mapping and its opened file.

        `is_own` says that a jitdump was written by this very process. If it was not, or may not
        have been, a function counts only if the process's memory has its code.
        """
        if isinstance(file, JitDump):
            self._dumps[file] = is_own
        elif isinstance(file, MissCause) and mapping.is_jitdump:
            self._unopened = file.detail
        elif isinstance(file, ObjectFile) and mapping not in self._examined:
            self._examined.add(mapping)
            for region in layout.regions_in(mapping, file):
                segment = file.elf.load_at(region.start - region.bias)
                if segment and segment.executable and file.elf.is_64_bit:
                    self._add_load(LoadedFile(file, region.bias))

    def _add_load(self, load: LoadedFile) -> None:
        if (descriptor := load.find_symbol(DESCRIPTOR_SYMBOL)) and descriptor not in self._lists:
            self._lists[descriptor] = JitObjectList(descriptor)
        if load.file.path.rpartition("/")[2].startswith(("libc.so", "libc-")):
            self._stdio_files = load.find_symbol(b"_IO_list_all") or 0

    def find(
        self, addresses: list[int], memory: Memory | None
    ) -> list[GeneratedCode | MissCause | None]:
        """Return the code at each address, or why that is uncertain, or None if there is none."""
        buffers = []
        if memory is not None:
            for objects in self._lists.values():
                self._on_new_objects(objects.refresh(memory, addresses))
            buffers = list(self._read_stdio_buffers(memory)) if self._dumps else []
        indexes = {dump: dump.read(buffers) for dump in self._dumps}
        return [
            next(filter(None, self._search(address, indexes, memory)), None)
            for address in addresses
        ]

    def _on_new_objects(self, objects: list[JitObject]) -> None:
        """React to objects that were registered since the last search."""

    def _search(
        self, address: int, indexes: dict[JitDump, list[FunctionIndex]], memory: Memory | None
    ) -> Iterator[GeneratedCode | MissCause | None]:
        yield from (objects.object_at(address) for objects in self._lists.values())
        is_readable = memory is not None and bool(indexes) and bool(memory.read(address, 1))
        for dump, parts in indexes.items():
            if memory is not None and is_readable:
                functions = (f for part in parts for f in part.functions_at(address))
                yield next((f for f in functions if f.is_in(memory)), None)
            elif parts and self._dumps[dump]:
                yield _only_function(parts[-1].functions_at(address), dump.size_when_opened)

    def _read_stdio_buffers(self, memory: Memory) -> Iterator[bytes]:
        """Yield the output that glibc's streams have not written yet.

        V8 and CPython do not flush their jitdump, and the hottest code is often compiled last.
        """
        stream = read_number(memory, self._stdio_files) if self._stdio_files else 0
        for _ in range(_MAX_STDIO_FILES):
            if not stream or len(data := memory.read(stream, _STDIO_FILE.size)) < _STDIO_FILE.size:
                return
            start, end, stream = _STDIO_FILE.unpack(data)
            if 0 < end - start <= _MAX_BUFFER_SIZE:
                yield memory.read(start, end - start)


def _only_function(
    latest_first: Iterable[DumpedFunction], since: int
) -> DumpedFunction | MissCause | None:
    """Return the function that has been at an address since a position in the file, if just one."""
    latest = None
    for function in latest_first:
        latest = latest or function
        if function.name != latest.name:
            return _REUSED
        if function.position <= since:
            break
    return latest


class SampledJitCode(JitCode):
    """The published code of a recorded process, which remembers what a profile has sampled.

    A profile is symbolized later, when the code may have been freed or the process has exited.
    """

    def __init__(self, pid: int, start_time: int) -> None:
        """Mappings from before `start_time` were inherited in a fork."""
        super().__init__()
        self._start_time = start_time
        self._unexamined: list[tuple[Mapping, ObjectFile]] = []
        self._pid: int | None = pid
        self._memory: Memory | None = None
        self._sampled: dict[int, GeneratedCode | MissCause] = {}

    def add_records(self, records: Iterable[tuple[int, Mapping, object]]) -> None:
        """Take note of executable mappings, each with the time at which it was made."""
        for time, mapping, file in records:
            if not isinstance(file, ObjectFile):
                self.add_file(mapping, file, time >= self._start_time)
            elif len(self._unexamined) < _MAX_FILES:  # most processes never run generated code
                self._unexamined.append((mapping, file))

    def find_frame_table(self, address: int) -> _core.FrameTable | None:
        """Remember the code at an address that has just been sampled, and return its table."""
        while self._unexamined:
            self.add_file(*self._unexamined.pop(), True)
        if self._pid is not None and (self._lists or self._dumps):
            with suppress(StackpeekError):
                self._memory = LiveProcess(self._pid).open_memory()
            self._pid = None
        (code,) = super().find([address], self._memory)
        if code is None or isinstance(code, MissCause):
            return None
        earlier = self._sampled.setdefault(address, code)
        if isinstance(earlier, JitObject) and earlier is not code:
            self._sampled[address] = _REUSED
        return code.frame_table

    def _on_new_objects(self, objects: list[JitObject]) -> None:
        ranges = [code for found in objects for code in found.code_ranges]
        for address in self._sampled if ranges else ():
            if any(address in code for code in ranges):
                self._sampled[address] = _REUSED

    def find(
        self, addresses: list[int], memory: Memory | None
    ) -> list[GeneratedCode | MissCause | None]:
        """Return the code that was at each address for all of its samples."""
        if self._memory is not None:
            super().find(addresses, self._memory)  # notices code that has been replaced
        unsampled = super().find(addresses, None)
        indexes = [index for dump in self._dumps for index in dump.read([])]
        results = []
        for address, fallback in zip(addresses, unsampled, strict=True):
            code = self._sampled.get(address, fallback)
            if isinstance(code, DumpedFunction):
                later = (f for index in indexes for f in index.functions_at(address))
                if any(f.position > code.position and f.name != code.name for f in later):
                    code = _REUSED
            results.append(code)
        return results

    def finish(self) -> None:
        """Close the process's memory and its jitdumps. What was read so far stays available."""
        self._pid = self._memory = None
        self._unexamined.clear()
        for dump, is_own in self._dumps.items():
            if is_own:
                dump.close()
