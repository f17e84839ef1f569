import os
import sys

import pytest

import stackpeek
from tests.rigs import needs, toolchain
from tests.rigs.targets import OWN_PIDS, PROGRAMS, in_namespaces, load
from tests.rigs.tool import Tool, as_container_root, as_user, names, tool
from tests.rigs.toolchain import build_blocker


def missing_features(runner):
    return {a["name"] for a in runner.lines("doctor")[0]["abilities"] if not a["available"]}


def test_features_follow_the_permissions():
    needs.root()
    assert missing_features(tool) <= {"debuginfod", "host-pids"}
    assert missing_features(as_container_root()) - missing_features(tool) == {"map-files"}
    assert missing_features(as_user()) >= {"all-processes", "map-files", "kernel-addresses"}
    assert "no   use the host's PIDs: " in Tool("unshare", *OWN_PIDS).run("doctor").stdout


@pytest.fixture
def libraries(repl, directory):
    for name in ("whole", "split", "stripped", "deleted"):
        path = build_blocker(directory / f"{name}.so", name)
        if name == "split":
            toolchain.split_debug_file(path, directory / "split.debug", link=True)
        if name == "stripped":
            toolchain.run("strip", path)
        address = load(repl, path, f"{name}_entry")
    path.unlink()
    return address


@pytest.mark.usefixtures("libraries")
def test_each_module_has_its_route_identity_symbols_and_advice(repl, directory):
    def modules(runner):
        found = {m["path"]: m for m in runner.lines("doctor", repl.pid)[0]["modules"]}
        return [
            found[f"{directory}/{name}.so"] for name in ("whole", "split", "stripped", "deleted")
        ]

    whole, split, stripped, deleted = modules(as_container_root())
    assert (whole["route"], whole["identity"], whole["has_lines"], whole["advice"]) == (
        "root",
        "inode",
        True,
        None,
    )
    assert (split["symbols"], split["debug_files"]) == ("full", [f"{directory}/split.debug"])
    assert (stripped["symbols"], "install its debug file" in stripped["advice"]) == (
        "exported",
        True,
    )
    assert (deleted["route"], "as root" in deleted["advice"]) == ("memory", True)
    assert {module["route"] for module in modules(tool)} == {"map_files"}


def test_verbose_commands_describe_the_modules_that_answered(repl, directory, libraries):
    needs.root()
    text = tool.run("symbolize", "process", "-v", "-p", repl.pid, hex(libraries)).stderr
    assert text.startswith(f"{directory}/deleted.so\n  opened      through /proc/PID/map_files\n")
    assert "whole.so" not in text
    assert "libc.so.6\n  opened" in tool.run("dump", "-v", repl.pid).stderr


def test_missing_process_still_shows_the_features():
    result = tool.run("doctor", 2**22 + 1, status=1)
    assert "read this user's processes" in result.stdout
    assert "there is no process" in result.stderr


def test_hosts_procfs_from_inside_a_container(start, directory):
    needs.root()
    target = start(
        sys.executable, PROGRAMS / "load.py", build_blocker(directory / "lib.so")
    ).settle()
    (directory / "host").mkdir()
    script = f'mount --rbind /proc {directory}/host; exec unshare --pid --fork --mount-proc "$@"'
    inside = Tool(*in_namespaces(script), "sh")
    message = inside.error("symbolize", "process", "-p", target.pid, "0")
    assert "--procfs" in message
    assert "bpf_get_ns_current_pid_tgid" in message
    flags = ("--procfs", directory / "host")
    assert inside.symbolize(target.pid, target.addresses, *flags)[0]["name"] == "real_wait"
    assert "call_library" in names(inside.dump(target.pid, *flags)["threads"][0])
    assert "not a proc file system" in inside.error("dump", target.pid, "--procfs", directory)


def test_the_library_returns_what_the_command_prints(repl):
    report = stackpeek.doctor(repl.pid)
    assert str(report) == tool.run("doctor", repl.pid).stdout
    (program,) = report.programs
    assert program.pids == [repl.pid]
    assert os.path.realpath(sys.executable) in [module.path for module in program.modules]
    repl.close()
    assert str(repl.pid) in stackpeek.doctor(repl.pid).errors[0]
