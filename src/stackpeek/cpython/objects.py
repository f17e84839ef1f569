"""Reading Python objects out of memory that may change, or be garbage, at any moment."""

import struct
from collections.abc import Callable

from stackpeek.cpython.layout import Layout

_LONGEST_STRING = 1 << 14
_LONGEST_BYTES = 1 << 24
_MOST_ITEMS = 1 << 20
_GENERAL_KEYS = 0  # DICT_KEYS_GENERAL: each entry starts with a hash
_IS_STRING = 1 << 28  # Py_TPFLAGS_UNICODE_SUBCLASS
_COMPACT, _ASCII = 0x20, 0x40
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


class UnreadableError(Exception):
    """The memory does not hold the object that was expected."""


class ObjectReader:
    def __init__(self, read: Callable[[int, int], bytes], layout: Layout) -> None:
        self._read = read
        self.layout = layout
        self._type_names: dict[int, bytes] = {}

    def through(self, read: Callable[[int, int], bytes]) -> "ObjectReader":
        """A reader of the same process by another way, such as a snapshot."""
        other = ObjectReader(read, self.layout)
        other._type_names = self._type_names
        return other

    def exactly(self, address: int, size: int) -> bytes:
        data = self._read(address, size)
        if len(data) != size:
            raise UnreadableError
        return data

    def number(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.exactly(address, size), "little")

    def header(self, address: int, size: int, type_name: bytes) -> bytes:
        """The first bytes of an object, which must be of the named type."""
        data = self.exactly(address, size)
        kind = word(data, self.layout.object_type)
        if kind not in self._type_names:
            name = self._read(self.number(kind + self.layout.type_name), 32)
            self._type_names[kind] = name.partition(b"\0")[0]
        if self._type_names[kind] != type_name:
            raise UnreadableError
        return data

    def string(self, address: int) -> str:
        layout = self.layout
        header = self.exactly(address, layout.str_ascii_data)
        if not self.number(word(header, layout.object_type) + layout.type_flags) & _IS_STRING:
            raise UnreadableError
        state = header[layout.str_state]
        width = state >> 2 & 7
        if width not in _ENCODINGS:
            raise UnreadableError
        if not state & _COMPACT:  # as in a subclass, the characters lie elsewhere
            start = self.number(address + layout.str_compact_data)
        else:
            start = address + (layout.str_ascii_data if state & _ASCII else layout.str_compact_data)
        length = min(word(header, layout.object_length), _LONGEST_STRING)
        try:
            return self.exactly(start, length * width).decode(_ENCODINGS[width], "surrogatepass")
        except UnicodeDecodeError:
            raise UnreadableError from None

    def byte_string(self, address: int) -> bytes:
        header = self.header(address, self.layout.bytes_data, b"bytes")
        length = min(word(header, self.layout.object_length), _LONGEST_BYTES)
        return self.exactly(address + self.layout.bytes_data, length)

    def unsigned(self, address: int) -> int:
        """An int of up to 90 bits."""
        layout = self.layout
        header = self.header(address, layout.int_digits, b"int")
        count = word(header, layout.object_length) >> layout.int_length_shift
        if count > 3:
            raise UnreadableError
        digits = struct.unpack(f"<{count}I", self.exactly(address + layout.int_digits, 4 * count))
        return sum(digit << 30 * place for place, digit in enumerate(digits))

    def items(self, dictionary: int) -> list[tuple[int, int]]:
        """The addresses of a dict's keys and values."""
        layout = self.layout
        header = self.header(dictionary, layout.dict_values + 8, b"dict")
        return self._pairs(word(header, layout.dict_keys), word(header, layout.dict_values))

    def _pairs(self, keys: int, values: int) -> list[tuple[int, int]]:
        layout = self.layout
        header = self.exactly(keys, layout.keys_indices)
        count = word(header, layout.keys_count)
        if count > _MOST_ITEMS:
            raise UnreadableError
        entry = struct.Struct("<8xQQ" if header[layout.keys_kind] == _GENERAL_KEYS else "<QQ")
        start = keys + layout.keys_indices + (1 << header[layout.keys_log_index_size])
        pairs = list(entry.iter_unpack(self.exactly(start, count * entry.size)))
        if values:  # instances of one class share their keys
            own = struct.iter_unpack("<Q", self.exactly(values + layout.values_items, 8 * count))
            pairs = [(key, value) for (key, _), (value,) in zip(pairs, own, strict=True)]
        return [(key, value) for key, value in pairs if key and value]

    def attributes(self, instance: int) -> list[tuple[int, int]]:
        """The items of the __dict__ of an instance of a plain class."""
        layout = self.layout
        slot = self.number(instance + layout.object_dict)
        if slot & 1:  # 3.12 tags a pointer to the values in the dict's place
            values = slot + 1
        elif slot:
            return self.items(slot)
        elif layout.object_inline_values is not None:
            values = instance + layout.object_inline_values
        elif layout.object_values_pointer is not None:
            values = self.number(instance + layout.object_values_pointer)
        else:
            return []
        kind = self.number(instance + layout.object_type)
        return self._pairs(self.number(kind + layout.type_shared_keys), values)

    def find(self, items: list[tuple[int, int]], name: str) -> int | None:
        """The value under an ASCII key, with one read for each key before it."""
        start = self.layout.str_ascii_data
        wanted = name.encode() + b"\0"
        for key, value in items:
            if self._read(key + start, len(wanted)) == wanted and self.string(key) == name:
                return value
        return None


def word(data: bytes, offset: int, size: int = 8) -> int:
    return int.from_bytes(data[offset : offset + size], "little")
