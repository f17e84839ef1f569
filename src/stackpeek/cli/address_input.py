"""Addresses from the arguments, or from standard input as they arrive."""

import os
import select
import sys
from collections.abc import Iterator

from stackpeek.cli import console
from stackpeek.errors import BadAddressError
from stackpeek.formats.addresses import parse_address, split_words

_BATCH_BYTES = 1 << 20


class AddressInput:
    """Yields batches. A word that is no address is reported, and the rest is still answered."""

    def __init__(self, words: list[str]) -> None:
        self._words = words
        self._rejected = False

    @property
    def exit_status(self) -> int:
        if not self._rejected:
            return console.DONE
        return console.WRONG_USAGE if self._words else console.FAILED

    def __iter__(self) -> Iterator[list[int]]:
        if self._words:
            yield list(self._parse(" ".join(self._words), None))
            return
        if os.isatty(0):
            print("Type addresses, and Ctrl-D to end.", file=sys.stderr)
        first = 1
        for text in _arrivals(0):
            lines = text.split("\n")
            yield [a for n, line in enumerate(lines, first) for a in self._parse(line, n)]
            first += len(lines) - 1

    def _parse(self, line: str, number: int | None) -> Iterator[int]:
        for word in split_words(line):
            try:
                yield parse_address(word)
            except BadAddressError as error:
                self._rejected = True
                console.error(f"line {number}: {error}" if number else str(error))


def _arrivals(descriptor: int) -> Iterator[str]:
    """All the whole lines that are there to be had, without waiting for more."""
    pending = b""
    while True:
        select.select([descriptor], [], [])
        data = os.read(descriptor, _BATCH_BYTES)
        pending += data
        if data and len(pending) < _BATCH_BYTES and select.select([descriptor], [], [], 0)[0]:
            continue
        end = pending.rfind(b"\n") + 1 if data else len(pending)
        if not end and len(pending) >= _BATCH_BYTES:  # one endless line
            end = max(pending.rfind(b" "), pending.rfind(b",")) + 1 or len(pending)
        if end:
            yield os.fsdecode(pending[:end])
            pending = pending[end:]
        if not data:
            return
