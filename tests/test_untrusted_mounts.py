"""stackpeek copes with file systems that hang, and with those that refuse even root."""

import os
import select
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.rigs import cores, needs, roots
from tests.rigs.recording import parse, samples_in, with_each_sampler
from tests.rigs.targets import PROGRAMS, Target, wait_until
from tests.rigs.terminal import Terminal
from tests.rigs.tool import AS_USER, USER, Tool, as_user, in_order, names, tool
from tests.rigs.toolchain import build, build_blocker, build_text

SHORT_TIMEOUT = ("--timeout", "0.4")
PYTHON = "/usr/bin/python3"


class FuseMount:
    """A FUSE mirror of `directory`/files at `directory`/mount, in the server's mount namespace."""

    def __init__(self, directory, stack, *owner):
        needs.root()
        needs.file("/dev/fuse", "the kernel")
        self.path = directory / "mount"
        self.path.mkdir()
        server = (PYTHON, PROGRAMS / "mirror_fuse.py", directory / "files", self.path, *owner)
        self._server = Target(("unshare", "--mount", *server))
        self._stack = stack
        stack.callback(self._server.close)
        self.enter = ("nsenter", "-t", str(self._server.pid), "--mount")

    def start(self, *command):
        """Start a `Target` that can see the mount."""
        target = self._stack.enter_context(Target((*self.enter, *command)))
        self._stack.callback(self._server.close)  # runs first, and unblocks the target
        return target

    def hang(self):
        """Make the server stop replying."""
        assert self._server.ask() == "hung"


@pytest.fixture(scope="module")
def files(module_directory):
    build_blocker(module_directory / "files/lib.so")
    build(module_directory / "files/work.so", "work.c", "-g", "-shared", "-fPIC", "-DPREFIX=real")
    return module_directory / "files"


@pytest.fixture
def mount(files, directory):
    shutil.copytree(files, directory / "files")
    with ExitStack() as stack:
        yield FuseMount(directory, stack)


def start_busy(mount):
    # Fill the page cache, or the target itself would block once the file system hangs.
    preload = f"open('{mount.path}/work.so', 'rb').read()"
    subprocess.run([*mount.enter, PYTHON, "-c", preload], check=True)
    return mount.start(PYTHON, PROGRAMS / "split.py", mount.path / "work.so")


@pytest.mark.parametrize("command", [("symbolize", "process"), ("normalize", "user")])
def test_symbolizing_gives_up_with_a_reason(mount, command):
    target = mount.start(PYTHON, PROGRAMS / "load.py", mount.path / "lib.so")
    mount.hang()
    message = tool.error(*command, "-p", target.pid, hex(target.addresses[0]), *SHORT_TIMEOUT)
    assert f"the file system of {mount.path}/lib.so did not answer within 0.4 s" in message


def test_doctor_still_lists_the_abilities(mount):
    target = mount.start(PYTHON, PROGRAMS / "load.py", mount.path / "lib.so")
    mount.hang()
    (document,) = tool.lines("doctor", target.pid, *SHORT_TIMEOUT, status=1)
    assert document["abilities"]
    assert "did not answer" in document["error"]


def test_core_gives_up_on_a_root_that_hangs(mount, start, directory):
    core = cores.from_kernel(start(*cores.allow(), "sh", "-c", "echo ready; read line"), directory)
    mount.hang()
    inside = Tool(*mount.enter)
    (document,) = inside.lines("core", core, "--root", mount.path, *SHORT_TIMEOUT, status=1)
    assert "did not answer" in document["errors"][0]["message"]


@with_each_sampler
def test_profile_is_taken_from_memory_alone(mount, sampler):
    target = start_busy(mount)
    mount.hang()
    flags = ("-d", "0.4", "-f", "folded", "-o", "-", "--sampler", sampler)
    result = tool.run("record", target.pid, *flags, *SHORT_TIMEOUT)
    assert "starts again without opening" in result.stderr
    assert samples_in(parse(result.stdout), "<module>", "three_parts", "run_heavy")


def test_hang_at_the_end_loses_only_names(mount):
    target = start_busy(mount)
    flags = ("-f", "folded", "-o", "-", "--sampler", "ptrace", *SHORT_TIMEOUT)
    # These directories are first searched for libc's debug file when the stacks get their names.
    command = Tool(*mount.enter).command("record", target.pid, *flags, "--debug-dirs", mount.path)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        assert "sampled with" in run.stderr.readline()
        end = int(target.status("voluntary_ctxt_switches")) + 20  # each stop counts as one
        wait_until(lambda: int(target.status("voluntary_ctxt_switches")) > end)
        mount.hang()
        run.terminate()
        output, messages = run.communicate(timeout=60)
    assert run.returncode == 0
    assert "the profile has only the names from symbol tables, because" in messages
    assert samples_in(parse(output), "<module>", "three_parts", "real_heavy")


