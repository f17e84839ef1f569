"""Keep the root directories and mapped files of processes open ("pinned") beyond their exit.

This lets `Symbolizer.watch` symbolize processes that are gone. A file's inode number and ctime are
checked to make sure that it is the one that the process mapped.
"""

import os
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial

from stackpeek.address_space.file_resolver import load_verified
from stackpeek.address_space.handles import (
    FileHandle,
    FileState,
    RootHandle,
    has_same_inode_number,
    settled_time,
)
from stackpeek.address_space.jit import open_jitdump
from stackpeek.address_space.live import LiveSpace
from stackpeek.address_space.space import VDSO, OpenResult
from stackpeek.errors import StackpeekError
from stackpeek.linux.descriptor import Descriptor, open_path
from stackpeek.linux.maps import DELETED, Mapping, parse_maps
from stackpeek.linux.process import LiveProcess
from stackpeek.linux.root import Root, open_regular
from stackpeek.objects.context import SymbolContext
from stackpeek.objects.object_file import MissCause, ObjectFile, Origin, Route

_MAX_ROOTS = 64
_MAX_FILES = 4096


class PinnedFiles:
    """A bounded cache of root directories, mount namespaces and opened binaries.

    Holding them keeps a process's files readable after the process, or its container, is gone.
    """

    def __init__(self, context: SymbolContext) -> None:
        self._context = context
        # In these two, the least recently used entry comes first.
        self._roots: dict[tuple[object, ...], Root] = {}
        self._files: dict[tuple[object, ...], ObjectFile] = {}
        self.namespaces: dict[Root, Descriptor] = {}
        """Each root's mount namespace. A root loses the mounts below it when that is destroyed."""
        self._idle: set[Root] = set()
        self._recent: set[tuple[object, ...]] = set()

    def pin_root(self, process: LiveProcess | None) -> Root | None:
        """Pin and return a process's root directory, or return None if it cannot be opened."""
        if process is None or not self._context.use_files:
            return None
        try:
            root = self._remember_root(process.open_root())
        except StackpeekError:
            return None
        with suppress(OSError):
            if root not in self.namespaces and process.link("ns/mnt") != _own_mount_namespace():
                self.namespaces[root] = open_path(f"{process.procfs}/{process.pid}/ns/mnt")
        return root

    def adopt_root(self, handle: RootHandle | None) -> Root | None:
        """Pin and return the root directory behind a handle."""
        if handle is None or not self._context.use_files:
            return None
        if handle.root is None or handle.root not in self._roots.values():
            handle.root = self._remember_root(Root(f"/proc/self/fd/{handle.directory.fd}"))
        if handle.namespace is not None:
            self.namespaces.setdefault(handle.root, handle.namespace)
        return handle.root

    def _remember_root(self, root: Root) -> Root:
        """Add a root to the cache, and return it or the equal one that was already there."""
        key = root.identity()
        self._roots[key] = root = self._roots.pop(key, root)
        if len(self._roots) > _MAX_ROOTS:
            oldest = self._roots.pop(next(iter(self._roots)))
            self.namespaces.pop(oldest, None)
            oldest.close()
        return root

    def release_namespaces(self, in_use: set[Root]) -> None:
        """Release the mount namespaces that are in use neither now nor at the previous call.

        The delay leaves time to process the last events of the processes in them.
        """
        idle = self.namespaces.keys() - in_use
        for root in idle & self._idle:
            del self.namespaces[root]  # closes it, unless a `RootHandle` still shares it
        self._idle = idle - self._idle

    def release_unused(self, roots: Container[Root | None], files: Container[object]) -> None:
        """Keep only these roots and files, and those opened under these roots since the last call.

        The others are closed once nothing else refers to them.
        """
        self._roots = {key: root for key, root in self._roots.items() if root in roots}
        self._files = {
            key: file
            for key, file in self._files.items()
            if file in files or (key in self._recent and key[0] in roots)
        }
        self._recent.clear()

    def open(
        self,
        get_process: Callable[[], LiveProcess | None],
        root: Root | None,
        mapping: Mapping,
        mapped_at: int,
        handle: FileHandle | None = None,
    ) -> OpenResult:
        """Return the file or vDSO behind a mapping that was made at `mapped_at` (epoch, in ns).

        `get_process` is called only if the file is not cached, and gives None after the exit.
        """
        is_64_bit = mapping.start >> 32 > 0  # meaningful for the vDSO, of which each kind has one
        key = (root, mapping.file_key) if mapping.has_file else (is_64_bit,)
        file: OpenResult | None = self._files.pop(key, None)
        if not isinstance(file, ObjectFile) or file.binary.changed:
            if mapping.has_file:
                file = self._open_file(get_process, root, mapping, mapped_at, handle)
            else:
                file = self._open_vdso(is_64_bit)
            if mapping.has_file and isinstance(file, ObjectFile):
                file.pin_debug_files()
        if isinstance(file, ObjectFile):
            self._files[key] = file
            self._recent.add(key)
            if len(self._files) > _MAX_FILES:
                del self._files[oldest := next(iter(self._files))]
                self._recent.discard(oldest)
        return file

    def _open_file(
        self,
        get_process: Callable[[], LiveProcess | None],
        root: Root | None,
        mapping: Mapping,
        mapped_at: int,
        handle: FileHandle | None,
    ) -> OpenResult:
        path = mapping.name.removesuffix(DELETED)
        if not self._context.use_files:
            return MissCause("unreadable", f"{path} was not opened, to stay within the timeout")
        if mapping.is_jitdump:
            return open_jitdump(get_process(), root, mapping, path)
        opened = self._open_current(get_process(), root, mapping, mapped_at)
        if opened is None and handle is not None:
            opened = self._open_handle(handle, root, mapping, mapped_at)
        if opened is None:
            return MissCause("unreadable", f"{path} was deleted or changed before it was opened")
        return opened

    def _open_current(
        self, process: LiveProcess | None, root: Root | None, mapping: Mapping, mapped_at: int
    ) -> OpenResult | None:
        """Open the file through /proc/PID/map_files, or by its path if the process is gone."""
        path = mapping.name.removesuffix(DELETED)
        routes: list[tuple[Route, Callable[[], Descriptor]]] = []
        if process is not None:
            routes.append(("map_files", partial(process.open_mapped_file, mapping)))
        if root is not None:
            routes.append(("root", partial(root.open, path)))
        for route, open_file in routes:
            with suppress(OSError), open_file() as file:
                before = os.fstat(file.fd)
                if not has_same_inode_number(before.st_ino, mapping):
                    continue
                is_exact = route == "map_files" and before.st_dev == mapping.device
                origin = Origin(route, "inode" if is_exact else "inode number and age")
                opened = load_verified(file, path, root, self._context, origin)
                # A file that reuses a freed inode number has a ctime later than the mapping. So has
                # one that was overwritten, which can happen until we have finished reading it.
                after = os.fstat(file.fd)
                if after.st_size != before.st_size or after.st_size <= mapping.offset:
                    continue  # ext4 truncates a file before it updates the ctime
                ctime = after.st_ctime_ns
                if settled_time(ctime) <= mapped_at:
                    return opened
                if (is_exact or ctime <= mapped_at) and _is_still_mapped(process, mapping):
                    return opened
        return None

    def _open_handle(
        self, handle: FileHandle, root: Root | None, mapping: Mapping, mapped_at: int
    ) -> OpenResult | None:
        """Read a file through the descriptor that was opened when its mapping was reported."""
        state, path = handle.state, mapping.name.removesuffix(DELETED)
        was_mapped_file = handle.was_still_mapped or settled_time(state.ctime) <= mapped_at
        if not was_mapped_file or state.size <= mapping.offset:
            return None
        with suppress(OSError), open_regular(f"/proc/self/fd/{handle.descriptor.fd}") as file:
            origin = Origin("root", "inode number and age")
            opened = load_verified(file, path, root, self._context, origin)
            info = os.fstat(file.fd)
            current = FileState.from_stat(info)
            if info.st_nlink == 0:  # deleting a file changes its ctime, but not its content
                current = current._replace(ctime=state.ctime)
            if current == state:
                return opened
        return None

    def _open_vdso(self, is_64_bit: bool) -> OpenResult:
        """Read our own vDSO, which is the same in every 64-bit process."""
        if not is_64_bit:
            return MissCause("unreadable", "the vDSO of a 32-bit process is not recorded")
        own = LiveSpace(LiveProcess(os.getpid()), self._context)
        vdso = next((own.object_file_for(m) for m in own.mappings if m.name == VDSO), None)
        return vdso or MissCause("unreadable", "the vDSO was not recorded")

    def clear(self) -> None:
        for cache in (self._roots, self._files, self.namespaces, self._idle, self._recent):
            cache.clear()


def _own_mount_namespace() -> str:
    return os.readlink("/proc/self/ns/mnt")


def _is_still_mapped(process: LiveProcess | None, mapping: Mapping) -> bool:
    if process is None:
        return False
    if process.still_maps(mapping):
        return True
    with suppress(StackpeekError):
        return any(
            m.start <= mapping.start < m.end and m.inode == mapping.inode
            for m in parse_maps(process.read_maps())
        )
    return False
