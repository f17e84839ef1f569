"""System calls for which Python has no function."""

import ctypes
import errno
import os

_NUMBERS = {
    "x86_64": {"perf_event_open": 298, "bpf": 321},
    "aarch64": {"perf_event_open": 241, "bpf": 280},
}
_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long


def address_of(buffer: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def call(name: str, *arguments: int | bytearray) -> int:
    """A buffer goes by its address. Raises OSError."""
    numbers = _NUMBERS.get(os.uname().machine)
    if numbers is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    words = [each if isinstance(each, int) else address_of(each) for each in arguments]
    result: int = _syscall(*map(ctypes.c_long, (numbers[name], *words)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