def test_top_leaves_the_terminal_usable_after_a_hang_midway(mount, directory):
    target = mount.start(PYTHON, PROGRAMS / "repl.py")
    with Terminal(directory, width=200) as terminal:
        terminal.run(*tool.command("top", target.pid, "--sampler", "ptrace", *SHORT_TIMEOUT))
        terminal.wait_for("q quit")
        tty = terminal.ask("pane_tty")
        (top,) = children_of(terminal.ask("pane_pid"))
        wait_until(lambda: children_of(top))
        first_workers = set(children_of(top))
        target.ask(f"file = open('{mount.path}/work.so', 'rb'); file.read()")
        mount.hang()
        target.ask("code = libc.mmap(0, 4096, mmap.PROT_EXEC, mmap.MAP_PRIVATE, file.fileno(), 0)")
        wait_until(lambda: set(children_of(top)) - first_workers)  # sampling has restarted
        terminal.wait_for("q quit")
        terminal.press("C-c")
        assert "starts again without opening" in terminal.wait_for("status 0")
        assert " icanon" in subprocess.check_output(["stty", "-aF", tty], text=True)


def test_dump_shows_the_thread_that_waits_for_the_file_system(mount, directory):
    text = """#include <fcntl.h>
        #include <unistd.h>
        int main(int argc, char** argv) {
            int file = open(argv[1], O_RDONLY | O_DIRECT);
            static char buffer[8] __attribute__((aligned(4096)));
            write(1, "ready\\n", 6);
            return read(0, buffer, 8) + read(file, buffer, 8);
        }"""
    program = build_text(directory / "reader", text, "-D_GNU_SOURCE", "-O0", "-rdynamic")
    target = mount.start(program, mount.path / "lib.so")
    mount.hang()
    target.launcher.stdin.close()
    wait_until(lambda: Path(f"/proc/{target.pid}/syscall").read_text().startswith("0 0x3 "))
    process = tool.dump(target.pid, "--timeout", "20")
    assert process["warnings"] == []
    assert in_order(names(process["threads"][0]), "main", "read")


@pytest.mark.parametrize("command", ["dump", "record"])
def test_looking_up_a_containers_name_gives_up_with_a_reason(mount, directory, command):
    """Anyone can imitate containerd's shim, whose directory holds the container's name."""
    shutil.copy("/bin/sh", shim := directory / "containerd-shim")
    (directory / "files/bundle").mkdir()
    inner = f"cd {mount.path}/bundle; unshare --mount sh -c 'cd /; echo ready; read line'; :"
    namespace = ("unshare", "--pid", "--kill-child", "--mount-proc")
    fake_shim = mount.start(*namespace, "sh", "-c", '"$@"; :', "sh", shim, "-c", inner, "-id", "x")
    mount.hang()
    inside = Tool(
        "nsenter", "-t", fake_shim.status("PPid"), "--pid", "--mount", "env", "PATH=/none"
    )
    message = inside.run(
        command, "--container", "web", *SHORT_TIMEOUT, status=1
    ).stderr.splitlines()[-1]
    assert "within 0.4 s" in message
    assert "raise --timeout" in message


def children_of(pid):
    """Return the children of all threads of a process."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [child for path in lists for child in path.read_text().split()]


@pytest.fixture
def streaming(repl):
    """Yield a `symbolize process` that has answered one address, and the PID of its worker."""
    command = tool.command("symbolize", "process", "-p", repl.pid, "--timeout", "0.2")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as run:
        run.stdin.write(b"0\n")
        assert run.stdout.readline()
        yield run, int(*children_of(run.pid))
        run.kill()


def test_waiting_for_input_does_not_count_as_a_hang(streaming):
    run, _ = streaming
    with pytest.raises(subprocess.TimeoutExpired):
        run.wait(0.8)
    run.stdin.close()
    assert run.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_signal_ends_the_worker_too(streaming, number):
    run, worker = streaming
    with open(os.pidfd_open(worker), "rb") as handle:
        run.send_signal(number)
        assert select.select([handle], [], [], 60)[0]
    assert run.wait() == (130 if number == signal.SIGINT else -number)


def test_on_another_users_mount_both_root_and_the_owner_get_all_names(root, directory, files):
    shutil.copy(PROGRAMS / "load.py", root / "app")
    shutil.copy(files / "lib.so", root / "app")
    root.rename(directory / "files")
    with ExitStack() as stack:
        mount = FuseMount(directory, stack, str(USER))
        launcher = ("unshare", "--user", "--map-root-user", f"--root={mount.path}")
        target = mount.start(*AS_USER, *launcher, roots.PYTHON, "/app/load.py", "/app/lib.so")
        (thread,) = tool.dump(target.settle().pid)["threads"]
        assert in_order(names(thread), "call_library", "real_entry", "real_wait")
        for sampler in ("bpf", "ptrace"):
            flags = ("--idle", "-d", "0.2", "-f", "folded", "-o", "-", "--sampler", sampler)
            stacks = parse(tool.run("record", target.pid, *flags).stdout)
            assert samples_in(stacks, "call_library", "pause")
        assert tool.lines("ps", target.pid)[0]["processes"][0]["python"]
        assert "real_wait" in names(as_user().dump(target.pid)["threads"][0])
