"""Building the fixtures."""

import os
import subprocess

from elftools.elf.elffile import ELFFile

from tests.rigs import needs
from tests.rigs.targets import PROGRAMS


def run(name, *arguments, **options):
    result = subprocess.run(
        [needs.program(name), *arguments], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def build(output, source, *flags, compiler="gcc"):
    """`source` is a file in tests/programs, or an absolute path."""
    output.parent.mkdir(parents=True, exist_ok=True)
    run(compiler, PROGRAMS / source, *flags, "-o", output, cwd=output.parent)
    return output


def build_text(output, text, *flags, compiler="gcc", suffix=".c"):
    output.with_suffix(suffix).write_text(text)
    return build(output, output.with_suffix(suffix), *flags, compiler=compiler)


def build_blocker(output, prefix="real", *flags):
    """The library of blocker.c. With another prefix it is a decoy, of the same layout."""
    return build(output, "blocker.c", "-g", "-shared", "-fPIC", f"-DPREFIX={prefix}", *flags)


def split_debug_file(binary, debug_file, link=False):
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", binary, debug_file)
    run("objcopy", "--strip-all", *[f"--add-gnu-debuglink={debug_file}"] * link, binary)
    return debug_file


def build_id(path):
    return run("readelf", "-n", path).partition("Build ID: ")[2].split()[0]


def build_id_path(path):
    digits = build_id(path)
    return f".build-id/{digits[:2]}/{digits[2:]}.debug"


def symbols(path):
    """From name to (address, size), as pyelftools reads them."""
    with open(path, "rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        return {s.name: (s["st_value"], s["st_size"]) for s in table.iter_symbols()}


def section(path, name):
    with open(path, "rb") as file:
        return ELFFile(file).get_section_by_name(name).header


def linker(name):
    """The flags that make gcc or clang use a linker."""
    return f"-fuse-ld={name}", f"-B{os.path.dirname(needs.program(f'ld.{name}'))}"
