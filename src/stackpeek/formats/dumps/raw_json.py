"""Parse a dump's JSON, but decode the values that the ranks of a job repeat only once.

Stacks, waits, modules and tensor shapes are nine tenths of a dump. The parser checks their syntax,
and leaves them *raw*: as the `bytes` of their JSON text. A raw value that has been read before is
recognized by those bytes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

from stackpeek import _core
from stackpeek.formats.dumps.json_fields import Field, check_type

_RAW_KEYS = ("frames", "waiting_on", "modules", "inputs", "outputs")
"""Every field with one of these keys must be described with `shared`."""
_MAX_CACHED_VALUES = 1024
"""For each key. Many values occur only once, such as a wait for a socket with its port."""
_MAX_CACHED_BYTES = 16 << 20


def parse_document(text: bytes, start: int) -> tuple[Any, int]:
    """Return the JSON value at `start`, with raw values in it, and the offset of its end.

    Raise ValueError if the syntax is invalid.
    """
    return _parser(_RAW_KEYS).parse(text, start)


def parse_raw(text: bytes) -> Any:
    """Return the lists and dicts of a raw value."""
    return _parser(()).parse(text, 0)[0]


@cache
def _parser(raw_keys: tuple[str, ...]) -> "_core.JsonParser":
    return _core.JsonParser(raw_keys)


class RawReader:
    """Remembers the records of the raw values that it has read.

    Ranks load their libraries at different addresses. So that they can share records, the addresses
    that are not needed are dropped, unless `keep_addresses` is set.
    """

    def __init__(self, keep_addresses: bool = False) -> None:
        self.keep_addresses = keep_addresses
        self.records: defaultdict[str, dict[bytes, object]] = defaultdict(dict)
        """For each key in the JSON, the records by their raw value."""
        self._cached_bytes: Counter[str] = Counter()

    def remember(self, key: str, text: bytes, record: object) -> None:
        records = self.records[key]
        if len(records) == _MAX_CACHED_VALUES or self._cached_bytes[key] > _MAX_CACHED_BYTES:
            records.clear()
            del self._cached_bytes[key]
        records[text] = record
        self._cached_bytes[key] += len(text)


def shared(field: Field, drops_addresses: Callable[[Any], bool] | None = None) -> Field:
    """Describe a field whose value may be raw. Reading it needs a `RawReader`.

    `drops_addresses` tells whether a record keeps none of the addresses in its JSON. If so, it also
    stands for the values that differ only in those.
    """
    key, json_type, decode = field.key, field.json_type, field.decode
    assert decode is not None

    def decode_once(value: Any, reader: RawReader) -> object:
        if type(value) is not bytes:
            return decode(check_type(value, json_type), reader)
        is_reusable = None if reader.keep_addresses else drops_addresses
        text = _core.without_hex_digits(value, "address") if is_reusable else value
        if (record := reader.records[key].get(text)) is None:
            record = decode(check_type(parse_raw(value), json_type), reader)
            if is_reusable is None or is_reusable(record):
                reader.remember(key, text, record)
        return record

    return field._replace(json_type=object, decode=decode_once)
