"""Format Python values in another process as an abbreviated `repr`, only by reading its memory."""

import struct
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING

from stackpeek.runtimes.cpython import dicts
from stackpeek.runtimes.cpython.objects import TYPE, ObjectReader, Type, UnreadableError

if TYPE_CHECKING:
    from stackpeek.runtimes.cpython.heap import Heap

_MAX_TEXT_LENGTH = 200
_MAX_ELEMENTS = 20
_MAX_OBJECTS = 100
_MAX_DEPTH = 4
_BRACKETS = {
    "list": ("[", "]"),
    "tuple": ("(", ")"),
    "dict": ("{", "}"),
    "set": ("{", "}"),
    "frozenset": ("frozenset({", "})"),
}
_SCALARS = ("NoneType", "bool", "int", "long", "float", "complex", "str", "unicode", "bytes")


def describe(objects: ObjectReader, address: int) -> str:
    """Return an abbreviated `repr` of a built-in value, or the type and attributes of any other."""
    return _ValueFormatter(objects).value(address, ())


def is_scalar(objects: ObjectReader, address: int) -> bool:
    """Return whether the object is a built-in scalar, which is immutable and has no members."""
    kind = objects.type_of(address)
    return kind.is_built_in and kind.name in _SCALARS


class _ValueFormatter:
    """Formats one value recursively, within a limit on the total number of objects read."""

    def __init__(self, objects: ObjectReader) -> None:
        self._objects = objects
        self._budget = _MAX_OBJECTS
        self._heap: Heap | None = None
        self._is_in_instance = False

    def value(self, address: int, containers: tuple[int, ...]) -> str:
        """Format an object.

        `containers` holds the enclosing objects' addresses, to detect cycles.
        """
        self._budget -= 1
        objects = self._objects
        try:
            kind = objects.type_of(address)
            if is_scalar(objects, address):
                return self._scalar(address, kind.name)
            if kind.is_built_in and kind.name in _BRACKETS:
                return self._container(address, kind.name, containers)
            if kind.flags & TYPE:
                return f"<class '{objects.type_at(address).name}'>"
            return self._instance(address, kind, containers)
        except UnreadableError:
            return "<unreadable>"
        except OverflowError:
            pass
        return f"<{kind.name or 'object'} at {address:#x}>"

    def _instance(self, address: int, kind: Type, containers: tuple[int, ...]) -> str:
        """Format an array's shape, or an object's attributes, but not those of its attributes."""
        from stackpeek.runtimes.cpython.arrays import read_array
        from stackpeek.runtimes.cpython.heap import Heap

        heap = self._heap = self._heap or Heap(self._objects)
        if array := read_array(heap, address):
            fields = (
                f"{key}={value}" for key, value in array._asdict().items() if value is not None
            )
            return f"<{kind.name} {' '.join(fields)}>"
        parts: list[str] = []
        if not (self._is_in_instance or kind.is_built_in):
            self._is_in_instance = True
            for name, value in heap.attributes(address).items():
                if (
                    len(parts) == _MAX_ELEMENTS
                    or self._budget <= 0
                    or len(containers) == _MAX_DEPTH
                ):
                    parts.append("...")
                    break
                parts.append(
                    f"{name[:_MAX_TEXT_LENGTH]}={self.value(value, (*containers, address))}"
                )
            self._is_in_instance = False
        return f"<{kind.name or 'object'} at {address:#x}{': ' if parts else ''}{', '.join(parts)}>"

    def _scalar(self, address: int, kind: str) -> str:
        objects = self._objects
        if kind == "NoneType":
            return "None"
        if kind in ("bool", "int", "long"):
            number = objects.integer(address)
            return repr(bool(number) if kind == "bool" else number)
        if kind in ("float", "complex"):
            count = 1 if kind == "float" else 2
            data = objects.read_exactly(address + objects.layout.object_size, 8 * count)
            parts = struct.unpack(f"<{count}d", data)
            return repr(parts[0] if kind == "float" else complex(*parts))
        is_python_2 = objects.layout.str_state is None
        if kind == "bytes" or (kind == "str" and is_python_2):
            text = repr(objects.byte_string(address, _MAX_TEXT_LENGTH))
            text = text.removeprefix("b") if is_python_2 else text
        else:
            text = ("u" if is_python_2 else "") + repr(objects.string(address, _MAX_TEXT_LENGTH))
        length = objects.first_member(address)  # ob_size, or the length of a str
        return text + "..." if length > _MAX_TEXT_LENGTH else text

    def _container(self, address: int, kind: str, containers: tuple[int, ...]) -> str:
        opening, closing = _BRACKETS[kind]
        if address in containers:
            return f"{opening}...{closing}"
        parts: list[str] = []
        for entry in islice(self._entries(address, kind), _MAX_ELEMENTS + 1):
            if len(parts) == _MAX_ELEMENTS or self._budget <= 0 or len(containers) == _MAX_DEPTH:
                return opening + ", ".join([*parts, "..."]) + closing
            parts.append(": ".join(self.value(item, (*containers, address)) for item in entry))
        # Only so many slots of a table are searched, and most may be those of deleted items.
        if len(parts) < self._length(address, kind):
            parts.append("...")
        if not parts and kind in ("set", "frozenset"):
            return f"{kind}()"
        if kind == "tuple" and len(parts) == 1:
            return f"({parts[0]},)"
        return opening + ", ".join(parts) + closing

    def _length(self, address: int, kind: str) -> int:
        layout = self._objects.layout
        offset = {"dict": layout.dict_length, "list": 0, "tuple": 0}.get(kind, layout.set_mask - 8)
        return self._objects.read_number(address + offset) if offset else 0

    def _entries(self, address: int, kind: str) -> Iterable[tuple[int, ...]]:
        if kind == "dict":
            return dicts.items(self._objects, address)
        if kind in ("list", "tuple"):
            return zip(self._objects.elements(address, _MAX_ELEMENTS + 1))
        return zip(dicts.members(self._objects, address))
