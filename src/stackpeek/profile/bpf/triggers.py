"""Attach the BPF sampling program to the CPU clock, a system call, a tracepoint or a function."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from stackpeek.address_space.live import LiveSpace
from stackpeek.errors import BadFileError, StackpeekError, UnsupportedError
from stackpeek.linux import bpf, perf
from stackpeek.linux.architecture import Architecture
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.process import LiveProcess
from stackpeek.objects.context import SymbolContext
from stackpeek.objects.elf.binary import FileBinary
from stackpeek.objects.object_file import ObjectFile, Origin
from stackpeek.symbolize.definitions import find_definitions

ProgramLoader = Callable[[int, int | None], Descriptor]
"""Loads the sampling program, given its BPF program type and a system call number to filter on."""

_TRACEPOINT = re.compile(r"(?:(?:tracepoint|tp|t):)?(?!lib)(\w+):(\w+)", re.ASCII)
_EVENT_SYNTAX = "cpu, a system call (execve), a tracepoint (sched:sched_switch) or LIBRARY:FUNCTION"


def attach(
    event: str,
    rate: int,
    pids: Iterable[int] | None,
    load_program: ProgramLoader,
    architecture: Architecture,
    context: SymbolContext,
) -> list[Descriptor]:
    """Attach the program to `event`, and return the descriptors that keep it attached.

    `rate` applies only to the "cpu" event. A function is probed in `pids`, or in every process if
    that is None.
    """
    if event == "cpu":
        program = load_program(bpf.PROG_PERF_EVENT, None)
        return [perf.attach_to_cpu_clock(program, cpu, rate) for cpu in perf.online_cpus()]
    numbers = {name: number for number, name in architecture.syscall_names.items()}
    syscall = re.sub(r"^(syscalls:sys_enter_|syscall:|sys_)", "", event)
    if syscall in numbers:
        program = load_program(bpf.PROG_RAW_TRACEPOINT, numbers[syscall])
        return [bpf.attach_to_tracepoint(program, "sys_enter")]
    if tracepoint := _TRACEPOINT.fullmatch(event):
        with suppress(FileNotFoundError):
            program = load_program(bpf.PROG_RAW_TRACEPOINT, None)
            return [bpf.attach_to_tracepoint(program, tracepoint[2])]
    library, _, function = event.partition(":")
    if not (library and function) or library in ("syscalls", "kprobe", "kretprobe", "uprobe"):
        raise UnsupportedError(f"unknown event {event}. Specify {_EVENT_SYNTAX}.")
    program = load_program(bpf.PROG_KPROBE, None)
    probes, last_error = [], BadFileError("there is no process to probe. Start it first.")
    for pid in [None] if pids is None else pids:
        try:
            file, offsets = _find_function(pid or os.getpid(), library, function, context)
            probes += [perf.attach_uprobe(program, file, offset, pid) for offset in offsets]
        except BadFileError as error:
            last_error = error
    if not probes:
        raise last_error
    return probes


def _find_function(
    pid: int, library: str, function: str, context: SymbolContext
) -> tuple[Descriptor, set[int]]:
    """Open the file that `library` names in the process, and find the function's offsets in it."""
    space = LiveSpace(LiveProcess(pid), context)
    for path, open_file, inode in _candidate_files(space, library):
        with suppress(OSError, StackpeekError):
            descriptor = open_file()
            if inode not in (None, os.fstat(descriptor.fd).st_ino):
                continue
            binary: FileBinary = context.cache.load(descriptor)
            file = ObjectFile(path, binary, space.view.root, context, Origin("root"))
            matches = find_definitions(file, function, 0)
            functions = [match for match in matches if match.kind == "function"]
            break
    else:
        raise BadFileError(
            f"process {pid} has no library {library}, and the kernel has no such tracepoint. "
            f"Specify {_EVENT_SYNTAX}, with the library's full path as the process sees it."
        )
    if offsets := {match.file_offset for match in functions if match.file_offset is not None}:
        return descriptor, offsets
    raise BadFileError(
        f"{path} has no function {function}. "
        "List its functions with `stackpeek inspect dump process -p PID`."
    )


def _candidate_files(
    space: LiveSpace, library: str
) -> Iterator[tuple[str, Callable[[], Descriptor], int | None]]:
    """Yield (path, function that opens it, required inode) for each file that may be `library`.

    A uprobe is tied to an inode. So if the process has the library mapped already, the probe must
    be on that same file, not on a copy.
    """
    root, view = space.view.root, space.view
    full_path = root.resolve(view.absolute(library)) if root else library
    is_mapped = False
    for mapping in (m for m in space.mappings if m.executable and m.has_file):
        path = space.mapped_path(mapping)
        name = posixpath.basename(path)
        if (
            path == full_path
            or name == library
            or name.startswith((f"{library}.", f"lib{library}."))
        ):
            is_mapped = True
            yield path, partial(space.process.open_mapped_file, mapping), mapping.inode
            if root:
                yield path, partial(root.open, path), mapping.inode
    if root and not is_mapped:
        yield full_path, partial(root.open, full_path), None
