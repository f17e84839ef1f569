"""Set up the C++ unwinder for an address space, and use it to unwind threads' native stacks.

A capture is a copy of a thread's registers, stack memory and Python frames. A walk is the list of
frames that unwinding it gives. This module also detects libraries that changed during a dump, and
finds the faulting address of a crash.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stackpeek import _core
from stackpeek.address_space.layout import Region
from stackpeek.address_space.space import AddressSpace
from stackpeek.linux.architecture import X86_64, Architecture
from stackpeek.linux.maps import Mapping
from stackpeek.linux.memory import MemorySnapshot
from stackpeek.objects.elf.binary import Binary
from stackpeek.objects.elf.headers import Elf
from stackpeek.unwind.capture import Capture

_ENTRY_POINT_OFFSET = 24
_PAGE_FAULT_TRAP = 14


class NativeFrame(NamedTuple):
    """A physical frame on a native stack, before symbolization."""

    pc: int
    stack_pointer: int
    frame_address: int
    """The canonical frame address, which is the caller's stack pointer. 0 if it is unknown."""
    is_return: bool
    """Whether `pc` is a return address."""
    lacks_cfi: bool
    """Whether there is no unwind information here, so that the caller had to be inferred."""
    is_signal_frame: bool
    is_inferred: bool = False
    """Whether this frame was found from its callee's machine code or frame pointer."""
    precedes_gap: bool = False
    """Whether frames may be missing between this one and its callee."""

    @property
    def instruction(self) -> int:
        """The address to symbolize. A return address may belong to the next line or function."""
        return self.pc - 1 if self.is_return else self.pc


class Walk(NamedTuple):
    """The result of unwinding one native stack."""

    frames: list[NativeFrame]
    """Innermost first."""
    end: str
    """Why unwinding ended. `_core.Unwinder.unwind` lists the values."""
    address: int = 0
    """The address of the unknown code or the missing memory that ended it."""
    late_reads: tuple[int, ...] = ()
    """The blocks of memory that were needed, and were read only after the capture."""


def create_unwinder(
    architecture: Architecture,
    address_limit: int,
    read_memory: Callable[[int, int], bytes] | None = None,
    is_executable: Callable[[int], bool] | None = None,
) -> _core.Unwinder:
    """Return an unwinder, without any code yet, for mappings that end at `address_limit`.

    `read_memory` reads generated code. Pass `is_executable` if code is added only on demand.
    """
    # Pointer authentication signs the link register, in the bits above the highest address.
    has_link_register = architecture.return_register is not None
    address_bits = (address_limit - 1).bit_length() if has_link_register else 64
    return _core.Unwinder(
        architecture.stack_pointer,
        architecture.frame_pointer,
        not has_link_register,
        2**address_bits - 1,
        signal_frame=(
            architecture.signal_return,
            architecture.signal_context,
            architecture.signal_registers,
            architecture.prstatus_pc,
        ),
        clone=(
            architecture.clone_instruction,
            architecture.prstatus.index(architecture.prstatus_syscall_result),
        ),
        is_x86_64=architecture is X86_64,
        thread_starts=architecture.thread_starts,
        read_memory=read_memory,
        is_executable=is_executable,
    )


def add_mapping(
    unwinder: _core.Unwinder,
    mapping: Mapping,
    regions: Sequence[Region],
    *,
    use_debug_files: bool,
    read_memory: Callable[[int, int], bytes] | None = None,
) -> None:
    """Register an executable mapping, and the parts of ELF files in it, with an unwinder."""
    unwinder.add_code(mapping.start, mapping.end, 0, [])
    for start, end, file, bias in reversed(regions):  # where regions overlap, the first counts
        binary = file.binary
        fallback_cfi = _go_cfi(binary, bias, read_memory) if binary.is_go else None
        if fallback_cfi:  # Go's own .debug_frame does not show where the runtime switches stacks
            tables = list(filter(None, (binary.eh_frame, binary.stub_frames)))
        elif use_debug_files:
            tables = file.frame_tables
        else:
            tables = list(filter(None, (binary.eh_frame, binary.debug_frame, binary.stub_frames)))
        entry_point = _read_entry_point(file.elf)
        unwinder.add_code(
            start,
            end,
            bias % 2**64,
            tables,
            file.elf.read_at,
            fallback_cfi=fallback_cfi,
            entry_point=entry_point and (entry_point + bias) % 2**64,
        )


def _go_cfi(
    binary: Binary, bias: int, read_memory: Callable[[int, int], bytes] | None
) -> Callable[[int, bool], bytes] | None:
    from stackpeek.runtimes.go import frames, layout

    offsets, table = layout.find_offsets(binary, bias, read_memory), binary.go_table
    return frames.GoFrames(table, offsets).cfi_at if offsets and table else None


def _read_entry_point(elf: Elf) -> int:
    return int.from_bytes(elf.read(_ENTRY_POINT_OFFSET, elf.word_size), "little")


