"""Check that a live process still has the code mapped that its memory map showed earlier.

A process may unload a library and load another at the same address at any time. Only the libraries
on the stack of a stopped or blocked thread cannot change, so they are checked at that moment.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from stackpeek import _core
from stackpeek.errors import StackpeekError
from stackpeek.linux.descriptor import Descriptor, open_path
from stackpeek.linux.maps import Mapping
from stackpeek.linux.process import LiveProcess


class CodeMappings:
    """The executable mappings of a process, and the open files in /proc that check them.

    From Linux 6.11, PROCMAP_QUERY compares a mapping's inode. Before that, the links in map_files
    show only its path. Where neither works, every mapping passes the check.
    """

    def __init__(self, process: LiveProcess, mappings: Sequence[Mapping]) -> None:
        self.mappings = [mapping for mapping in mappings if mapping.executable]
        self.compares_inodes = False
        self.native = _core.CodeMappings(-1, -1, [])
        """Valid only while this object exists."""
        self._files: list[Descriptor] = []
        with suppress(StackpeekError):
            for tid in _thread_ids(process):
                with suppress(OSError):
                    if self._open(process, tid):
                        break

    def _open(self, process: LiveProcess, tid: int) -> bool:
        """Set up the check through one thread. Return False if that thread has exited."""
        maps = process.open_thread_file(tid, "maps")
        if maps is None or not os.pread(maps.fd, 1, 0):
            return False
        entries = [
            (
                (m.start, m.end, m.offset, m.device, m.inode),
                os.fsencode(m.name if m.has_file else ""),
            )
            for m in self.mappings
        ]
        # A method is taken to work if it confirms the first file, which is usually the executable.
        first = [mapping.start for mapping in self.mappings if mapping.has_file][:1]
        native, files = _core.CodeMappings(maps.fd, -1, entries), [maps]
        self.compares_inodes = not native.find_changed(first, [])
        if not self.compares_inodes:
            files.append(links := open_path(f"{process.procfs}/{tid}/map_files", os.O_PATH))
            native = _core.CodeMappings(maps.fd, links.fd, entries)
            if native.find_changed(first, []):
                return True
        self.native, self._files = native, files
        return True

    def is_usable(self) -> bool:
        """Return False if the thread through which the /proc files were opened has exited."""
        with suppress(OSError):
            return not self._files or bool(os.pread(self._files[0].fd, 1, 0))
        return False

    def starting_at(self, addresses: Sequence[int]) -> tuple[Mapping, ...]:
        """Return the mappings that start at these addresses, as from `native.find_changed`."""
        return tuple(m for m in self.mappings if m.start in addresses) if addresses else ()


def _thread_ids(process: LiveProcess) -> Iterator[int]:
    """Yield the main thread's ID, and only then list the others."""
    yield process.pid
    yield from process.thread_ids()
