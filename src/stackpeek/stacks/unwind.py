"""From a capture to native frames."""

from typing import NamedTuple

from stackpeek import _core
from stackpeek.linux.architecture import Architecture
from stackpeek.linux.maps import Mapping
from stackpeek.objects.spaces.space import AddressSpace
from stackpeek.stacks.capture import MOST_FRAMES, Capture

_HEADERS = 800  # holds the build ID. Code, in which a debugger may put breakpoints, comes later


class NativeFrame(NamedTuple):
    pc: int
    stack_pointer: int
    frame_address: int
    """The caller's stack pointer, or 0 where the walk ended."""
    is_return: bool
    lacks_cfi: bool
    is_signal_frame: bool

    @property
    def instruction(self) -> int:
        """A return address may lie in the next line, or the next function."""
        return self.pc - 1 if self.is_return else self.pc


class Walk(NamedTuple):
    frames: list[NativeFrame]
    """Innermost first."""
    end: str
    """As `_core.Unwinder.unwind` has it."""
    address: int = 0
    """Where it could not go on."""


class StackWalker:
    def __init__(self, space: AddressSpace, architecture: Architecture) -> None:
        self.space = space
        self.architecture = architecture
        self.unsteady: set[Mapping] = set()
        self._unwinder = _core.Unwinder(architecture.stack_pointer, architecture.frame_pointer)

    def note_changes(self) -> None:
        """Call this right after a capture: code may have been replaced since the map was read."""
        self.unsteady |= self.space.changed_code()

    def check_headers(self, capture: Capture, walk: Walk) -> None:
        """Libraries may be swapped and swapped back between two readings of the map."""
        blocks = dict(capture.copy.snapshot)
        for address in {frame.instruction for frame in walk.frames}:
            region, mapping = self.space.region_at(address), self.space.mapping_at(address)
            if region and mapping and not (first := region.file.elf.loads[0]).offset:
                size = min(first.file_size, _HEADERS)
                then = blocks.get(region.bias + first.address)
                # Stripping changes the file's own header, and nothing else that is mapped.
                if then is not None and then[64:size] != bytes(region.file.elf.read(0, size))[64:]:
                    self.unsteady.add(mapping)

    def walk(self, capture: Capture) -> Walk:
        if capture.pc is None:
            return Walk([], "lacks-register")
        while True:
            frames, end, address = self._unwinder.unwind(
                capture.pc, capture.registers, capture.copy.stacks, MOST_FRAMES
            )
            if end != "unknown-code" or not self._declare_code(address):
                return Walk(list(map(NativeFrame._make, frames)), end, address)

    def _declare_code(self, address: int) -> bool:
        mapping = self.space.mapping_at(address)
        if mapping is None or not mapping.executable:
            return False
        if region := self.space.region_at(address):
            bias = region.bias % 2**64
            self._unwinder.add_code(region.start, region.end, bias, region.file.frame_tables)
        else:
            regions = self.space.regions(mapping)
            start = max((r.end for r in regions if r.end <= address), default=mapping.start)
            end = min((r.start for r in regions if r.start > address), default=mapping.end)
            self._unwinder.add_code(start, end, 0, [])
        return True
