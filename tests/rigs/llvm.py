"""llvm-symbolizer as an oracle."""

import json
import posixpath
import random
import re

import stackpeek
from tests.rigs import toolchain


def _place(file, line, column):
    return posixpath.normpath(file) if file and file != "??" else None, line or None, column or None


def places(path, addresses, *flags):
    """For each address, (function, (file, line, column)) from the outermost call inward."""
    output = toolchain.run(
        "llvm-symbolizer",
        f"--obj={path}",
        "--output-style=JSON",
        "--no-debuginfod",
        *flags,
        input="".join(f"{address:#x}\n" for address in addresses),
    )
    return [
        [
            (
                frame["FunctionName"] or None,
                _place(frame["FileName"], frame["Line"], frame["Column"]),
            )
            for frame in reversed(json.loads(line)["Symbol"])
        ]
        for line in output.splitlines()
    ]


def our_places(found):
    chain = (found, *getattr(found, "inlined", ()))
    return [(p.name, _place(p.file, p.line, p.column)) for p in chain]


def random_code_addresses(path, count):
    text = toolchain.section(path, ".text")
    return random.Random(0).sample(range(text.sh_addr, text.sh_addr + text.sh_size), count)


def instructions(path):
    """The address of each instruction in .text."""
    listing = toolchain.run("llvm-objdump", "-d", "--no-show-raw-insn", "-j", ".text", path)
    heads = (line.partition(":")[0] for line in listing.splitlines() if line.startswith(" "))
    return [int(head, 16) for head in heads]


def disagreements(path, addresses=None, *, oracle_path=None):
    """The instructions at which stackpeek's answer is not llvm-symbolizer's."""
    addresses = addresses or instructions(oracle_path or path)
    with stackpeek.Symbolizer() as symbolizer:
        ours = map(our_places, symbolizer.elf(path).symbolize(addresses))
    theirs = places(oracle_path or path, addresses)
    assert any(chain[0][1][1] for chain in theirs), "the oracle found no line at all"
    rows = zip(addresses, map(_comparable, ours), map(_comparable, theirs), strict=True)
    return [(hex(address), a, b) for address, a, b in rows if a != b]


def untagged(name):
    """llvm-symbolizer keeps a compiler's tag, such as ".cold", on a name."""
    return name and re.sub(
        r" \(\.[\w.]+\)$|\.(cold|constprop|isra|llvm|lto_priv|part)\b.*", "", name
    )


def _comparable(chain):
    """Where there is no line, llvm-symbolizer takes a file's name from the symbol table."""
    (name, place), *inlined = chain
    return [(untagged(name), place if place[1] else None), *inlined]
