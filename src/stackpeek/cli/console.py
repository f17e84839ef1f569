"""Exit statuses, results on standard output, and messages on standard error."""

import sys
from collections.abc import Iterable, Iterator

from stackpeek.formats.terminal import printable

DONE, FAILED, WRONG_USAGE, PARTLY_DONE = 0, 1, 2, 3


def error(message: str) -> None:
    print(f"stackpeek: error: {printable(message)}", file=sys.stderr)


def warning(message: str) -> None:
    print(f"stackpeek: warning: {printable(message)}", file=sys.stderr)


def note(message: str) -> None:
    print(f"stackpeek: {printable(message)}", file=sys.stderr)


def write(texts: Iterable[str]) -> None:
    """At once, for a program that waits at the other end of a pipe."""
    sys.stdout.write("".join(texts))
    sys.stdout.flush()


def json_lines(objects: Iterable[object]) -> Iterator[str]:
    import json

    return (json.dumps(each) + "\n" for each in objects)
