"""Track the code and the Python interpreter of each sampled process through fork, mmap and exec.

A "program" here is one process's set of mapped code, which lasts until an exec or until a mapping
replaces some of that code. Each sample is unwound and symbolized with the program that was current
when it was taken. The aggregator is the C++ object that unwinds samples and counts them by stack.
"""

import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from stackpeek import _core
from stackpeek.address_space.history import FinishedRuns, MappingHistory
from stackpeek.address_space.live import LiveSpace
from stackpeek.address_space.pinned_files import PinnedFiles
from stackpeek.address_space.recorded import ProcessRun, RecordedMapping
from stackpeek.errors import StackpeekError
from stackpeek.formats.phrases import count
from stackpeek.linux.architecture import Architecture
from stackpeek.linux.maps import Mapping, parse_maps
from stackpeek.linux.memory import Memory
from stackpeek.linux.perf import TaskEvent
from stackpeek.linux.process import LiveProcess
from stackpeek.objects.context import SymbolContext
from stackpeek.objects.object_file import ObjectFile
from stackpeek.profile.interpreter import FRAME_SIZE, Interpreter
from stackpeek.profile.program import Program, SampledCode
from stackpeek.profile.unwinding import LazyMemory, find_go_offsets
from stackpeek.runtimes.cpython.discovery import exports_python, find_python
from stackpeek.runtimes.cpython.frames import NO_OFFSET
from stackpeek.runtimes.cpython.objects import ObjectReader
from stackpeek.runtimes.cpython.runtime import Runtime
from stackpeek.unwind import native

# How long to wait between attempts to find an interpreter that is still starting, in seconds.
_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 0.001, 2.0
_URGENT_RETRY_DELAY = 0.02
_NAMESPACE_CLEANUP_INTERVAL = 0.4
_SUBINTERPRETER_CHECK_INTERVAL = 0.2
_MAX_MEMORIES = 4


class _PythonProcess(NamedTuple):
    """A process in which an interpreter was found."""

    interpreter: Interpreter
    objects: ObjectReader
    """Reads from `memories`."""
    memories: tuple[Memory, ...]
    """The process's memory, then its ancestors'. Only this reference keeps them open."""


def _weak_reader(memories: tuple[Memory, ...]) -> Callable[[int, int], bytes]:
    """Return a function that reads from the first of `memories` that is still readable.

    It holds weak references: an `Interpreter` outlives its process, and must not keep files open.
    """
    references = [weakref.ref(memory) for memory in memories]

    def read(address: int, size: int) -> bytes:
        for reference in references:
            if (memory := reference()) and (data := memory.read(address, size)):
                return data
        return b""

    return read


@cache
def _address_limit() -> int:
    """Return the end of our highest mapping, which shows how many address bits processes use."""
    with open("/proc/self/maps", "rb") as file:
        return parse_maps(file.readlines()[-1])[0].end


