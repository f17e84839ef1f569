"""Addresses as people type and paste them."""

import re

from stackpeek.errors import BadAddressError

_ADDRESS = re.compile(r"(?:0[xX])?0*([0-9a-fA-F]{1,16}):?")
_PLAIN = re.compile(r"[0-9a-fA-FxX \n]*")
_LONGEST_QUOTE = 40


def split_words(line: str) -> list[str]:
    return line.replace("\ufeff", " ").replace(",", " ").split()


def parse_plain(text: str) -> list[int] | None:
    """All addresses at once, from text such as a program writes. None if it takes more care."""
    try:
        numbers = [int(word, 16) for word in text.split()] if _PLAIN.fullmatch(text) else None
    except ValueError:
        return None
    return None if numbers and max(numbers) >> 64 else numbers


def parse_address(word: str) -> int:
    match = _ADDRESS.fullmatch(word)
    if match is None:
        quote = word if len(word) <= _LONGEST_QUOTE else word[:_LONGEST_QUOTE] + "..."
        raise BadAddressError(
            f"'{quote}' is not an address. Give up to 16 hexadecimal digits, with or without 0x."
        )
    return int(match[1], 16)
