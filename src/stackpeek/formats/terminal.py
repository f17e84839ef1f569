"""Text that is safe for a terminal, and colour."""

import os
from typing import TextIO


def printable(text: str) -> str:
    """Spell out control characters, invisible ones and bytes that are not UTF-8."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else _spell(character) for character in text
    )


def _spell(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # how Python carries an undecodable byte
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def wants_color(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


class Palette:
    """Each method also makes its text printable."""

    def __init__(self, color: bool) -> None:
        self._color = color

    def _paint(self, code: str, text: str) -> str:
        text = printable(text)
        return f"\x1b[{code}m{text}\x1b[0m" if self._color and text else text

    def heading(self, text: str) -> str:
        return self._paint("1", text)

    def python(self, text: str) -> str:
        return self._paint("1;32", text)

    def native(self, text: str) -> str:
        return self._paint("36", text)

    def faint(self, text: str) -> str:
        return self._paint("2", text)

    def alert(self, text: str) -> str:
        return self._paint("33", text)
