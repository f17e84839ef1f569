"""Addresses get their names after their process has exited, and its container is gone."""

import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import stackpeek
from tests.rigs import needs, roots, toolchain
from tests.rigs.targets import OWN_PIDS, PROGRAMS, in_namespaces, wait_until
from tests.rigs.tool import as_user
from tests.rigs.toolchain import build_blocker


@pytest.fixture
def symbolizer():
    needs.root()
    with stackpeek.Symbolizer() as symbolizer:
        yield symbolizer


@pytest.fixture
def brief(folder):
    return toolchain.build(folder / "brief", "brief.c", "-g", "-no-pie"), build_blocker(
        folder / "lib.so"
    )


@pytest.fixture
def shell(start):
    """It runs what it is asked to. Watching it covers nothing but the test's own processes."""
    return start("sh", "-c", 'echo ready; while read -r line; do eval "$line"; echo done; done')


def run(shell, command):
    """The PID and the numbers that a command reports. It is gone by the time this returns."""
    numbers = [int(word, 16) for word in shell.ask(command).split()[1:]]
    pid = shell.writer
    while shell.read_line() != "done":
        pass
    assert not os.path.exists(f"/proc/{pid}")
    return pid, numbers


def names(source, addresses):
    return [found.name for found in source.symbolize(addresses)]


@pytest.mark.parametrize("layers", ["plain", "overlayfs"])
def test_container_that_is_gone_with_its_files(symbolizer, shell, folder, root, brief, layers):
    for path in brief:
        inside = Path(shutil.copy(path, root / "app"))
        toolchain.split_debug_file(inside, root / "usr/lib/debug" / toolchain.build_id_path(path))
        path.unlink()
    (folder / "top").mkdir()
    overlay = (
        "mount -t tmpfs x top; mkdir top/u top/w top/m; "
        f"mount -t overlay x -o lowerdir={root},upperdir=top/u,workdir=top/w top/m; "
    )
    enter = overlay + roots.enter(folder / "top/m") if layers == "overlayfs" else roots.enter(root)
    with symbolizer.watch(shell.pid):
        command = f"unshare --mount --pid --fork sh -ec '{enter} exec /app/brief /app/lib.so'"
        pid, (work, entry, _) = run(shell, command)
    shutil.rmtree(root)
    found = symbolizer.process(pid).symbolize([work, entry])
    assert [(each.name, each.module) for each in found] == [
        ("brief_work", "/app/brief"),
        ("real_entry", "/app/lib.so"),
    ]
    assert found[0].file.endswith("brief.c")
    with pytest.raises(stackpeek.NoSuchProcessError):
        stackpeek.Symbolizer().process(pid)


def test_time_tells_the_programs_before_and_after_an_exec_apart(symbolizer, shell, folder, brief):
    later = toolchain.build(folder / "later", "brief.c", "-no-pie", "-Dbrief_work=later_work")
    symbolizer.watch(shell.pid)
    pid, (work, entry, moment) = run(shell, f"{brief[0]} {brief[1]} {later} none")
    assert names(symbolizer.process(pid, at=moment), [work, entry]) == ["brief_work", "real_entry"]
    assert names(symbolizer.process(pid), [work]) == ["later_work"]


def test_forked_child_has_its_parents_files(symbolizer, servant):
    address = int(servant.ask("address(libc, 'getpid')"))
    symbolizer.watch(servant.pid)
    child = int(servant.ask("os.waitpid(os.fork() or os._exit(0), 0)[0]"))
    assert names(symbolizer.process(child), [address]) == ["getpid"]


def test_library_that_a_living_process_has_unloaded(symbolizer, servant, brief):
    symbolizer.watch(servant.pid)
    address = int(servant.ask(f"address(library := ctypes.CDLL({str(brief[1])!r}), 'real_entry')"))
    servant.ask("_ctypes.dlclose(library._handle)")
    assert names(symbolizer.process(servant.pid), [address]) == ["real_entry"]


def test_generated_code_of_a_container_that_is_gone(symbolizer, shell, root):
    shutil.copy(PROGRAMS / "jit.py", root / "app")
    symbolizer.watch(shell.pid)
    inside = f"{roots.enter(root)} exec {roots.PYTHON} /app/jit.py"
    address = int(shell.ask(f"unshare --mount --pid --fork sh -ec '{inside}'").split()[1], 16)
    os.kill(pid := shell.writer, 9)
    assert shell.read_line() == "done"
    assert names(symbolizer.process(pid), [address]) == ["real_generated code"]


@pytest.fixture
def cgroup():
    needs.root()
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    first = (m[1] for m in mounts if m[2] == "cgroup" and "perf_event" in m[3])
    top = next(first, None) or next(m[1] for m in mounts if m[2] == "cgroup2")
    (path := Path(top, f"stackpeek-test-{uuid.uuid4()}")).mkdir()
    yield path
    wait_until(lambda: not (path / "cgroup.procs").read_text())
    path.rmdir()


def test_cgroup(cgroup, symbolizer, shell, brief):
    symbolizer.watch(cgroup=cgroup)
    command = f"{brief[0]} {brief[1]}"
    pid, numbers = run(shell, f"sh -c 'echo $$ > {cgroup}/cgroup.procs; exec {command}'")
    assert names(symbolizer.process(pid), numbers[:2]) == ["brief_work", "real_entry"]
    with pytest.raises(stackpeek.NoSuchProcessError):
        symbolizer.process(run(shell, command)[0])


WATCH_AND_RUN = """if True:
    import os, subprocess, sys, stackpeek
    symbolizer = stackpeek.Symbolizer()
    symbolizer.watch(*[os.getpid()] * (sys.argv[1] == "own"))
    child = subprocess.Popen(sys.argv[2:], stdout=subprocess.PIPE)
    addresses = [int(word, 16) for word in child.communicate()[0].split()[1:3]]
    print(*(found.name for found in symbolizer.process(child.pid).symbolize(addresses)))
"""


def test_all_processes_of_a_pid_namespace(brief):
    needs.root()
    command = [*in_namespaces('exec "$@"', *OWN_PIDS), "sh", sys.executable, "-c", WATCH_AND_RUN]
    assert subprocess.check_output([*command, "all", *brief]) == b"brief_work real_entry\n"


def test_user_may_watch_their_own_processes_and_no_others(brief):
    command = [*as_user().launcher, sys.executable, "-c", WATCH_AND_RUN]
    level = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    own = subprocess.run([*command, "own", *brief], capture_output=True, text=True)
    assert own.stdout == "brief_work real_entry\n" if level <= 2 else "CAP_PERFMON" in own.stderr
    if level > 0:
        refused = subprocess.run(
            ["unshare", *OWN_PIDS, *command, "all", *brief], capture_output=True, text=True
        )
        assert "PermissionDeniedError: cannot watch all processes" in refused.stderr
