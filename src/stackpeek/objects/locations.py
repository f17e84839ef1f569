"""Paths at which to look for binaries and debug files, and indexes of the user's directories.

`FileLocation` is one candidate path. `LibraryDirectories` finds the user's copies of libraries by
file name, and `index_by_build_id` indexes ELF files by build ID.
"""

import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from stackpeek.errors import BadFileError
from stackpeek.linux.root import Root, open_regular
from stackpeek.objects.elf.binary import map_file
from stackpeek.objects.elf.headers import MAGIC, Elf

_MAX_LIBRARY_DIRECTORIES = 200_000
_MAX_INDEXED_ENTRIES = 10_000


class FileLocation(NamedTuple):
    """A path to be opened under a root directory.

    The path is resolved inside the root, so a name supplied by a target cannot escape it.
    """

    root: Root
    path: str
    prefix: str = ""
    """The root's own path, if it is a directory on the host. It is used only for display."""

    def __str__(self) -> str:
        return self.prefix + self.path

    def sibling(self, name: str) -> "FileLocation":
        """Return the location of `name`, relative to this file's directory."""
        return self._replace(path=posixpath.join(posixpath.dirname(self.path), name))


class LibraryDirectories:
    """Host directories in which the user keeps copies of a target's libraries.

    `directories` are searched directly, and `trees` with all their subdirectories.
    """

    def __init__(self, directories: Sequence[str], trees: Sequence[str]) -> None:
        self._directories = directories
        self._trees = trees

    @cached_property
    def _directories_by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for tree in self._trees:
            for directory, _, names in islice(os.walk(tree), _MAX_LIBRARY_DIRECTORIES):
                for name in names:
                    found.setdefault(name, []).append(directory)
        return found

    def candidates(self, path: str) -> Iterator[FileLocation]:
        """Yield the candidate files that have the same base name as `path`."""
        name = posixpath.basename(path)
        yield from (
            FileLocation(Root("/"), f"{directory}/{name}") for directory in self._directories
        )
        for directory in self._directories_by_name.get(name, ()):
            yield FileLocation(Root("/"), f"{directory}/{name}")


def index_by_build_id(directories: Iterable[str]) -> dict[str | None, list[str]]:
    """Map each build ID to the paths of the ELF files under these directories that have it."""
    found: dict[str | None, list[str]] = {}
    for directory in directories:
        for path in islice(_walk_breadth_first(directory), _MAX_INDEXED_ENTRIES):
            with suppress(OSError, BadFileError), open_regular(path) as file:
                if os.pread(file.fd, len(MAGIC), 0) == MAGIC:
                    content = memoryview(map_file(file, os.fstat(file.fd).st_size))
                    found.setdefault(Elf.from_buffer(content).build_id, []).append(path)
    return found


def _walk_breadth_first(top: str) -> Iterator[str]:
    """Yield the paths under `top`, shallowest first, without following symlinks."""
    directories = [top]
    for directory in directories:
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    directories.append(entry.path)
                yield entry.path
