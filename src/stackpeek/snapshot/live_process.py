"""Dump the stacks of all threads of a live process."""

import os
import time
from collections.abc import Callable

from stackpeek.address_space.live import LiveSpace
from stackpeek.errors import NoSuchProcessError, PermissionDeniedError, UnsupportedError
from stackpeek.linux import cgroups, permissions
from stackpeek.linux.architecture import BY_ELF_MACHINE, Architecture
from stackpeek.linux.process import LiveProcess, exit_status
from stackpeek.linux.procfs_cache import ProcfsCache
from stackpeek.linux.status import Status
from stackpeek.model.process import ExitedChild, Process
from stackpeek.model.snapshot import Snapshot
from stackpeek.model.symbols import Miss
from stackpeek.objects.context import SymbolContext
from stackpeek.objects.object_file import ObjectFile
from stackpeek.objects.sources import SourceFiles
from stackpeek.runtimes.cpython.discovery import find_python
from stackpeek.snapshot.assemble import assemble_process, format_timestamp, read_tasks
from stackpeek.snapshot.capture_lock import CaptureLock
from stackpeek.snapshot.live_capture import LiveCapturer
from stackpeek.snapshot.options import SnapshotOptions
from stackpeek.snapshot.target import DumpTarget
from stackpeek.snapshot.thread_reader import RawThread, ThreadReader
from stackpeek.snapshot.thread_states import assign_thread_states
from stackpeek.unwind.native import StackWalker

ProcessAnnotator = Callable[[Process, LiveSpace], Process]
"""A function that adds what higher layers know about a process, such as its container and rank."""
_MAX_ATTEMPTS = 5
_NOTIFYING_SIGNALS = (1, 10, 12, 14, 15)  # SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM


def dump_process(
    pid: int,
    context: SymbolContext,
    options: SnapshotOptions,
    annotate: ProcessAnnotator,
    procfs_cache: ProcfsCache,
) -> Snapshot:
    """Dump one live process. Dumps of related processes are faster if they share `procfs_cache`."""
    warnings: list[str] = []
    process = LiveProcess(pid, context.procfs)
    space = LiveSpace(process, context._replace(warn=warnings.append))
    view = space.view
    memory = view.memory or process.open_memory()
    command = process.command()
    sources = SourceFiles(view.root, view.absolute, process.start_time())
    architecture = _detect_architecture(space)
    lock = CaptureLock(process)
    if is_frozen := cgroups.is_frozen(process):
        warnings.append(
            f"process {process.pid} is in a frozen cgroup, and cannot run until that is thawed."
        )
    elif options.stops == "all":
        with lock:
            _require_no_tracer(process)
    program = space.program
    target = DumpTarget(
        space,
        memory,
        architecture,
        find_python(space, memory, program),
        sources,
        warnings.append,
        process=process,
        capture_lock=lock,
        procfs_cache=procfs_cache,
    )
    runtime = target.runtime

    # Start over if a library on one of the stacks is loaded or unloaded during the capture.
    for _ in range(_MAX_ATTEMPTS):
        # List the threads before reading the memory map, so that the map has all their stacks.
        statuses = {tid: s for tid in process.thread_ids() if (s := process.thread_status(tid))}
        tids = {status.ids[-1]: tid for tid, status in statuses.items()}
        states = assign_thread_states(tids, runtime, memory, architecture)
        space.refresh()
        timestamp = format_timestamp(time.time())
        walker = StackWalker(space, architecture)
        capturer = LiveCapturer(
            process, memory, space.mappings, architecture, options, is_frozen, lock, statuses
        )
        raw_threads = ThreadReader(capturer, walker, memory, runtime, options).read(states)
        unreliable = _find_remapped_addresses(raw_threads, walker)
        if not unreliable:
            break
    # After an exit or an exec, reads of the memory return nothing, so the capture may be partial.
    if not any(memory.read(mapping.start, 1) for mapping in space.mappings if mapping.executable):
        raise _exited_error(process)
    in_start_order = {tid: raw_threads[tid] for tid in tids.values() if tid in raw_threads}
    raw_tasks = read_tasks(target, options)
    result = assemble_process(target, in_start_order, options, unreliable, raw_tasks)
    result = _add_process_state(result, process, next(iter(statuses.values()), None), options)
    result = annotate(result, space)._replace(
        ns_pid=process.ns_pid,
        parent_pid=process.parent_pid,
        frozen=is_frozen,
        host=os.uname().nodename,
        time=timestamp,
        command=command,
        warnings=tuple(dict.fromkeys(warnings)),
    )
    interpreter = runtime.file.path if runtime else None
    snapshot = Snapshot(result, {}, space.mapped_path(program) if program else None, interpreter)
    if not options.is_repeated:
        return snapshot
    from stackpeek.snapshot.activity import add_activity

    return add_activity(snapshot, process, target, raw_threads, raw_tasks, statuses)


def _add_process_state(
    result: Process, process: LiveProcess, status: Status | None, options: SnapshotOptions
) -> Process:
    """Add the facts about a whole process that help to explain a wait which nothing will end."""
    caught = int(status.field("SigCgt") or "0", 16) if status else 0
    exited = []
    if options.follows_waits:
        from stackpeek.linux.peers import list_children

        children = list_children(process.procfs, process.pid)
        exited = [
            ExitedChild(child.process_id, child.name, exit_status(process.procfs, child.process_id))
            for child in children
            if child.has_exited and child.field("Threads") == "1"
        ]
    return result._replace(
        forked=process.is_forked(),
        handles_signals=any(caught >> number - 1 & 1 for number in _NOTIFYING_SIGNALS),
        exited_children=tuple(exited),
    )


def _find_remapped_addresses(
    raw_threads: dict[int, RawThread], walker: StackWalker
) -> dict[int, Miss]:
    """Return a `Miss` (no symbol) for each frame address whose mapping changed during the dump."""
    addresses = [frame.instruction for raw in raw_threads.values() for frame in raw.walk.frames]
    addresses += [raw.walk.address for raw in raw_threads.values()]
    return {
        address: Miss(address, "file-changed", "its library was loaded or unloaded during the dump")
        for mapping in walker.changed_mappings
        for address in addresses
        if mapping.start <= address < mapping.end
    }


def _exited_error(process: LiveProcess) -> NoSuchProcessError:
    return NoSuchProcessError(
        f"process {process.pid} exited or started another program during the dump. "
        "If it is still running, try again."
    )


def _detect_architecture(space: LiveSpace) -> Architecture:
    """Return the architecture of the first readable file with code, usually the executable."""
    files = (space.object_file_for(mapping) for mapping in space.mappings if mapping.executable)
    elf = next((file.elf for file in files if isinstance(file, ObjectFile)), None)
    if elf is None:
        raise _exited_error(space.process)
    if elf.machine not in BY_ELF_MACHINE or not elf.is_64_bit:
        raise UnsupportedError(
            f"process {space.process.pid} is not an x86-64 or aarch64 program, and only those can "
            "be dumped. `stackpeek symbolize process` works on it."
        )
    return BY_ELF_MACHINE[elf.machine]


def _require_no_tracer(process: LiveProcess) -> None:
    status = process.thread_status(process.pid)
    if status is not None and status.tracer:
        cause = permissions.explain_tracer(status.tracer, process.procfs)
        raise PermissionDeniedError(
            f"cannot stop process {process.pid}: {cause} "
            "Without --stop, its sleeping threads can still be read."
        )
