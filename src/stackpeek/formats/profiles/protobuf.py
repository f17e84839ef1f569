"""As much of Protocol Buffers' wire format as pprof needs. Damage raises ValueError."""

import re
from collections import defaultdict

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_PACKED = re.compile(rb"[\x80-\xff]*[\x00-\x7f]")
_SMALL = [bytes([number]) for number in range(128)]


def varint(number: int) -> bytes:
    if 0 <= number < 128:
        return _SMALL[number]
    number &= 2**64 - 1
    encoded = bytearray()
    while number >= 128:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def field(tag: int, value: int | bytes) -> bytes:
    if isinstance(value, bytes):
        return varint(tag << 3 | _BYTES) + varint(len(value)) + value
    return varint(tag << 3) + varint(value) if value else b""


def message(*values: int | bytes) -> bytes:
    """Of fields that are numbered from 1."""
    return b"".join(field(tag, value) for tag, value in enumerate(values, 1))


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    number = shift = 0
    for byte in data[position : position + 10]:
        number |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            return number & 2**64 - 1, position + shift // 7
    raise ValueError("a number does not end")


def decode(encoded: bytes) -> int:
    return _read_varint(encoded, 0)[0]


def signed(number: int) -> int:
    return number - 2**64 if number >> 63 else number


class Message:
    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[bytes]] = defaultdict(list)
        position = 0
        while position < len(data):
            key, start = _read_varint(data, position)
            if key & 7 == _VARINT:
                position = _read_varint(data, start)[1]
            elif key & 7 == _BYTES:
                length, start = _read_varint(data, start)
                position = start + length
            elif key & 7 in (_FIXED32, _FIXED64):
                position = start + (4 if key & 7 == _FIXED32 else 8)
            else:
                raise ValueError("a field has no known type")
            if position > len(data):
                raise ValueError("it ends inside a field")
            self._fields[key >> 3].append(data[start:position])

    def all(self, tag: int) -> list[bytes]:
        return self._fields.get(tag, [])

    def messages(self, tag: int) -> list["Message"]:
        return [Message(data) for data in self.all(tag)]

    def number(self, tag: int) -> int:
        found = self.all(tag)
        return decode(found[-1]) if found else 0

    def varints(self, tag: int) -> list[bytes]:
        """A repeated number, packed or not. Still encoded, so that a cache can spare decoding."""
        return _PACKED.findall(b"".join(self.all(tag)))
