"""Describe the frames of x86-64 Go code to the unwinder, as DWARF call frame information.

Frame sizes come from the runtime's own function table, which stripping does not remove. The few
functions that switch stacks get rules that continue on the stack that they came from, so a stack
shows the goroutine that caused the work. runtimes/go/layout.py explains the terms.
"""

import struct

from stackpeek.linux.architecture import THREAD_POINTER
from stackpeek.objects.tables.go import GoTable
from stackpeek.runtimes.go import layout
from stackpeek.runtimes.go.layout import GoOffsets

_RBP, _RSP, _RETURN_ADDRESS = 6, 7, 16
# A register of the unwinder's own, which starts as zero. After a callback from C has been passed,
# it holds the stack pointer with which the next outer callback left the system stack.
_OUTER_CALLBACK = 31

# The stacks of the scheduler begin in these, as they do in Go's own profiles.
_SCHEDULER_ENTRIES = ("runtime.gogo", "gogo")
# A signal handler makes these appear to be called by the instruction that it interrupted.
_INJECTED_CALLS = ("runtime.asyncPreempt", "runtime.debugCallV2")
_SIGNAL_RETURNS = ("runtime.sigreturn", "runtime.sigreturn__sigaction")

_ZERO = b"\x30"
_EQUAL, _LESS, _AT_LEAST, _AND = b"\x29", b"\x2d", b"\x2a", b"\x1a"
_OUTERMOST = bytes([0x07, _RETURN_ADDRESS])


def _number(value: int) -> bytes:
    """Return a number from 0 to 2**35 - 1 as an unsigned LEB128 of five bytes."""
    return bytes(value >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7))


def _register(number: int) -> bytes:
    return bytes([0x92, number, 0])


def _plus(value: bytes, offset: int) -> bytes:
    return value + struct.pack("<Bq", 0x0F, offset) + b"\x22"


def _member(pointer: bytes, offset: int) -> bytes:
    return _plus(pointer, offset) + b"\x06"


def _choose(condition: bytes, if_true: bytes, if_false: bytes) -> bytes:
    """Return an expression that evaluates only one of two others."""
    if_false += struct.pack("<Bh", 0x2F, len(if_true))
    return condition + struct.pack("<Bh", 0x28, len(if_false)) + if_false + if_true


def _set_cfa(value: bytes) -> bytes:
    return b"\x0f" + _number(len(value)) + value


def _set_register(number: int, value: bytes) -> bytes:
    return bytes([0x16, number]) + _number(len(value)) + value


class GoFrames:
    """Provides the unwind rules for the Go code of one program or library."""

    def __init__(self, table: GoTable, offsets: GoOffsets) -> None:
        self._table = table
        self._running = _member(_register(THREAD_POINTER), offsets.running)
        thread = _member(self._running, layout.G_THREAD)
        self._goroutine = _member(thread, offsets.current)
        self._system_sp = _member(_member(thread, layout.M_SYSTEM), layout.G_SAVED_SP)

    def cfi_at(self, address: int, is_return: bool) -> bytes:
        """Return a .debug_frame section for a virtual address, or b"" to leave it to inference.

        `is_return` says that the address is the last byte of a call.
        """
        frame = self._table.frame_at(address)
        following = self._table.frame_at(address + 1) if is_return else frame
        if frame is None or (following and following.name in _SIGNAL_RETURNS):
            return b""
        size = frame.size
        rules = b"\x0c\x07" + _number(size + 8) + bytes([0x80 + _RETURN_ADDRESS, 1])
        if size:
            rules += bytes([0x80 + _RBP, 2])
        if (special := self._special_rules(frame.name, size, is_return)) is not None:
            rules += special
        elif frame.is_outermost:
            rules += _OUTERMOST
        elif frame.moves_stack:
            # Calls of C and of the vDSO save the stack to return to in a register or on the stack.
            return b""
        augmentation = b"S" if frame.name in _INJECTED_CALLS else b""
        cie = b"\xff\xff\xff\xff\x01" + augmentation + bytes([0, 1, 0x78, _RETURN_ADDRESS])
        fde = struct.pack("<IQQ", 0, address, 1) + rules
        return b"".join(struct.pack("<I", len(record)) + record for record in (cie, fde))

    def _special_rules(self, name: str, size: int, is_return: bool) -> bytes | None:
        """Return what replaces the usual rules in one of the runtime's special functions."""
        sp = _register(_RSP)
        if name == "runtime.systemstack":
            has_switched = sp + self._system_sp + _EQUAL
            saved_sp = _member(self._goroutine, layout.G_SAVED_SP)
            return _set_cfa(_plus(_choose(has_switched, saved_sp, sp), size + 8))
        if name == "runtime.morestack":
            return self._morestack_rules(size, is_return)
        if name == "runtime.cgocallback":
            outer = _register(_OUTER_CALLBACK)
            system_sp = _choose(outer, outer, self._system_sp)
            has_switched = self._is_on_goroutine()
            cfa = _plus(_choose(has_switched, system_sp, sp), size + 8)
            return _set_cfa(cfa) + _set_register(
                _OUTER_CALLBACK, _choose(has_switched, _member(system_sp, 0), outer)
            )
        if name == "runtime.mcall" and not is_return:
            caller = _choose(self._is_on_goroutine(), _member(sp, size), _ZERO)
            return _set_register(_RETURN_ADDRESS, caller)
        if name == "runtime.mcall" or name in _SCHEDULER_ENTRIES:
            return _OUTERMOST
        if name == "runtime.schedule":  # its callers belong to no goroutine any more
            return _set_register(THREAD_POINTER, _ZERO)
        # Go's own tracebacks end at the signal handler, but its caller is the usual signal frame.
        return b"" if name == "runtime.sigtramp" else None

    def _morestack_rules(self, size: int, is_return: bool) -> bytes:
        """Continue in the function whose stack is full, unless it has been preempted meanwhile."""
        sp, goroutine = _register(_RSP), self._goroutine
        has_goroutine = _choose(_register(THREAD_POINTER), goroutine, _ZERO)
        cfa = _choose(has_goroutine, _member(goroutine, layout.G_SAVED_SP), _plus(sp, 8))
        caller = _choose(has_goroutine, _member(goroutine, layout.G_SAVED_PC), _ZERO)
        if not is_return:
            has_switched = sp + self._system_sp + _EQUAL
            cfa = _choose(has_switched, cfa, _plus(sp, size + 8))
            caller = _choose(has_switched, caller, _member(sp, size))
        return _set_cfa(cfa) + _set_register(_RETURN_ADDRESS, caller)

    def _is_on_goroutine(self) -> bytes:
        """Return an expression that tests whether the frame is on the goroutine's stack."""
        sp, goroutine = _register(_RSP), self._goroutine
        is_above = sp + _member(goroutine, layout.G_STACK_LOW) + _AT_LEAST
        is_below = sp + _member(goroutine, layout.G_STACK_HIGH) + _LESS
        # A thread that C started has no `g` before its first callback.
        has_goroutine = _choose(self._running, goroutine, _ZERO)
        return _choose(has_goroutine, is_above + is_below + _AND, _ZERO)
