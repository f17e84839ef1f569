"""What the generators of the BPF programs share: registers, memory layouts, maps and helpers.

The methods of the writer classes emit instructions. Each method's docstring describes what its
instructions do when the BPF program runs.
"""

import os
from typing import NamedTuple

from stackpeek.linux import bpf
from stackpeek.linux.bpf import Map
from stackpeek.linux.bpf_assembler import Address, Assembler, Label, Operand, Register, Word
from stackpeek.linux.btf import KernelTypes
from stackpeek.profile.interpreter import FRAME_SIZE, NO_PYTHON_OFFSETS

# Registers 6 to 9 survive helper calls. OUT points to the record, and PYTHON to the process's
# offsets. CURSOR first holds the program's context, and STATE mostly a Python thread state.
R0, R1, R2, R3, R4, _, CURSOR, OUT, PYTHON, STATE, _ = Register

# The offsets of two counters: lost samples, and samples from outside our PID namespace.
LOST_SAMPLES, FOREIGN_SAMPLES = 0, 8
PAGE_SIZE = 4096
STACK_PAGES = 17
MAX_KERNEL_FRAMES = 127
# From Python 3.12, each of 256 frames can have a shim frame, and 3.15 has one more at the base.
MAX_PYTHON_FRAMES = 2 * 256 + 1
PYTHON_FRAME_SIZE = 40
MAX_STATES = 4  # the interpreters that one thread can have entered, one inside the other
MAX_NEW_CODES = 64  # in one sample; later samples send the rest
HOLDS_GIL, IS_TRUNCATED, HAS_REGISTERS = 1, 2, 4
NO_WAKEUP = 1
_MAX_NAMESPACES = 8
MAX_PROCESSES = 1 << 14


class Record:
    """The layout of a sample in the ring buffer. native/profile/sample.cpp parses it.

    A message with a copy of a code object starts with the same 16 bytes, and has a `kind` of 1.
    """

    kind, pid, time = Word(OUT, 0, 4), Word(OUT, 4, 4), Word(OUT, 8)
    tid, cpu, name = Word(OUT, 16, 4), Word(OUT, 20, 4), Address(OUT, 24)
    kernel_size, python_count, flags = Word(OUT, 40, 4), Word(OUT, 44, 4), Word(OUT, 48, 2)
    python_slots = Word(OUT, 50, 2)
    """How many Python frames the record has room for. The stack follows them."""
    size, stack_address, cframe = Word(OUT, 52, 4), Word(OUT, 56), Word(OUT, 64)
    registers = Address(OUT, 72)
    kernel = Address(OUT, registers.offset + 8 * 34)
    python = Address(OUT, kernel.offset + 8 * MAX_KERNEL_FRAMES)
    MAX_SIZE = python.offset + PYTHON_FRAME_SIZE * MAX_PYTHON_FRAMES + PAGE_SIZE * STACK_PAGES


class Scratch:
    """The variables that precede the record in each CPU's scratch buffer.

    The verifier does not track their values, as it does on the stack, so it checks fewer paths.
    """

    frame = Address(OUT, -FRAME_SIZE)
    """A copy of one Python frame."""
    innermost_frames = Address(OUT, frame.offset - 8 * MAX_STATES)
    """The innermost frame of each of the thread's Python states."""
    new_codes = Address(OUT, innermost_frames.offset - 16 * MAX_NEW_CODES)
    """The address and the fingerprint of each code object that has yet to be sent."""
    state_count, next_state, new_code_count, interpreter, marker, stack_size, is_busy = (
        Word(OUT, at) for at in range(new_codes.offset - 8, new_codes.offset - 8 * 8, -8)
    )


