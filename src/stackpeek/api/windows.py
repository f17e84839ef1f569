"""Write, delete and find the files of a continuous profile, of which each holds one window of time.

A window's name has all that is needed to select or expire it, and must never change its form:

    20261231T021000.000Z-60.000s-HOST-1f2e3d4c.pprof

These are the start, the length, the host, and a hash of the targets.
"""

import os
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from stackpeek.errors import BadFileError

_NAME = re.compile(r"(\d{8}T\d{6}\.\d{3}Z)-(\d+\.\d{3})s-(.*-[0-9a-f]{8})\.pprof", re.ASCII)
_PARTIAL = ".partial"


class Window(NamedTuple):
    """The file of one window. The times are in seconds since the epoch."""

    start: float
    end: float
    series: str
    """The host and the hash of the targets."""
    path: str


def parse_window(path: str) -> Window | None:
    """Return what a file's name says, or None if it is not that of a window."""
    if found := _NAME.fullmatch(os.path.basename(path)):
        with suppress(ValueError):
            start = datetime.fromisoformat(found[1]).timestamp()
            return Window(start, start + float(found[2]), found[3], path)
    return None


class WindowDirectory:
    """The directory that one recording writes its windows to."""

    def __init__(self, path: str, keep: float, targets: str) -> None:
        """Create the directory. `targets` is a text that is the same in each run for these."""
        self._keep = keep
        host = re.sub(r"[^\w.-]", "_", os.uname().nodename, flags=re.ASCII)
        import hashlib  # it loads OpenSSL, which reading windows does not need

        self._series = f"{host}-{hashlib.sha256(os.fsencode(targets)).hexdigest()[:8]}"
        try:
            os.makedirs(path, exist_ok=True)
            self._path = os.path.abspath(path)
            if not os.access(path, os.R_OK | os.W_OK | os.X_OK, effective_ids=True):
                raise BadFileError(f"cannot write to the directory {path}. Choose another with -o.")
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise BadFileError(
                f"cannot write windows to {path}: {cause}. With --rotate, -o takes a directory."
            ) from None

    def write(self, started: float, seconds: float, content: bytes) -> None:
        """Delete the expired windows and add a new one. Raises OSError, as on a full disk."""
        start = datetime.fromtimestamp(started, UTC).strftime("%Y%m%dT%H%M%S.%f")[:-3]
        name = f"{start}Z-{seconds:.3f}s-{self._series}.pprof"
        self._delete_expired()
        partial = f"{self._path}/.{name}{_PARTIAL}"
        try:
            with suppress(FileNotFoundError):  # from an earlier attempt at this window
                os.unlink(partial)
            os.makedirs(self._path, exist_ok=True)
            with open(partial, "xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, f"{self._path}/{name}")
        except OSError:
            with suppress(OSError):
                os.unlink(partial)
            raise

    def _delete_expired(self) -> None:
        """Delete this series' windows that ended too long ago, finished or not."""
        limit = time.time() - self._keep
        with suppress(OSError):
            for name in os.listdir(self._path) if limit > 0 else ():
                is_partial = name.startswith(".") and name.endswith(_PARTIAL)
                window = self._series in name and parse_window(
                    name[1 : -len(_PARTIAL)] if is_partial else name
                )
                if window and window.series == self._series and window.end < limit:
                    with suppress(OSError):
                        os.unlink(f"{self._path}/{name}")
