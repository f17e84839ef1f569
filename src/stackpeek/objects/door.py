"""The one way to a live process's programs and libraries: the right file, or none.

A path in the memory map is only a hint. What lies there now, above all on the host, may be another
file, and its names would be wrong.
"""

import os
import posixpath
from collections.abc import Callable, Iterator
from functools import cached_property, partial

from stackpeek.errors import BadFileError
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.maps import DELETED, Mapping
from stackpeek.objects.binary import Binary, FileBinary
from stackpeek.objects.context import Context
from stackpeek.objects.debug_files import build_id_path, host_debug_roots
from stackpeek.objects.elf import Elf, NotElfError
from stackpeek.objects.memory_image import MemoryImage
from stackpeek.objects.object_file import ObjectFile, Route, Shortfall
from stackpeek.objects.view import TargetView

_REMEDY = "as root, stackpeek opens the mapped file itself"


def open_mapped(
    view: TargetView, mappings: list[Mapping], context: Context
) -> ObjectFile | Shortfall:
    """Open the file behind `mappings`, which are all of one file."""
    return _Search(view, mappings, context).run()


def open_vdso(view: TargetView, mapping: Mapping, context: Context) -> ObjectFile | Shortfall:
    """The kernel's library has no file, but is mapped whole, with its section headers."""
    size = mapping.end - mapping.start
    content = memoryview(view.memory.read(mapping.start, size) if view.memory else b"")
    try:
        binary = Binary(Elf(lambda offset, count: content[offset : offset + count]))
    except BadFileError:
        return Shortfall("unreadable", "the vDSO is only in the process's memory; run as root")
    return ObjectFile(mapping.name, binary, None, context, "memory")


class _Search:
    def __init__(self, view: TargetView, mappings: list[Mapping], context: Context) -> None:
        self._view = view
        self._mapping = mappings[0]
        self._context = context
        self._image = MemoryImage(view.memory, mappings) if view.memory else None
        self._path = view.path_of(self._mapping)
        self._obstacle = Shortfall("unreadable", f"{self._path} is not in the process's root")

    def run(self) -> ObjectFile | Shortfall:
        tried = set()
        for route, open_file in self._routes():
            try:
                with open_file() as file:
                    info = os.fstat(file.number)
                    if (info.st_dev, info.st_ino) in tried:
                        continue
                    tried.add((info.st_dev, info.st_ino))
                    if found := self._accept(route, file, info):
                        return found
            except OSError as error:
                if route == "root" and not isinstance(error, FileNotFoundError):
                    self._obstacle = Shortfall(
                        "unreadable", f"{self._path} cannot be opened ({error.strerror})"
                    )
        return self._fall_back_on_memory()

    def _routes(self) -> Iterator[tuple[Route, Callable[[], Descriptor]]]:
        view, mapping = self._view, self._mapping
        yield "map_files", partial(view.process.open_mapped_file, mapping)
        if view.is_executable(mapping):
            yield "exe", view.process.open_executable
        if view.root is not None:
            yield "root", partial(view.root.open, self._path)
        for spelling in mapping.spellings():
            yield "host", partial(view.host.open, spelling)
        build_id = self._mapped and self._mapped.elf.build_id
        for folder, _ in host_debug_roots(self._context):
            if build_id:
                yield "debug-dir", partial(folder.open, build_id_path(build_id))
            yield "debug-dir", partial(folder.open, self._path)
            yield "debug-dir", partial(folder.open, posixpath.basename(self._path))

    @cached_property
    def _mapped(self) -> Binary | None:
        return self._image.binary() if self._image else None

    def _accept(
        self, route: Route, file: Descriptor, info: os.stat_result
    ) -> ObjectFile | Shortfall | None:
        # On overlayfs and btrfs, stat gives another device than the memory map does.
        same_number = info.st_ino == self._mapping.inode
        certain = same_number and (
            info.st_dev == self._mapping.device or route in ("map_files", "exe")
        )
        try:
            binary = self._context.cache.load(file)
        except BadFileError as error:
            if certain:
                is_other_format = isinstance(error, NotElfError)
                return Shortfall(
                    "no-symbol" if is_other_format else "corrupt", f"{self._path} {error}"
                )
        else:
            if certain or self._is_same(binary, by_build_id=same_number and route == "root"):
                return ObjectFile(self._path, binary, self._view.root, self._context, route)
        if route == "root":
            self._obstacle = (
                Shortfall("file-changed", f"{self._path} is no longer the file that was loaded")
                if self._mapped
                else Shortfall("unreadable", f"{self._path} cannot be shown to be the mapped file")
            )
        return None

    def _is_same(self, candidate: FileBinary, by_build_id: bool) -> bool:
        """A build ID can be forged, and survives patchelf. Alone, it only confirms an inode."""
        if self._image is None or self._mapped is None:
            return False
        ours, theirs = candidate.elf, self._mapped.elf
        if ours.loads != theirs.loads or ours.build_id != theirs.build_id:
            return False
        return (by_build_id and ours.build_id is not None) or self._image.equals(candidate)

    def _fall_back_on_memory(self) -> ObjectFile | Shortfall:
        reason, cause = self._obstacle
        if self._mapping.name.endswith(DELETED) and not self._path.endswith(DELETED):
            reason, cause = "file-changed", f"{self._path} was deleted or replaced after loading"
        if self._path.startswith("/memfd:"):
            reason, cause = "unreadable", f"{self._path} has no path to open it by"
        if self._mapped is None:
            return Shortfall(reason, f"{cause}; {_REMEDY}")
        shortfall = Shortfall(reason, f"{cause}, and memory holds only exported names; {_REMEDY}")
        return ObjectFile(
            self._path, self._mapped, self._view.root, self._context, "memory", shortfall
        )
