"""Classify each thread as moving, spinning or waiting, from several snapshots of its process.

This distinguishes a stuck thread from a slow one. A thread is moving if its position in the
program's own code or its Python variables changed, if it transferred data, or if it was woken from
a wait that has no time-out. Otherwise it is spinning if it kept a CPU busy, and waiting if not.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import dropwhile, pairwise

from stackpeek.analysis.own_code import is_system_frame
from stackpeek.analysis.waiting_frames import waits_for
from stackpeek.model.activity import TaskActivity, ThreadActivity
from stackpeek.model.process import Frame, LoopKind, Process, Progress, Task, Thread
from stackpeek.model.snapshot import Snapshot

# A thread is spinning if it exceeds either fraction of the elapsed time. Runnable time counts too,
# because a thread that yields in its loop gets little CPU time on a busy machine.
_SPINNING_CPU_SHARE = 0.1
_SPINNING_RUNNABLE_SHARE = 0.6

_Observation = tuple[Thread, ThreadActivity]


def is_native_or_blocking(frame: Frame) -> bool:
    """Return whether a frame is not Python, or is wait code in `threading` and the like."""
    return frame.kind != "python" or waits_for(frame, "lock-or-queue")


def compare_snapshots(snapshots: Sequence[Snapshot]) -> Process:
    """Return the last snapshot's process, with `progress` on each thread that was seen twice."""
    history: dict[int, list[_Observation]] = {}
    for snapshot in snapshots:
        for thread in snapshot.process.threads:
            if thread.frames and thread.tid in snapshot.activities:
                history.setdefault(thread.tid, []).append((thread, snapshot.activities[thread.tid]))
    last = snapshots[-1]
    threads = (
        _with_progress(thread, history.get(thread.tid, []), last) for thread in last.process.threads
    )
    tasks = last.process.tasks and tuple(_with_moved(t, snapshots) for t in last.process.tasks)
    return last.process._replace(threads=tuple(threads), tasks=tasks)


def _with_moved(task: Task, snapshots: Sequence[Snapshot]) -> Task:
    history = [(snapshot.tasks or {}).get(task.id or "") for snapshot in snapshots]
    if task.id is None or len(snapshots) < 2:
        return task
    activities = [activity for activity in history if activity]
    loop = _common_loop(activities) if len(activities) == len(history) else None
    return task._replace(moved=len(set(history)) > 1, loop=loop)


def _with_progress(thread: Thread, history: list[_Observation], snapshot: Snapshot) -> Thread:
    if len(history) < 2:
        return thread
    progress = _measure_progress(history, snapshot)
    # A thread that only wakes up to wait again may happen to be awake in the last dump.
    waits = [t for t, _ in history if t.waiting_on and t.waiting_on.kind != "gil"]
    if (
        waits
        and (progress.activity == "waiting" or progress.loop in ("retry", "idle"))
        and 2 * len(waits) > len(history)
    ):
        thread = waits[-1]._replace(can_end=thread.can_end)
    return thread._replace(progress=progress)


def _measure_progress(history: list[_Observation], snapshot: Snapshot) -> Progress:
    (_, first), (_, last) = history[0], history[-1]
    seconds, cpu = last.time - first.time, max(0.0, last.cpu_seconds - first.cpu_seconds)
    runnable = cpu + last.queued_seconds - first.queued_seconds
    is_busy = cpu > _SPINNING_CPU_SHARE * seconds or runnable > _SPINNING_RUNNABLE_SHARE * seconds
    activities = [activity for _, activity in history]
    wakeups = sum(max(0, b.switches[0] - a.switches[1]) for a, b in pairwise(activities))
    loop = _common_loop(activities)
    progress = Progress(
        "moving",
        None,
        round(seconds, 3),
        round(cpu, 3),
        wakeups,
        loop,
        last.transferred - first.transferred,
    )
    if _has_moved(history, snapshot, progress, is_busy):
        return progress
    call = None
    stacks = [_significant_frames(_user_frames(thread)) for thread, _ in history]
    for first_frame, *others in zip(*stacks, strict=False):
        if any(frame.name != first_frame.name for frame in others):
            break
        call = first_frame.name
    progress = progress._replace(call=call, counters=last.counters)
    return progress._replace(activity="spinning" if is_busy else "waiting")


