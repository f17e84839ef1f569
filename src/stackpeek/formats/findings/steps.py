"""Describe one step of a chain of waits: who waits, where, and for what."""

import posixpath

from stackpeek.analysis.hangs.descriptors import is_epoll
from stackpeek.analysis.own_code import first_after_fork, is_in_file, origin_of, own_frame
from stackpeek.analysis.waiting_frames import waits_for_gpu
from stackpeek.formats.locations import describe_frame
from stackpeek.formats.phrases import count
from stackpeek.formats.waits import describe_object, describe_wait, format_duration
from stackpeek.model.finding import Step
from stackpeek.model.process import Frame, Process, Progress, RaisedException, Thread
from stackpeek.model.wait import AwaitedObject, FileDescriptor, Wait

# What a step with each reason does, and how that leads on to the next step. {what} is the resource.
_PHRASES = {
    "lock": ("waits for {what}", ", held by {next}"),
    "import": ("waits for {what}", ", which is being run by {next}"),
    "gil": ("waits for the GIL", ", held by {next}"),
    "file-lock": ("waits for a lock on {what}", ", held by {next}"),
    "semaphore": ("waits for {what}", ", held by {next}"),
    "put": ("waits for room in {what}", ", which is emptied by {next}"),
    "get": ("waits for an item in {what}", ", which is filled by {next}"),
    "queue-join": ("waits for the items of {what} to be marked as done", " by {next}"),
    "event": ("waits for {what} to be set", " by {next}"),
    "condition": ("waits for {what} to be notified", " by {next}"),
    "barrier": ("waits at {what}", " for {next}"),
    "future": ("waits for the result of {what}", " from {next}"),
    "pool-worker": ("waits for {what}", ", which is queued behind the work of {next}"),
    "pool-result": ("waits for a result from a pool", " that is busy with {next}"),
    "task": ("waits for", " {next}"),
    "thread": ("waits for the end of", " {next}"),
    "child": ("waits for its child", " {next}"),
    "write": ("is blocked writing to a full {what}", " that is read only by {next}"),
    "read": ("waits to read from a {what}", " that is written only by {next}"),
    "reply": ("waits for a reply on a {what}", " from {next}"),
    "native": ("waits in {what} for other threads", ""),
    "loop": ("cannot run, since its event loop is blocked", " by {next}"),
}


def progress_of(step: Step) -> Progress | None:
    """Return what a step's thread did while it was observed. A task has no such record."""
    return step.stack.progress if isinstance(step.stack, Thread) else None


def exception_of(step: Step) -> RaisedException | None:
    """Return the exception that a step's thread is handling or did not catch, if any."""
    return step.stack.exception if isinstance(step.stack, Thread) else None


def awaited_object(step: Step) -> AwaitedObject | None:
    """Return the Python object that a step waits for, if any."""
    return step.stack.waiting_on.object if step.stack.waiting_on else None


def name_of(step: Step, names_process: bool) -> str:
    """Name a thread or task. With `names_process`, say which process it belongs to.

    A thread whose name is not unique gets its ID as well.
    """
    process, stack = step.process, step.stack
    owner = name_of_process(process)
    if isinstance(stack, Thread) and stack.tid == process.pid:
        return owner if names_process else "the main thread"
    noun = "thread" if isinstance(stack, Thread) else "task"
    if isinstance(stack, Thread) and sum(t.name == stack.name for t in process.threads) > 1:
        noun += f" {stack.tid}"
    return f'{noun} "{stack.name}"' + (f" of {owner}" if names_process else "")


def name_of_process(process: Process) -> str:
    """Return "process 4238 (seq)". A Python process is better known by its function."""
    is_rank = process.rank is not None and process.helper_of is None
    program = process.threads[0].name if process.threads and not process.python else ""
    details = ", ".join(filter(None, (f"rank {process.rank}" if is_rank else "", program)))
    return f"process {process.pid}" + (f" ({details})" if details else "")


def location_of(step: Step) -> str:
    """Return " in f (file.py:9)", or "" if no frame would tell the program's author anything."""
    frame = own_frame(step.stack.frames)
    if frame is None or (frame.kind == "python" and origin_of(frame.file) == "standard"):
        return ""
    return f" in {describe_location(frame)}"


def describe_location(frame: Frame) -> str:
    """Return a frame as "step (train.py:9)", without the functions that enclose its definition."""
    names = (frame.qualname or "").split(".<locals>.")
    qualname = next((name for name in reversed(names) if not name.startswith("<")), None)
    return describe_frame(frame._replace(qualname=qualname or frame.qualname))


