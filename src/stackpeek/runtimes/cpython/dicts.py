"""Read Python dicts, sets and instance attributes from another process's memory."""

import struct
from collections.abc import Iterator
from itertools import chain, islice

from stackpeek.runtimes.cpython.objects import DICT, MAX_ITEMS, ObjectReader, UnreadableError, word

Items = Iterator[tuple[int, int]]
"""Pairs of the address of a key and the address of its value."""

_GENERAL_KEYS = 0  # DICT_KEYS_GENERAL: each entry starts with a hash
_VALUE_ENTRY = struct.Struct("<Q")
_HASHED_ENTRY, _PLAIN_ENTRY = struct.Struct("<8xQQ"), struct.Struct("<QQ")
_ENTRIES_PER_READ = 256
_last_positions: dict[str, int] = {}


def _entries(
    objects: ObjectReader, start: int, count: int, entry: struct.Struct
) -> Iterator[tuple[int, ...]]:
    """Yield a table's entries, read in batches: most callers need only the first few of many."""
    for first in range(0, min(count, MAX_ITEMS), _ENTRIES_PER_READ):
        size = min(count - first, _ENTRIES_PER_READ) * entry.size
        yield from entry.iter_unpack(objects.read_exactly(start + first * entry.size, size))


def items(objects: ObjectReader, dictionary: int) -> Items:
    """Return the addresses of a dict's keys and values."""
    layout = objects.layout
    header = objects.header(dictionary, layout.dict_keys + 16, DICT)
    keys = word(header, layout.dict_keys)
    if layout.dict_values is not None:
        return _items_from_keys(objects, keys, word(header, layout.dict_values))
    count = word(header, layout.dict_mask or 0) + 1
    return ((key, value) for key, value in _entries(objects, keys, count, _HASHED_ENTRY) if value)


def _items_from_keys(objects: ObjectReader, keys: int, values: int) -> Items:
    """Yield the items of a keys object.

    A nonzero `values` is the value array of a split table, where instances of a class share keys.
    """
    layout = objects.layout
    header = objects.read_exactly(keys, layout.keys_indices)
    if layout.keys_kind is None:
        slots = word(header, layout.keys_size)
        entry = _HASHED_ENTRY
        index_size = slots * (1 if slots < 1 << 8 else 2 if slots < 1 << 16 else 4)
    else:
        entry = _HASHED_ENTRY if header[layout.keys_kind] == _GENERAL_KEYS else _PLAIN_ENTRY
        index_size = 1 << header[layout.keys_size]
    start, count = keys + layout.keys_indices + index_size, word(header, layout.keys_count)
    pairs = _entries(objects, start, count, entry)
    if values:
        rows = _entries(objects, values + layout.values_items, count, _VALUE_ENTRY)
        pairs = ((key, value) for (key, _), (value,) in zip(pairs, rows, strict=False))
    yield from ((key, value) for key, value in pairs if key and value)


def members(objects: ObjectReader, collection: int) -> Iterator[int]:
    """Yield the addresses of the members of a set or frozenset."""
    layout = objects.layout
    table, mask = (
        objects.read_number(collection + offset) for offset in (layout.set_table, layout.set_mask)
    )
    for entry in _entries(objects, table, mask + 1, _PLAIN_ENTRY):
        key = entry[layout.set_entry_key // 8]
        if key and not _is_deleted(objects, key):
            yield key


def _is_deleted(objects: ObjectReader, key: int) -> bool:
    name = objects.type_of(key).name
    if name == "str" and objects.layout.str_state is None:
        return objects.name(key) == "<dummy key>"
    return name == "<dummy key> type"


def attribute(objects: ObjectReader, instance: int, name: str) -> int:
    """Return the address of an attribute in the __dict__ of an instance or a module.

    Raise UnreadableError if there is no such attribute.
    """
    return find(objects, attributes(objects, instance), name)


def attributes(objects: ObjectReader, instance: int) -> Items:
    """Return the addresses of the names and values in the __dict__ of an instance or a module."""
    layout, kind = objects.layout, objects.type_of(instance)
    if layout.object_dict is None or not kind.flags & layout.flag_managed_dict:
        offset = objects.read_number(kind.address + layout.type_dict_offset, signed=True)
        return items(objects, objects.read_number(instance + offset)) if offset > 0 else iter(())
    slot = objects.read_number(instance + layout.object_dict)
    if slot & 1:  # 3.12 stores a tagged pointer to the values instead of a dict
        values = slot + 1
    elif slot:
        return items(objects, slot)
    elif kind.flags & layout.flag_inline_values:
        values = instance + objects.read_number(kind.address + layout.type_size)
    elif layout.object_values_pointer is not None:
        values = objects.read_number(instance + layout.object_values_pointer)
    else:
        return iter(())
    return _items_from_keys(
        objects, objects.read_number(kind.address + (layout.type_shared_keys or 0)), values
    )


def find(objects: ObjectReader, pairs: Items, name: str) -> int:
    """Return the address of the value for an ASCII key, or raise UnreadableError.

    This is a linear search, with one read for each key. It starts where the name was last found,
    since the ranks of a job have their thousands of modules in the same order.
    """
    start = objects.layout.str_ascii_data
    wanted = name.encode() + b"\0"
    numbered = enumerate(pairs)
    earlier = list(islice(numbered, _last_positions.get(name, 0)))
    for position, (key, value) in chain(numbered, earlier):
        if objects.read(key + start, len(wanted)) == wanted and objects.name(key) == name:
            _last_positions[name] = position
            return value
    raise UnreadableError
