"""Python frames equal the process's own traceback, and stand in the right native place."""

import json
import subprocess
import sys

import pytest

from tests.rigs import needs, pythons
from tests.rigs.targets import OWN_PIDS, PROGRAMS
from tests.rigs.tool import in_order, names, tool


def python_frames(thread):
    return [[f["name"], f["file"], f["line"]] for f in thread["frames"] if f["kind"] == "python"]


@pytest.mark.parametrize("name", pythons.ALL)
def test_threads_in_a_pid_namespace(start, name):
    needs.root()
    python = pythons.find(name)
    target = start("unshare", *OWN_PIDS, python, PROGRAMS / "callbacks.py").settle()
    process = tool.dump(target.pid)
    version = subprocess.check_output([python, "-V"], text=True).split()[1]
    assert (process["python"], process["ns_pid"]) == (version, 1)
    threads = {thread["name"]: thread for thread in process["threads"]}
    assert list(threads) == ["MainThread", "sorter", "builder", "далеко", "plain"]
    assert [thread["tid"] for thread in threads.values()] == target.thread_ids()
    own = json.loads(target.greeting)
    assert {str(t["ns_tid"]): python_frames(t) for t in threads.values()} == own
    assert in_order(names(threads["sorter"]), *["by_key", "list_sort"] * 2, "by_key", "rest")
    assert in_order(names(threads["builder"]), "__init__", "list", "generate", "rest", "lock_")
    for thread in threads.values():
        assert (thread["truncated"], thread["notes"], thread["holds_gil"]) == (None, [], False)


def test_stripped_interpreter_has_its_frames_in_the_same_places(start):
    target = start(pythons.find("debian"), PROGRAMS / "callbacks.py").settle()

    def shape(*flags):
        threads = tool.dump(target.pid, *flags)["threads"]
        return [
            [f.get("address") or f["name"] for f in thread["frames"] if not f.get("inlined")]
            for thread in threads
        ]

    assert shape("--no-debug-syms") == shape()


@pytest.mark.parametrize("name", pythons.ALL)
def test_holder_of_the_gil(start, name):
    script = """if True:
        import ctypes, threading, time
        threading.Thread(target=time.sleep, args=(3600,), name="idle").start()
        def hold():
            print("ready", flush=True)
            ctypes.PyDLL(None).pause()
        hold()
    """
    target = start(pythons.find(name), "-c", script).settle()
    threads = tool.dump(target.pid)["threads"]
    assert [(t["name"], t["holds_gil"]) for t in threads] == [("MainThread", True), ("idle", False)]


def test_child_that_libc_forked_behind_pythons_back(start):
    script = """if True:
        import ctypes, os, threading, time
        threading.Thread(target=time.sleep, args=(3600,), daemon=True).start()
        def in_child():
            ctypes.PyDLL(None).prctl(1, 9)  # die with the parent
            os.write(1, b"ready\\n")
            time.sleep(3600)
        if ctypes.PyDLL(None).fork() == 0:
            in_child()
        os.wait()
    """
    (thread,) = tool.dump(start(sys.executable, "-c", script).settle().pid)["threads"]
    assert names(thread, "python") == ["<module>", "in_child"]


def test_deep_recursion_is_whole_in_json_and_short_in_text(start):
    script = """if True:
        import sys, time
        sys.setrecursionlimit(20000)
        def down(n):
            if n == 0:
                print("ready", flush=True)
                time.sleep(3600)
            down(n - 1)
        down(9999)
    """
    target = start(sys.executable, "-c", script).settle()
    assert names(tool.dump(target.pid)["threads"][0]).count("down") == 10_000
    text = tool.run("dump", target.pid).stdout
    assert "[the frame above, 9998 more times]" in text
    assert len(text.splitlines()) < 20


def test_unknown_python_still_gives_native_frames(start):
    script = "import time; print('ready', flush=True); time.sleep(3600)"
    target = start(pythons.find("pyenv-3.9"), "-c", script).settle()
    result = tool.run("dump", target.pid)
    assert "time_sleep" in result.stdout
    assert "shows no Python frames" in result.stderr
