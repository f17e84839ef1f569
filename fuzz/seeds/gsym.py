from collections.abc import Iterator
from pathlib import Path

from fuzz import inputs
from fuzz.seeds import libraries
from tests.rigs import toolchain


def build(folder: Path, thorough: bool) -> Iterator[bytes]:
    for compiler in ("gcc", "clang")[: 1 + thorough]:
        path = libraries.library(folder / compiler, "-g", compiler=compiler)
        toolchain.run("llvm-gsymutil", "--convert", path, "--out-file", folder / "gsym")
        yield inputs.join(inputs.pack(libraries.addresses(path)), (folder / "gsym").read_bytes())
