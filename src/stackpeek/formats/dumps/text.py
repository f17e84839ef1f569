"""Format the stack dump of each process as text.

A crash comes first. Then come the threads and suspended tasks, with each distinct stack
shown once, and finally the reasons for missing symbols and files.
"""

from collections.abc import Iterator, Sequence

from stackpeek.formats.phrases import SHORT_ID_LENGTH, count, to_ranges
from stackpeek.formats.signatures import shorten
from stackpeek.formats.stack_text import Style, shown_frames, stack_lines
from stackpeek.formats.terminal import printable
from stackpeek.model.process import Crash, Process, Progress, Task, Thread
from stackpeek.model.report import Report

_STATE_NAMES = {
    "R": "running",
    "S": "sleeping",
    "D": "blocked",
    "T": "stopped",
    "t": "stopped by a debugger",
    "Z": "exited",
}
_MAX_COMMAND_LENGTH = 300
_MAX_NAMES_SHOWN = 3


def report_text_chunks(report: Report, style: Style) -> Iterator[str]:
    """Yield the text of each process in a report, so that it can be printed as it is made."""
    for index, process in enumerate(report.processes):
        separator = "\n" if index else ""
        yield separator + "".join(line + "\n" for line in process_lines(process, style))


def process_lines(
    process: Process, style: Style, only: Sequence[Thread] | None = None
) -> Iterator[str]:
    """Yield the lines of one process's dump. With `only`, show just those threads."""
    palette = style.palette
    command = " ".join(process.command)
    if len(command) > _MAX_COMMAND_LENGTH:
        command = command[:_MAX_COMMAND_LENGTH] + "…"
    ns_id = f" ({process.ns_pid} in its container)" if process.ns_pid != process.pid else ""
    title = "Core of process" if process.core else "Process"
    yield palette.heading(f"{title} {process.pid}{ns_id}: {command}")
    counts = [count(len(process.threads), "thread")]
    if process.tasks is not None:
        counts.append(count(len(process.tasks), "suspended task"))
    python = [f"Python {process.python}"] if process.python else []
    yield palette.faint(
        ", ".join([*_rank_and_container(process), *python, *counts, "most recent call last"])
    )
    if crash := process.crash:
        yield from ("", palette.alert(_describe_crash(crash)))
    process = process if only is None else process._replace(threads=tuple(only))
    for lines in (*_thread_sections(process, style), *_task_sections(process.tasks or (), style)):
        yield from ("", *lines)
    if process.collectives:
        from stackpeek.formats.dumps.collectives_text import collectives_lines

        yield from ("", *collectives_lines(process.collectives, style))
    without_file = (m for m in process.modules if process.core and m.route in (None, "memory"))
    missing = [module.advice for module in without_file if module.advice]
    misses = [
        line for line in _miss_reasons(process, style) if line.partition(": ")[2] not in missing
    ]
    for section, items in (("Frames without a name", misses), ("Missing files", missing)):
        if items:
            yield from ("", palette.heading(section), *(f"  {printable(item)}" for item in items))


def _rank_and_container(process: Process) -> Iterator[str]:
    """Yield the phrases that give the process's rank, container and pod."""
    if process.rank is not None:
        size = f" of {process.world_size}" if process.world_size else ""
        role = "Rank" if process.helper_of is None else "Helper of rank"
        host = f" on {process.host}" if process.host else ""
        yield f"{role} {process.rank}{size}{host}"
    if container := process.container:
        name = container.name or (container.id or "")[:SHORT_ID_LENGTH]
        yield " ".join(filter(None, (container.runtime, "container", name)))
        if container.pod:
            yield f"pod {container.pod}"


def _describe_crash(crash: Crash) -> str:
    address = "" if crash.address is None else f" at address {crash.address:#x}"
    detail = f": {crash.detail}" if crash.detail else ""
    return f"Thread {crash.tid} got {crash.signal}{address}{detail}."


def _thread_label(thread: Thread) -> str:
    ns_id = f" ({thread.ns_tid})" if thread.ns_tid != thread.tid else ""
    return f'{thread.tid}{ns_id} "{thread.name}"'


def _thread_sections(process: Process, style: Style) -> Iterator[list[str]]:
    """Yield the lines of each distinct stack, under one heading for each state of its threads."""
    stacks: dict[tuple[object, ...], dict[tuple[str, ...], list[Thread]]] = {}
    for thread in process.threads:
        signal = crash.signal if (crash := process.crash) and thread.tid == crash.tid else None
        # A unique key shows a thread by itself: the crashed thread, or each one if not folding.
        unique = thread.tid if signal or not style.fold else None
        states = stacks.setdefault((unique, *_stack_with_notes(thread, style)), {})
        states.setdefault(tuple(_status_lines(thread, signal, style)), []).append(thread)
    for (_, *body), states in stacks.items():
        lines = []
        for (status, *details), threads in states.items():
            lines += [style.palette.heading(_threads_heading(threads)) + f": {status}", *details]
        if len(states) > 1:
            total = sum(map(len, states.values()))
            shared = "the same stack" if threads[0].frames else "no frames to show"
            lines.append(style.palette.faint(f"  [these {total} threads have {shared}]"))
        yield [*lines, *map(str, body)]


