"""Select the frames of a stack that are stable enough to compare between processes.

A process that waits for its GPU spins in the driver, and each dump finds it at a different address
there. So the comparison stops at the call into such a library. This module also finds a stack's
innermost call and its call into the wait code of a module such as `queue`.
"""

import posixpath
from collections.abc import Hashable, Iterator, Sequence

from stackpeek.analysis.own_code import is_generated_file, is_system_frame
from stackpeek.analysis.progress import is_native_or_blocking
from stackpeek.analysis.waiting_frames import is_in_polling_library, waits_for_peers
from stackpeek.model.process import Frame, Process, Thread
from stackpeek.model.report import Call

_MAX_RANKS_SAMPLED = 16
_NO_DIGITS = dict.fromkeys(range(ord("0"), ord("9") + 1))


def main_thread(process: Process) -> Thread | None:
    """Return the first thread that has frames, since the real main thread may have exited."""
    return next((thread for thread in process.threads if thread.frames), None)


def working_thread(process: Process, name: str | None) -> Thread | None:
    """Return the thread that does a rank's work, and whose stack is compared with the others'.

    `name` is the name, without digits, of the thread in which other ranks communicate. Failing
    such a thread, it is the main thread, or the single thread that the main thread joins.
    """
    main = main_thread(process)
    if name is not None:
        namesakes = (t for t in process.threads if without_digits(t.name) == name)
        main = next((t for t in namesakes if any(f.kind == "python" for f in t.frames)), main)
    wait = main.waiting_on if main and process.rank is not None else None
    if not (main and wait and len(wait.joined_tids) == 1):
        return main
    if any(frame.name == "_shutdown" for frame in main.frames):  # it only waits in order to exit
        return main
    return next((t for t in process.threads if t.tid in wait.joined_tids and t.frames), main)


def communicating_thread_name(processes: Sequence[Process]) -> str | None:
    """Return the name, without digits, of a thread other than the main one that ranks wait in."""
    for process in processes[:_MAX_RANKS_SAMPLED]:
        for thread in process.threads:
            python = [frame for frame in thread.frames if frame.kind == "python"]
            if python and waits_for_peers(thread.frames):
                return None if thread is process.threads[0] else without_digits(thread.name)
    return None


def without_digits(name: str) -> str:
    return name.translate(_NO_DIGITS)


def opaque_modules(process: Process, thread: Thread) -> frozenset[str]:
    """Return the modules inside which this thread's frames are too unstable to compare.

    These are the stripped modules, if the thread is running: it passes in and out of their few
    named functions.
    """
    if thread.state != "R":
        return frozenset()
    return frozenset(module.path for module in process.modules if module.symbols != "full")


def comparable_frames(frames: Sequence[Frame], opaque: frozenset[str]) -> tuple[Frame, ...]:
    """Return the Python frames of a stack or, if it has none, its stable native frames."""
    if python := tuple(frame for frame in frames if frame.kind == "python"):
        return python
    native = list(_stable_native_frames(frames, opaque))
    innermost = native.pop() if native else _call_into_system(frames)
    return (*native, innermost._replace(line=None)) if innermost else ()


def find_blocking_call(frames: Sequence[Frame]) -> Call | None:
    """Return the call into `threading`, `queue` or a similar module, if the stack ends in one.

    Every queue waits in `selectors.py` or `threading.py`, so only the caller identifies the wait.
    """
    last = max(
        (index for index, frame in enumerate(frames) if not is_native_or_blocking(frame)),
        default=None,
    )
    if last is None or last == len(frames) - 1:
        return None
    # The callers of _bootstrap are frames of the parent that forked this process, as in a pool.
    if any(frame.name == "_bootstrap" for frame in frames[last:]):
        return None
    return Call(frames[last], frames[last + 1])


def innermost_call(frames: Sequence[Frame], opaque: frozenset[str]) -> Frame | None:
    """Return the innermost stable frame that is not one of the interpreter's own C functions."""
    last = max((i for i, frame in enumerate(frames) if frame.kind == "python"), default=None)
    below = frames if last is None else [f for f in frames[last + 1 :] if not _is_interpreter(f)]
    if stable := list(_stable_native_frames(below, opaque)):
        return stable[-1]
    return _call_into_system(frames) if last is None else frames[last]


def frame_key(frame: Frame) -> Hashable:
    """Return what identifies a frame across hosts. The directory may differ from node to node."""
    path = frame.file if frame.kind == "python" else frame.module
    if is_generated_file(path):
        return frame.name, None, None
    return frame.qualname or frame.name, posixpath.basename(path or ""), frame.line


def _is_interpreter(frame: Frame) -> bool:
    directory, name = posixpath.split(frame.module or "")
    return name.startswith(("python", "libpython")) or directory.endswith("/lib-dynload")


def _stable_native_frames(frames: Sequence[Frame], opaque: frozenset[str]) -> Iterator[Frame]:
    """Yield the named native frames, up to a call into libc or an opaque or polling library."""
    native = [f for f in frames if f.kind == "native" and not (f.plumbing or f.inlined or f.gap)]
    first_module = None
    for frame in native:
        if is_system_frame(frame):
            if first_module:
                return
            continue
        first_module = first_module or frame.module
        if frame.name:
            yield frame
        is_opaque = frame.module != first_module and frame.module in opaque
        if is_opaque or is_in_polling_library(frame):
            return


def _call_into_system(frames: Sequence[Frame]) -> Frame | None:
    """Return the libc function that the program called. A stripped program has no other name."""
    last_own = max(
        (i for i, f in enumerate(frames) if f.kind == "native" and not is_system_frame(f)),
        default=-1,
    )
    return next((f for f in frames[last_own + 1 :] if f.name and not (f.plumbing or f.gap)), None)
