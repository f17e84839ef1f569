"""Exit statuses, and messages on standard error."""

import sys

from stackpeek.formats.terminal import printable

DONE, FAILED, WRONG_USAGE, PARTLY_DONE = 0, 1, 2, 3


def error(message: str) -> None:
    print(f"stackpeek: error: {printable(message)}", file=sys.stderr)


def warning(message: str) -> None:
    print(f"stackpeek: warning: {printable(message)}", file=sys.stderr)
