"""Run a command under the supervision of `stackpeek run`, on behalf of a calling program."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterable

from stackpeek.api.options import PathName, checked_stuck_seconds
from stackpeek.api.supervisor.protocol import DEFAULT_SECONDS
from stackpeek.api.watch_directory import check_directory
from stackpeek.errors import UnsupportedError
from stackpeek.isolation.process import python_command

_PATH_TYPES = (str, bytes, os.PathLike)
# The supervisor takes over its process's signals and children, so it gets a new interpreter.
_MAIN = """\
import os, sys
seconds, kill, directory, count, *rest = sys.argv[1:]
command, sys.path[:] = rest[: int(count)], rest[int(count) :]
from stackpeek import isolation
from stackpeek.api.supervisor import front, protocol
isolation.allow_fork()
options = protocol.RunOptions(float(seconds), kill == "True", directory or None)
os._exit(front.run_command(command, options))
"""


def run(
    command: Iterable[PathName],
    *,
    when_stuck: float = DEFAULT_SECONDS,
    kill: bool = False,
    output: PathName | None = None,
) -> int:
    """Run a command, as `stackpeek run` does, and return its exit status.

    Whenever the command has been stuck for `when_stuck` seconds, the diagnosis goes to standard
    error, and a JSON dump into the directory `output`, by default "stackpeek-dumps". With `kill`,
    the command and its descendants are then ended, and the status is 124. As in `subprocess`, the
    status is negative if a signal ended the command.
    """
    given = [] if isinstance(command, _PATH_TYPES) else list(command)
    if not (given and all(isinstance(argument, _PATH_TYPES) for argument in given)):
        raise ValueError(f"command must be a list of strings or paths, not {command!r}")
    seconds = checked_stuck_seconds("when_stuck", when_stuck)
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        raise UnsupportedError(
            "this program ignores SIGCHLD, so the kernel would discard the command's exit status. "
            "Set that signal to SIG_DFL first."
        )
    directory = "" if output is None else os.fsdecode(output)
    arguments = list(map(os.fsdecode, given))
    supervisor = python_command(_MAIN, seconds, bool(kill), directory, len(arguments), *arguments)
    if supervisor is None:
        raise UnsupportedError(
            "this program has no Python executable to watch the command with. Use `stackpeek run`."
        )
    if directory:
        check_directory(directory)
    process = subprocess.Popen(supervisor)
    try:
        return process.wait()
    except BaseException:  # the command may be cleaning up after Ctrl-C, so it is not killed
        threading.Thread(target=process.wait, daemon=True).start()
        raise
