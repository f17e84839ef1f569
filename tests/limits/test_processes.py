import sys

import pytest

from tests.rigs.caps import capped
from tests.rigs.tool import names
from tests.rigs.toolchain import build

RECURSION = """
import os, sys
sys.setrecursionlimit(10**6)
def descend(depth):
    descend(depth - 1) if depth > 1 else (os.write(1, b"ready\\n"), os.read(0, 1))
descend(int(sys.argv[1]))
"""
CROWD = """
import os, threading
threading.stack_size(1 << 18)
lock = threading.Lock()
lock.acquire()
def rest():
    lock.acquire()
for n in range(10_000):
    threading.Thread(target=rest, name=f"worker-{n}", daemon=True).start()
os.write(1, b"ready\\n")
os.read(0, 1)
"""
# Each frame has a code object of its own, and they share one line table.
VAST_LINES = """
import os, sys, types
sys.setrecursionlimit(10**6)
def descend(rest):
    rest.pop()(rest) if rest else (os.write(1, b"ready\\n"), os.read(0, 1))
lines = descend.__code__.co_linetable + bytes(8 << 20)
codes = [descend.__code__.replace(co_linetable=lines) for _ in range(1000)]
descend([types.FunctionType(code, globals()) for code in codes])
"""


@pytest.fixture(scope="module")
def crowd(module_folder):
    return build(module_folder / "crowd", "crowd.c", "-O1", "-pthread")


def test_10000_python_threads(start):
    process = capped(1024, 60).dump(start(sys.executable, "-c", CROWD).pid)
    whole = [t for t in process["threads"] if "rest" in names(t) and not t["truncated"]]
    assert len({thread["name"] for thread in whole}) >= 9_999  # the last may still be starting


@pytest.mark.parametrize("kind", ["native", "python"])
@pytest.mark.parametrize("depth", [10_000, 150_000])
def test_deep_stack_is_whole_or_says_that_it_is_not(start, crowd, kind, depth):
    command = (crowd, "1") if kind == "native" else (sys.executable, "-c", RECURSION)
    thread = capped(seconds=20).dump(start(*command, str(depth)).settle().pid)["threads"][-1]
    count = names(thread).count("descend")
    if depth < 100_000:
        assert (count, thread["truncated"]) == (depth, None)
    else:
        assert 99_990 < count <= 100_000
        assert thread["truncated"] == "it is deeper than 100,000 frames"


def test_code_objects_that_share_a_vast_line_table(start):
    (thread,) = capped().dump(start(sys.executable, "-c", VAST_LINES).settle().pid)["threads"]
    assert "descend" in names(thread)
    assert "damaged" in thread["truncated"]