def _common_loop(activities: Sequence[ThreadActivity | TaskActivity]) -> LoopKind | None:
    """Return the kind of loop that a thread never left. Its own variables may count attempts."""
    loops = Counter(activity.loop for activity in activities if activity.loop)
    if not loops:
        return None
    (kind, depth), count = loops.most_common(1)[0]
    callers = {activity.frames[:depth] for activity in activities}
    functions = {(f.name, f.file) for activity in activities for f in activity.frames[depth:][:1]}
    is_always_in_it = 2 * count > len(activities) and all(len(a.frames) > depth for a in activities)
    return kind if is_always_in_it and len(callers) == len(functions) == 1 else None


def _has_moved(
    history: list[_Observation], snapshot: Snapshot, progress: Progress, is_busy: bool
) -> bool:
    threads, activities = zip(*history, strict=True)
    waits = [t.waiting_on for t in threads if t.waiting_on and t.waiting_on.kind != "gil"]
    has_run = is_busy or bool(progress.wakeups) or len(waits) < len(threads)
    if not has_run:  # then it was another thread that changed a variable
        return _has_changed_location(threads, snapshot)
    if len({tuple(frame.variables for frame in a.frames) for a in activities}) > 1:
        return True
    if is_busy and len({activity.referenced_values for activity in activities}) > 1:
        return True
    if waits and all(wait.kind == "sleep" or wait.has_timeout for wait in waits):
        # A sleep ends a round of the loop, unless it is SQLite's, between attempts to lock a file.
        is_pausing = all(w.kind == "sleep" for w in waits) and not all(w.lock for w in waits)
        if is_pausing and progress.loop in ("work", "endless"):
            return True
    # Only what a thread waits for can end a wait that has no time-out.
    elif (waits and progress.wakeups) or progress.transferred:
        return True
    if is_busy and progress.loop and all(map(_is_in_loop_frame, activities)):
        # No variable has changed, so a loop with an exit condition is stuck. An endless loop may
        # still be making progress through calls of native functions.
        return progress.loop == "endless"
    return _has_changed_location(threads, snapshot)


def _has_changed_location(threads: Sequence[Thread], snapshot: Snapshot) -> bool:
    return len({_location_key(_user_frames(thread), snapshot) for thread in threads}) > 1


def _is_in_loop_frame(activity: ThreadActivity) -> bool:
    """Return whether no Python function is running below the one that has the loop."""
    depth = activity.loop[1] if activity.loop else -1
    return depth == len(activity.frames) - 1


def _user_frames(thread: Thread) -> list[Frame]:
    return [frame for frame in thread.frames if frame.kind != "kernel" and not frame.gap]


def _significant_frames(frames: list[Frame]) -> list[Frame]:
    """Drop the frames that come and go while a thread polls, such as unnamed ones and libc's."""
    return [
        f for f in frames if f.name and not (f.plumbing or f.inlined or f.gap or is_system_frame(f))
    ]


def _location_key(frames: list[Frame], snapshot: Snapshot) -> Hashable:
    """Return a key that changes when a thread advances in the program's own code.

    It covers the program's frames and the library function that they call, but nothing below that
    call. A thread that a library started has no such boundary, so all its frames count.
    """
    if any(frame.kind == "python" for frame in frames):
        outer = list(dropwhile(is_native_or_blocking, reversed(frames)))
        below = _significant_frames(frames[len(outer) :])
        called = next((f.name for f in below if f.module != snapshot.interpreter), None)
        return tuple((f.name, f.file, f.line) for f in outer if f.kind == "python"), called
    own = [frame for frame in frames if frame.module == snapshot.program and not frame.inlined]
    if not own:
        return tuple(frame.name for frame in _significant_frames(frames))
    *callers, innermost = own
    is_in_own_code = frames[-1].module == snapshot.program
    position = innermost.name if is_in_own_code else innermost.address
    return tuple(frame.address for frame in callers), position
