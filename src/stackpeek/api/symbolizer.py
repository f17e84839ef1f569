"""Addresses to names, for programs."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Self

from stackpeek.api.options import PathName, checked_addresses, make_context
from stackpeek.errors import StackpeekError
from stackpeek.model import Miss, Symbol
from stackpeek.objects.object_file import open_given
from stackpeek.symbolize.file import symbolize_elf

_Lookup = Callable[[list[int]], list[Symbol | Miss]]


class Source:
    """Something that has addresses, such as a process or a file. A `Symbolizer` makes these."""

    def __init__(self, lock: "threading.RLock", lookup: _Lookup) -> None:
        self._lock = lock
        self._lookup: _Lookup | None = lookup

    def symbolize(self, addresses: Iterable[int]) -> list[Symbol | Miss]:
        """One answer for each address, in their order. A batch costs far less than single calls."""
        numbers = checked_addresses(addresses)
        with self._lock:
            if self._lookup is None:
                raise _closed()
            return self._lookup(numbers)

    def close(self) -> None:
        """Let go of the files now, instead of when this object is collected."""
        with self._lock:
            self._lookup = None


class Symbolizer:
    """Holds parsed files for all of its sources. It may be shared between threads.

    `debug_dirs` are searched for debug files after the target's own root. Without `debug_info`,
    names come from the binaries' symbol tables alone. `on_warning` takes the messages that would
    otherwise be a `StackpeekWarning`.
    """

    def __init__(
        self,
        *,
        debug_dirs: Iterable[PathName] = (),
        debug_info: bool = True,
        on_warning: Callable[[str], None] | None = None,
    ) -> None:
        self._context = make_context(debug_dirs, debug_info, on_warning)
        self._lock = threading.RLock()
        self._sources: weakref.WeakSet[Source] = weakref.WeakSet()
        self._closed = False

    def process(self, pid: int) -> Source:
        """The runtime addresses of a process. They keep their names after it has exited."""
        from stackpeek.linux.process import LiveProcess
        from stackpeek.symbolize.process import FollowedProcess

        return self._add(lambda: FollowedProcess(LiveProcess(pid), self._context).symbolize)

    def elf(self, path: PathName) -> Source:
        """The virtual addresses of a program, library or debug file, as `nm` prints them."""

        def open_file() -> _Lookup:
            file = open_given(os.fspath(path), self._context)
            return lambda addresses: symbolize_elf(file, addresses)

        return self._add(open_file)

    def _add(self, open_source: Callable[[], _Lookup]) -> Source:
        with self._lock:
            if self._closed:
                raise _closed()
            source = Source(self._lock, open_source())
            self._sources.add(source)
            return source

    def close(self) -> None:
        """Close every source, and drop the caches."""
        with self._lock:
            self._closed = True
            for source in self._sources:
                source.close()
            self._context.cache.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _closed() -> StackpeekError:
    return StackpeekError("this symbolizer or source is closed. Use it inside its `with` block.")
