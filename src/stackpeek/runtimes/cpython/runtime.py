"""Read the state of CPython in another process (the "target").

This covers its interpreters, thread states and thread names, the GIL, the garbage collector's
state, and the imported modules.
"""

from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

from stackpeek import _core
from stackpeek.objects.object_file import ObjectFile
from stackpeek.runtimes.cpython import dicts
from stackpeek.runtimes.cpython.objects import ObjectReader, UnreadableError, read_linked_list

_MAX_THREADS = 1 << 17
_THREADS_PER_CACHE = 64
MAX_INTERPRETERS = 1 << 12
_CONDITION_AND_MUTEX_SIZE = 88


class ThreadState(NamedTuple):
    """A PyThreadState in the target, which ties a thread to an interpreter."""

    address: int
    ident: int
    """The pthread_t that threading.get_ident() returns."""
    ns_tid: int | None
    """The thread's ID in the process's own PID namespace. CPython records it from 3.11 on."""
    gil: int | None
    """The address of its interpreter's GIL. None if there is none, or it cannot be found."""
    collecting: int | None
    """The address of the flag that is set while its interpreter collects garbage."""
    is_main: bool
    """Whether it belongs to the main interpreter."""


class Runtime:
    """The CPython runtime of one process, from which interpreters and thread states are read."""

    def __init__(
        self,
        objects: ObjectReader,
        address: int,
        file: ObjectFile,
        find_symbol: Callable[[bytes], int | None],
    ) -> None:
        """`address` is that of _PyRuntime, or before 3.7 that of the list of interpreters.

        `find_symbol` returns the runtime address of a symbol of `file`.
        """
        self.objects = objects
        self.layout = objects.layout
        self.file = file
        self._address = address
        self._find_symbol = find_symbol
        # Before 3.7, this variable is the only visible sign of who holds the GIL.
        self._current_thread_pointer = (
            find_symbol(b"_PyThreadState_Current") if self.layout.gil_locked is None else None
        )

    def with_reader(self, objects: ObjectReader) -> "Runtime":
        """Return the same runtime read through `objects`, such as its copy in a forked child."""
        return Runtime(objects, self._address, self.file, self._find_symbol)

    def preload_types(self) -> None:
        """Cache the types that a code object uses, so it can be decoded after the process exits."""
        for name in (b"PyCode_Type", b"PyUnicode_Type", b"PyBytes_Type", b"PyString_Type"):
            with suppress(UnreadableError):
                self.objects.type_at(self._find_symbol(name) or 0)

    @property
    def exposes_gil(self) -> bool:
        """Return whether the holder of the GIL can be determined."""
        return self.layout.gil_locked is not None or self._current_thread_pointer is not None

    @property
    def interpreter_list(self) -> int:
        """The address of the pointer to the newest interpreter."""
        return self._address + self.layout.runtime_interpreters

    def interpreters(self) -> list[int]:
        """Return the addresses of all interpreter states. The main interpreter is last."""
        head = self.interpreter_list
        return read_linked_list(self.objects, head, self.layout.interpreter_next, MAX_INTERPRETERS)

    def main_interpreter(self) -> int:
        """Return the main interpreter's address, or 0 if there is none, as after exit or exec."""
        return next(reversed(self.interpreters()), 0)

    def thread_states(self) -> list[ThreadState]:
        """Return the thread states of all interpreters."""
        layout, number = self.layout, self.objects.read_number
        states = []
        interpreters, remaining = self.interpreters(), _MAX_THREADS
        for interpreter in interpreters:
            gc = self.gc_state(interpreter)
            collecting = None if gc is None else gc + (layout.gc_collecting or 0)
            head = interpreter + layout.interpreter_threads
            for state in read_linked_list(self.objects, head, layout.thread_next, remaining):
                remaining -= 1
                with suppress(UnreadableError):
                    ident = number(state + layout.thread_ident)
                    tid = layout.thread_native_id and number(state + layout.thread_native_id)
                    gil, is_main = self._gil(interpreter), interpreter == interpreters[-1]
                    states.append(ThreadState(state, ident, tid, gil, collecting, is_main))
        return states

    def gc_state(self, interpreter: int) -> int | None:
        """Return the address of the garbage collector's state, or None before 3.7."""
        if self.layout.interpreter_gc is not None:
            return interpreter + self.layout.interpreter_gc
        return None if self.layout.runtime_gc is None else self._address + self.layout.runtime_gc

    def _gil(self, interpreter: int) -> int | None:
        layout, number = self.layout, self.objects.read_number
        if layout.interpreter_gil is None:
            return (
                self._address + layout.runtime_gil
                if layout.runtime_gil
                else self._current_thread_pointer
            )
        gil = number(interpreter + layout.interpreter_gil)
        return gil if layout.gil_enabled is None or number(gil + layout.gil_enabled, 4) else None

    def status_ranges(self, state: ThreadState) -> list[tuple[int, int]]:
        """Return the memory ranges that `is_unchanged`, `holds_gil` and `is_collecting` read."""
        size = max(self.layout.gil_locked or 0, self.layout.gil_holder) + 8
        ident = state.address + self.layout.thread_ident
        spans = (ident, 8), (state.gil, size), (state.collecting, 4)
        return [(address, count) for address, count in spans if address and 0 < address < 2**64]

    def is_unchanged(self, state: ThreadState, objects: ObjectReader) -> bool:
        """Return whether the thread state still belongs to the same thread.

        A new state has the creating thread's ident until the new thread starts, and a freed state
        is soon reused.
        """
        ident = objects.read(state.address + self.layout.thread_ident, 8)
        return int.from_bytes(ident, "little") == state.ident

    def holds_gil(self, state: ThreadState, objects: ObjectReader) -> bool:
        """Return whether the thread holds its GIL, according to the memory that `objects` reads."""
        locked = self.layout.gil_locked
        with suppress(UnreadableError):
            if state.gil and (locked is None or objects.read_number(state.gil + locked, 4) == 1):
                return objects.read_number(state.gil + self.layout.gil_holder) == state.address
        return False

    def is_gil_futex(self, state: ThreadState, futex: int) -> bool:
        """Return whether a thread blocked on this futex is waiting for the state's GIL."""
        start = self.layout.gil_condition
        return bool(
            state.gil and start and 0 <= futex - state.gil - start < _CONDITION_AND_MUTEX_SIZE
        )

    def is_collecting(self, state: ThreadState, objects: ObjectReader) -> bool | None:
        """Return whether any thread of the state's interpreter is collecting garbage, if known."""
        with suppress(UnreadableError):
            return (
                None if state.collecting is None else bool(objects.read_number(state.collecting, 4))
            )
        return None

    def may_handle_exception(self, state: int) -> bool:
        """Return False if a quick check shows that a thread is not handling an exception."""
        layout, number = self.layout, self.objects.read_number
        with suppress(UnreadableError):
            if layout.thread_exception_stack is not None:
                item = number(state + layout.thread_exception_stack)
                value = number(item + (layout.exception_stack_value or 0))
                is_set = value != 0 and self.objects.type_of(value).name != "NoneType"
                return is_set or number(item + (layout.exception_stack_previous or 0)) != 0
        return False

    def module(self, interpreter: int, name: str) -> int:
        """Return the address of a module in sys.modules, or raise UnreadableError."""
        modules = self.objects.read_number(interpreter + self.layout.interpreter_modules)
        return dicts.find(self.objects, dicts.items(self.objects, modules), name)

    def has_imported(self, name: str) -> bool:
        """Return whether the main interpreter has imported this module."""
        with suppress(UnreadableError):
            return bool(self.module(self.main_interpreter(), name))
        return False

    def thread_attribute(self, thread: int, name: str) -> int:
        """Return the address of a private attribute of a threading.Thread, such as `_name`."""
        return _thread_attribute(self.objects, thread, name)

    def active_threads(self) -> dict[int, int]:
        """Return the address of each threading.Thread of the main interpreter, by `ident`."""
        objects = self.objects
        threads = {}
        with suppress(UnreadableError):
            threading = self.module(self.main_interpreter(), "threading")
            active = dicts.attribute(objects, threading, "_active")
            # Read the dict twice, since its table is reallocated as threads start and exit.
            items = {*_readable_items(objects, active), *_readable_items(objects, active)}
            for ident, thread in items:
                with suppress(UnreadableError, OverflowError):
                    threads[objects.integer(ident)] = thread
        return threads

    def thread_names(self) -> dict[int, str]:
        """Return the name of each threading.Thread of the main interpreter, by `ident`."""
        memory = _core.PageCache(self.objects.read)
        objects, names = self.objects.with_memory(memory.read), {}
        by_address = sorted(self.active_threads().items(), key=itemgetter(1))
        for number, (ident, thread) in enumerate(by_address):
            if number % _THREADS_PER_CACHE == 0:  # the target runs on, and reuses memory
                memory.clear()
            with suppress(UnreadableError):
                names[ident] = objects.name(_thread_attribute(objects, thread, "name"))
        return names


def _thread_attribute(objects: ObjectReader, thread: int, name: str) -> int:
    prefix = "_Thread__" if objects.layout.str_state is None else "_"
    return dicts.attribute(objects, thread, prefix + name)


def _readable_items(objects: ObjectReader, dictionary: int) -> dicts.Items:
    """Yield a dict's items up to the first failed read."""
    with suppress(UnreadableError):
        yield from dicts.items(objects, dictionary)
