"""A dump as text that reads like a Python traceback: the most recent call is last."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from stackpeek.formats.signatures import shorten
from stackpeek.formats.terminal import Palette, printable
from stackpeek.model import Frame, Process, Report, Thread

_STATES = {
    "R": "running",
    "S": "sleeping",
    "D": "blocked",
    "T": "stopped",
    "t": "stopped by a debugger",
    "Z": "exited",
}
_ABI_TAG = re.compile(r"\.cpython-[\w-]+(?=\.so)")
_NAME_COLUMN = 56
_LONGEST_COMMAND = 300
_LONGEST_CYCLE = 12
_FEWEST_REPEATS = 4


class Style(NamedTuple):
    palette: Palette
    fold: bool = True
    native_last: bool = False
    """Show native frames only below the last Python frame."""


def report_text(report: Report, style: Style) -> str:
    return "\n".join(
        "".join(line + "\n" for line in _process(process, style)) for process in report.processes
    )


def _process(process: Process, style: Style) -> Iterator[str]:
    command = " ".join(process.command)
    if len(command) > _LONGEST_COMMAND:
        command = command[:_LONGEST_COMMAND] + "…"
    inside = f" ({process.ns_pid} in its container)" if process.ns_pid != process.pid else ""
    yield style.palette.heading(f"Process {process.pid}{inside}: {command}")
    python = f"Python {process.python}, " if process.python else ""
    yield style.palette.faint(
        f"{python}{_count(len(process.threads), 'thread')}, most recent call last"
    )
    for thread in process.threads:
        yield ""
        yield from _thread(thread, style)
    if explanations := _explain_misses(process, style):
        yield ""
        yield style.palette.heading("Frames without a name")
        yield from (f"  {printable(line)}" for line in explanations)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _thread(thread: Thread, style: Style) -> Iterator[str]:
    palette = style.palette
    inside = f" ({thread.ns_tid})" if thread.ns_tid != thread.tid else ""
    state = _STATES.get(thread.state, f"in state {thread.state}")
    if thread.waiting_on and thread.waiting_on.syscall != "restart_syscall":
        state += f" in {thread.waiting_on.syscall}"
    gil = palette.alert(", holds the GIL") if thread.holds_gil else ""
    yield palette.heading(f'Thread {thread.tid}{inside} "{thread.name}"') + f": {state}{gil}"
    if thread.truncated and thread.state != "Z":
        yield palette.alert(f"  [cut short: {thread.truncated}]")
    yield from (palette.faint(f"  [{note}]") for note in thread.notes)
    blocks = list(_blocks(_shown(thread.frames, style), style))
    yield from _without_repeats(blocks, palette) if style.fold else blocks


def _shown(frames: Sequence[Frame], style: Style) -> list[Frame]:
    last_python = max((i for i, frame in enumerate(frames) if frame.kind == "python"), default=0)
    shown = [
        frame
        for index, frame in enumerate(frames)
        if frame.kind == "python"
        or not ((style.fold and frame.plumbing) or (style.native_last and index < last_python))
    ]
    # The module that the thread is in always shows.
    if frames and not (shown and shown[-1].module == frames[-1].module):
        shown.append(frames[-1])
    return shown


def _blocks(frames: list[Frame], style: Style) -> Iterator[str]:
    def run_key(frame: Frame) -> tuple[str | None] | None:
        return (frame.module,) if style.fold and frame.miss else None

    for key, group in groupby(frames, run_key):
        run = list(group)
        if key is not None and len(run) > 2:
            label = f"… {len(run) - 1} frames without a name"
            yield _native_line(label, _module_name(key[0], style), style.palette)
            run = run[-1:]
        for frame in run:
            yield _python(frame, style.palette) if frame.kind == "python" else _native(frame, style)


def _python(frame: Frame, palette: Palette) -> str:
    line = f", line {frame.line}" if frame.line is not None else ""
    name = palette.python(frame.qualname or frame.name or "?")
    text = printable(f'  File "{frame.file or "?"}"{line}, in ') + name
    return f"{text}\n    {printable(frame.source)}" if frame.source else text


def _basename(path: str | None) -> str:
    return posixpath.basename(path or "")


def _module_name(path: str | None, style: Style) -> str:
    return _ABI_TAG.sub("", _basename(path)) if style.fold else _basename(path)


def _native(frame: Frame, style: Style) -> str:
    where = _module_name(frame.module, style)
    if frame.file and frame.line:
        where += f"  {_basename(frame.file) if style.fold else frame.file}:{frame.line}"
    if frame.name is not None:
        is_generated = frame.file_offset is None  # a JIT compiler's names follow no rules
        name = shorten(frame.name) if style.fold and not is_generated else frame.name
    elif frame.file_offset is not None:
        name = f"<no-symbol> at offset {frame.file_offset:#x}"
    else:
        name = f"<no-symbol> at {frame.address or 0:#x}"
    return _native_line(name + (" [inlined]" if frame.inlined else ""), where, style.palette)


def _native_line(name: str, where: str, palette: Palette) -> str:
    padding = " " * max(2, _NAME_COLUMN - len(printable(name))) if where else ""
    return f"  {palette.faint('|')} {palette.native(name)}{padding}{palette.faint(where)}"


def _without_repeats(blocks: list[str], palette: Palette) -> Iterator[str]:
    """Show a recursion once."""
    start = 0
    while start < len(blocks):
        length, times = 1, 1
        for period in range(1, _LONGEST_CYCLE + 1):
            end = start + period
            while end < len(blocks) and blocks[end] == blocks[end - period]:
                end += 1
            if (end - start) // period >= _FEWEST_REPEATS:
                length, times = period, (end - start) // period
                break
        yield from blocks[start : start + length]
        if times > 1:
            what = "frame" if length == 1 else f"{length} frames"
            yield palette.faint(f"  [the {what} above, {times - 1} more times]")
        start += length * times


def _explain_misses(process: Process, style: Style) -> list[str]:
    misses = (frame.miss for thread in process.threads for frame in _shown(thread.frames, style))
    return list(dict.fromkeys(f"{miss.reason}: {miss.detail}" for miss in misses if miss))
