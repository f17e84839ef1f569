"""The arguments that the public functions share: their checks, symbol options and callbacks."""

import operator
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from stackpeek.errors import BadAddressError, BadFileError, StackpeekWarning
from stackpeek.linux.namespaces import PROCFS
from stackpeek.objects.cache import BinaryCache
from stackpeek.objects.context import SymbolContext

PathName = str | bytes | os.PathLike[str]
DEFAULT_TIMEOUT = 30.0
_MAX_STUCK_SECONDS = 1e6


def warn(message: str) -> None:
    """Issue a StackpeekWarning."""
    import warnings

    from stackpeek.formats.terminal import printable

    warnings.warn(printable(message), StackpeekWarning, stacklevel=1)


def ignore(message: str) -> None:
    """Drop a message."""


class Listener(NamedTuple):
    """The callbacks that receive messages while a long operation runs."""

    warning: Callable[[str], None] = warn
    note: Callable[[str], None] = ignore
    progress: Callable[[str], None] = ignore
    """Receives a status line that replaces the previous one. An empty line clears it."""


class SymbolOptions(NamedTuple):
    """Where to find a target's files and their debug information.

    Unlike the `SymbolContext` that is made from it, it can be sent to a worker process.
    """

    debug_dirs: tuple[str, ...] = ()
    debug_info: bool = True
    download: bool = True
    procfs: str = PROCFS
    library_dirs: tuple[str, ...] = ()
    library_roots: tuple[str, ...] = ()
    use_files: bool = True
    """If false, read everything from the target's memory, because a file system has hung."""
    system_lines: bool = True
    """If false, skip the C library's DWARF, which takes a third of a small dump to decompress."""

    def from_memory_only(self) -> "SymbolOptions":
        return SymbolOptions(debug_info=False, procfs=self.procfs, use_files=False)

    def make_context(self, on_warning: Callable[[str], None] = ignore) -> SymbolContext:
        """Raises BadFileError if one of the directories does not exist."""
        context = make_context(
            BinaryCache(), self.debug_dirs, self.debug_info, self.download, self.procfs, on_warning
        )._replace(use_files=self.use_files, use_system_lines=self.system_lines)
        if not (self.library_dirs or self.library_roots):
            return context
        from stackpeek.objects.locations import LibraryDirectories

        directories = checked_directories(self.library_dirs, "the libraries")
        roots = checked_directories(self.library_roots, "the libraries")
        return context._replace(libraries=LibraryDirectories(directories, roots))


def make_symbol_options(
    debug_dirs: Iterable[PathName],
    debug_info: bool,
    download: bool,
    library_dirs: Iterable[PathName],
    library_roots: Iterable[PathName],
    procfs: PathName = PROCFS,
) -> SymbolOptions:
    """Return the options for a public function's arguments, with absolute paths."""
    return SymbolOptions(
        absolute_paths(debug_dirs),
        debug_info,
        download,
        absolute_path(procfs),
        absolute_paths(library_dirs),
        absolute_paths(library_roots),
    )


def make_context(
    cache: BinaryCache,
    debug_dirs: Iterable[PathName],
    debug_info: bool,
    download: bool,
    procfs: PathName,
    on_warning: Callable[[str], None] | None = None,
) -> SymbolContext:
    debuginfod = None
    if debug_info and os.environ.get("DEBUGINFOD_URLS", "").strip():
        from stackpeek.objects.debug.debuginfod import Debuginfod

        debuginfod = Debuginfod(os.environ, download)
    return SymbolContext(
        cache,
        on_warning or warn,
        debug_dirs=checked_directories(debug_dirs, "debug files"),
        use_debug_info=debug_info,
        debuginfod=debuginfod,
        procfs=checked_procfs(procfs),
        use_lines=debug_info,
    )


def absolute_path(path: PathName) -> str:
    """Return a path that means the same in a worker process, which has its own descriptors."""
    absolute = os.path.abspath(os.fsdecode(path))
    for prefix in ("/proc/self/fd/", "/dev/fd/"):
        if absolute.startswith(prefix):
            return f"{os.path.realpath(prefix)}/{absolute.removeprefix(prefix)}"
    return absolute


def absolute_paths(paths: Iterable[PathName] | PathName) -> tuple[str, ...]:
    """Accept one path or several."""
    if isinstance(paths, str | bytes | os.PathLike):
        return (absolute_path(paths),)
    return tuple(map(absolute_path, paths))


def checked_directories(paths: Iterable[PathName] | PathName, content: str) -> tuple[str, ...]:
    """Return absolute paths. `content` says, for the error message, what they should hold."""
    directories = absolute_paths(paths)
    for directory in directories:
        if not os.path.isdir(directory):
            raise BadFileError(f"{directory} is not a directory. Name one that holds {content}.")
    return directories


def checked_procfs(procfs: PathName) -> str:
    path = absolute_path(procfs)
    if not os.path.islink(f"{path}/self"):
        remedy = (
            "Mount it."
            if path == PROCFS
            else "Name the directory where the host's /proc is mounted."
        )
        raise BadFileError(f"{path} is not a proc file system. {remedy}")
    return path


def checked_stuck_seconds(name: str, seconds: float) -> float:
    """Check the argument `name`: how long a target must be stuck before a watcher reports it."""
    with suppress(TypeError):
        if 0 < seconds < _MAX_STUCK_SECONDS:
            return float(seconds)
    raise ValueError(
        f"{name} must be a positive number of seconds, below a million, not {seconds!r}"
    )


def checked_timeout(timeout: float | None) -> float:
    """Return the time-out in seconds, with infinity for None."""
    if timeout is not None and not timeout > 0:
        raise ValueError("timeout must be more than 0, or None for no limit")
    return float("inf") if timeout is None else timeout


def checked_pid(pid: int) -> int:
    try:
        return operator.index(pid)
    except TypeError:
        raise TypeError(f"a PID must be an integer, not {pid!r}") from None


def checked_addresses(addresses: Iterable[int]) -> list[int]:
    try:
        numbers = list(map(operator.index, addresses))
    except TypeError as error:
        raise BadAddressError(f"addresses must be a list of integers: {error}.") from None
    if numbers and (min(numbers) < 0 or max(numbers) >> 64):
        wrong = next(number for number in numbers if number < 0 or number >> 64)
        raise BadAddressError(f"{wrong:#x} is not an address. Give one from 0 to 2**64 - 1.")
    return numbers
