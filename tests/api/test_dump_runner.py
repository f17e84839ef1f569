"""A dump returns in time even if the target's files or threads never respond."""

import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import stackpeek
from tests.rigs import needs
from tests.rigs.targets import PROGRAMS, wait_until
from tests.rigs.tool import in_order, names, tool
from tests.rigs.toolchain import build


@pytest.fixture
def hung(start, directory):
    """A process whose source file now lies on a file system that never answers."""
    needs.root()
    needs.file("/dev/fuse", "the kernel")
    (directory / "app").mkdir()
    shutil.copy(PROGRAMS / "callbacks.py", directory / "app")
    target = start("unshare", "--mount", sys.executable, directory / "app/callbacks.py").settle()
    inside = ("nsenter", "-t", str(target.pid), "--mount")
    start(*inside, sys.executable, PROGRAMS / "hung_fuse.py", directory / "app")
    return target


def test_file_system_that_hangs_costs_the_files_and_not_the_dump(hung, repl):
    (document,) = tool.lines("dump", hung.pid, repl.pid, "--timeout", "8")
    late, other = document["processes"]
    assert "dumped without its files" in late["warnings"][0]
    assert in_order(names(late["threads"][0]), "<module>", "park", "read")
    assert other["warnings"] == []


def test_library_returns_too(hung):
    (process,) = stackpeek.dump(hung.pid, timeout=8).processes
    assert "dumped without its files" in process.warnings[0]


def test_time_that_is_too_short_for_anything(repl):
    assert "raise --timeout" in tool.error("dump", repl.pid, "--timeout", "0.0001")
    with pytest.raises(stackpeek.TimedOutError):
        stackpeek.dump(repl.pid, timeout=0.0001)


@pytest.fixture(params=["freezer", "cgroup2"])
def freeze(request):
    needs.root()
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    tops = [m[1] for m in mounts if request.param in (m[2], *m[3].split(","))]
    if not tops and request.param == "freezer":  # a machine with version 2 alone
        tops = [m[1] for m in mounts if m[2] == "cgroup2"]
    (path := Path(tops[0], f"stackpeek-test-{uuid.uuid4()}")).mkdir()
    is_old = (path / "freezer.state").exists()
    switch, state = ("freezer.state",) * 2 if is_old else ("cgroup.freeze", "cgroup.events")

    def freeze(target):
        (path / "cgroup.procs").write_text(str(target.pid))
        (path / switch).write_text("FROZEN" if is_old else "1")
        wait_until(lambda: ("FROZEN" if is_old else "frozen 1") in (path / state).read_text())
        frozen.append(target)

    frozen = []
    yield freeze
    (path / switch).write_text("THAWED" if is_old else "0")
    for target in frozen:
        target.close()
    path.rmdir()


@pytest.mark.parametrize("mode", ["sleep", "spin"])
def test_frozen_cgroup_is_read_without_ptrace(start, freeze, directory, mode):
    target = start(build(directory / "a", "stacks.c", "-O2"), mode)
    freeze(target)
    for flags in ((), ("--stop",)):
        traced = [needs.program("strace"), "-f", "-etrace=ptrace", "-o", directory / "calls"]
        result = subprocess.run(
            [*traced, *tool.command("dump", target.pid, *flags)], capture_output=True, text=True
        )
        assert "frozen cgroup" in result.stderr
        assert in_order(result.stdout.split(), "outer", "middle", "innermost")
        assert "ptrace(" not in (directory / "calls").read_text()
        assert "is in a frozen cgroup" in result.stdout.splitlines()[0]
