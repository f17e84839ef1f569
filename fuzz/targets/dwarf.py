"""DWARF. An input is addresses, then the sections of a file, its supplement and a split unit."""

from contextlib import suppress

from fuzz import inputs
from stackpeek import InlinedCall, _core
from stackpeek.objects.elf.binary import DWARF_SECTIONS

GUIDES = ()


def run(data: bytes) -> int:
    asked, *parts = inputs.split(data, 1 + 3 * len(DWARF_SECTIONS))
    contents = map(inputs.guarded, parts)
    own, supplement, split = (dict(zip(DWARF_SECTIONS, contents, strict=False)) for _ in range(3))
    start, end, *addresses = inputs.numbers(asked, 2)
    dwarf = _core.Dwarf(own, start, end, supplement)
    for unit, *_ in dwarf.skeletons(addresses):
        with suppress(_core.CorruptError):
            dwarf.attach(unit, split)
    # Few addresses and many take different ways.
    found = dwarf.lookup(addresses[:2], [True], 0, InlinedCall, str)
    found += dwarf.lookup(addresses, [], 2, InlinedCall, str)
    return sum(bool(location and location[1]) for location in found)
