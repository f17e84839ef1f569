"""Tests that a core file gives the stacks that the live process had."""

import bz2
import gc
import gzip
import json
import lzma
import os
import random
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import lz4.frame
import pytest
import zstandard

import stackpeek
from tests.rigs import cores, needs, pythons, roots
from tests.rigs.targets import OWN_PIDS, PROGRAMS, Target, in_namespaces
from tests.rigs.tool import in_order, names, python_frames, tool
from tests.rigs.toolchain import build, build_blocker, build_id


def stacks(process):
    """Return the user-space frames of each thread, keyed by its ID in its own namespace."""
    return {
        thread["ns_tid"]: [
            (frame["name"], frame["file"], frame["line"], frame.get("address"))
            for frame in thread["frames"]
            if frame["kind"] != "kernel"
        ]
        for thread in process["threads"]
    }


@pytest.mark.parametrize("mask", ["0x33", "0x03"])
@pytest.mark.parametrize("writer", ["kernel", "gcore"])
@pytest.mark.parametrize("name", ["debian", "pyenv-3.9"])
def test_core_has_the_live_stacks(start, directory, name, writer, mask):
    needs.root()
    python = cores.not_pid_1(pythons.find(name), PROGRAMS / "callbacks.py")
    target = start(*cores.allow(), "unshare", *OWN_PIDS, *python).settle()
    Path(f"/proc/{target.pid}/coredump_filter").write_text(mask)
    live = tool.dump(target.pid)
    process = tool.core(
        (cores.from_kernel if writer == "kernel" else cores.from_gcore)(target, directory)
    )
    assert stacks(process) == stacks(live)
    assert (process["python"], process["ns_pid"]) == (live["python"], live["ns_pid"])
    assert [t["name"] for t in process["threads"]] == [t["name"] for t in live["threads"]]
    assert all(thread["truncated"] is None for thread in process["threads"])
    assert (process["crash"] or {}).get("signal") == ("SIGABRT" if writer == "kernel" else None)
    expected = [True] if mask == "0x03" else []  # that filter leaves out the ELF headers
    assert ["no build ID" in warning for warning in process["warnings"]] == expected


@pytest.fixture(scope="module")
def crasher(module_directory):
    return build(module_directory / "crash", "crash.c", "-g", "-O2", "-pthread")


def crash(start, directory, program, mode):
    return cores.from_kernel(start(*cores.allow(), program, mode), directory, None)


@pytest.mark.parametrize(
    ("mode", "signal", "address", "calls"),
    [
        ("write", "SIGSEGV", "0x1234", ["worker", "culprit"]),
        ("call", "SIGSEGV", "0x0", ["worker", "culprit"]),
        ("abort", "SIGABRT", None, ["worker", "culprit", "abort"]),
        ("handled", "SIGABRT", None, ["worker", "culprit", "on_fault", "abort"]),
    ],
)
def test_crashed_thread_comes_first(start, directory, crasher, mode, signal, address, calls):
    core = crash(start, directory, crasher, mode)
    process = tool.core(core)
    crashed, main = process["threads"]
    assert process["crash"].items() >= {"signal": signal, "address": address}.items()
    assert process["crash"]["tid"] == crashed["tid"] == main["waiting_on"]["owner_tid"]
    assert in_order(names(crashed), *calls)
    assert (crashed["truncated"], process["command"]) == (None, [str(crasher), mode])
    finding = tool.run("core", core).stdout.split("\n\n")[1]
    assert finding.startswith(f"Thread {crashed['tid']} got {signal}")


def test_overflowed_stack_is_unwound_to_its_start(start, directory, crasher):
    crashed = tool.core(crash(start, directory, crasher, "overflow"))["threads"][0]
    assert names(crashed).count("overflow") > 1000
    assert in_order(names(crashed), "worker", "culprit", "overflow")


