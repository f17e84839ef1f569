"""`ObjectFile`: a parsed ELF binary together with its path and its debug files.

The path and the debug files depend on the root directory of the process (the "target") that maps
the binary. This module also opens the binaries that the user names by path.
"""

import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from stackpeek import _core
from stackpeek.errors import BadFileError
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.root import Root, open_regular
from stackpeek.model.symbols import Reason
from stackpeek.objects.context import SymbolContext
from stackpeek.objects.elf.binary import Binary
from stackpeek.objects.elf.headers import ET_DYN, ET_EXEC, ET_REL, NotElfError

if TYPE_CHECKING:
    from stackpeek.objects.debug.info import DebugInfo

Route = Literal[
    "map_files", "exe", "root", "host", "library-dir", "debug-dir", "debuginfod", "memory", "given"
]
"""Where a file was found, such as through /proc/PID/map_files or at the path the user gave."""
IdentityProof = Literal[
    "inode", "inode number and build ID", "inode number and age", "content", "build ID", "layout"
]
"""How a file was verified to be the one that the target has mapped."""


class MissCause(NamedTuple):
    """Why a file yields no symbol names, or only some: a reason code and a message."""

    reason: Reason
    detail: str


class Origin(NamedTuple):
    """Where a file was found (`route`), and how it was verified to be the mapped one (`proof`).

    `miss_cause` is set if only an incomplete image of the file could be read from memory.
    """

    route: Route
    proof: IdentityProof | None = None
    miss_cause: MissCause | None = None


class ObjectFile:
    """A program or library, together with its path and its debug information.

    The parsed `binary` may be shared between processes. The path and the debug files are not, since
    they depend on each process's root directory.
    """

    def __init__(
        self,
        path: str,
        binary: Binary,
        root: Root | None,
        context: SymbolContext,
        origin: Origin,
        archive_offset: int = 0,
    ) -> None:
        self.path = path
        self.binary = binary
        self.elf = binary.elf
        self.origin = origin
        self.archive_offset = archive_offset
        """The offset of the binary in the mapped file. It is nonzero for a member of a zip file."""
        self._root = root
        self._context = context
        self._reported: set[str] = set()

    def _find_debug_info(self, download: bool) -> "DebugInfo":
        from stackpeek.objects.debug.info import DebugInfo

        path = os.path.realpath(self.path) if self.origin.route == "given" else self.path
        return DebugInfo(self.binary, path, self._root, self._context, download)

    @cached_property
    def debug(self) -> "DebugInfo":
        """Return the debug information, which is searched for on first use."""
        return self._find_debug_info(download=True)

    def pin_debug_files(self) -> None:
        """Open the debug files that are on disk now, since the target's root may be gone later."""
        found = self._find_debug_info(download=False)
        if found.debug_file and not found.lacks_supplement:
            self.debug = found

    @cached_property
    def _binaries(self) -> list[tuple[Binary, str]]:
        return [(self.binary, self.path), *((f.binary, str(f.location)) for f in self.debug.files)]

    @property
    def symbol_tables(self) -> list[_core.SymbolTable]:
        """Return the symbol tables in the order in which they should be searched."""
        debug_file, own = self.debug.debug_file, self.binary
        full = [debug_file and debug_file.binary.full_symbols, own.full_symbols]
        tables = [*full, own.exported_symbols, None if any(full) else own.embedded_symbols]
        return [table for table in tables if table is not None]

    @cached_property
    def is_stripped(self) -> bool:
        """Return whether local functions may be missing from the symbol tables."""
        return not any(table.has_local_functions() for table in self.symbol_tables)

    @property
    def frame_tables(self) -> list[_core.FrameTable]:
        """Return the unwind tables in the order in which they should be searched."""
        tables = [self.binary.eh_frame, *(binary.debug_frame for binary, _ in self._binaries)]
        return [table for table in (*tables, self.binary.stub_frames) if table is not None]

    def function_range(self, address: int) -> tuple[int, int] | None:
        """Return the start and end of the function around `address`.

        They come from the unwind tables, which a stripped file still has.
        """
        try:
            return next(filter(None, (t.function_at(address) for t in self.frame_tables)), None)
        except _core.CorruptError:
            return None

    @property
    def changed(self) -> bool:
        """Return whether the binary or one of its debug files has been overwritten."""
        return any(binary.changed for binary, _ in self._binaries)

    @property
    def checks(self) -> list[Callable[[], bool]]:
        """Return the fast checks behind `changed`. Each is true while its file is unmodified."""
        return [check for binary, _ in self._binaries for check in binary.checks]

    def update_cache_usage(self) -> None:
        """Charge the tables parsed so far to the cache's memory budget."""
        self._context.cache.mark_used(binary for binary, _ in self._binaries)

    def report_problems(self) -> list[str]:
        """Return a message for each corruption found so far, and warn about the new ones."""
        # An image read from memory is expected to lack parts, and its origin already says so.
        files = self._binaries if self.origin.miss_cause is None else self._binaries[1:]
        problems = [f"{path} {problem}" for binary, path in files for problem in binary.problems]
        if self.debug.corruption:
            problems.append(f"the DWARF of {self.path} is damaged: {self.debug.corruption}")
        for problem in problems:
            if problem not in self._reported:
                self._reported.add(problem)
                self._context.warn(f"{problem}. Some names or lines may be missing.")
        return problems


def open_user_path(
    path: str, remedy: str = "Check the path; a container's files are under /proc/PID/root."
) -> Descriptor:
    """Open a regular file that the user named, or raise BadFileError with `remedy`."""
    try:
        return open_regular(path)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise BadFileError(f"cannot open {path}: {cause}. {remedy}") from None


def open_object_file(path: str, context: SymbolContext) -> ObjectFile:
    """Open an ELF file that the user named. It may be compressed, or be ARCHIVE!/MEMBER."""
    archive, separator, member = path.partition("!/")
    in_archive = separator and not os.path.exists(path)
    with open_user_path(archive if in_archive else path) as file:
        try:
            if in_archive:
                from stackpeek.objects.elf.archive import Archive

                binary = Archive(file).named(member)
            else:
                from stackpeek.objects.compressed_file import load_compressed

                binary = load_compressed(file, context.cache)
        except OSError as error:
            raise BadFileError(f"cannot read {path}: {error.strerror}.") from None
        except NotElfError as error:
            advice = "Pass a program, a library, an object file or a debug file."
            raise BadFileError(f"{path} {error}. {advice}") from None
        except BadFileError as error:
            raise BadFileError(f"{path} {error}. Get an intact copy.") from None
    if binary.elf.type not in (ET_EXEC, ET_DYN, ET_REL):
        raise BadFileError(
            f"{path} is a core file or the like. `stackpeek core` reads a core file."
        )
    return ObjectFile(path, binary, Root("/"), context, Origin("given"))
