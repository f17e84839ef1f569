"""Write a result to a file, which is checked early and only ever replaced by a complete one."""

import errno
import os
import re
import select
import stat
from contextlib import suppress
from typing import BinaryIO

from stackpeek.errors import BadFileError
from stackpeek.linux.descriptor import Descriptor

# These paths lead to a file that a shell has opened. If it were replaced, the shell would keep
# writing to the old one.
_DESCRIPTOR = re.compile(r"/dev/std(?:out|err)|/(?:dev|proc/[^/]+)/fd/\d+")
_READER_TIMEOUT = 1
_REMEDIES = {
    errno.ENOENT: "Create its directory, or choose another path with -o.",
    errno.EISDIR: "Give -o the name of a file.",
}


class OutputFile:
    """A path that has been checked to be writable. The path "-" is standard output.

    Nothing is on disk until `write`, so a run that is killed leaves nothing behind.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._target: str | None = None  # None for a pipe or device, which is appended to
        self._awaited: list[int] | None = None  # the descriptor that `_append` is writing to
        try:
            if path != "-":
                self._check()
        except OSError as error:
            remedy = _REMEDIES.get(error.errno or 0, "Choose another path with -o.")
            raise BadFileError(f"cannot write {path}: {error.strerror}. {remedy}") from None

    def _check(self) -> None:
        if not self.path:
            raise BadFileError("the name of the output is empty. Give -o the name of a file.")
        mode = None
        with suppress(FileNotFoundError):
            mode = os.stat(self.path).st_mode
        if self.path.endswith("/") or stat.S_ISDIR(mode or 0):
            raise _os_error(errno.EISDIR)
        if mode is not None and not os.access(self.path, os.W_OK, effective_ids=True):
            raise _os_error(errno.EACCES)
        if mode is not None and stat.S_ISSOCK(mode):
            raise _os_error(errno.ENXIO)
        if mode is None or (stat.S_ISREG(mode) and not _DESCRIPTOR.fullmatch(self.path)):
            self._target = os.path.realpath(self.path)
            with _create_beside(self._target) as probe:
                os.unlink(probe.name)
            directory = os.stat(os.path.dirname(self._target))
            is_sticky = mode is not None and directory.st_mode & stat.S_ISVTX
            if is_sticky and os.geteuid() not in (0, directory.st_uid, os.stat(self.path).st_uid):
                raise _os_error(errno.EPERM)  # in /tmp, only its owner may replace a file

    @property
    def replaces_data(self) -> bool:
        """Whether `write` would replace a file that is not empty."""
        with suppress(OSError):
            return self._target is not None and os.path.getsize(self._target) > 0
        return False

    def write(self, data: bytes) -> None:
        try:
            if self._target is not None:
                _replace(self._target, data)
            else:
                self._append(data)
        except BrokenPipeError:
            raise
        except OSError as error:
            name = "standard output" if self.path == "-" else self.path
            raise BadFileError(
                f"cannot write {name}: {error.strerror}. {self.save_elsewhere(data)}"
            ) from None

    def is_blocked(self) -> bool:
        """Return whether `write` is waiting for a pipe that nobody reads. For signal handlers."""
        if self._awaited is None:
            return False
        return not select.select([], self._awaited, [], _READER_TIMEOUT)[1]

    def _append(self, data: bytes) -> None:
        """Write without a buffer, whose final flush would block again after Ctrl-C."""
        self._awaited = []  # opening a FIFO blocks until it has a reader
        try:
            flags = os.O_WRONLY | os.O_APPEND
            with Descriptor(os.dup(1) if self.path == "-" else os.open(self.path, flags)) as file:
                self._awaited = [file.fd]
                if os.isatty(file.fd) and data.startswith(b"\x1f\x8b"):
                    raise OSError(errno.EINVAL, "a terminal cannot show binary data")
                remaining = memoryview(data)
                while remaining:
                    remaining = remaining[os.write(file.fd, remaining) :]
                self._awaited = None  # before the descriptor is closed
        finally:
            self._awaited = None

    def save_elsewhere(self, data: bytes) -> str:
        """Save the data in a temporary file, and return a sentence that says where."""
        import tempfile

        suffix = "" if self.path == "-" else f"-{os.path.basename(self.path)[-40:]}"
        path = None
        try:
            descriptor, path = tempfile.mkstemp(suffix, "stackpeek-")
            with open(descriptor, "wb") as file:
                file.write(data)
        except OSError:
            if path:
                with suppress(OSError):
                    os.unlink(path)
            return (
                "It could not be saved in TMPDIR either. Free some space, or choose another path."
            )
        return f"It is saved as {path} instead."


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _create_beside(target: str) -> BinaryIO:
    return open(os.path.join(os.path.dirname(target), f".stackpeek-{os.urandom(6).hex()}"), "xb")


def _replace(target: str, data: bytes) -> None:
    file = _create_beside(target)
    try:
        with file:
            with suppress(OSError):  # there is no old file, or the file system has no modes
                old = os.stat(target)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # NFS reports a full disk only now
        os.replace(file.name, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(file.name)
        raise
