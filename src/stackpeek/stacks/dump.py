"""The stacks of all threads of a live process."""

import os
import time

from stackpeek.cpython.discovery import find_python
from stackpeek.cpython.runtime import Runtime, ThreadState
from stackpeek.errors import NoSuchProcessError, PermissionDeniedError, UnsupportedError
from stackpeek.linux import rights
from stackpeek.linux.architecture import BY_ELF_MACHINE, Architecture
from stackpeek.linux.process import LiveProcess
from stackpeek.model import Process
from stackpeek.objects.address_space import AddressSpace
from stackpeek.objects.context import Context
from stackpeek.objects.object_file import ObjectFile
from stackpeek.objects.sources import SourceFiles
from stackpeek.stacks.capture import Capturer
from stackpeek.stacks.reader import Stops, ThreadReader
from stackpeek.stacks.threads import ThreadBuilder
from stackpeek.stacks.unwind import StackWalker
from stackpeek.symbolize.process import symbolize_process


def dump_process(pid: int, context: Context, stops: Stops, native: bool) -> Process:
    warnings: list[str] = []
    process = LiveProcess(pid)
    tids = process.thread_ids()  # before the map, which then holds the stack of each
    space = AddressSpace(process, context._replace(warn=warnings.append))
    memory = space.view.memory or process.open_memory()
    command = process.command()
    architecture = _architecture(space)
    if stops == "all":
        _require_no_tracer(process)
    python = find_python(space, memory)
    runtime = python.runtime if python else None
    if python and python.obstacle:
        warnings.append(f"process {process.pid} shows no Python frames: {python.obstacle}.")

    moment = _now()
    capturer = Capturer(process, memory, space.mappings, architecture)
    reader = ThreadReader(capturer, StackWalker(space, architecture), memory, runtime, stops)
    raw = reader.read(_states_by_thread(process, tids, runtime))
    thread_names = runtime.thread_names() if runtime else {}
    addresses = [frame.instruction for thread in raw.values() for frame in thread.walk.frames]
    # Its memory goes when a process exits or execs, and with it all that we read from there.
    if not any(memory.read(mapping.start, 1) for mapping in space.mappings if mapping.executable):
        raise _vanished(process)
    names = dict(zip(addresses, symbolize_process(space, addresses), strict=True)) if native else {}

    builder = ThreadBuilder(SourceFiles(space.view), names, thread_names, runtime, native)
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
        warnings=tuple(warnings),
    )


def _vanished(process: LiveProcess) -> NoSuchProcessError:
    return NoSuchProcessError(
        f"process {process.pid} exited or started another program during the dump. "
        "If it still runs, try again."
    )


def _now() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{milliseconds:03}Z"


def _architecture(space: AddressSpace) -> Architecture:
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
        raise PermissionDeniedError(
            f"cannot stop process {process.pid}: {rights.explain_tracer(status.tracer)} "
            "Without --stop, its sleeping threads can be read."
        )


def _states_by_thread(
    process: LiveProcess, tids: list[int], runtime: Runtime | None
) -> dict[int, list[ThreadState]]:
    """The GIL's holder comes first, so that it is read before the GIL changes hands."""
    states: dict[int, list[ThreadState]] = {tid: [] for tid in tids}
    if runtime is not None:
        host_tids = {s.ids[-1]: tid for tid in tids if (s := process.thread_status(tid))}
        for state in runtime.thread_states():
            # After a fork that Python did not see, the one surviving thread has a new id.
            states[host_tids.get(state.ns_tid, tids[0])].append(state)
    return dict(sorted(states.items(), key=lambda item: not any(s.holds_gil for s in item[1])))