class ProgramTracker:
    """Follows forks, execs and mmaps to keep a current `Program` for each sampled process.

    It gives the aggregator each program's unwinder, searches processes for a Python interpreter,
    and decodes the sampled Python locations (a code object and an instruction in it).
    """

    def __init__(
        self, aggregator: _core.SampleAggregator, architecture: Architecture, context: SymbolContext
    ) -> None:
        self._aggregator = aggregator
        self._architecture = architecture
        self._context = context
        self._pinned_files = PinnedFiles(context)
        # The history need not keep exited processes, because each program holds its own mappings.
        self._history = MappingHistory(context, self._pinned_files, FinishedRuns(0))
        self.by_pid = self._history.runs
        """The processes that are being tracked, by PID."""
        self.code = SampledCode([], [])
        """The programs and Python locations of the current batch, by ID in the aggregator."""
        self.current: dict[int, Program] = {}
        """The programs that have not ended, by PID."""
        self.on_python: Callable[[int, Interpreter | None], None] = lambda *_: None
        """A callback that gets a PID and its newly found interpreter, or None after an exec."""
        self.on_go: Callable[[int, bytes], None] = lambda *_: None
        """A callback that gets a PID and its packed `GoOffsets`, or b"" once they are void."""
        self._go_pids: set[int] = set()
        self._next_cleanup = self._next_subinterpreter_check = 0.0
        self._left_out: dict[int, int] = {}  # the number of unsampled subinterpreters, by PID
        self._pythons: dict[int, _PythonProcess] = {}
        self._searches: dict[int, tuple[float, float]] = {}  # the next attempt's time and delay

    @property
    def is_waiting_for_python(self) -> bool:
        """Whether an interpreter is expected to start very soon, so polling should be fast."""
        return any(delay < _URGENT_RETRY_DELAY for _, delay in self._searches.values())

    def get_interpreter(self, pid: int) -> Interpreter | None:
        """Return a process's interpreter, if one has been found."""
        return self._pythons[pid].interpreter if pid in self._pythons else None

    def get_runtime(self, pid: int) -> Runtime | None:
        """Return a process's CPython runtime, set up to read that process's own memory."""
        python = self._pythons.get(pid)
        return python.interpreter.runtime.with_reader(python.objects) if python else None

    def adopt(self, pid: int, search_for_python: bool = True) -> None:
        """Start tracking a process that was already running."""
        if pid not in self.by_pid:
            self._history.adopt(pid, 0)
            self._end_program(pid)
            self._find_go(pid, self.by_pid[pid].records if pid in self.by_pid else [])
            records = self.by_pid[pid].records if pid in self.by_pid and search_for_python else []
            if records and not self._search_for_python(pid) and any(map(_may_be_python, records)):
                self._searches[pid] = 0, _MIN_RETRY_DELAY

    def apply(self, event: TaskEvent) -> None:
        """Update the tracked processes for a fork, exec, mmap, exit or loss of events."""
        pid, run = event.pid, self.by_pid.get(event.pid)
        with suppress(OSError, StackpeekError):  # out of descriptors: the file then has no symbols
            self._history.apply(event)
        if event.kind == "lost":
            for tracked in list(self.current):
                self._end_program(tracked)
        elif self.by_pid.get(pid) is not run:
            self._end_program(pid)
            self._pythons.pop(pid, None)
            self._searches.pop(pid, None)
            if pid in self._go_pids:
                self._set_go_offsets(pid, b"")
            if event.kind == "fork":
                self._inherit_python(pid, event.parent)
            elif event.kind == "exec":
                self.on_python(pid, None)
        elif event.kind == "map" and run is not None and run.records:
            self._on_mapping(run)

    def keep_mappings(self, pid: int, mappings: list[Mapping]) -> list[Mapping]:
        """Forget a process's files that are not among `mappings`. Return the mappings it lacks."""
        if (run := self.by_pid.get(pid)) is None:
            return mappings
        current = set(map(_identity, mappings))
        kept = [r for r in run.records if r.file is None or _identity(r.mapping) in current]
        if len(kept) != len(run.records):
            run.records = kept
            self._end_program(pid)
        known = {_identity(record.mapping) for record in kept}
        return [mapping for mapping in mappings if _identity(mapping) not in known]

    def _on_mapping(self, run: ProcessRun) -> None:
        pid, record = run.pid, run.records[-1]
        if record.file is not None:  # a process may load libraries at one address for ever
            start, end = record.mapping.start, record.mapping.end
            run.records[:-1] = [
                old
                for old in run.records[:-1]
                if old.mapping.start < start or end < old.mapping.end
            ]
        self._find_go(pid, [record])
        if pid not in self._pythons and _may_be_python(record):
            self._searches[pid] = 0, _MIN_RETRY_DELAY
        if (program := self.current.get(pid)) and program.conflicts_with(record):
            self._end_program(pid)
        elif program:
            program.add_mapping(record)

    def _find_go(self, pid: int, records: list[RecordedMapping]) -> None:
        if offsets := find_go_offsets(pid, records):
            self._set_go_offsets(pid, offsets)

    def _set_go_offsets(self, pid: int, offsets: bytes) -> None:
        (self._go_pids.add if offsets else self._go_pids.discard)(pid)
        self._aggregator.set_go_offsets(pid, offsets)
        self.on_go(pid, offsets)

    def _inherit_python(self, pid: int, parent: int) -> None:
        """Give a forked child its parent's interpreter."""
        if python := self._pythons.get(parent):
            memories = python.memories
            with suppress(StackpeekError):
                if os.path.exists(f"/proc/{pid}"):  # far cheaper than the error for a missing PID
                    memories = (LiveProcess(pid).open_memory(), *memories)[:_MAX_MEMORIES]
            objects = python.objects.with_memory(_weak_reader(memories))
            self._pythons[pid] = _PythonProcess(python.interpreter, objects, memories)
            self.on_python(pid, python.interpreter)
        elif parent in self._searches:
            self._searches[pid] = 0, _MIN_RETRY_DELAY

    def _end_program(self, pid: int) -> None:
        """End a process's current program. Its next sample begins a new one."""
        self.decode_new_locations()
        self._aggregator.forget(pid)
        if program := self.current.pop(pid, None):
            program.unwinder = None

    def end_batch(self) -> None:
        """End all programs, and let go of those of exited processes and of their files."""
        self.decode_new_locations()
        for pid in list(self.current):
            self._end_program(pid)
        self.code = SampledCode([], [])
        runs = self.by_pid.values()
        self._pinned_files.release_unused(
            {run.root for run in runs}, {record.file for run in runs for record in run.records}
        )

    def begin(self, pid: int, is_hidden: bool = False) -> None:
        """Create a process's program if it has none. For an exited process it has no mappings."""
        if pid not in self.current:
            run = self.by_pid.get(pid) or ProcessRun(pid, 0, None)
            unwinder = native.create_unwinder(
                self._architecture, _address_limit(), LazyMemory(pid).read
            )
            program = self.current[pid] = Program(len(self.code.programs), run, unwinder)
            program.is_hidden = is_hidden
            python = self._pythons.get(pid)
            program.interpreter = python.interpreter if python else None
            self.code.programs.append(program)
            self._use_program(pid, program)

    def can_share_program(self, parent: int) -> bool:
        """Return whether a process's forks have its code: it has no JIT, and is not starting."""
        if (run := self.by_pid.get(parent)) is None or parent in self._searches:
            return False
        return all(
            isinstance(file, ObjectFile) or mapping.name == "[vsyscall]"
            for _, mapping, file in run.records
        )

    def share_program(self, pid: int, parent: int) -> None:
        """Attribute the samples of a fork to its parent's program, until its next event."""
        self.begin(parent)
        self._use_program(pid, self.current[parent])

    def _use_program(self, pid: int, program: Program) -> None:
        link = program.interpreter.offsets.cframe_previous if program.interpreter else NO_OFFSET
        self._aggregator.set_program(pid, program.id, program.unwinder, link)

    def decode_new_locations(self) -> None:
        """Decode newly sampled Python locations. Call this often, before their code is freed."""
        for program_id, message in self._aggregator.take_messages():
            if python := self._pythons.get(self.code.programs[program_id].run.pid):
                python.interpreter.add_copied_code(message[16:], python.objects)
        for location in self._aggregator.take_locations():
            python = self._pythons.get(self.code.programs[location[0]].run.pid)
            self.code.locations.append(
                python.interpreter.decode_location(location, python.objects)
                if python
                else (bytes(FRAME_SIZE), [])
            )

    def do_periodic_work(self) -> None:
        """Decode new Python locations, search for interpreters, and release unused namespaces."""
        self.decode_new_locations()
        now = time.monotonic()
        for pid, (due, delay) in list(self._searches.items()):
            if due <= now and self._search_for_python(pid):
                del self._searches[pid]
            elif due <= now:
                self._searches[pid] = now + delay, min(1.5 * delay, _MAX_RETRY_DELAY)
        if now > self._next_subinterpreter_check:
            self._next_subinterpreter_check = now + _SUBINTERPRETER_CHECK_INTERVAL
            for pid in self._pythons:
                self._check_subinterpreters(pid)
        if self._pinned_files.namespaces and now > self._next_cleanup:
            self._next_cleanup = now + _NAMESPACE_CLEANUP_INTERVAL
            self._pinned_files.release_namespaces(
                {run.root for run in self.by_pid.values() if run.root}
            )

    def _check_subinterpreters(self, pid: int) -> None:
        """Sample a process's subinterpreters only while it is certain which threads run them."""
        interpreter = self._pythons[pid].interpreter
        if not interpreter.has_markers and (runtime := self.get_runtime(pid)):
            packed = interpreter.packed
            if left_out := interpreter.check_subinterpreters(runtime):
                self._left_out[pid] = left_out
            if interpreter.packed != packed:
                for other, python in self._pythons.items():
                    if python.interpreter is interpreter:
                        self.on_python(other, interpreter)

    def notes(self) -> list[str]:
        """Return notes for the user about Python frames that are missing."""
        return [
            f"only the main interpreter of process {pid} is shown, and not its "
            f"{count(number, 'subinterpreter')}: before Python 3.10, a sample cannot tell which "
            "thread runs one. `stackpeek dump` shows them"
            for pid, number in self._left_out.items()
        ]

    def clear_notes(self) -> None:
        self._left_out.clear()

    def _search_for_python(self, pid: int) -> bool:
        """Search a process for its interpreter. Return False if it may still be starting."""
        try:
            process = LiveProcess(pid)
            space = LiveSpace(process, self._context, self._pinned_files.pin_root(process))
        except StackpeekError:
            return True
        program = space.program
        python = find_python(space, space.memory, program) if space.memory else None
        if python and python.error and not python.may_start_later:
            self._context.warn(f"process {pid} shows no Python frames: {python.error}.")
            return True
        runtime = python.runtime if python else None
        states = [state for state in runtime.thread_states() if state.is_main] if runtime else []
        main = runtime.main_interpreter() if runtime else 0
        if not (runtime and space.memory and states and main and runtime.has_imported("sys")):
            return False
        self._end_program(pid)
        memories = (space.memory,)
        runtime = runtime.with_reader(runtime.objects.with_memory(_weak_reader(memories)))
        interpreter = Interpreter(runtime, main, states[0].gil)
        self._pythons[pid] = _PythonProcess(interpreter, runtime.objects, memories)
        self._check_subinterpreters(pid)
        self.on_python(pid, interpreter)
        return True


def _identity(mapping: Mapping) -> tuple[int, ...]:
    """Return what a mapping keeps when its file is renamed or deleted."""
    return mapping.start, mapping.end, mapping.offset, mapping.device, mapping.inode


def _may_be_python(record: RecordedMapping) -> bool:
    return isinstance(record.file, ObjectFile) and exports_python(record.file)
