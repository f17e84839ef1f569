"""From the first sample of each distinct stack to its frames. Each address is named once."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import dropwhile
from typing import TYPE_CHECKING, NamedTuple

from stackpeek.cpython.frames import Entry
from stackpeek.errors import StackpeekError
from stackpeek.linux.kernel_stack import kernel_frame
from stackpeek.model import Frame, Miss, Symbol
from stackpeek.objects.context import Context
from stackpeek.objects.object_file import ObjectFile
from stackpeek.profile.programs import Program, Programs
from stackpeek.profile.settings import Settings
from stackpeek.stacks import markers
from stackpeek.stacks.merge import merge, native_frames
from stackpeek.stacks.unwind import NativeFrame, Walk
from stackpeek.symbolize.file import symbolize_in_file
from stackpeek.symbolize.namer import Namer
from stackpeek.symbolize.process import place

if TYPE_CHECKING:
    from stackpeek._core import SampledStack

_LOWEST_KERNEL_ADDRESS = 1 << 63
_OUR_OWN = ("bpf_prog_", "bpf_trace_run", "__bpf_trace_", "bpf_get_stack", "__traceiter_")
_NO_PYTHON = Frame("native", "<no Python frames>")
_NO_FRAMES = Frame("native", "<no frames>")


class Named(NamedTuple):
    frames: tuple[Frame, ...]
    program: Program
    tid: int
    thread: str
    is_cut_short: bool
    is_unpaired: bool


class StackNamer:
    def __init__(
        self, programs: Programs, context: Context, settings: Settings, for_profile: bool
    ) -> None:
        """A profile's frames have no addresses, so that those of one line are one."""
        self.programs = programs
        self._context = context
        self._settings = settings
        self._for_profile = for_profile
        self.named: list[Named] = []
        self.sleeps: list[tuple[Frame, ...]] = []
        """Kernel frames that came by name. A sample has their place here for an address."""
        self._in_files: dict[ObjectFile, dict[int, Symbol | Miss]] = {}
        self._names: dict[Program, dict[int, Symbol | Miss]] = {}
        self._frames: dict[Program, dict[int, list[Frame]]] = {}
        self._kernel_frames: dict[int, Frame] = {}

    def name(self, stacks: Sequence["SampledStack"]) -> None:
        walks = [Walk(list(map(NativeFrame._make, s[3][0])), *s[3][1:]) for s in stacks]
        wanted: dict[Program, set[int]] = {}
        for stack, walk in zip(stacks, walks, strict=True):
            addresses = wanted.setdefault(self.programs.all[stack[0]], set())
            addresses.update(pc - is_return for pc, _, _, is_return, _, _ in walk.frames)
        self._name_addresses(wanted)
        self._name_kernel(
            {a - bool(i) for s in stacks for i, a in enumerate(s[7]) if a >= _LOWEST_KERNEL_ADDRESS}
        )
        self.named += map(self._stack, stacks, walks)

    def _name_addresses(self, wanted: dict[Program, set[int]]) -> None:
        placed = {}
        batches: dict[ObjectFile, set[int]] = {}
        for program, addresses in wanted.items():
            known = self._names.setdefault(program, {})
            if new := list(addresses - known.keys()):
                placed[program] = place(program.space(), new)
                for (file, bias), batch in placed[program].by_load.items():
                    batches.setdefault(file, set()).update(address - bias for address in batch)
        for file, virtual in batches.items():
            known = self._in_files.setdefault(file, {})
            batch = sorted(virtual - known.keys())
            known.update(zip(batch, symbolize_in_file(file, batch, 0), strict=True))
        for program, (by_load, others) in placed.items():
            self._names[program] |= others
            for (file, bias), batch in by_load.items():
                self._names[program] |= {a: self._in_files[file][a - bias] for a in batch}

    @cached_property
    def _kernel(self) -> Namer | None:
        from stackpeek.symbolize.kernel import KernelNamer

        with suppress(StackpeekError):
            return KernelNamer(None, "", self._context)
        return None

    def _name_kernel(self, addresses: set[int]) -> None:
        new = list(addresses - self._kernel_frames.keys())
        for found in self._kernel.symbolize(new) if new and self._kernel else ():
            if isinstance(found, Symbol):
                self._kernel_frames[found.address] = kernel_frame(found.name, found.module)

    def _kernel_stack(self, addresses: list[int]) -> Iterable[Frame]:
        if addresses and addresses[0] < len(self.sleeps):
            return self.sleeps[addresses[0]]
        unknown = Frame("kernel", None, module="kernel")
        frames = [self._kernel_frames.get(a - bool(i), unknown) for i, a in enumerate(addresses)]
        return list(dropwhile(lambda frame: (frame.name or "").startswith(_OUR_OWN), frames))[::-1]

    def _stack(self, stack: "SampledStack", walk: Walk) -> Named:
        number, tid, thread, _, python, is_whole, cframes, kernel = stack
        program, settings = self.programs.all[number], self._settings
        names, interpreter = self._names[program], program.interpreter
        runtime = interpreter.runtime if interpreter else None
        module = runtime.file.path if runtime else None
        entries: list[Entry] = []
        if interpreter and python:
            places = [self.programs.places[index] for _, index in python]
            records = [
                (address, data) for (address, _), (data, _) in zip(python, places, strict=True)
            ]
            chains = iter([(records, is_whole), (cframes, True)])
            entries, is_whole = interpreter.decoder.decode(chains, [calls for _, calls in places])
        if not settings.native:
            walk = Walk([], "complete")
        walk, entries, _ = markers.prepare(walk, names, entries, runtime)
        cache = self._frames.setdefault(program, {})

        def calls_of(native: NativeFrame) -> list[Frame]:
            if (address := native.instruction) not in cache:
                cache[address] = self._plain(native_frames(native, names[address], module), module)
            return cache[address]

        frames, paired = merge(walk, calls_of, entries, runtime)
        frames += self._kernel_stack(kernel) if settings.native else ()
        if settings.fold and self._for_profile:
            frames = _folded(frames)
        shown = tuple(frames) or (_NO_FRAMES if settings.native else _NO_PYTHON,)
        is_cut_short = not is_whole or walk.end != "complete"
        return Named(shown, program, tid, thread, is_cut_short, settings.native and not paired)

    def _plain(self, frames: list[Frame], interpreter: str | None) -> list[Frame]:
        if not self._for_profile:
            return frames
        return [
            frame._replace(
                address=None,
                file_offset=None,
                miss=frame.miss and Miss(0, frame.miss.reason, frame.miss.detail, frame.module),
                # Reference counting and its kin, which would stand under every Python frame.
                plumbing=frame.plumbing or (frame.inlined and frame.module == interpreter),
            )
            for frame in frames
        ]


def _folded(frames: list[Frame]) -> list[Frame]:
    kept: list[Frame] = []
    for frame in frames:
        if not frame.plumbing and not (frame.name is None and kept and kept[-1] == frame):
            kept.append(frame)
    return kept or frames[-1:]
