"""Limits on live processes: many threads, deep stacks, and forged interpreter state."""

import sys

import pytest

from stackpeek.runtimes.cpython.layout import get_layout
from tests.rigs import needs
from tests.rigs.resource_limits import capped
from tests.rigs.targets import OWN_PIDS
from tests.rigs.tool import Tool, names
from tests.rigs.toolchain import build, build_text

# Each frame has a code object of its own, and they share one line table.
HUGE_LINE_TABLE = """
import os, sys, types
sys.setrecursionlimit(10**6)
def descend(rest):
    rest.pop()(rest) if rest else (os.write(1, b"ready\\n"), os.read(0, 1))
lines = descend.__code__.co_linetable + bytes(8 << 20)
codes = [descend.__code__.replace(co_linetable=lines) for _ in range(1000)]
descend([types.FunctionType(code, globals()) for code in codes])
"""
FORGED_THREAD_STATES = """
import ctypes, os, sys
sys.setrecursionlimit(10**6)
api, word, offset = ctypes.pythonapi, ctypes.c_void_p, int(sys.argv[1])
api.PyThreadState_New.restype = api.PyThreadState_Get.restype = word
api.PyInterpreterState_Get.restype = word
def descend(depth):
    if depth:
        return descend(depth - 1)
    frames = word.from_address(api.PyThreadState_Get() + offset).value
    for _ in range(2000):
        state = api.PyThreadState_New(word(api.PyInterpreterState_Get()))
        word.from_address(state + offset).value = frames
    os.write(1, b"ready\\n"), os.read(0, 1)
descend(20_000)
"""


@pytest.fixture(scope="module")
def many_threads(module_directory):
    return build(module_directory / "many-threads", "many_threads.c", "-O1", "-pthread")


def test_10000_threads_are_all_dumped(start, many_threads):
    process = capped(seconds=30).dump(start(many_threads, "10000", "2").pid, "--timeout=100")
    assert [names(t).count("descend") for t in process["threads"]].count(2) == 10_000


def test_native_stack_beyond_the_depth_limit_is_truncated_with_a_reason(start, many_threads):
    target = start(many_threads, "1", "101000").settle()
    text = capped().run("dump", target.pid, "--timeout=100").stdout
    assert "it is deeper than 100,000 frames" in text


def test_code_objects_that_share_a_huge_line_table_use_bounded_memory(start):
    (thread,) = capped().dump(start(sys.executable, "-c", HUGE_LINE_TABLE).settle().pid)["threads"]
    assert "descend" in names(thread)
    assert "damaged" in thread["truncated"]


def test_many_thread_states_that_share_one_threads_frames_are_bounded(start):
    layout = get_layout("{}.{}".format(*sys.version_info))
    offset = layout.thread_cframe if layout.thread_frame is None else layout.thread_frame
    target = start(sys.executable, "-c", FORGED_THREAD_STATES, str(offset)).settle()
    (thread,) = capped(1024, 30).dump(target.pid, "--no-native", "--timeout=100")["threads"]
    assert "it is deeper than" in thread["truncated"]


def test_more_processes_than_bpf_can_follow_are_reported(directory):
    needs.root()
    source = """#include <unistd.h>
    int main(void) { for (int i = 0; i < 16400; i++) if (!fork()) pause(); sleep(1); }"""
    program = build_text(directory / "forks", source, "-static")
    flags = "--sampler", "bpf", "-o", directory / "profile.folded"
    result = Tool("unshare", *OWN_PIDS).run("record", *flags, "--", program)
    assert "BPF follows at most 16,384" in result.stderr
