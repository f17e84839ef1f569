"""The stacks of all threads of a live process."""

import os
import time

from stackpeek.cpython.discovery import find_python
from stackpeek.cpython.runtime import Runtime, ThreadState
from stackpeek.errors import NoSuchProcessError, PermissionDeniedError, UnsupportedError
from stackpeek.linux import rights
from stackpeek.linux.architecture import BY_ELF_MACHINE, Architecture
from stackpeek.linux.process import LiveProcess
from stackpeek.model import Miss, Process
from stackpeek.objects.context import Context
from stackpeek.objects.object_file import ObjectFile
from stackpeek.objects.sources import SourceFiles
from stackpeek.objects.spaces.live import LiveSpace
from stackpeek.stacks.capture import Capturer
from stackpeek.stacks.reader import Stops, ThreadReader
from stackpeek.stacks.threads import ThreadBuilder
from stackpeek.stacks.unwind import StackWalker
from stackpeek.symbolize.modules import describe_all
from stackpeek.symbolize.process import symbolize_process

_MOST_TRIES = 5


def dump_process(pid: int, context: Context, stops: Stops, native: bool) -> Process:
    warnings: list[str] = []
    process = LiveProcess(pid, context.procfs)
    space = LiveSpace(process, context._replace(warn=warnings.append))
    memory = space.view.memory or process.open_memory()
    command = process.command()
    sources = SourceFiles(space.view)
    architecture = _architecture(space)
    if stops == "all":
        _require_no_tracer(process)
    python = find_python(space, memory)
    runtime = python.runtime if python else None
    if python and python.obstacle:
        warnings.append(f"process {process.pid} shows no Python frames: {python.obstacle}.")
    elif not python and not native:
        warnings.append(f"process {process.pid} runs no Python. Leave out --no-native.")

    for _ in range(_MOST_TRIES):
        tids = process.thread_ids()  # before the map, which then holds the stack of each
        states = _states_by_thread(process, tids, runtime)
        space.refresh()
        moment = _now()
        walker = StackWalker(space, architecture)
        capturer = Capturer(process, memory, space.mappings, architecture)
        raw = ThreadReader(capturer, walker, memory, runtime, stops, native).read(states)
        addresses = [frame.instruction for thread in raw.values() for frame in thread.walk.frames]
        ends = [thread.walk.address for thread in raw.values()]
        unsure = {a for m in walker.unsteady for a in addresses + ends if m.start <= a < m.end}
        if not unsure:
            break
    thread_names = runtime.thread_names() if runtime else {}
    # Its memory goes when a process exits or execs, and with it all that we read from there.
    if not any(memory.read(mapping.start, 1) for mapping in space.mappings if mapping.executable):
        raise _vanished(process)
    names = dict(zip(addresses, symbolize_process(space, addresses), strict=True))
    names |= {
        a: Miss(a, "file-changed", "its library came or went during the dump") for a in unsure
    }

    builder = ThreadBuilder(sources, names, thread_names, runtime, native)
    threads = [builder.build(tid, raw[tid]) for tid in tids if tid in raw]
    if python and not runtime:
        threads = [thread._replace(holds_gil=None) for thread in threads]
    return Process(
        pid=process.pid,
        ns_pid=process.ns_pid,
        host=os.uname().nodename,
        time=moment,
        command=command,
        python=python.version if python else None,
        threads=tuple(threads),
        modules=tuple(describe_all(space, {found.module or "" for found in names.values()})),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _vanished(process: LiveProcess) -> NoSuchProcessError:
    return NoSuchProcessError(
        f"process {process.pid} exited or started another program during the dump. "
        "If it still runs, try again."
    )


def _now() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{milliseconds:03}Z"


def _architecture(space: LiveSpace) -> Architecture:
    """That of the first file with code, which is the program itself unless it is unreadable."""
    files = (space.file_of(mapping) for mapping in space.mappings if mapping.executable)
    elf = next((file.elf for file in files if isinstance(file, ObjectFile)), None)
    if elf is None:
        raise _vanished(space.process)
    if elf.machine not in BY_ELF_MACHINE or not elf.is_64_bit:
        raise UnsupportedError(
            f"process {space.process.pid} is not an x86-64 program, and only those can be dumped. "
            "`stackpeek symbolize process` works on it."
        )
    return BY_ELF_MACHINE[elf.machine]


def _require_no_tracer(process: LiveProcess) -> None:
    status = process.thread_status(process.pid)
    if status is not None and status.tracer:
        cause = rights.explain_tracer(status.tracer, process.procfs)
        raise PermissionDeniedError(
            f"cannot stop process {process.pid}: {cause} "
            "Without --stop, its sleeping threads can be read."
        )


def _states_by_thread(
    process: LiveProcess, tids: list[int], runtime: Runtime | None
) -> dict[int, list[ThreadState]]:
    """Where a state's id leaves doubt, each thread is read with it, and its stack decides."""
    states: dict[int, list[ThreadState]] = {tid: [] for tid in tids}
    if runtime is None:
        return states
    host_tids = {s.ids[-1]: tid for tid in tids if (s := process.thread_status(tid))}
    everyone = runtime.thread_states()
    in_main = {state.ns_tid for state in everyone if state.is_main}
    for state in everyone:
        is_sure = state.ns_tid in host_tids and (state.is_main or state.ns_tid not in in_main)
        for tid in [host_tids[state.ns_tid]] if is_sure else tids:
            states[tid].append(state)
    # The GIL's holder comes first, so that it is read before the GIL changes hands.
    holders = {state for state in everyone if runtime.holds_gil(state, runtime.objects)}
    return dict(sorted(states.items(), key=lambda item: holders.isdisjoint(item[1])))
