"""ELF files. An input is addresses, a library or a zip file, and its debug file or package."""

from fuzz import inputs
from fuzz.targets.tables import count_names, symbolizer

GUIDES = (
    *(f"objects.elf.{name}" for name in ("headers", "binary", "compression", "dynamic", "plt")),
    *(f"objects.elf.{name}" for name in ("archive", "versions", "fingerprint", "inflate")),
    *(f"objects.debug.{name}" for name in ("debug_file", "split", "supplement")),
    "symbolize.file",
)
COMPANION = "input.dwp"
MEMBER = "lib.so"


def run(data: bytes) -> int:
    addresses, content, companion = inputs.split(data, 3)
    path = inputs.as_file(content)
    inputs.as_file(companion, COMPANION)
    with symbolizer() as owner:
        source = owner.elf(f"{path}!/{MEMBER}" if content.startswith(b"PK") else path)
        count = count_names(source, inputs.numbers(addresses))
        source.modules()
        for definition in source.symbols()[-2:]:
            source.lookup(definition.linkage_name)
        return count
