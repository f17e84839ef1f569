"""Open the programs and libraries of a live process, and verify that each is the mapped file.

A path in the memory map is only a hint. The file that is at that path now, especially on the host,
may be a different one, whose symbols would be wrong.

If no file matches, its image in the process's memory is used instead. This module also opens the
vDSO, and the libraries in a mapped ZIP archive.
"""

import errno
import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial

from stackpeek.address_space.memory_image import MemoryImage
from stackpeek.address_space.process_view import ProcessView
from stackpeek.address_space.space import ArchiveMembers, OpenResult
from stackpeek.errors import BadFileError
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.maps import DELETED, Mapping
from stackpeek.linux.memory import Memory
from stackpeek.linux.root import Root, file_identity
from stackpeek.model.symbols import Reason
from stackpeek.objects.context import SymbolContext
from stackpeek.objects.elf.binary import Binary, FileBinary
from stackpeek.objects.elf.headers import Elf, NotElfError
from stackpeek.objects.object_file import IdentityProof, MissCause, ObjectFile, Origin, Route

_ZIP_MAGIC = b"PK\3\4"
_REMEDY = "run stackpeek as root, which can open the mapped file directly"
_REMEDY_FOR_ROOT = "FUSE and NFS may refuse root, so run stackpeek as the process's owner"


def open_mapped(view: ProcessView, mappings: list[Mapping], context: SymbolContext) -> OpenResult:
    """Open the file behind `mappings`, which are all of one file."""
    return _FileSearch(view, mappings, context).run()


def open_vdso(memory: Memory | None, mapping: Mapping, context: SymbolContext) -> OpenResult:
    """Read the vDSO from memory. It has no file, but is mapped whole, with its section headers."""
    size = mapping.end - mapping.start
    content = memoryview(memory.read(mapping.start, size) if memory else b"")
    try:
        binary = Binary(Elf.from_buffer(content))
    except BadFileError:
        return MissCause("unreadable", "the vDSO is only in the process's memory; run as root")
    return ObjectFile(mapping.name, binary, None, context, Origin("memory"))


def load_verified(
    file: Descriptor, path: str, root: Root | None, context: SymbolContext, origin: Origin
) -> OpenResult:
    """Parse an ELF file or ZIP archive that the caller has verified to be the mapped file."""
    try:
        if os.pread(file.fd, 4, 0) != _ZIP_MAGIC:
            return ObjectFile(path, context.cache.load(file), root, context, origin)
        from stackpeek.objects.elf.archive import Archive

        archive = Archive(file)
        return ArchiveMembers(
            (
                m.end,
                ObjectFile(f"{path}!/{m.name}", archive.binary(m), root, context, origin, m.start),
            )
            for m in archive.members
        )
    except BadFileError as error:
        reason: Reason = "no-symbol" if isinstance(error, NotElfError) else "corrupt"
        return MissCause(reason, f"{path} {error}")


