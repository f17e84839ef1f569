"""Let a program ask to be watched for hangs, from a helper process."""

import mmap
import os
import time
from functools import partial
from typing import Self

from stackpeek.api.helper_process import Helper, Host
from stackpeek.api.options import PathName, absolute_path, checked_stuck_seconds
from stackpeek.errors import BadFileError
from stackpeek.isolation.connection import move_above_stdio
from stackpeek.linux.descriptor import Descriptor

_SHARED_SIZE = 8  # the time of the last call of `feed` on the monotonic clock, or zero


class Watchdog:
    """A handle on the helper process that watches this program. `watchdog` returns one."""

    def __init__(self, seconds: float, directory: str) -> None:
        with Descriptor(move_above_stdio(os.memfd_create("stackpeek-watchdog"))) as shared:
            os.ftruncate(shared.fd, _SHARED_SIZE)
            self._fed_at = memoryview(mmap.mmap(shared.fd, _SHARED_SIZE)).cast("d")
            watch = partial(_watch, seconds, directory, shared.fd)
            self._helper = Helper(watch, descriptors=(shared.fd,))

    def feed(self) -> None:
        """Say that the program has made progress. From the first call on, nothing else counts.

        This only stores the time, so any thread, or a forked child, may call it very often.
        """
        self._fed_at[0] = time.monotonic()

    def close(self) -> None:
        """Stop watching."""
        self._helper.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def watchdog(seconds: float, output: PathName | None = None) -> Watchdog:
    """Watch this process and its descendants, until `close` or the end of a `with` block.

    Whenever they have been stuck for `seconds`, a helper process writes the diagnosis to standard
    error, and a JSON dump into the directory `output`, by default "stackpeek-dumps". That works
    while the GIL is held, and while the interpreter exits. The program keeps running.
    """
    seconds = checked_stuck_seconds("seconds", seconds)
    directory = absolute_path("stackpeek-dumps" if output is None else output)
    try:
        if output is not None:
            os.makedirs(directory, exist_ok=True)
    except OSError as error:
        raise BadFileError(
            f"cannot make the directory {directory}: {error.strerror}. Choose another output."
        ) from None
    return Watchdog(seconds, directory)


def _watch(seconds: float, directory: str, shared: int, host: Host) -> None:
    """Run in the helper, which alone imports the code for dumps."""
    from stackpeek.api.watchdog_helper import watch_host

    fed_at = memoryview(mmap.mmap(shared, _SHARED_SIZE)).cast("d")
    watch_host(host, seconds, directory, lambda: fed_at[0])
