"""Start a command that is to be profiled, and hold it back until the sampler is ready."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from stackpeek.errors import BadFileError
from stackpeek.linux.descriptor import Descriptor, read_file

_NOT_STARTED = 127


class Command:
    """A forked child that executes the command once `release` is called.

    With `redirect_stdout`, the command's standard output goes to standard error, because ours
    carries the profile.
    """

    def __init__(self, argv: Sequence[str], redirect_stdout: bool) -> None:
        import shutil

        self._path = shutil.which(argv[0])
        if self._path is None and "/" in argv[0] and os.path.exists(argv[0]):
            raise BadFileError(
                f"cannot run {argv[0]}: it is not an executable file. Run it through its "
                "interpreter, or make it executable with chmod +x."
            )
        if self._path is None:
            raise BadFileError(
                f"cannot run {argv[0]}: there is no such program. Give its full path, since sudo "
                "uses a different PATH."
            )
        waiting, self._gate = map(Descriptor, os.pipe())
        self._errors, error_pipe = map(Descriptor, os.pipe())
        self.pid = os.fork()
        if self.pid == 0:
            self._gate.close()
            if redirect_stdout:
                with suppress(OSError):
                    os.dup2(2, 1)
            _execute(self._path, argv, waiting, error_pipe)

    def release(self) -> None:
        """Let the child execute the command, and return once it has."""
        os.write(self._gate.fd, b"!")
        self._gate.close()
        if message := os.read(self._errors.fd, 256):
            raise BadFileError(f"cannot run {self._path}: {message.decode()}. Check the file.")

    def cancel(self) -> None:
        """Make a child that has not been released exit without running the command."""
        self._gate.close()

    def status(self, wait: bool = False) -> int | None:
        """Return the exit status as a shell reports it, or None while the command runs.

        The child is not reaped, so its PID stays safe to send signals to.
        """
        flags = os.WEXITED | os.WNOWAIT | (0 if wait else os.WNOHANG)
        info = os.waitid(os.P_PID, self.pid, flags)
        if info is None or info.si_code not in (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED):
            return None  # its tracer is also told of ptrace stops
        return info.si_status if info.si_code == os.CLD_EXITED else 128 + info.si_status

    def reap(self) -> int:
        """Wait for the command to exit, and return its status."""
        status = self.status(wait=True)
        os.waitpid(self.pid, 0)
        return status or 0


def _execute(path: str, argv: Sequence[str], gate: Descriptor, error_pipe: Descriptor) -> NoReturn:
    try:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
            signal.signal(number, signal.SIG_DFL)
        if os.read(gate.fd, 1):
            os.execve(path, list(argv), _original_environment())
    except OSError as error:
        with suppress(OSError):
            os.write(error_pipe.fd, (error.strerror or "it failed").encode())
    finally:
        os._exit(_NOT_STARTED)


def _original_environment() -> dict[bytes, bytes]:
    """Return the environment that we started with. In the C locale, Python adds LC_CTYPE."""
    entries = (entry.partition(b"=") for entry in read_file("/proc/self/environ").split(b"\0"))
    return {name: value for name, _, value in entries if name}