def test_core_of_many_gigabytes_is_not_read_whole(start, directory, crasher):
    core = crash(start, directory, crasher, "large")
    assert core.stat().st_size > 8 << 30

    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = bytes_read()
    (process,) = stackpeek.dump_core(core).processes
    assert bytes_read() - before < 16 << 20
    assert process.threads[0].frames[-1].name == "culprit"


@pytest.fixture(scope="module")
def python_core(module_directory):
    command = [*cores.allow(), pythons.find("debian"), PROGRAMS / "callbacks.py"]
    with Target(command, cwd=module_directory) as target:
        return cores.from_kernel(target.settle(), module_directory), json.loads(target.ready_text)


@pytest.mark.parametrize(
    "compress",
    [
        lambda data: gzip.compress(data, 1),
        zstandard.compress,
        lambda data: lzma.compress(data, preset=0),
        lz4.frame.compress,
        lambda data: bz2.compress(data, 1),
    ],
    ids=["gzip", "zstd", "xz", "lz4", "bzip2"],
)
def test_compressed_core_gives_the_same_stacks(directory, python_core, compress):
    core, _ = python_core
    # systemd writes two streams when it runs short of room for the uncompressed core.
    content = core.read_bytes()
    packed = compress(content[:100_000]) + compress(content[100_000:])
    (directory / "packed").write_bytes(packed)
    assert stacks(tool.core(directory / "packed")) == stacks(tool.core(core))
    (directory / "packed").write_bytes(packed[: len(packed) // 2])
    assert "is cut short" in tool.run("core", directory / "packed").stderr
    assert "Set TMPDIR" in tool.error(
        "core", directory / "packed", env={"TMPDIR": directory / "none"}
    )


@pytest.mark.parametrize("compress", [lz4.frame.compress, bz2.compress], ids=["lz4", "bzip2"])
def test_damaged_compression_is_reported(directory, compress):
    (directory / "packed").write_bytes(compress(b"\x7fELF" * 100)[:4] + b"\xff" * 100)
    assert "is damaged" in tool.error("core", directory / "packed")


@pytest.mark.parametrize("how", ["shebang", "argument", "link", "PATH", "loader"])
def test_program_may_be_given_as_it_was_run(start, directory, how):
    python = Path(shutil.copy(pythons.find("debian"), directory / "engine"))
    source = "import os\ndef job(): os.write(1, b'ready\\n'); os.read(0, 1)\njob()\n"
    (directory / "plain.py").write_text(source)
    (directory / "tool").write_text(f"#!{python}\n{source}")
    (directory / "tool").chmod(0o755)
    (directory / "bin").mkdir()
    (directory / "bin/link").symlink_to("../engine")
    loader = next(Path("/").glob("lib*/ld-linux-*"))
    command, given = {
        "shebang": (["./tool"], "tool"),
        "argument": (["./engine", "plain.py"], "plain.py"),
        "link": (["bin/link", "plain.py"], "bin/link"),
        "PATH": (["link", "plain.py"], "link"),
        "loader": ([loader, "./engine", "plain.py"], "moved"),
    }[how]
    env = os.environ | {"PATH": f"{directory}/bin:/usr/bin"}
    target = start(*cores.allow(), *command, env=env | {"PYTHONHOME": "/usr"})
    core = cores.from_kernel(target.settle(), directory)
    if how == "loader":
        python.rename(directory / "moved")
    ((process,),) = (
        d["processes"] for d in tool.lines("core", core, given, cwd=directory, env=env)
    )
    assert in_order(names(process["threads"][0]), "Py_RunMain", "job", "read")
    assert process["warnings"] == []
    assert "is not the program" in tool.error("core", core, "/etc/passwd")


@pytest.mark.parametrize("percent", [10, 50, 99])
def test_core_that_is_cut_short_says_so_and_shows_what_survives(directory, python_core, percent):
    core, _ = python_core
    shutil.copy(core, directory / "cut")
    os.truncate(directory / "cut", core.stat().st_size * percent // 100)
    process, whole = tool.core(directory / "cut"), stacks(tool.core(core))
    assert "is cut short" in process["warnings"][0]
    for thread, (tid, frames) in zip(process["threads"], stacks(process).items(), strict=True):
        assert frames[-1] == whole[tid][-1]
        assert {f for f in frames if f[0] not in (None, "<missing frames>")} <= set(whole[tid])
        assert frames == whole[tid] or "not in the core file" in thread["truncated"]


def test_root_without_any_of_the_binaries_gets_a_warning(directory, crasher, start):
    core = crash(start, directory, crasher, "write")
    (empty := directory / "empty").mkdir()
    (warning,) = tool.core(core, "--root", empty)["warnings"]
    assert "is under --root" in warning
    assert tool.core(core, "--root", "/")["warnings"] == []
    assert "--root" not in str(tool.core(core, "--root", "/", "--no-native")["warnings"])


def test_damage_anywhere_gives_an_answer_or_a_clear_error(directory, python_core):
    content, rng = python_core[0].read_bytes(), random.Random(0)
    shutil.copy(python_core[0], directory / "damaged")
    answers = 0
    with open(directory / "damaged", "r+b", buffering=0) as file:
        for _ in range(60):
            offsets = [rng.randrange(1 << rng.choice((7, 12, 15, 22))) for _ in range(6)]
            for offset in offsets:
                os.pwrite(file.fileno(), rng.randbytes(1), offset)
            with suppress(stackpeek.StackpeekError):
                answers += bool(
                    stackpeek.dump_core(directory / "damaged", debug_info=False, locals=True)
                )
            for offset in offsets:
                os.pwrite(file.fileno(), content[offset : offset + 1], offset)
    assert answers > 20


class TestFromAContainer:
    """A core file from a container, whose files are missing or different on the host."""

    @pytest.fixture
    def library(self, directory, root):
        """Build a library in the container, and a different one at the same path on the host."""
        build_blocker(directory / "lib.so", "decoy")
        return build_blocker(root / directory.relative_to("/") / "lib.so")

    @pytest.fixture
    def core(self, start, directory, root, library):
        needs.root()
        shutil.copy(PROGRAMS / "load.py", root / "app")
        script = f"{roots.enter(root)} cd /tmp; {roots.PYTHON} /app/load.py {directory}/lib.so; :"
        target = start(*cores.allow(), *in_namespaces(script, "--pid", "--kill-child")).settle()
        return cores.from_kernel(target, root / "tmp")

    def test_hosts_file_is_refused_and_named_as_missing(self, core, directory, library):
        result = tool.run("core", core)
        assert "decoy" not in result.stdout
        missing = result.stdout.partition("\nMissing files\n")[2]
        assert f"{directory}/lib.so is from another build" in missing
        assert f"supply the file with build ID {build_id(library)} through --root" in missing
        assert f"{roots.PYTHON} is not here" in missing
        assert "--root" in result.stderr

    def test_wrong_root_gets_the_advice_to_check_it(self, core, root):
        warning = tool.run("core", core, "--root", root / "app").stderr
        assert "Check that --root is the top directory of the exact image" in warning

    def test_directory_given_as_the_executable_gets_the_advice_to_use_root(self, core, root):
        assert "Give a file tree with --root" in tool.error("core", core, root, status=2)

    def test_dump_is_not_saved_over_its_core(self, core, directory):
        (directory / "link").symlink_to(core)
        assert "would replace" in tool.error("core", core, "-o", directory / "link", status=2)
        assert core.read_bytes()[:4] == b"\x7fELF"

    def test_dump_is_saved_and_opens_again(self, core, root, directory):
        assert not tool.run("core", core, "--root", root, "-o", directory / "crash.json").stdout
        assert "real_wait" in tool.run("report", directory / "crash.json").stdout

    def test_python_frames_need_no_file(self, core):
        (thread,) = tool.core(core, "--no-debug-syms")["threads"]
        assert [frame[:2] for frame in python_frames(thread)] == [
            ["<module>", "/app/load.py"],
            ["call_library", "/app/load.py"],
        ]

    @pytest.mark.parametrize("flag", ["--root", "--lib-search-root"])
    def test_containers_files_give_the_whole_stack(self, core, root, flag):
        process = tool.core(core, flag, root)
        (thread,) = process["threads"]
        assert in_order(names(thread), "<module>", "call_library", "real_entry", "real_wait")
        assert (thread["truncated"], process["warnings"]) == (None, [])
        sources = [frame["source"] for frame in thread["frames"] if frame["kind"] == "python"]
        assert sources[-1] == ("library.real_entry()" if flag == "--root" else None)

    def test_program_may_be_given_by_a_link_inside_the_root(self, core, root):
        (root / "app/python").symlink_to(roots.PYTHON)
        for given in (root / "app/python", "/app/python"):
            assert "Py_RunMain" in names(tool.core(core, given, "--root", root)["threads"][0])

    def test_executable_and_directories_may_be_named(self, core, root, library):
        directories = f"{library.parent}:{next(root.rglob('_ctypes.*')).parent}"
        process = tool.core(core, pythons.find("debian"), "--lib-search-path", directories)
        assert in_order(names(process["threads"][0]), "Py_RunMain", "call_library", "real_wait")
        assert f"Give {roots.PYTHON} with build ID" in tool.error("core", core, "/bin/sh")


def test_file_without_a_build_id_is_checked_by_its_layout(start, directory):
    library = build_blocker(directory / "lib.so", "real", "-Wl,--build-id=none")
    target = start(*cores.allow(), sys.executable, PROGRAMS / "load.py", library).settle()
    core = cores.from_kernel(target, directory)
    result = tool.run("core", core)
    assert ("real_wait" in result.stdout, "no build ID" in result.stderr) == (True, True)
    build_blocker(library, "fake", "-Wl,--build-id=none")
    assert "fake" not in tool.run("core", core).stdout


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("missing", "cannot open"),
        ("/", "cannot open"),
        ("/etc/passwd", "is not a core file"),
        ("/bin/sh", "is a program or a library"),
    ],
)
def test_file_that_is_not_a_core_is_refused(path, message):
    assert message in tool.error("core", path)


def test_gcore_that_is_cut_short_has_lost_its_threads(start, directory):
    core = cores.from_gcore(start("sh", "-c", "echo ready; read line").settle(), directory)
    subprocess.run(["truncate", "-s", str(core.stat().st_size // 2), core], check=True)
    assert "is cut short" in tool.error("core", core)


@pytest.mark.parametrize(
    ("mode", "address", "last"),
    [("write", "0x1234", "culprit"), ("call", "0x0", "culprit"), ("overflow", None, "overflow")],
)
def test_fault_under_faulthandler_keeps_its_address_and_its_stack(
    start, directory, mode, address, last
):
    flags = ("-O2", "-shared", "-fPIC", "-Dstatic=", "-Dmain=unused")
    script = f"""if True:
        import ctypes
        library = ctypes.CDLL({str(build(directory / "lib.so", "crash.c", *flags))!r})
        ctypes.c_char_p.in_dll(library, "mode").value = b"{mode}"
        def run(): library.worker()
        print("ready", flush=True)
        run()
    """
    target = start(*cores.allow(), sys.executable, "-X", "faulthandler", "-c", script)
    process = tool.core(cores.from_kernel(target, directory, None))
    (thread,) = process["threads"]
    assert in_order(names(thread), "<module>", "run", "worker", last, "raise")
    assert ("raised it again" in process["crash"]["detail"], thread["truncated"]) == (True, None)
    assert process["crash"]["address"] == (address or process["crash"]["address"]) is not None


def test_no_descriptor_stays_open(python_core):
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    stackpeek.dump_core(python_core[0])
    assert len(os.listdir("/proc/self/fd")) <= before
