"""A running CPython: its interpreters, their threads, and the GIL."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from stackpeek.cpython.objects import ObjectReader, UnreadableError
from stackpeek.objects.object_file import ObjectFile

_MOST_THREADS = 1 << 17


class ThreadState(NamedTuple):
    address: int
    ident: int
    """What threading.get_ident() returns."""
    ns_tid: int
    """The thread's id as the process saw it, in its own PID namespace."""
    gil: int
    """The address of its interpreter's GIL."""
    is_main: bool
    """Whether it is of the main interpreter."""


class Runtime:
    def __init__(self, objects: ObjectReader, address: int, file: ObjectFile) -> None:
        self.objects = objects
        self.layout = objects.layout
        self.file = file
        self._address = address

    def _list(self, head: int, link: int) -> Iterator[int]:
        seen: set[int] = set()
        with suppress(UnreadableError):  # a thread may exit under us
            item = self.objects.number(head)
            while item and item not in seen and len(seen) < _MOST_THREADS:
                seen.add(item)
                yield item
                item = self.objects.number(item + link)

    def interpreters(self) -> list[int]:
        head = self._address + self.layout.runtime_interpreters
        return list(self._list(head, self.layout.interpreter_next))

    def thread_states(self) -> list[ThreadState]:
        layout, number = self.layout, self.objects.number
        states = []
        interpreters = self.interpreters()
        for interpreter in interpreters:
            for state in self._list(interpreter + layout.interpreter_threads, layout.thread_next):
                with suppress(UnreadableError):
                    ident, tid = (
                        number(state + layout.thread_ident),
                        number(state + layout.thread_native_id),
                    )
                    is_main = interpreter == interpreters[-1]
                    states.append(ThreadState(state, ident, tid, self._gil(interpreter), is_main))
        return states

    def _gil(self, interpreter: int) -> int:
        if self.layout.interpreter_gil is not None:
            return self.objects.number(interpreter + self.layout.interpreter_gil)
        return self._address + (self.layout.runtime_gil or 0)

    def gil_span(self, state: ThreadState) -> tuple[int, int]:
        return state.gil, max(self.layout.gil_locked, self.layout.gil_holder) + 8

    def holds_gil(self, state: ThreadState, objects: ObjectReader) -> bool:
        with suppress(UnreadableError):
            if objects.number(state.gil + self.layout.gil_locked, 4) == 1:
                return objects.number(state.gil + self.layout.gil_holder) == state.address
        return False

    def thread_names(self) -> dict[int, str]:
        """By `ident`, from the main interpreter's threading._active."""
        objects = self.objects
        names = {}
        for ident, thread in self._active_threads():
            with suppress(UnreadableError):
                if name := objects.find(objects.attributes(thread), "_name"):
                    names[objects.unsigned(ident)] = objects.string(name)
        return names

    def _active_threads(self) -> list[tuple[int, int]]:
        layout, objects = self.layout, self.objects
        with suppress(UnreadableError):
            for main in self.interpreters()[-1:]:
                modules = objects.items(objects.number(main + layout.interpreter_modules))
                if threading := objects.find(modules, "threading"):
                    members = objects.items(objects.number(threading + layout.module_dict))
                    return objects.items(objects.find(members, "_active") or 0)
        return []
