"""Preparing a walk and its Python frames for the merge, where the interpreter leaves no markers."""

import posixpath
from collections.abc import Mapping

from stackpeek.cpython.frames import Entry
from stackpeek.model import Miss, Symbol
from stackpeek.stacks.unwind import NativeFrame, Walk

# 3.6 has both, and the second only calls the first.
EVALUATORS = ("_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx")

Names = Mapping[int, Symbol | Miss]


def by_counting(walk: Walk, names: Names, entries: list[Entry], evaluator: str) -> list[Entry]:
    """Before 3.10, each Python frame has one call of the evaluator. Unchanged if they disagree."""
    named = [frame for frame in walk.frames if names[frame.instruction].name == evaluator]
    # In a stripped file its rarely used part has no name, but a frame of the same size.
    shapes = {_shape(frame, names) for frame in named}
    alike = [
        frame
        for frame in walk.frames
        if names[frame.instruction].name in (None, evaluator) and _shape(frame, names) in shapes
    ]
    if len(named) < len(entries) == len(alike):
        named = alike
    if walk.end == "complete":
        # One that has just been called, or is about to return, has no frame.
        named = named[1:] if len(named) == len(entries) + 1 else named
        if len(named) != len(entries):
            return entries
    elif len(named) > len(entries) or len(alike) > len(named):
        return entries
    marked = [e._replace(marker=f.stack_pointer) for e, f in zip(entries, named, strict=False)]
    return marked + entries[len(marked) :]


def _shape(frame: NativeFrame, names: Names) -> tuple[str | None, int]:
    return names[frame.instruction].module, frame.frame_address - frame.stack_pointer


def within_greenlet(walk: Walk, names: Names, entries: list[Entry], evaluator: str) -> Walk | None:
    """The walk up to the start of the greenlet that the thread runs, if it runs one.

    Above that lies the stack of whichever greenlet was there last, or what is left of it.
    """
    outermost = max((entry.marker or 0 for entry in entries), default=0)
    is_above_python = False
    for index, frame in enumerate(walk.frames):
        found = names[frame.instruction]
        is_above_python |= frame.stack_pointer > outermost if outermost else found.name == evaluator
        module = posixpath.basename(found.module or "")
        if is_above_python and module.startswith(("_greenlet.", "greenlet.")):
            return Walk(walk.frames[: index + 1], "complete")
    return None
