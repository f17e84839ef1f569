"""A small assembler for BPF, so that a user needs no compiler and no kernel headers."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import NamedTuple

from stackpeek.linux.bpf import Map


class Register(Enum):
    """R0 has a call's result, and a call spoils R1 to R5. FRAME points past the program's stack."""

    R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, FRAME = range(11)


class Place(NamedTuple):
    """An address."""

    base: Register
    offset: int


class Word(NamedTuple):
    """The content of memory."""

    base: Register
    offset: int
    size: int = 8

    @property
    def place(self) -> Place:
        return Place(self.base, self.offset)


class Label:
    position: int | None = None


Operand = Register | int | Place | Word | Map

_HELPERS = {
    "map_lookup_elem": 1, "map_update_elem": 2, "ktime_get_ns": 5, "get_smp_processor_id": 8,
    "get_current_comm": 16, "get_current_task": 35, "get_stack": 67, "probe_read_user": 112,
    "probe_read_kernel": 113, "ringbuf_output": 130, "ringbuf_reserve": 131, "ringbuf_submit": 132,
    "get_current_task_btf": 158, "task_pt_regs": 175,
}  # fmt: skip
_OPERATIONS = {"+": 0x07, "-": 0x17, "*": 0x27, "|": 0x47, "&": 0x57, "^": 0xA7, "=": 0xB7}
_COMPARISONS = {"==": 0x15, ">": 0x25, ">=": 0x35, "!=": 0x55, "<": 0xA5}
_SIZES = {4: 0x00, 2: 0x08, 1: 0x10, 8: 0x18}
_LOAD, _STORE, _ATOMIC, _WIDE, _JUMP, _CALL, _EXIT = 0x61, 0x63, 0xDB, 0x18, 0x05, 0x85, 0x95
_FROM_REGISTER, _IS_MAP, _EXCHANGE = 0x08, 1, 0xE1
_SCRATCH = Register.R5


class Assembler:
    """An operand that an instruction cannot take goes through R5."""

    def __init__(self) -> None:
        self._code: list[tuple[int, int, int, int | Label, int]] = []
        self._stack = 0

    def _emit(
        self, code: int, to: int = 0, source: int = 0, offset: int | Label = 0, value: int = 0
    ) -> None:
        self._code.append((code, to, source, offset, value))

    def variable(self, size: int = 8) -> Word:
        """Room on the stack."""
        self._stack += size
        return Word(Register.FRAME, -self._stack)

    def set(self, to: Register | Word, value: Operand) -> None:
        if isinstance(to, Word):
            source = self._in_register(value).value
            self._emit(_STORE | _SIZES[to.size], to.base.value, source, to.offset)
        elif isinstance(value, Word):
            self._emit(_LOAD | _SIZES[value.size], to.value, value.base.value, value.offset)
        elif isinstance(value, Place):
            self.set(to, value.base)
            self.apply(to, "+", value.offset)
        elif isinstance(value, Map):
            self._emit(_WIDE, to.value, _IS_MAP, 0, value.descriptor.number)
            self._emit(0)
        elif isinstance(value, int) and not -(2**31) <= value < 2**31:
            self._emit(_WIDE, to.value, 0, 0, value)
            self._emit(0, 0, 0, 0, value >> 32)
        else:
            self.apply(to, "=", value)

    def _in_register(self, value: Operand) -> Register:
        if isinstance(value, Register):
            return value
        self.set(_SCRATCH, value)
        return _SCRATCH

    def _binary(self, code: int, left: Register, right: Operand, offset: int | Label = 0) -> None:
        if isinstance(right, int) and -(2**31) <= right < 2**31:
            self._emit(code, left.value, 0, offset, right)
        else:
            self._emit(code | _FROM_REGISTER, left.value, self._in_register(right).value, offset)

    def apply(self, to: Register, operation: str, value: Operand) -> None:
        self._binary(_OPERATIONS[operation], to, value)

    def add_atomically(self, to: Word, value: int) -> None:
        self._emit(_ATOMIC, to.base.value, self._in_register(value).value, to.offset)

    def exchange(self, to: Word, value: Register) -> None:
        self._emit(_ATOMIC, to.base.value, value.value, to.offset, _EXCHANGE)

    def call(self, helper: str, *arguments: Operand) -> None:
        for number, argument in enumerate(arguments, 1):
            self.set(Register(number), argument)
        self._emit(_CALL, value=_HELPERS[helper])

    def jump(self, label: Label) -> None:
        self._emit(_JUMP, offset=label)

    def jump_if(self, left: Register, comparison: str, right: Operand, label: Label) -> None:
        """Comparisons are unsigned."""
        self._binary(_COMPARISONS[comparison], left, right, label)

    def mark(self, label: Label) -> Label:
        label.position = len(self._code)
        return label

    @contextmanager
    def block(self) -> Iterator[Label]:
        """Gives the label of its end."""
        end = Label()
        yield end
        self.mark(end)

    @contextmanager
    def unless(self, left: Register, comparison: str, right: Operand) -> Iterator[None]:
        with self.block() as end:
            self.jump_if(left, comparison, right, end)
            yield

    def finish(self) -> bytes:
        """The program, which returns 0."""
        self.set(Register.R0, 0)
        self._emit(_EXIT)
        return b"".join(
            struct.pack(
                "<BBhI",
                code,
                to | source << 4,
                offset if isinstance(offset, int) else (offset.position or 0) - index - 1,
                value & 0xFFFFFFFF,
            )
            for index, (code, to, source, offset, value) in enumerate(self._code)
        )
