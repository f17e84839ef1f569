import shutil

import pytest

import stackpeek
from tests.rigs import llvm, toolchain
from tests.rigs.toolchain import build


@pytest.fixture(scope="module", params=[4, 5], ids="DWARF {}".format)
def before(module_folder, request):
    flags = (f"-gdwarf-{request.param}", "-O2")
    path = build(module_folder / "before", "inlines.cpp", *flags, compiler="g++")
    return path, llvm.instructions(path)


def compress(before, folder, *flags, common="common.debug"):
    copies = [shutil.copy(before[0], folder / name) for name in ("a", "b")]
    toolchain.run("dwz", "-m", common, *flags, *copies, cwd=folder)
    return copies[0]


@pytest.mark.parametrize("form", ["relative", "absolute", "standard"])
def test_frames_are_those_from_before_dwz(before, folder, form):
    flags = {"relative": ["-r"], "absolute": ["-M", folder / "common.debug"], "standard": ["-5"]}
    after = compress(before, folder, *flags[form])
    assert after.stat().st_size < before[0].stat().st_size / 2
    assert llvm.answers(after, before[1]) == llvm.answers(*before)


def test_relative_link_starts_where_a_build_id_entry_leads(before, folder):
    (folder / "debug/usr/bin").mkdir(parents=True)
    after = compress(before, folder / "debug/usr/bin", "-r", common="../../common.debug")
    entry = folder / "debug" / toolchain.build_id_path(after)
    entry.parent.mkdir(parents=True)
    entry.symlink_to("../../usr/bin/a")
    toolchain.run("strip", "-o", folder / "stripped", after)
    options = {"debug_dirs": [folder / "debug"]}
    assert llvm.answers(folder / "stripped", before[1], **options) == llvm.answers(*before)


def test_moved_file_is_found_by_its_build_id(before, folder):
    after = compress(before, folder, "-M", "/nowhere/common")
    entry = folder / "debug" / toolchain.build_id_path(folder / "common.debug")
    entry.parent.mkdir(parents=True)
    (folder / "common.debug").rename(entry)
    assert llvm.answers(after, before[1], debug_dirs=[folder / "debug"]) == llvm.answers(*before)


@pytest.mark.parametrize("cause", ["is missing", "is from another build"])
def test_without_the_right_file_no_name_is_wrong(before, folder, cause):
    after = compress(before, folder, "-r")
    (folder / "common.debug").unlink()
    if cause != "is missing":
        (folder / "other").mkdir()
        other = build(folder / "other/program", "inlines.c", "-g", "-O2")
        compress([other], folder / "other", "-r")
        (folder / "other/common.debug").rename(folder / "common.debug")
    with pytest.warns(stackpeek.StackpeekWarning, match=f"needs a dwz file, but .*{cause}"):
        found = llvm.answers(after, before[1])
    for ours, right in zip(found, llvm.answers(*before), strict=True):
        assert ours[0][0] == right[0][0]
        assert all(name in (None, truth) for (name, _), (truth, _) in zip(ours, right, strict=True))
