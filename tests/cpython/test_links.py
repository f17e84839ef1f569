"""The target changes a list at the worst moment: just after we have read its head."""

import pytest

from stackpeek.cpython.discovery import find_python
from stackpeek.linux.process import LiveProcess
from stackpeek.objects.cache import BinaryCache
from stackpeek.objects.context import Context
from stackpeek.objects.spaces.live import LiveSpace
from tests.rigs import pythons
from tests.rigs.targets import wait_until

SCRIPT = """if True:
    import os, threading
    last = threading.Thread(target=os.read, args=(0, 1))
    threading.Thread(target=threading.Event().wait).start()
    last.start()
    os.write(1, b"ready\\n")
    last.join()
    os.write(1, b"joined\\n")
    threading.Event().wait()
"""


def runtime_of(pid):
    space = LiveSpace(LiveProcess(pid), Context(BinaryCache(), print))
    program = next(filter(space.view.is_executable, space.mappings))
    return find_python(space, space.memory, program).runtime


@pytest.mark.parametrize("name", pythons.ALL)
def test_thread_that_exits_hides_no_other(start, name):
    target = start(pythons.find(name), "-c", SCRIPT).settle()
    runtime = runtime_of(target.pid)
    newest, *others = runtime.thread_states()
    assert len(others) == 2

    def read(address, size):
        data = runtime.objects.read(address, size)
        if data == newest.address.to_bytes(8, "little") and len(target.thread_ids()) == 3:
            assert target.ask() == "joined"
            wait_until(lambda: len(target.thread_ids()) == 2)
        return data

    assert runtime.through(runtime.objects.through(read)).thread_states() == others
