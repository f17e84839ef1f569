"""Symbolize the distinct stacks of a profile or trace, merging Python, native and kernel frames.

The aggregator is the C++ object that unwinds samples and counts them by stack. It splits each stack
into a prefix (from the thread's start to the innermost Python frame), the native leaf frames that
the prefix called, and kernel frames. Many stacks share a prefix, so each prefix is symbolized once.

A program is one process's mapped code between execs. An interpreter entry is one call of CPython's
evaluation loop, and its marker is an address in that call's C stack frame. Plumbing frames are
those that only forward a call.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import chain, starmap
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, NamedTuple

from stackpeek.linux.root import Root
from stackpeek.model.process import Frame
from stackpeek.model.profile import NO_PYTHON, ThreadState
from stackpeek.model.symbols import Miss, Symbol
from stackpeek.objects.object_file import ObjectFile
from stackpeek.objects.sources import SourceFiles
from stackpeek.profile.frames import profile_frame
from stackpeek.profile.kernel_stacks import KernelStacks
from stackpeek.profile.program import Program, SampledCode
from stackpeek.profile.settings import SamplingOptions
from stackpeek.runtimes.cpython.frames import PythonStack
from stackpeek.runtimes.cython import CythonFrames
from stackpeek.symbolize.file import symbolize_in_file
from stackpeek.symbolize.process import group_by_file
from stackpeek.unwind.merge import StackMerger
from stackpeek.unwind.native import NativeFrame, Walk

if TYPE_CHECKING:
    from stackpeek._core import LeafFrame, RawWalk, SampleAggregator

_NO_FRAMES = Frame("native", "<start or end of a thread>")
_PC_AND_IS_RETURN = itemgetter(0, 3)
_IS_INFERRED, _IS_GAP = attrgetter("inferred"), attrgetter("gap")


class Truncation(NamedTuple):
    """Why a sampled stack is cut short."""

    cause: str
    """Why the native walk ended, or "python" if only Python frames are missing."""
    module: str | None
    """The module of the outermost native frame that was found."""


class SymbolizedStack(NamedTuple):
    """A sampled stack as frames, outermost first, with the program and thread that it is from."""

    prefix_frames: tuple[Frame, ...]
    """The stacks of one prefix share this tuple."""
    program: Program
    tid: int
    """Zero unless stacks are counted by thread."""
    thread: str
    truncation: Truncation | None
    has_unplaced_python: bool
    """Whether some Python frames could not be positioned among the native frames."""
    is_inferred: bool
    """Whether a frame that is shown was found without unwind tables."""
    has_gap: bool
    state: ThreadState = "running"
    leaf_frames: tuple[Frame, ...] = ()
    """The native and kernel frames that the prefix called."""

    @property
    def frames(self) -> tuple[Frame, ...]:
        return self.prefix_frames + self.leaf_frames

    @property
    def is_truncated(self) -> bool:
        """Whether outer frames are missing."""
        return self.truncation is not None


class _Prefix(NamedTuple):
    """The outer part of one or more stacks, as `SampleAggregator.take_prefixes` returns it."""

    program: int
    tid: int
    thread: str
    walk: "RawWalk"
    python: list[tuple[int, int]]
    is_python_complete: bool
    cframes: list[tuple[int, bytes]]


class _MergedFrames(NamedTuple):
    """The merged Python and native frames of a prefix, or of the outer part of one."""

    frames: tuple[Frame, ...]
    truncation: Truncation | None
    has_unplaced_python: bool


class _Part(NamedTuple):
    """Some frames of a stack, with a number that equal parts share. Hashing frames is slow."""

    number: int
    frames: tuple[Frame, ...]


class _LeafCache(NamedTuple):
    """One program's symbolized leaf frames. Addresses on the same source line share an entry."""

    number_of: Callable[[tuple[int, bool, bool, bool]], int]
    """Returns the number of the part that one native frame expands to."""
    parts: dict[tuple[int, ...], _Part]
    """By those numbers."""


