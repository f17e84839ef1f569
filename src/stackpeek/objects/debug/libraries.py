"""Folders in which the user keeps copies of a target's libraries."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from functools import cached_property

from stackpeek.linux.root import Root
from stackpeek.objects.debug.search import Place

_MOST_FOLDERS = 200_000


class Libraries:
    def __init__(self, folders: Sequence[str], trees: Sequence[str]) -> None:
        """`trees` are searched with all their subfolders."""
        self._folders = folders
        self._trees = trees

    @cached_property
    def _folders_by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for tree in self._trees:
            for (folder, _, names), _ in zip(os.walk(tree), range(_MOST_FOLDERS), strict=False):
                for name in names:
                    found.setdefault(name, []).append(folder)
        return found

    def places(self, path: str) -> Iterator[Place]:
        """The files with the name that this path ends in."""
        name = posixpath.basename(path)
        yield from (Place(Root("/"), f"{folder}/{name}") for folder in self._folders)
        for folder in self._folders_by_name.get(name, ()):
            yield Place(Root("/"), f"{folder}/{name}")
