"""A binary as one target knows it: under its path there, with the debug file found from there."""

import os
from functools import cached_property
from typing import Literal, NamedTuple

from stackpeek import _core
from stackpeek.errors import BadFileError
from stackpeek.linux.root import Root, open_regular
from stackpeek.model import Reason
from stackpeek.objects.binary import Binary
from stackpeek.objects.context import Context
from stackpeek.objects.debug_files import DebugFile, find_debug_file
from stackpeek.objects.elf import ET_DYN, ET_EXEC, NotElfError

Route = Literal["map_files", "exe", "root", "host", "debug-dir", "memory", "given"]


class Shortfall(NamedTuple):
    """Why a file gives no names, or only some."""

    reason: Reason
    detail: str


class ObjectFile:
    def __init__(
        self,
        path: str,
        binary: Binary,
        root: Root | None,
        context: Context,
        route: Route,
        shortfall: Shortfall | None = None,
    ) -> None:
        self.path = path
        self.binary = binary
        self.elf = binary.elf
        self.route = route
        self.shortfall = shortfall
        self._root = root
        self._context = context
        self._reported: set[str] = set()

    @cached_property
    def debug_file(self) -> DebugFile | None:
        complete = self.binary.has_dwarf and self.binary.full_symbols is not None
        if complete or not self._context.use_debug_info:
            return None
        path = os.path.realpath(self.path) if self.route == "given" else self.path
        return find_debug_file(self.binary, path, self._root, self._context)

    @cached_property
    def _binaries(self) -> list[tuple[Binary, str]]:
        return [(self.binary, self.path), *filter(None, [self.debug_file])]

    @cached_property
    def symbol_tables(self) -> list[_core.SymbolTable]:
        """To be asked in this order."""
        tables = [binary.full_symbols for binary, _ in reversed(self._binaries)]
        return [table for table in (*tables, self.binary.exported_symbols) if table is not None]

    @cached_property
    def is_stripped(self) -> bool:
        """Whether functions may be missing from the symbol tables."""
        return not any(table.has_local_functions() for table in self.symbol_tables)

    @cached_property
    def dwarf(self) -> _core.Dwarf | None:
        if not self._context.use_debug_info:
            return None
        return next(filter(None, (binary.dwarf for binary, _ in self._binaries)), None)

    @cached_property
    def frame_tables(self) -> list[_core.FrameTable]:
        tables = [self.binary.eh_frame, *(binary.debug_frame for binary, _ in self._binaries)]
        return [table for table in tables if table is not None]

    def function_range(self, address: int) -> tuple[int, int] | None:
        """Where the code around `address` starts and ends. Stripping keeps this knowledge."""
        try:
            return next(filter(None, (t.function_at(address) for t in self.frame_tables)), None)
        except _core.CorruptError:
            return None

    @property
    def changed(self) -> bool:
        return any(binary.changed for binary, _ in self._binaries)

    def report_faults(self) -> list[str]:
        """The damage met so far. Each is also a warning, once."""
        faults = [f"{path} {fault}" for binary, path in self._binaries for fault in binary.faults]
        if self.dwarf is not None and self.dwarf.fault:
            faults.append(f"the DWARF of {self.path} is damaged: {self.dwarf.fault}")
        for fault in faults:
            if fault not in self._reported:
                self._reported.add(fault)
                self._context.warn(f"{fault}. Some names or lines may be missing.")
        return faults


def open_given(path: str, context: Context) -> ObjectFile:
    """Open a program or library that the user named."""
    try:
        with open_regular(path) as file:
            binary = context.cache.load(file)
    except OSError as error:
        raise BadFileError(
            f"cannot open {path}: {error.strerror}. Check the path; for a file in a container, "
            "`stackpeek symbolize process` finds it."
        ) from None
    except NotElfError as error:
        raise BadFileError(f"{path} {error}. Give a program, a library or a debug file.") from None
    except BadFileError as error:
        raise BadFileError(f"{path} {error}. Get an intact copy.") from None
    if binary.elf.type not in (ET_EXEC, ET_DYN):
        raise BadFileError(
            f"{path} is an object file or a core, whose code has no addresses of its own. "
            "Give the linked program or library."
        )
    return ObjectFile(path, binary, Root("/"), context, "given")