class StackSymbolizer:
    """Symbolizes the stacks of a profile or trace in batches, looking up each address once."""

    def __init__(
        self,
        code: SampledCode,
        kernel: KernelStacks,
        settings: SamplingOptions,
        for_profile: bool,
    ) -> None:
        """With `for_profile`, frames lose their runtime addresses, so processes share them."""
        self._code = code
        self._kernel = kernel
        self._settings = settings
        self._for_profile = for_profile
        self.stacks: list[SymbolizedStack] = []
        """The distinct stacks. Those that differ only in frames that are hidden are merged."""
        self.indices: list[int] = []
        """For each of the aggregator's stack IDs, the index of its symbolized stack."""
        self._file_symbols: dict[ObjectFile, dict[int, Symbol | Miss]] = {}
        self._program_symbols: dict[Program, dict[int, Symbol | Miss]] = {}
        self._mergers: dict[Program, StackMerger] = {}
        self._cython: dict[Root | None, CythonFrames] = {}
        self._started = time.time()
        self._prefixes: list[SymbolizedStack] = []
        self._outer_parts: dict[tuple[object, ...], _MergedFrames] = {}
        self._leaves: dict[Program, _LeafCache] = {}
        self._kernel_parts: dict[tuple[int, ...], _Part] = {}
        self._parts: dict[tuple[Frame, ...], _Part] = {}
        self._stack_indices: dict[tuple[int, int, int, ThreadState], int] = {}

    @property
    def files(self) -> Iterable[ObjectFile]:
        """The programs and libraries that the stacks have frames in."""
        return self._file_symbols.keys()

    def symbolize_new_stacks(self, aggregator: "SampleAggregator") -> None:
        """Symbolize the stacks that the aggregator has seen since the previous call."""
        prefixes = list(map(_Prefix._make, aggregator.take_prefixes()))
        stacks = aggregator.take_stacks()
        pcs: dict[Program, set[tuple[int, ...]]] = defaultdict(set)
        owners = [self._code.programs[prefix.program] for prefix in prefixes]
        for program, prefix in zip(owners, prefixes, strict=True):
            pcs[program].update(map(_PC_AND_IS_RETURN, prefix.walk[0]))
        known = len(self._prefixes)
        for index, leaf_frames, _ in stacks:
            program = self._prefixes[index].program if index < known else owners[index - known]
            pcs[program].update(leaf_frames)
        self._symbolize_user(
            {
                program: {pc - 1 if is_return else pc for pc, is_return, *_ in frames}
                for program, frames in pcs.items()
            }
        )
        self._kernel.symbolize({tuple(kernel) for _, _, kernel in stacks})
        self._prefixes += map(self._build_prefix, owners, prefixes)
        self.indices += starmap(self._intern_stack, stacks)

    def _symbolize_user(self, addresses: dict[Program, set[int]]) -> None:
        """Look up new addresses in one batch for each file, however many programs map it."""
        grouped = {}
        batches: dict[ObjectFile, set[int]] = {}
        for program, wanted in addresses.items():
            if program not in self._mergers:
                self._add_program(program)
            if new := list(wanted - self._program_symbols[program].keys()):
                grouped[program] = group_by_file(program.space(), new)
                for (file, bias), batch in grouped[program].by_load.items():
                    batches.setdefault(file, set()).update(address - bias for address in batch)
        for file, virtual_addresses in batches.items():
            known = self._file_symbols.setdefault(file, {})
            batch = sorted(virtual_addresses - known.keys())
            known.update(zip(batch, symbolize_in_file(file, batch, 0), strict=True))
        for program, (by_load, outside_files) in grouped.items():
            symbols = self._program_symbols[program]
            symbols |= outside_files
            for (file, bias), batch in by_load.items():
                symbols |= {address: self._file_symbols[file][address - bias] for address in batch}

    def _add_program(self, program: Program) -> None:
        runtime = program.interpreter.runtime if program.interpreter else None
        path = runtime.file.path if runtime else None
        simplify = partial(
            profile_frame, interpreter_path=path, keep_address=self._settings.addresses
        )
        symbols = self._program_symbols[program] = {}
        merger = StackMerger(symbols, runtime, simplify if self._for_profile else None)
        self._mergers[program] = merger
        parts = self._parts  # a reference to `self` would make a cycle
        self._leaves[program] = _LeafCache(
            cache(lambda frame: _intern(parts, tuple(merger.expand(*frame))).number), {}
        )

    def _build_prefix(self, program: Program, prefix: _Prefix) -> SymbolizedStack:
        merged = self._merge_with_cached_callers(program, prefix) or self._merge(program, prefix)
        frames, truncation, is_unplaced = merged
        return SymbolizedStack(
            frames,
            program,
            prefix.tid,
            prefix.thread,
            truncation,
            is_unplaced,
            *_find_marks(frames),
        )

    def _intern_stack(
        self, prefix_id: int, leaf_frames: "list[LeafFrame]", kernel: list[int]
    ) -> int:
        """Return the index of the symbolized stack with these parts, adding it if it is new."""
        prefix, native = self._prefixes[prefix_id], self._settings.native
        user = self._user_part(prefix.program, leaf_frames if native else [])
        system = self._kernel_part(tuple(kernel) if native else ())
        state = self._kernel.state(kernel)
        key = prefix_id, user.number, system.number, state
        index = self._stack_indices.setdefault(key, len(self.stacks))
        if index == len(self.stacks):
            suffix = user.frames + system.frames
            if not (prefix.prefix_frames or suffix):
                suffix = (_NO_FRAMES if native else NO_PYTHON,)
            is_inferred, has_gap = _find_marks(user.frames)
            marks = is_inferred or prefix.is_inferred, has_gap or prefix.has_gap
            self.stacks.append(SymbolizedStack(*prefix[:6], *marks, state, suffix))
        return index

    def _user_part(self, program: Program, leaf_frames: "list[LeafFrame]") -> _Part:
        number_of, parts = self._leaves[program]
        key = tuple(map(number_of, leaf_frames))
        if (part := parts.get(key)) is None:
            calls = chain.from_iterable(starmap(self._mergers[program].expand, leaf_frames))
            frames = self._fold(self._translate(program, list(calls)[::-1]))
            part = parts[key] = _intern(self._parts, frames)
        return part

    def _kernel_part(self, addresses: tuple[int, ...]) -> _Part:
        if (part := self._kernel_parts.get(addresses)) is None:
            frames = self._fold(self._kernel.frames(addresses)) if addresses else ()
            part = self._kernel_parts[addresses] = _intern(self._parts, frames)
        return part

    def _decode_python(self, program: Program, prefix: _Prefix, count: int | None) -> PythonStack:
        """Decode the innermost `count` Python frames, or all of them."""
        python, is_complete = prefix.python, prefix.is_python_complete
        if program.interpreter is None or not python:
            return PythonStack([], is_complete)
        locations = [self._code.locations[index] for _, index in python[:count]]
        records = [(at, data) for (at, _), (data, _) in zip(python, locations, strict=False)]
        cframes = prefix.cframes if count is None else prefix.cframes[:2]
        chains = iter([(records, is_complete), (cframes, True)])
        return program.interpreter.decoder.decode(chains, [calls for _, calls in locations])

    def _merge(self, program: Program, prefix: _Prefix, skip: int = 0) -> _MergedFrames:
        """Merge a prefix, without its `skip` innermost native frames and the entry in them."""
        native = self._settings.native
        frames, end, address = prefix.walk if native else ([], "complete", 0)
        entries, is_complete = self._decode_python(program, prefix, None)
        walk = Walk(list(map(NativeFrame._make, frames)), end, address)
        merged = self._mergers[program].merge(walk, entries, skip, is_complete)
        truncation = None if is_complete else Truncation("python", None)
        if merged.walk.end != "complete":
            truncation = self._explain_end(program, merged.walk)
        return _MergedFrames(
            self._fold(self._translate(program, merged.frames)),
            truncation,
            native and not merged.python_frames_are_placed,
        )

    def _explain_end(self, program: Program, walk: Walk) -> Truncation:
        if not walk.frames:
            return Truncation(walk.end, None)
        last = walk.frames[-1]
        # Without tables, a bad address says only that the frame pointer was none.
        is_guess = last.lacks_cfi and walk.end in ("unknown-code", "corrupt")
        module = self._program_symbols[program][last.instruction].module
        return Truncation("no-cfi" if is_guess else walk.end, module)

    def _merge_with_cached_callers(self, program: Program, prefix: _Prefix) -> _MergedFrames | None:
        """Merge only the innermost interpreter entry, and take its callers from a cache.

        Most prefixes differ only within that entry. Return None if this one cannot be split.
        """
        interpreter, python = program.interpreter, prefix.python
        frames, end, _ = prefix.walk
        if interpreter is None or not self._settings.native or not (python and frames):
            return None
        records = (self._code.locations[index][0] for _, index in python)
        ends_entry = interpreter.decoder.ends_entry
        count = next((i for i, record in enumerate(records, 1) if ends_entry(record)), 0)
        entries, is_complete = self._decode_python(program, prefix, count)
        marker = (entries[0].marker if len(entries) == 1 else None) or 0
        depth = next((i for i, frame in enumerate(frames, 1) if frame[1] <= marker < frame[2]), 0)
        # In Python 3.10, markers can be trusted only if there is one CFrame for each frame.
        are_markers_valid = (
            interpreter.runtime.layout.frame_owner is not None
            or len(prefix.cframes) == len(python) + 1
        )
        if not (depth and are_markers_valid):
            return None
        key = program, end, prefix.is_python_complete, *frames[depth:], *python[count:]
        if key not in self._outer_parts:
            self._outer_parts[key] = self._merge(program, prefix, depth)
        outer = self._outer_parts[key]
        walk = Walk(list(map(NativeFrame._make, frames[:depth])), "lacks-memory")
        inner = self._mergers[program].merge(walk, entries)
        if not inner.python_frames_are_placed:
            return None
        truncation = outer.truncation or (None if is_complete else Truncation("python", None))
        return _MergedFrames(
            outer.frames + self._fold(self._translate(program, inner.frames)),
            truncation,
            outer.has_unplaced_python,
        )

    def _translate(self, program: Program, frames: list[Frame]) -> list[Frame]:
        """Give Cython's frames their own names and lines, from files under the program's root."""
        if (root := program.run.root) not in self._cython:
            self._cython[root] = CythonFrames(SourceFiles(root, str, self._started))
        return self._cython[root].translate(frames)

    def _fold(self, frames: Iterable[Frame]) -> tuple[Frame, ...]:
        """Drop plumbing frames and repeats of a gap, if the options ask for it."""
        if not (self._settings.fold and self._for_profile):
            return tuple(frames)
        kept: list[Frame] = []
        for frame in frames:
            is_repeat = frame.gap and kept and kept[-1] == frame
            if not frame.plumbing and not is_repeat:
                kept.append(frame)
        return tuple(kept)


def _intern(parts: dict[tuple[Frame, ...], _Part], frames: tuple[Frame, ...]) -> _Part:
    return parts.setdefault(frames, _Part(len(parts), frames))


def _find_marks(frames: tuple[Frame, ...]) -> tuple[bool, bool]:
    """Return whether any of the frames is inferred, and whether any is a gap."""
    return any(map(_IS_INFERRED, frames)), any(map(_IS_GAP, frames))
