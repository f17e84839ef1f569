"""A live interpreter, for tests that read it without a dump."""

from stackpeek.cpython.discovery import find_python
from stackpeek.linux.process import LiveProcess
from stackpeek.objects.cache import BinaryCache
from stackpeek.objects.context import Context
from stackpeek.objects.spaces.live import LiveSpace


def open_python(pid):
    """Its address space, and the Python that is found there."""
    space = LiveSpace(LiveProcess(pid), Context(BinaryCache(), print))
    program = next(filter(space.view.is_executable, space.mappings))
    return space, find_python(space, space.memory, program)