def describe_step(step: Step, next_name: str | None) -> str:
    """Say what a step waits for and, if it is known, who could end the wait."""
    wait = step.stack.waiting_on
    if step.reason is None or (next_name is None and step.reason in ("task", "thread", "child")):
        return describe_state(step)
    start, continuation = _PHRASES[step.reason]
    text = start.format(what=_resource(step, wait) if wait else "")
    if next_name is None:
        return text
    if step.reason == "child":
        next_name = next_name.removeprefix("process ")
    if not step.is_certain and step.reason in ("lock", "semaphore"):
        continuation = continuation.replace("held by", "probably held by")
    if step.alternatives:
        continuation = continuation.replace(" only by", " by")
        next_name += f" or {count(step.alternatives, 'other')} that cannot go on either"
    return text + continuation.format(next=next_name)


def describe_own_lock(step: Step) -> str:
    """Say that a step waits for a lock that it has taken itself, and where it did."""
    awaited, frames = awaited_object(step), [f for f in step.stack.frames if f.kind == "python"]
    frames = frames[first_after_fork(frames) :]
    depths = (held.depth for held in step.stack.holds if awaited and held.id == awaited.id)
    depth = next(depths, None)
    taken = own_frame(frames[: depth + 1]) if depth is not None else None
    where = f" in {describe_location(taken)}" if taken and taken != own_frame(frames) else ""
    adverb = "already" if step.is_certain else "probably already"
    return f"{describe_step(step, None)}, which it {adverb} holds{where}"


def describe_state(step: Step) -> str:
    """Say what a thread or task does, if it does not wait for another one in the dump."""
    stack, wait = step.stack, step.stack.waiting_on
    progress = progress_of(step)
    if isinstance(stack, Thread) and waits_for_gpu(stack):
        return "waits for its GPU"
    if wait is None:
        if not isinstance(stack, Thread):
            return "is suspended"
        return "is blocked in the kernel" if stack.state == "D" else "is running"
    if wait.kind == "sleep" and not (wait.lock or wait.object):
        seconds = wait.seconds if wait.seconds is not None else wait.seconds_left
        if progress and progress.loop in ("idle", "retry"):
            return "sleeps in a loop" if progress.loop == "idle" else "sleeps and retries"
        if seconds is None:
            return "sleeps"
        return f"sleeps for {'another ' if wait.seconds is None else ''}{format_duration(seconds)}"
    if wait.path is not None:
        return f"is blocked in {wait.syscall} on {wait.path}"
    peers = {peer.pid for descriptor in wait.descriptors for peer in descriptor.peers or ()}
    is_wake_up_only = len(wait.descriptors) == 1 and peers == {step.process.pid}
    if is_wake_up_only and is_epoll(wait):
        return "waits in its event loop"
    listening = [d for d in wait.descriptors if d.state == "listening"]
    if listening or len(wait.descriptors) == 1:
        return _describe_transfer(wait, (listening or wait.descriptors)[0])
    if wait.kind == "poll":
        return "waits for input"
    detail = describe_wait(wait, step.process.pid)
    return f"waits for {detail}" if detail else f"is blocked in {wait.syscall}"


def _describe_transfer(wait: Wait, descriptor: FileDescriptor) -> str:
    if wait.lock:
        return f"waits for a lock on {descriptor.path}"
    if descriptor.state == "listening":
        return f"waits for connections at {descriptor.local_address}"
    if descriptor.state == "connecting":
        return f"is connecting to {descriptor.remote_address}"
    if descriptor.remote_address:
        action = "to send to" if descriptor.writes else "for data from"
        return f"waits {action} {descriptor.remote_address}"
    target = descriptor.path or f"a {_describe_channel(descriptor)}"
    return f"waits to {'write to' if descriptor.writes else 'read from'} {target}"


def _describe_channel(descriptor: FileDescriptor) -> str:
    if descriptor.remote_address:
        return f"connection to {descriptor.remote_address}"
    noun = descriptor.type if descriptor.type in ("pipe", "socket") else "file"
    return f"{noun} ({descriptor.path})" if descriptor.path else noun


def _resource(step: Step, wait: Wait) -> str:
    """Name what a step waits for, as the {what} of its phrase."""
    if step.reason == "native":
        own = [f for f in step.stack.frames if f.kind == "native" and not f.plumbing]
        libraries = (posixpath.basename(frame.module or "") for frame in reversed(own))
        return next((name for name in libraries if not name.startswith("libc.")), "native code")
    if wait.object:
        return describe_object(wait.object)
    if wait.descriptors:
        descriptor = next((d for d in wait.descriptors if d.writes), wait.descriptors[0])
        if step.reason == "file-lock":
            return descriptor.path or "a file"
        is_queue = any(is_in_file(f, "multiprocessing/queues.py") for f in step.stack.frames)
        return "multiprocessing queue" if is_queue else _describe_channel(descriptor)
    lock = wait.lock and wait.lock._replace(owner_ns_tid=None)
    return describe_wait(wait._replace(owner_tid=None, lock=lock), step.process.pid) or "a lock"
