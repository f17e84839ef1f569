"""The counters and variables that are compared to tell whether a thread or a task advanced."""

from collections.abc import Hashable
from typing import NamedTuple

from stackpeek.model.process import LoopCounter, LoopKind


class FrameState(NamedTuple):
    """The position and a fingerprint of the variables of one Python frame."""

    name: str | None
    file: str | None
    line: int | None
    variables: tuple[Hashable, ...]


class ThreadActivity(NamedTuple):
    """The counters and variables that show whether a thread advanced between two dumps."""

    time: float
    """When the counters were read, in seconds of the monotonic clock."""
    cpu_seconds: float
    queued_seconds: float
    """How long the thread has been runnable, but waiting for a CPU."""
    frames: tuple[FrameState, ...]
    """Its Python frames, outermost first, without the inner ones of `threading` and the like."""
    switches: tuple[int, int] = (0, 0)
    """Its voluntary context switches (before, after) this dump. The dump itself can cause some."""
    transferred: int = 0
    """How many bytes it has read and written."""
    loop: tuple[LoopKind, int] | None = None
    """If it is in a loop: the kind of loop, and the index in `frames` of the loop's frame."""
    referenced_values: Hashable = None
    """A fingerprint of the attributes and globals used by its innermost frame of application code,
    which is code outside the standard library and site-packages."""
    counters: tuple[LoopCounter, ...] = ()


class TaskActivity(NamedTuple):
    """What shows whether an asyncio task advanced. Its fields mean the same as a thread's."""

    frames: tuple[FrameState, ...]
    loop: tuple[LoopKind, int] | None
