"""llvm-symbolizer as an oracle."""

import json
import posixpath
import random
import re

from stackpeek.symbolize.demangle import function_name
from tests.rigs import toolchain
from tests.rigs.tool import symbolize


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


def answers(path, addresses, **options):
    """stackpeek's, in the form of `places`."""
    return list(map(our_places, symbolize(path, addresses, **options)))


def random_code_addresses(path, count):
    text = toolchain.section(path, ".text")
    return random.Random(0).sample(range(text.sh_addr, text.sh_addr + text.sh_size), count)


def instructions(path):
    """The address of each instruction in .text."""
    listing = toolchain.run("llvm-objdump", "-d", "--no-show-raw-insn", "-j", ".text", path)
    heads = (line.partition(":")[0] for line in listing.splitlines() if line.startswith(" "))
    return [int(head, 16) for head in heads]


def disagreements(path, mangled=False):
    """The instructions at which stackpeek's answer is not llvm-symbolizer's.

    llvm-symbolizer leaves Rust's older names half mangled. With `mangled` it demangles nothing,
    and its names go through our own demangler.
    """
    addresses = instructions(path)
    theirs = places(path, addresses, *["--no-demangle"] * mangled)
    assert any(chain[0][1][1] for chain in theirs), "the oracle found no line at all"
    if mangled:
        theirs = [[(n and function_name(n), place) for n, place in chain] for chain in theirs]
    aliases = _aliases(path)
    return [
        (hex(address), ours, other)
        for address, ours, other in zip(addresses, answers(path, addresses), theirs, strict=True)
        if not _agree(address, ours, other, aliases)
    ]


def _aliases(path):
    """For each address in a symbol, the names of all symbols that cover it."""
    names = {}
    for name, (start, size) in toolchain.symbols(path).items():
        for address in range(start, start + size):
            names.setdefault(address, set()).add(function_name(name))
    return names


def _agree(address, ours, theirs, aliases):
    (our_name, our_place), (their_name, their_place) = ours[0], theirs[0]
    # Where there is no line, llvm-symbolizer takes a file's name from the symbol table.
    if ours[1:] != theirs[1:] or (our_place != their_place and (our_place[1] or their_place[1])):
        return False
    if our_name == untagged(their_name) or {our_name, untagged(their_name)} <= aliases.get(
        address, set()
    ):
        return True
    # It gives padding the name of a symbol without a size, however far back that lies.
    return our_name is None and address not in aliases


def untagged(name):
    """llvm-symbolizer keeps a compiler's tag, such as ".cold", on a name."""
    return name and re.sub(
        r" \(\.[\w.]+\)$|\.(cold|constprop|isra|llvm|lto_priv|part)\b.*", "", name
    )
