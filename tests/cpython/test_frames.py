"""Python frames equal the process's own traceback, and stand in the right native place."""

import glob
import json
import shutil
import subprocess
import sys

import pytest

import stackpeek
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


def dumps(target, count, **options):
    return [
        stackpeek.dump(target.pid, debug_info=False, **options).processes[0] for _ in range(count)
    ]


@pytest.mark.parametrize("name", ["pyenv-3.11", "pyenv-3.12", "pyenv-3.13"])
def test_code_that_is_freed_at_once_keeps_its_own_name(start, name):
    script = """if True:
        import marshal
        def packed(name):
            text = f"def {name}():\\n    for _ in range(300): pass\\n{name}()"
            return marshal.dumps(compile(text, name, "exec"))
        a, b = packed("in_a"), packed("in_b")
        def call_a(): exec(marshal.loads(a), scope := {}); scope.clear()
        def call_b(): exec(marshal.loads(b), scope := {}); scope.clear()
        print("ready", flush=True)
        while True: call_a(); call_b()
    """
    seen = {
        tuple(frame.name for frame in process.threads[0].frames if frame.kind == "python")[1:]
        for process in dumps(start(pythons.find(name), "-c", script), 100)
    }
    whole = {(f"call_{x}", "<module>", f"in_{x}") for x in "ab"}
    assert whole <= seen <= {stack[:length] for stack in whole for length in range(4)}


@pytest.mark.parametrize("stop", ["needed", "all"])
def test_gil_and_state_are_from_the_moment_of_the_stack(start, stop):
    script = """if True:
        import time
        def compute():
            for _ in range(30000): pass
        print("ready", flush=True)
        while True: compute(); time.sleep(0.001)
    """
    seen = set()
    for process in dumps(start(sys.executable, "-c", script), 100, stop=stop):
        (thread,) = process.threads
        if "compute" in [frame.name for frame in thread.frames]:
            seen.add(("computes", thread.state, thread.holds_gil))
        elif thread.waiting_on:
            seen.add(("sleeps", thread.state, thread.holds_gil))
    assert seen == {("computes", "R", True), ("sleeps", "S", False)}


@pytest.mark.parametrize("name", ["pyenv-3.11", "pyenv-3.12", "pyenv-3.13"])
def test_subinterpreter_shows_on_the_thread_that_runs_it(start, name):
    script = """if True:
        import sys, threading, time
        module = __import__("_xxsubinterpreters" if sys.version < "3.13" else "_interpreters")
        other = module.create()
        text = "def inside(): print('ready', flush=True); input()\\ninside()"
        def worker(): module.run_string(other, text)
        threading.Thread(target=worker).start()
        time.sleep(999)
    """
    main, worker = tool.dump(start(pythons.find(name), "-c", script).settle().pid)["threads"]
    assert names(main, "python") == ["<module>"]
    assert names(worker, "python")[-3:] == ["worker", "<module>", "inside"]


def test_interpreter_is_found_under_any_name(start, folder):
    program = shutil.copy(pythons.find("debian"), folder / "engine")
    script = "def rest(): print('ready', flush=True); input()\nrest()"
    loader = glob.glob("/lib*/ld-linux-*")[0]
    target = start(loader, program, "-c", script, env={"PYTHONHOME": "/usr"}).settle()
    assert names(tool.dump(target.pid)["threads"][0], "python") == ["<module>", "rest"]


def test_file_name_that_is_a_subclass_of_str(start):
    script = """if True:
        class Name(str): pass
        exec(compile("print('ready', flush=True); input()", Name("odd.py"), "exec"))
    """
    (thread,) = tool.dump(start(sys.executable, "-c", script).settle().pid)["threads"]
    assert [file for _, file, _ in python_frames(thread)] == ["<string>", "odd.py"]


def test_source_that_was_edited_since_is_pointed_out(start, folder):
    (folder / "job.py").write_text("print('ready', flush=True); input()\n")
    target = start(sys.executable, "job.py").settle()
    assert tool.dump(target.pid)["threads"][0]["notes"] == []
    (folder / "job.py").write_text("other()\n")
    assert (
        "was written after the process started" in tool.dump(target.pid)["threads"][0]["notes"][0]
    )