class StackWalker:
    """Unwinds the threads of one dump. It opens a binary only when a stack has a frame in it."""

    def __init__(self, space: AddressSpace, architecture: Architecture) -> None:
        self.space = space
        self.architecture = architecture
        self.unwinder = create_unwinder(
            architecture,
            space.mappings[-1].end if space.mappings else 0,
            space.memory.read if space.memory else None,
            lambda address: bool((mapping := space.mapping_at(address)) and mapping.executable),
        )
        self.unwinder.set_jit_table_finder(space.find_jit_frame_table)
        self._has_go = False
        self.changed_mappings: set[Mapping] = set()
        """The executable mappings that changed during the dump, and may give wrong symbols."""

    def check_mappings(self) -> None:
        """Note the code that was mapped or unmapped. Call this right after each capture."""
        self.changed_mappings |= self.space.changed_code()

    def walk(self, capture: Capture, may_read_late: bool = True) -> Walk:
        """Unwind a captured thread.

        A Go thread's stack may continue on other stacks. With `may_read_late`, what the capture
        lacks of them is read from the process, which is right only if the thread has not moved.
        """
        if capture.pc is None:
            return Walk([], "lacks-register")
        walk, registers = self._unwind(capture.pc, capture.registers, capture, may_read_late)
        is_interrupted = walk.frames[-1].is_signal_frame if walk.frames else True
        # In a live process, an unknown address is code that is newer than our memory map.
        is_crash = walk.end == "unknown-code" and self.space.has_exited
        if is_crash and is_interrupted and capture.has_all_registers:
            rest = self._unwind_bad_call(walk.address, registers, capture)
            return rest._replace(frames=walk.frames + rest.frames) if rest else walk
        return walk

    def fault_address(self, capture: Capture, walk: Walk) -> int | None:
        """Return the faulting address, if the thread is in the signal handler for a page fault."""
        architecture = self.architecture
        for frame in filter(lambda frame: frame.is_signal_frame, walk.frames):
            context = frame.stack_pointer + architecture.signal_context
            address = _read_word(capture, context + architecture.signal_fault)
            if architecture.signal_trap is None:
                is_fault = bool(address)
            else:
                is_fault = (
                    _read_word(capture, context + architecture.signal_trap) == _PAGE_FAULT_TRAP
                )
            if is_fault and address is not None:
                return address
        return None

    def _unwind(
        self, pc: int, registers: dict[int, int], capture: Capture, may_read_late: bool = True
    ) -> tuple[Walk, dict[int, int]]:
        """Return the walk and, if it ends in unknown code, the registers there."""
        space, late_reads = self.space, set()

        def read_late(address: int, size: int) -> bytes:
            late_reads.add(address - address % _core.BLOCK_SIZE)
            return space.memory.read(address, size) if may_read_late and space.memory else b""

        while True:
            read = MemorySnapshot(capture.copy.snapshot, read_late).read if self._has_go else None
            frames, end, address, final_registers = self.unwinder.unwind(
                pc, registers, capture.copy.stacks, capture.max_frames, read
            )
            mapping = self.space.mapping_at(address) if end == "unknown-code" else None
            if mapping is None or not mapping.executable:
                walk = Walk(list(map(NativeFrame._make, frames)), end, address, tuple(late_reads))
                return walk, final_registers
            regions = space.regions(mapping)
            read_memory = space.memory.read if space.memory else None
            add_mapping(
                self.unwinder, mapping, regions, use_debug_files=True, read_memory=read_memory
            )
            self._has_go |= any(region.file.binary.is_go for region in regions)

    def _unwind_bad_call(self, pc: int, registers: dict[int, int], capture: Capture) -> Walk | None:
        """Unwind from a call through a bad pointer, or return None if no caller is plausible.

        Such a call faults at once, so the return address is still where the call left it.
        """
        architecture = self.architecture
        stack_pointer = caller_stack_pointer = registers.get(architecture.stack_pointer, 0)
        if architecture.return_register is None:
            return_address = _read_word(capture, stack_pointer)
            caller_stack_pointer += 8
        else:
            signed = registers.get(architecture.return_register, 0)
            return_address = signed & self.unwinder.address_mask
        callee = NativeFrame(pc, stack_pointer, caller_stack_pointer, False, False, False)
        if return_address is None:
            return Walk([callee], "lacks-memory", stack_pointer)
        registers = registers | {architecture.stack_pointer: caller_stack_pointer}
        walk, _ = self._unwind(max(return_address - 1, 0), registers, capture)
        if not walk.frames or walk.frames[0].lacks_cfi:
            return None
        caller = walk.frames[0]._replace(pc=return_address, is_return=True)
        return walk._replace(frames=[callee, caller, *walk.frames[1:]])


def _read_word(capture: Capture, address: int) -> int | None:
    """Return the word at `address`, or None if it is outside the copied stacks."""
    for start, data in capture.copy.stacks:
        if 0 <= address - start <= len(data) - 8:
            return int.from_bytes(data[address - start : address - start + 8], "little")
    return None
