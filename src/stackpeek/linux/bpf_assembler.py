"""A small BPF assembler, so that users need neither a compiler nor kernel headers."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import NamedTuple

from stackpeek.linux.bpf import Map


class Register(Enum):
    """A BPF register.

    A helper call returns its result in R0 and clobbers R1 to R5. FRAME (R10) points just past the
    end of the program's stack.
    """

    R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, FRAME = range(11)


class Address(NamedTuple):
    """An operand whose value is the address `base + offset`."""

    base: Register
    offset: int


class Word(NamedTuple):
    """An operand that is the `size` bytes of memory at `base + offset`."""

    base: Register
    offset: int
    size: int = 8

    @property
    def address(self) -> Address:
        """The address of this memory."""
        return Address(self.base, self.offset)


class Label:
    """A jump target. `Assembler.mark` sets its position to the index of an instruction."""

    position: int | None = None


Operand = Register | int | Address | Word | Map

# The numbers of the kernel's helper functions, and the opcodes, from <linux/bpf.h>.
_HELPERS = {
    "map_lookup_elem": 1, "map_update_elem": 2, "map_delete_elem": 3, "ktime_get_ns": 5,
    "get_smp_processor_id": 8, "get_current_comm": 16, "get_current_task": 35, "get_stack": 67,
    "probe_read_user": 112, "probe_read_kernel": 113, "ringbuf_output": 130, "ringbuf_reserve": 131,
    "ringbuf_submit": 132, "get_current_task_btf": 158, "task_pt_regs": 175,
}  # fmt: skip
_OPERATIONS = {"+": 0x07, "-": 0x17, "*": 0x27, "|": 0x47, "&": 0x57, "^": 0xA7, "=": 0xB7}
_COMPARISONS = {"==": 0x15, ">": 0x25, ">=": 0x35, "!=": 0x55, "<": 0xA5}
_SIZES = {4: 0x00, 2: 0x08, 1: 0x10, 8: 0x18}
_LOAD, _STORE, _ATOMIC, _LOAD_IMM64, _JUMP, _CALL, _EXIT = 0x61, 0x63, 0xDB, 0x18, 0x05, 0x85, 0x95
_FROM_REGISTER, _PSEUDO_MAP_FD, _EXCHANGE = 0x08, 1, 0xE1
_SCRATCH = Register.R5


class Assembler:
    """Builds a BPF program, one operation at a time.

    An operand that an instruction cannot encode is first loaded into R5, which is thus clobbered.
    """

    def __init__(self) -> None:
        self._instructions: list[tuple[int, int, int, int | Label, int]] = []
        """Each instruction, as (opcode, destination, source, offset, immediate)."""
        self._stack_size = 0

    def _emit(
        self, opcode: int, target: int = 0, source: int = 0, offset: int | Label = 0, value: int = 0
    ) -> None:
        self._instructions.append((opcode, target, source, offset, value))

    def variable(self, size: int = 8) -> Word:
        """Allocate `size` bytes on the program's stack."""
        self._stack_size += size
        return Word(Register.FRAME, -self._stack_size)

    def set(self, target: Register | Word, value: Operand) -> None:
        """Emit `target = value`."""
        if isinstance(target, Word):
            source = self._load_into_register(value).value
            self._emit(_STORE | _SIZES[target.size], target.base.value, source, target.offset)
        elif isinstance(value, Word):
            self._emit(_LOAD | _SIZES[value.size], target.value, value.base.value, value.offset)
        elif isinstance(value, Address):
            self.set(target, value.base)
            self.apply(target, "+", value.offset)
        elif isinstance(value, Map):
            self._emit(_LOAD_IMM64, target.value, _PSEUDO_MAP_FD, 0, value.descriptor.fd)
            self._emit(0)
        elif isinstance(value, int) and not -(2**31) <= value < 2**31:
            self._emit(_LOAD_IMM64, target.value, 0, 0, value)
            self._emit(0, 0, 0, 0, value >> 32)
        else:
            self.apply(target, "=", value)

    def _load_into_register(self, value: Operand) -> Register:
        if isinstance(value, Register):
            return value
        self.set(_SCRATCH, value)
        return _SCRATCH

    def _emit_binary(
        self, opcode: int, left: Register, right: Operand, offset: int | Label = 0
    ) -> None:
        if isinstance(right, int) and -(2**31) <= right < 2**31:
            self._emit(opcode, left.value, 0, offset, right)
        else:
            self._emit(
                opcode | _FROM_REGISTER, left.value, self._load_into_register(right).value, offset
            )

    def apply(self, target: Register, operation: str, value: Operand) -> None:
        """Emit `target OPERATION= value`, for an operation such as "+" or "&"."""
        self._emit_binary(_OPERATIONS[operation], target, value)

    def add_atomically(self, target: Word, value: int) -> None:
        """Emit an atomic `target += value` on 64 bits of memory."""
        self._emit(_ATOMIC, target.base.value, self._load_into_register(value).value, target.offset)

    def exchange(self, target: Word, value: Register) -> None:
        """Emit an atomic swap of a register with 64 bits of memory."""
        self._emit(_ATOMIC, target.base.value, value.value, target.offset, _EXCHANGE)

    def call(self, helper: str, *arguments: Operand) -> None:
        """Emit a call to a kernel helper function, with the arguments in R1 onward."""
        for number, argument in enumerate(arguments, 1):
            self.set(Register(number), argument)
        self._emit(_CALL, value=_HELPERS[helper])

    def jump(self, label: Label) -> None:
        self._emit(_JUMP, offset=label)

    def jump_if(self, left: Register, comparison: str, right: Operand, label: Label) -> None:
        """Emit a jump that is taken if the unsigned comparison holds."""
        self._emit_binary(_COMPARISONS[comparison], left, right, label)

    def mark(self, label: Label) -> Label:
        """Bind `label` to the next instruction, and return it."""
        label.position = len(self._instructions)
        return label

    @contextmanager
    def block(self) -> Iterator[Label]:
        """Yield a label that is bound to the end of the `with` block."""
        end = Label()
        yield end
        self.mark(end)

    @contextmanager
    def unless(self, left: Register, comparison: str, right: Operand) -> Iterator[None]:
        """Make the code in the `with` block run only if the comparison does not hold."""
        with self.block() as end:
            self.jump_if(left, comparison, right, end)
            yield

    def finish(self) -> bytes:
        """Emit `return 0`, resolve the jumps, and return the program's bytecode."""
        self.set(Register.R0, 0)
        self._emit(_EXIT)
        return b"".join(
            struct.pack(
                "<BBhI",
                opcode,
                target | source << 4,
                offset if isinstance(offset, int) else (offset.position or 0) - index - 1,
                value & 0xFFFFFFFF,
            )
            for index, (opcode, target, source, offset, value) in enumerate(self._instructions)
        )
