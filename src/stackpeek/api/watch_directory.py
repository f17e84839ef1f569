"""Save the dumps of unattended jobs in a directory.

Each file is named TRIGGER-DATE-TIME-HOST-PID.json, where PID is that of the watcher.
"""

import os
import time
from functools import partial
from typing import Literal

from stackpeek.api.options import DEFAULT_TIMEOUT
from stackpeek.api.output_file import OutputFile
from stackpeek.api.report import Report, encode_text, render_report
from stackpeek.errors import BadFileError
from stackpeek.isolation.worker import run_isolated

DEFAULT_DIRECTORY = "stackpeek-dumps"
Trigger = Literal["stuck", "timelimit", "terminated"]


def create_directory(path: str) -> None:
    """Create the directory if need be, and raise if a dump could not be written into it."""
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise BadFileError(
            f"cannot make the directory {path}: {error.strerror}. Choose another one."
        ) from None
    try:
        OutputFile(os.path.join(path, "stuck.json"))
    except BadFileError:
        raise BadFileError(
            f"cannot create files in the directory {path}. Choose another one."
        ) from None


def check_directory(path: str) -> None:
    """Call `create_directory` in a worker, in case the file system hangs."""
    run_isolated(partial(create_directory, path), DEFAULT_TIMEOUT)


def new_path(directory: str, trigger: Trigger) -> str:
    name = f"{trigger}-{time.strftime('%Y%m%d-%H%M%S')}-{os.uname().nodename}-{os.getpid()}.json"
    return os.path.join(directory, name)


def save(report: Report, path: str) -> None:
    """Write a dump, and give up if the file system hangs, which may be why the job does."""
    content = encode_text(render_report(report, "json"))
    run_isolated(partial(_write, path, content), DEFAULT_TIMEOUT)


def _write(path: str, content: bytes) -> None:
    create_directory(os.path.dirname(path))
    OutputFile(path).write(content)
