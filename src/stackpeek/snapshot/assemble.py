"""Build a dump's `Process` record from unwound threads, for live processes and core files alike.

This symbolizes the stacks, and adds what each thread waits for, deadlocks, asyncio tasks, greenlets
and the mapped modules.
"""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from stackpeek.model.process import Process, Task, Thread
from stackpeek.model.symbols import Miss, Symbol
from stackpeek.runtimes.cpython.discovery import explain_other_pythons
from stackpeek.snapshot.options import SnapshotOptions
from stackpeek.snapshot.target import DumpTarget
from stackpeek.snapshot.thread_builder import ThreadBuilder
from stackpeek.snapshot.thread_reader import RawThread
from stackpeek.snapshot.waits.threads import add_waits
from stackpeek.symbolize.modules import describe_mapped_modules

if TYPE_CHECKING:
    from stackpeek.model.collectives import Collectives
    from stackpeek.runtimes.cpython.tasks import RawTask


def format_timestamp(seconds: float) -> str:
    """Format seconds since the epoch as ISO 8601 in UTC, with milliseconds."""
    whole, milliseconds = divmod(int(seconds * 1000), 1000)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(whole)) + f".{milliseconds:03}Z"


def assemble_process(
    target: DumpTarget,
    raw_threads: dict[int, RawThread],
    options: SnapshotOptions,
    unreliable: Mapping[int, Miss],
    raw_tasks: "list[RawTask] | None" = None,
) -> Process:
    """Symbolize the threads, merge in their Python frames, and add waits, tasks and modules.

    `unreliable` maps the addresses that must not be symbolized to the reason. `raw_tasks` are the
    asyncio tasks, if the caller has read them already. The caller fills in the fields that identify
    the process: `ns_pid`, `host`, `time` and `command`, and `warnings`.
    """
    space, python, runtime = target.space, target.python, target.runtime
    if python and python.error:
        target.warn(f"process {space.pid} shows no Python frames: {python.error}.")
    elif not python and not options.native:
        target.warn(
            f"process {space.pid} is not running Python, so --no-native hides all its frames. "
            "Leave that flag out."
        )
    thread_names = runtime.thread_names() if runtime else {}
    raw_tasks = read_tasks(target, options) if raw_tasks is None else raw_tasks
    addresses = [frame.instruction for raw in raw_threads.values() for frame in raw.walk.frames]
    symbols: dict[int, Symbol | Miss] = {}
    if addresses:
        from stackpeek.symbolize.process import symbolize_process

        symbols.update(zip(addresses, symbolize_process(space, addresses), strict=True))
    symbols.update(unreliable)

    for warning in explain_other_pythons(space, target.memory, python) if python else ():
        target.warn(warning)
    builder = ThreadBuilder(
        target.sources, symbols, thread_names, runtime, options.native, target.missing_modules
    )
    has_one_python_thread = sum(bool(raw.python) for raw in raw_threads.values()) == 1
    built = {
        tid: builder.build(tid, raw, has_one_python_thread) for tid, raw in raw_threads.items()
    }
    threads, tasks, deadlocks = add_waits(target, built, raw_threads, raw_tasks, options)
    if options.tasks:
        tasks += _read_greenlets(target, options)
    threads = [_with_exception(target, thread, raw_threads[thread.tid]) for thread in threads]
    threads = _note_gil_handovers(threads, raw_threads)
    if not options.native:
        threads = [
            t._replace(frames=tuple(f for f in t.frames if f.kind == "python")) for t in threads
        ]
    if python and not (runtime and runtime.exposes_gil):
        threads = [thread._replace(holds_gil=None) for thread in threads]
    if python and not runtime:
        threads = [thread._replace(collects_garbage=None) for thread in threads]
    modules = {symbol.module or "" for symbol in symbols.values() if options.native}
    return Process(
        pid=space.pid,
        ns_pid=space.pid,
        host=None,
        time="",
        command=(),
        python=python.version if python else None,
        threads=tuple(threads),
        warnings=(),
        modules=tuple(describe_mapped_modules(space, modules.union(target.missing_modules))),
        deadlocks=tuple(deadlocks),
        tasks=tuple(tasks) if options.tasks else None,
        collectives=_read_collectives(target, raw_threads),
    )


def _read_collectives(
    target: DumpTarget, raw_threads: dict[int, RawThread]
) -> "Collectives | None":
    if not any("/libtorch_python.so" in mapping.name for mapping in target.space.mappings):
        return None
    from stackpeek.snapshot.collectives import read_collectives

    return read_collectives(target, raw_threads)


def _note_gil_handovers(threads: list[Thread], raw_threads: dict[int, RawThread]) -> list[Thread]:
    """Add a note to the threads that appear to hold the same GIL."""
    gils_by_tid = {
        tid: {python.state.gil for python in raw.python if python.holds_gil}
        for tid, raw in raw_threads.items()
    }
    held = [gil for gils in gils_by_tid.values() for gil in gils]
    note = "the GIL changed hands while the threads were read; --stop reads them all at once"
    return [
        thread._replace(notes=(*thread.notes, note))
        if any(held.count(gil) > 1 for gil in gils_by_tid[thread.tid])
        else thread
        for thread in threads
    ]


def _with_exception(target: DumpTarget, thread: Thread, raw: RawThread) -> Thread:
    """Add the exception that a blocked thread is handling, or that has ended the main program."""
    runtime = target.runtime
    if runtime is None or not raw.python or thread.state == "R" or thread.exception:
        return thread
    calls = raw.python[-1].stack.calls
    # Once the main module has ended, the outermost frame is one that the interpreter's exit runs.
    is_exiting = thread.tid == target.space.pid and (
        not calls or calls[-1].frame.name != "<module>"
    )
    state = raw.python[0].state.address
    if not is_exiting and not runtime.may_handle_exception(state):
        return thread
    from stackpeek.runtimes.cpython.exceptions import handled_exception, uncaught_exception

    uncaught = uncaught_exception(runtime) if is_exiting else None
    return thread._replace(exception=uncaught or handled_exception(runtime.objects, state))


def read_tasks(target: DumpTarget, options: SnapshotOptions) -> "list[RawTask]":
    """Read the suspended asyncio tasks if they are wanted, or warn if that is unsupported."""
    runtime = target.runtime
    if runtime is None or not options.tasks:
        return []
    if runtime.layout.interpreter_gc is None:
        if runtime.has_imported("asyncio"):
            target.warn("asyncio tasks are not shown: they can only be read from Python 3.9 on.")
        return []
    from stackpeek.runtimes.cpython.tasks import suspended_tasks

    return suspended_tasks(runtime, target.space, options.locals, target.sources.add_line)


def _read_greenlets(target: DumpTarget, options: SnapshotOptions) -> list[Task]:
    runtime = target.runtime
    if runtime is None or not options.greenlets or not runtime.has_imported("greenlet"):
        return []
    if runtime.layout.gc_generations is None:
        target.warn("greenlets are not shown: reading them needs Python 3.7 or later, with a GIL.")
        return []
    from stackpeek.runtimes.cpython.greenlets import suspended_greenlets

    return [
        task._replace(frames=tuple(map(target.sources.add_line, task.frames)))
        for task in suspended_greenlets(runtime, options.locals)
    ]