class _FileSearch:
    """Searches for the file behind one mapping, and remembers why the search failed.

    It tries each route in turn. A route is a way to reach a file, such as /proc/PID/map_files, the
    process's root directory, or debuginfod.
    """

    def __init__(self, view: ProcessView, mappings: list[Mapping], context: SymbolContext) -> None:
        self._view = view
        self._mapping = mappings[0]
        self._context = context
        self._image = MemoryImage(view.memory, mappings) if view.memory else None
        self._path = view.mapped_path(self._mapping)
        self._failure = MissCause("unreadable", f"{self._path} is not in the process's root")
        self._remedy = _REMEDY

    def run(self) -> OpenResult:
        """Return the first candidate that is verified, or else the file's image in memory."""
        if not self._context.use_files:
            detail = f"{self._path} was not opened, to stay within the timeout"
            self._failure = MissCause("unreadable", detail)
            return self._fall_back_on_memory()
        tried = set()
        for route, open_file in self._routes():
            try:
                with open_file() as file:
                    if (identity := file_identity(file)) in tried:
                        continue
                    tried.add(identity)
                    if found := self._load_if_verified(route, file, *identity):
                        return found
            except OSError as error:
                # EACCES comes from the file system. A missing capability gives EPERM.
                if route == "map_files" and error.errno == errno.EACCES:
                    self._remedy = _REMEDY_FOR_ROOT if os.geteuid() == 0 else _REMEDY
                if route == "root" and not isinstance(error, FileNotFoundError):
                    self._failure = MissCause(
                        "unreadable", f"{self._path} cannot be opened ({error.strerror})"
                    )
        return self._fall_back_on_memory()

    def _routes(self) -> Iterator[tuple[Route, Callable[[], Descriptor]]]:
        """Yield each route with a function that opens its candidate, the most reliable first."""
        view, mapping = self._view, self._mapping
        if view.root is not None and view.root.returns_copies:  # the originals may be unreadable
            yield "root", partial(view.root.open, self._path)
        yield "map_files", partial(view.process.open_mapped_file, mapping)
        if view.is_executable(mapping):
            yield "exe", view.process.open_executable
        if view.root is not None:
            yield "root", partial(view.root.open, self._path)
        for spelling in mapping.possible_paths():
            yield "host", partial(Root("/").open, spelling)
        if self._context.libraries is not None:
            for candidate in self._context.libraries.candidates(self._path):
                yield "library-dir", partial(candidate.root.open, candidate.path)
        from stackpeek.objects.debug import search

        build_id = self._image_binary.elf.build_id if self._image_binary else None
        names = [search.build_id_path(build_id)] if build_id else []
        for candidate in search.in_host_directories(
            self._context, *names, self._path, posixpath.basename(self._path)
        ):
            yield "debug-dir", partial(candidate.root.open, candidate.path)
        for candidate in search.from_debuginfod(build_id, "executable", self._context):
            yield "debuginfod", partial(candidate.root.open, candidate.path)

    @cached_property
    def _image_binary(self) -> Binary | None:
        return self._image.binary() if self._image else None

    def _load_if_verified(
        self, route: Route, file: Descriptor, device: int, inode: int
    ) -> OpenResult | None:
        # On overlayfs and btrfs, stat reports a different device than the memory map.
        same_number = inode == self._mapping.inode
        is_certain = same_number and (
            device == self._mapping.device or route in ("map_files", "exe")
        )
        is_likely = same_number and route == "root"
        if is_certain or (
            is_likely and self._image_binary is None and self._matches_mapped_code(file)
        ):
            origin = Origin(route, "inode" if is_certain else "content")
            return load_verified(file, self._path, self._view.root, self._context, origin)
        if route == "map_files" and self._is_other_file(os.readlink(f"/proc/self/fd/{file.fd}")):
            return (
                None  # it would equal the memory, but only because it has replaced our file there
            )
        with suppress(BadFileError):
            binary = self._context.cache.load(file)
            if proof := self._verify(binary, by_build_id=is_likely):
                origin = Origin(route, proof)
                return ObjectFile(self._path, binary, self._view.root, self._context, origin)
        if route == "root":
            self._failure = (
                MissCause("file-changed", f"{self._path} is no longer the file that was loaded")
                if self._image_binary
                else MissCause("unreadable", f"{self._path} cannot be verified as the mapped file")
            )
        return None

    def _is_other_file(self, link: str | None) -> bool:
        """Return whether a link in /proc has another path than the mapping had."""
        path = link and link.replace("\n", "\\012").removesuffix(DELETED)
        return path not in (None, self._mapping.name.removesuffix(DELETED))

    def _verify(self, candidate: FileBinary, by_build_id: bool) -> IdentityProof | None:
        """Compare a candidate with the process's memory, and return how it matched, or None.

        A build ID can be forged, and patchelf leaves it unchanged. So it is sufficient only with
        `by_build_id`, which means that the inode number matches too.
        """
        if self._image is None or self._image_binary is None:
            return None
        on_disk, in_memory = candidate.elf, self._image_binary.elf
        if on_disk.loads != in_memory.loads or on_disk.build_id != in_memory.build_id:
            return None
        if by_build_id and on_disk.build_id is not None:
            return "inode number and build ID"
        return "content" if self._image.equals(candidate) else None

    def _matches_mapped_code(self, file: Descriptor) -> bool:
        """Compare only the mapped code. This is for an archive, which has no ELF header."""
        return self._image is not None and self._image.matches_code(file)

    def _fall_back_on_memory(self) -> OpenResult:
        """Use the file's image in memory, which has only exported symbols, and say why."""
        link = self._mapping.link
        if self._is_other_file(self._view.process.link(link)):
            return MissCause("file-changed", f"{self._path} was unloaded before it could be read")
        reason, cause = self._failure
        if self._mapping.name.endswith(DELETED) and not self._path.endswith(DELETED):
            reason, cause = "file-changed", f"{self._path} was deleted or replaced after loading"
        if self._path.startswith("/memfd:"):
            reason, cause = "unreadable", f"{self._path} has no path to open it by"
        if self._image_binary is None:
            return MissCause(reason, f"{cause}; {self._remedy}")
        remedy = f"; {self._remedy}" if self._context.use_files else ""
        miss_cause = MissCause(reason, f"{cause}, and memory holds only exported names{remedy}")
        return ObjectFile(
            self._path,
            self._image_binary,
            self._view.root,
            self._context,
            Origin("memory", None, miss_cause),
        )