def _threads_heading(threads: list[Thread]) -> str:
    if len(threads) <= _MAX_NAMES_SHOWN:
        noun = "Thread" if len(threads) == 1 else "Threads"
        return f"{noun} {', '.join(map(_thread_label, threads))}"
    runs = to_ranges(thread.tid for thread in threads)
    ids = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{len(threads)} threads ({ids}) {_quote_names([thread.name for thread in threads])}"


def _quote_names(names: Sequence[str]) -> str:
    """Quote the first few distinct names."""
    distinct = list(dict.fromkeys(names))
    more = ", …" if len(distinct) > _MAX_NAMES_SHOWN else ""
    return ", ".join(f'"{name}"' for name in distinct[:_MAX_NAMES_SHOWN]) + more


def _status_lines(thread: Thread, signal: str | None, style: Style) -> Iterator[str]:
    """Yield a thread's state, and then the lines about its wait and its progress."""
    palette, wait = style.palette, thread.waiting_on
    state = _STATE_NAMES.get(thread.state, f"in state {thread.state}")
    if wait and wait.syscall not in (None, "restart_syscall"):
        state += f" in {wait.syscall}"
    flags = f", got {signal}" if signal else ""
    if thread.holds_gil:
        flags += ", holds the GIL"
    if thread.collects_garbage:
        flags += ", collects garbage"
    yield printable(state) + palette.alert(flags)
    if wait and wait.detail:
        yield printable(f"  waits for {wait.detail}")
    if thread.exception:
        from stackpeek.formats.locations import describe_exception

        verb = "did not catch" if thread.exception.uncaught else "is handling"
        yield palette.alert(f"  {verb} {describe_exception(thread.exception)}")
    if thread.progress:
        yield printable(f"  {_progress_text(thread.progress)}")


def _progress_text(progress: Progress) -> str:
    cpu_share = progress.cpu_seconds / progress.seconds if progress.seconds else 0
    cpu = f"{min(cpu_share, 1):.0%} of a CPU" if cpu_share >= 0.005 else "no CPU"
    if progress.activity == "moving":
        return f"moved within {progress.seconds:.1f} s, using {cpu}"
    text = f"did not move in {progress.seconds:.1f} s, using {cpu}"
    if progress.activity == "spinning" and progress.call:
        return f"{text}: it spins in {shorten(progress.call)}"
    return text


def _stack_with_notes(thread: Thread, style: Style) -> Iterator[str]:
    """Yield a thread's stack, preceded by why it is incomplete and by its notes."""
    if thread.truncated and thread.state != "Z":
        yield style.palette.alert(f"  [cut short: {thread.truncated}]")
    yield from (style.palette.faint(f"  [{note}]") for note in thread.notes)
    yield from stack_lines(thread.frames, style, thread.state == "D")


def _task_sections(tasks: Sequence[Task], style: Style) -> Iterator[list[str]]:
    """Yield the lines of each group of suspended tasks that have the same stack."""
    groups: dict[tuple[str, ...], list[str]] = {}
    lines_by_stack: dict[int, list[str]] = {}  # thousands of tasks may share one tuple of frames
    for task in tasks:
        if id(task.frames) not in lines_by_stack:
            lines_by_stack[id(task.frames)] = stack_lines(task.frames, style, False)
        awaits = [printable(f"  awaits {_quote_names(task.awaits)}")] if task.awaits else []
        wait = task.waiting_on
        if wait and wait.detail and not awaits and wait.kind != "sleep":
            awaits = [printable(f"  waits for {wait.detail}")]
        unique = "" if style.fold else task.name
        key = (task.kind, unique, *awaits, *lines_by_stack[id(task.frames)])
        groups.setdefault(key, []).append(task.name)
    for (kind, _, *lines), names in groups.items():
        noun = "task" if kind == "asyncio" else kind
        title = noun.capitalize() if len(names) == 1 else count(len(names), noun)
        yield [style.palette.heading(f"{title} {_quote_names(names)}") + ": suspended", *lines]


def _miss_reasons(process: Process, style: Style) -> list[str]:
    """Return the distinct reasons why the frames that are shown have no name."""
    stacks = (t.frames for t in process.threads if any(frame.miss for frame in t.frames))
    frames = (frame for stack in stacks for frame in shown_frames(stack, style, False))
    misses = filter(None, (frame.miss for frame in frames))
    return list(dict.fromkeys(f"{miss.reason}: {miss.detail}" for miss in misses))
