"""Addresses in libjvm, to function, file, line and inlined calls."""

import glob

from benchmarks.timing import TOOLS, compare
from tests.rigs import llvm, needs, toolchain

LIBJVM = "/usr/lib/jvm/java-17-openjdk-*/lib/server/libjvm.so"


def run(folder):
    installed = f"/usr/lib/debug/{toolchain.build_id_path(glob.glob(LIBJVM)[0])}"
    inflated = folder / "libjvm.debug"
    toolchain.run("objcopy", "--decompress-debug-sections", installed, inflated)
    addresses = folder / "addresses"
    for count in (100_000, 10):
        numbers = llvm.random_code_addresses(inflated, count)
        addresses.write_text("".join(f"{number:#x}\n" for number in numbers))
        for kind, path in (("compressed", installed), ("inflated", inflated)):
            # Without a debug folder of its own, llvm-symbolizer reads the installed file instead.
            peer = [needs.program("llvm-symbolizer"), f"--debug-file-directory={folder}"]
            commands = {
                "stackpeek symbolize elf": [TOOLS / "stackpeek", "symbolize", "elf", "-p", path],
                "llvm-symbolizer": [*peer, "--no-debuginfod", f"--obj={path}"],
            }
            compare(f"{count:,} addresses, libjvm {kind}", commands, stdin=addresses, rounds=3)
