"""What the dumps of one command know of other processes. Siblings would each read the same."""

from collections.abc import Callable
from typing import Any, TypeVar

_K = TypeVar("_K")
_T = TypeVar("_T")


class Neighbors:
    def __init__(self) -> None:
        self.links: set[str] = set()
        """The pipes and sockets that were met."""
        self._askers: set[int] = set()
        self._known: dict[tuple[str, object], Any] = {}

    def begin(self, pid: int, link: str) -> None:
        """Start afresh for a second look at a process, or for a pipe that is newer than we know."""
        if pid in self._askers or link not in self.links:
            self.links, self._askers, self._known = set(), set(), {}
        self._askers.add(pid)

    def once(self, read: Callable[[_K], _T], key: _K) -> _T:
        if (read.__name__, key) not in self._known:
            self._known[read.__name__, key] = read(key)
        known: _T = self._known[read.__name__, key]
        return known