class Maps(NamedTuple):
    """The BPF maps that the programs and the sampler share."""

    members: Map
    """The processes to sample: for each PID, its `Interpreter.packed`."""
    ring: Map
    counters: Map
    scratch: Map
    """One buffer for each CPU to build a record in, because the BPF stack is too small."""
    states: Map
    """A cache of each thread's Python thread state, by thread ID."""
    codes: Map
    """The set of code objects that have been sent through the ring."""
    go_offsets: Map
    """For each PID that runs Go, its packed `GoOffsets`."""

    @classmethod
    def create(cls, cpus: int, ring_size: int) -> "Maps":
        """Create the maps, with `ring_size` bytes for the ring buffer."""
        return cls(
            Map.create(bpf.HASH, 4, len(NO_PYTHON_OFFSETS), MAX_PROCESSES),
            Map.create(bpf.RINGBUF, 0, 0, ring_size),
            Map.create(bpf.ARRAY, 4, 16, 1),
            Map.create(bpf.ARRAY, 4, Record.MAX_SIZE - Scratch.is_busy.offset, cpus),
            Map.create(bpf.LRU_HASH, 4, 8, 1 << 14),
            Map.create(bpf.LRU_HASH, 8, 4, 1 << 15),
            Map.create(bpf.LRU_HASH, 4, 24, 1 << 12),
        )


class Writer:
    """The base class of the program generators: an assembler and common instruction sequences."""

    def __init__(self, maps: Maps, types: KernelTypes) -> None:
        self.asm = asm = Assembler()
        self.maps = maps
        self.types = types
        self.value, self.pointer, self.key = asm.variable(), asm.variable(), asm.variable()

    def read(self, helper: str, to: Word, base: Operand, offset: Operand) -> None:
        """Read from `base + offset` into `to` with a BPF helper. Unreadable memory gives zeros."""
        self.asm.set(R3, base)
        self.asm.apply(R3, "+", offset)
        self.asm.call(helper, to.address, to.size, R3)

    def read_member(
        self, to: Word, base: Operand, structure: str, name: str, extra: int = 0
    ) -> None:
        """Read the member `name` of the kernel structure at `base`, from `extra` bytes into it."""
        self.read("probe_read_kernel", to, base, self.types.offset(structure, name) + extra)

    def read_user(self, base: Operand, offset: Operand) -> Word:
        """Read a word of user memory into `self.value`, and return that variable."""
        self.read("probe_read_user", self.value, base, offset)
        return self.value

    def look_up(self, table: Map, key: Word, otherwise: Label) -> None:
        """Put a pointer to a map's value into R0, or jump to `otherwise` if there is none."""
        self.asm.call("map_lookup_elem", table, key.address)
        self.asm.jump_if(R0, "==", 0, otherwise)

    def increment(self, counter: int) -> None:
        """Add one to the counter at this offset."""
        with self.asm.block() as end:
            self.asm.set(self.key, 0)
            self.look_up(self.maps.counters, self.key, end)
            self.asm.add_atomically(Word(R0, counter), 1)

    def read_tid(self, to: Word, task: Operand) -> None:
        """Read a task's ID in our PID namespace, or 0. BPF's helper misses nested namespaces."""
        asm, our_namespace = self.asm, os.stat("/proc/self/ns/pid").st_ino
        number, inode = self.value._replace(size=4), self.types.offset("ns_common", "inum")
        asm.set(to, 0)
        self.read_member(self.pointer, task, "task_struct", "thread_pid")
        with asm.block() as end:
            for level in range(_MAX_NAMESPACES):
                self.read_member(number, self.pointer, "pid", "level")
                asm.set(R0, number)
                asm.jump_if(R0, "<", level, end)
                self.read_member(self.value, self.pointer, "pid", "numbers", 16 * level + 8)
                self.read_member(number, self.value, "pid_namespace", "ns", inode)
                asm.set(R0, number)
                with asm.unless(R0, "!=", our_namespace):
                    self.read_member(
                        to._replace(size=4), self.pointer, "pid", "numbers", 16 * level
                    )
                    asm.jump(end)

    def read_pid(self, to: Word, task: Operand) -> None:
        """Read the ID of a task's process in our PID namespace, or 0."""
        self.read_member(self.value, task, "task_struct", "group_leader")
        self.read_tid(to, self.value)

    def add(self, variable: Word, amount: int) -> None:
        """Add to a variable that no other CPU uses."""
        self.asm.set(R0, variable)
        self.asm.apply(R0, "+", amount)
        self.asm.set(variable, R0)

    def set_flag(self, bit: int) -> None:
        """Set a bit in the record's flags."""
        self.asm.set(R0, Record.flags)
        self.asm.apply(R0, "|", bit)
        self.asm.set(Record.flags, R0)
