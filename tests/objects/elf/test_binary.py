import lzma

import pytest

import stackpeek
from tests.rigs import toolchain
from tests.rigs.tool import symbolize
from tests.rigs.toolchain import build_blocker


@pytest.fixture
def with_mini_debug_info(folder):
    """Made as Fedora makes it: the embedded table has only what the exported one lacks."""
    path = build_blocker(folder / "lib.so")
    starts = [toolchain.symbols(path)[name][0] for name in ("real_wait", "real_entry")]
    toolchain.run("objcopy", "--only-keep-debug", path, folder / "mini")
    toolchain.run("objcopy", "-S", "--keep-symbol=real_wait", folder / "mini")

    def embed(edit):
        (folder / "mini.xz").write_bytes(edit(lzma.compress((folder / "mini").read_bytes())))
        toolchain.run("objcopy", "-S", f"--add-section=.gnu_debugdata={folder}/mini.xz", path)
        return symbolize(path, starts)

    return embed


def test_mini_debug_info_names_static_functions(with_mini_debug_info):
    assert [found.name for found in with_mini_debug_info(bytes)] == ["real_wait", "real_entry"]


def test_damaged_mini_debug_info_leaves_the_exported_names(with_mini_debug_info):
    with pytest.warns(stackpeek.StackpeekWarning, match="gnu_debugdata"):
        static, exported = with_mini_debug_info(lambda data: data[:-100])
    assert (static.reason, exported.name) == ("corrupt", "real_entry")
