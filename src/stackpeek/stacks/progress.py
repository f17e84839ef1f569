"""Stuck or slow: comparing several looks at one process."""

import posixpath
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

from stackpeek.cpython.frames import FrameDecoder
from stackpeek.cpython.objects import UnreadableError
from stackpeek.linux.process import LiveProcess
from stackpeek.model import Frame, Process, Progress, Thread
from stackpeek.stacks.reader import RawThread

_SYSTEM = ("libc.so", "libc-", "libpthread", "ld-musl", "ld-linux", "[vdso]")
_SHARE_OF_A_SPINNER = 0.1


class Pulse(NamedTuple):
    """What a look knows of a thread besides its frames."""

    time: float
    cpu_seconds: float
    variables: tuple[Hashable, ...]


class Look(NamedTuple):
    process: Process
    pulses: dict[int, Pulse]
    program: str | None = None
    interpreter: str | None = None


def take_pulse(process: LiveProcess, tid: int, thread: RawThread) -> Pulse:
    """A loop may be at the same line at every look, but then its variables tend to differ."""
    from stackpeek.cpython.values import describe, is_scalar

    variables: list[Hashable] = []
    for each in thread.python:
        decoder = FrameDecoder(each.objects, False)
        for call in each.stack.calls:
            for slot, value in decoder.variables(call).items():
                with suppress(UnreadableError):
                    if not slot.in_cell:  # which another thread may write to
                        is_plain = is_scalar(each.objects, value)
                        variables.append(describe(each.objects, value) if is_plain else value)
    return Pulse(time.monotonic(), process.running_seconds(tid), tuple(variables))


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
    places = {
        (_place(s, look), pulse.variables) for s, (_, pulse) in zip(stacks, seen, strict=True)
    }
    if len(places) > 1:
        return Progress("moving", None, round(seconds, 3), round(cpu, 3))
    call = None
    for first_frame, *others in zip(*map(_telling, stacks), strict=False):
        if any(frame.name != first_frame.name for frame in others):
            break
        call = first_frame.name
    is_busy = cpu > _SHARE_OF_A_SPINNER * seconds
    return Progress("spinning" if is_busy else "waiting", call, round(seconds, 3), round(cpu, 3))


def _is_system(frame: Frame) -> bool:
    return posixpath.basename(frame.module or "").startswith(_SYSTEM)


def _telling(frames: list[Frame]) -> list[Frame]:
    """Without those that come and go while a thread polls: nameless ones, and the C library's."""
    return [f for f in frames if f.name and not (f.plumbing or f.inlined or _is_system(f))]


def _place(frames: list[Frame], look: Look) -> Hashable:
    """Where a thread is in its own code, and which library's function it has called from there.

    What goes on below that call does not count. A library's own thread has no such boundary.
    """
    if python := [index for index, frame in enumerate(frames) if frame.kind == "python"]:
        called = (f for f in _telling(frames[python[-1] + 1 :]) if f.module != look.interpreter)
        lines = tuple(frames[index][:4] for index in python)
        return lines, next((frame.name for frame in called), None)
    own = [frame for frame in frames if frame.module == look.program and not frame.inlined]
    if not own:
        return tuple(frame.name for frame in _telling(frames))
    is_in_own_code = frames[-1].module == look.program
    return tuple(frame.address for frame in own[:-1]), own[-1].name if is_in_own_code else own[
        -1
    ].address
