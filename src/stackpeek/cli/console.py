"""Exit statuses, results on standard output, and messages on standard error."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from stackpeek.formats.terminal import Palette, printable, wants_color

DONE, FAILED, WRONG_USAGE, PARTLY_DONE = 0, 1, 2, 3
ERROR, WARNING = "stackpeek: error: ", "stackpeek: warning: "
_MOST_MESSAGES = 20


def exit_status(has_results: bool, has_failures: bool) -> int:
    if not has_failures:
        return DONE
    return PARTLY_DONE if has_results else FAILED


def palette(no_color: bool) -> Palette:
    """For standard output."""
    return Palette(wants_color(sys.stdout) and not no_color)


def error(message: str) -> None:
    print(ERROR + printable(message), file=sys.stderr)


def warning(message: str) -> None:
    print(WARNING + printable(message), file=sys.stderr)


def note(message: str) -> None:
    print(f"stackpeek: {printable(message)}", file=sys.stderr)


def progress(text: str) -> None:
    """One line on a terminal, which replaces the last. An empty one clears it."""
    if sys.stderr.isatty():
        print(f"\r{printable(text)}\x1b[K", end="", file=sys.stderr, flush=True)


def write(texts: Iterable[str]) -> None:
    """At once, for a program that waits at the other end of a pipe."""
    sys.stdout.write("".join(texts))
    sys.stdout.flush()


def json_lines(objects: Iterable[object]) -> Iterator[str]:
    import json

    return (json.dumps(each) + "\n" for each in objects)


def condensed(messages: Sequence[str]) -> Iterator[str]:
    """Where hundreds of ranks have one trouble, their messages differ only in numbers."""
    distinct = list(dict.fromkeys(messages))
    if len(distinct) <= _MOST_MESSAGES:
        yield from distinct
        return
    kinds: dict[str, list[str]] = {}
    for message in distinct:
        kinds.setdefault("".join(c for c in message if not c.isdigit()), []).append(message)
    for first, *others in kinds.values():
        yield first + f" (and {len(others):,} more like it)" * bool(others)
