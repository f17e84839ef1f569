"""Stuck or slow: comparing several looks at one process."""

import posixpath
import re
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice
from typing import NamedTuple

from stackpeek.cpython import dicts
from stackpeek.cpython.frames import Call, FrameDecoder
from stackpeek.cpython.objects import ObjectReader, UnreadableError
from stackpeek.linux.process import LiveProcess
from stackpeek.model import Frame, Process, Progress, Thread
from stackpeek.stacks.reader import RawThread

_SYSTEM = ("libc.so", "libc-", "libpthread", "ld-musl", "ld-linux", "[vdso]")
_SHARE_OF_A_SPINNER = 0.1
_SHARE_THAT_A_SPINNER_WANTS = 0.6  # one that yields gets little on a crowded machine
_MOST_GLOBALS = 2000
# Python's own ways to wait, which go round and count their time-outs down.
_WAITS = r"/(threading|[qQ]ueue|selectors|subprocess|multiprocessing/\w+)\.py$"


class Pulse(NamedTuple):
    """What a look knows of a thread besides its frames."""

    time: float
    cpu_seconds: float
    queued_seconds: float
    variables: tuple[Hashable, ...]


class Look(NamedTuple):
    process: Process
    pulses: dict[int, Pulse]
    program: str | None = None
    interpreter: str | None = None


def take_pulse(process: LiveProcess, tid: int, thread: RawThread) -> Pulse:
    """A loop may be at the same line at every look, but then its variables tend to differ."""
    variables = [
        value
        for each in thread.python
        for call in dropwhile(lambda call: only_waits(call.frame), each.stack.calls)
        for value in _values(each.objects, call)
    ]
    return Pulse(time.monotonic(), *process.scheduled_seconds(tid), tuple(variables))


def only_waits(frame: Frame) -> bool:
    return frame.kind != "python" or bool(re.search(_WAITS, frame.file or ""))


def _values(objects: ObjectReader, call: Call) -> Iterator[Hashable]:
    from stackpeek.cpython.values import describe, is_scalar

    with suppress(UnreadableError):
        if call.frame.name == "<module>":
            names = objects.number(call.address + objects.layout.frame_globals)
            values = [value for _, value in islice(dicts.items(objects, names), _MOST_GLOBALS)]
        else:  # another thread may write to a cell
            variables = FrameDecoder(objects, False).variables(call)
            values = [value for slot, value in variables.items() if not slot.in_cell]
        for value in values:
            yield describe(objects, value) if is_scalar(objects, value) else value


def compare(looks: Sequence[Look]) -> Process:
    """The last look, with the progress of each thread that an earlier one has seen too."""
    seen: dict[int, list[tuple[Thread, Pulse]]] = {}
    for look in looks:
        for thread in look.process.threads:
            if thread.tid in look.pulses:
                seen.setdefault(thread.tid, []).append((thread, look.pulses[thread.tid]))
    last = looks[-1]
    threads = (
        thread._replace(progress=_progress(seen.get(thread.tid, []), last))
        for thread in last.process.threads
    )
    return last.process._replace(threads=tuple(threads))


def _progress(seen: list[tuple[Thread, Pulse]], look: Look) -> Progress | None:
    seen = [(thread, pulse) for thread, pulse in seen if thread.frames]
    if len(seen) < 2:
        return None
    (_, first), (_, last) = seen[0], seen[-1]
    seconds, cpu = last.time - first.time, max(0.0, last.cpu_seconds - first.cpu_seconds)
    stacks = [[f for f in thread.frames if f.kind != "kernel"] for thread, _ in seen]
    places = {_place(stack, look) for stack in stacks}
    # If it has not run at all, then it was another thread that changed a global variable.
    if len(places) > 1 or (cpu and len({pulse.variables for _, pulse in seen}) > 1):
        return Progress("moving", None, round(seconds, 3), round(cpu, 3))
    call = None
    for first_frame, *others in zip(*map(_telling, stacks), strict=False):
        if any(frame.name != first_frame.name for frame in others):
            break
        call = first_frame.name
    wanted = cpu + last.queued_seconds - first.queued_seconds
    is_busy = cpu > _SHARE_OF_A_SPINNER * seconds or wanted > _SHARE_THAT_A_SPINNER_WANTS * seconds
    return Progress("spinning" if is_busy else "waiting", call, round(seconds, 3), round(cpu, 3))


def is_system(frame: Frame) -> bool:
    return posixpath.basename(frame.module or "").startswith(_SYSTEM)


def _telling(frames: list[Frame]) -> list[Frame]:
    """Without those that come and go while a thread polls: nameless ones, and the C library's."""
    return [f for f in frames if f.name and not (f.plumbing or f.inlined or is_system(f))]


def _place(frames: list[Frame], look: Look) -> Hashable:
    """Where a thread is in its own code, and which library's function it has called from there.

    What goes on below that call does not count. A library's own thread has no such boundary.
    """
    if any(frame.kind == "python" for frame in frames):
        outer = list(dropwhile(only_waits, reversed(frames)))
        below = frames[len(outer) :]
        called = (f.name for f in _telling(below) if f.module != look.interpreter)
        return tuple(frame[:4] for frame in outer if frame.kind == "python"), next(called, None)
    own = [frame for frame in frames if frame.module == look.program and not frame.inlined]
    if not own:
        return tuple(frame.name for frame in _telling(frames))
    is_in_own_code = frames[-1].module == look.program
    return tuple(frame.address for frame in own[:-1]), own[-1].name if is_in_own_code else own[
        -1
    ].address
