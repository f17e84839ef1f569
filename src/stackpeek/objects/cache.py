"""A cache of parsed ELF files with a memory budget."""

import os
from collections.abc import Iterable
from weakref import WeakValueDictionary

from stackpeek.linux.descriptor import Descriptor
from stackpeek.objects.elf.binary import Binary, FileBinary, map_file

DEFAULT_BUDGET = 2 << 30
_MAX_RETAINED = 1024  # each holds a mapping, and with it the disk space of a deleted file


class BinaryCache:
    """A cache of parsed ELF files, shared between all the processes that map them.

    Above a memory budget, it frees the symbol, DWARF and unwind tables of the least recently used
    files. Files are identified by inode, never by path or build ID, since a container can forge
    those.
    """

    def __init__(self, budget: int = DEFAULT_BUDGET) -> None:
        self._budget = budget
        self._binaries: WeakValueDictionary[tuple[int, ...], FileBinary] = WeakValueDictionary()
        self._footprints: dict[Binary, int] = {}  # the least recently used first
        self._total = 0

    def load(self, file: Descriptor) -> FileBinary:
        """Return the parsed binary for an open file, from the cache unless the file has changed."""
        info = os.fstat(file.fd)
        key = (info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        binary = self._binaries.get(key)
        if binary is None or binary.changed:
            binary = self._binaries[key] = FileBinary(map_file(file, info.st_size))
        return binary

    def mark_used(self, binaries: Iterable[Binary]) -> None:
        """Mark these binaries as recently used, and evict others' tables if over the budget."""
        for binary in binaries:
            self._total += binary.footprint - self._footprints.pop(binary, 0)
            self._footprints[binary] = binary.footprint
        while self._total > self._budget or len(self._footprints) > _MAX_RETAINED:
            oldest = next(iter(self._footprints))
            self._total -= self._footprints.pop(oldest)
            oldest.drop_tables()

    def clear(self) -> None:
        """Drop every binary and its tables. A file is unmapped once nothing else refers to it."""
        for binary in list(self._binaries.values()):
            binary.drop_tables()
        self._binaries.clear()
        self._footprints.clear()
        self._total = 0
