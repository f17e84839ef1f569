"""Go's table of functions. An input is addresses, and a program."""

from fuzz import inputs
from fuzz.targets.tables import count_names, symbolizer

GUIDES = ("objects.tables.go", "objects.tables.reader")


def run(data: bytes) -> int:
    addresses, content = inputs.split(data, 2)
    with symbolizer() as owner:
        source = owner.elf(inputs.as_file(content))
        count = count_names(source, inputs.numbers(addresses))
        source.symbols()
        return count
