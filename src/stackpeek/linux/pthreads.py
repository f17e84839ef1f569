"""What the C library's own structures say of threads and mutexes."""

import struct

from stackpeek.linux.architecture import Architecture
from stackpeek.linux.memory import Memory, read_number

_MUTEX = struct.Struct("<IIIIH")  # glibc's lock, count, owner, users and kind
_CONTENDED, _HAS_WAITERS, _TID = 2, 1 << 31, (1 << 30) - 1
_HOLDS_TID = 16 | 32  # a robust mutex, or one that inherits priority
_KINDS = 0x3F3


def thread_id(memory: Memory, architecture: Architecture, pthread: int) -> int:
    """A pthread_t's thread, in its own PID namespace. Zero if it has exited, or is unknown."""
    itself = [read_number(memory, pthread + 8 * index) == pthread for index in range(4)]
    # musl's begins with its own address, and links that lead to it if it is the only thread.
    # On x86-64, glibc's has its address in the first word and the third.
    is_musl = itself[0] and (itself[3] or not itself[2])
    if not itself[0] and architecture.prstatus_thread_pointer is not None:
        return 0
    return read_number(memory, pthread + architecture.tid_in_pthread[is_musl], 4)


def mutex_owner(memory: Memory, futex: int) -> int | None:
    """The id of the thread that holds a glibc mutex, if this looks like one with a waiter."""
    data = memory.read(futex, _MUTEX.size)
    if len(data) != _MUTEX.size:
        return None
    lock, _, owner, users, kind = _MUTEX.unpack(data)
    is_contended = lock == (_HAS_WAITERS | owner if kind & _HOLDS_TID else _CONTENDED)
    return owner if is_contended and users and 0 < owner <= _TID and not kind & ~_KINDS else None


def is_thread_id(memory: Memory, futex: int) -> bool:
    """Whether this is the word that pthread_join waits on: the kernel clears it at the exit.

    In glibc, the thread's empty list of robust mutexes follows it.
    """
    return read_number(memory, futex + 8) == futex + 16 == read_number(memory, futex + 16)
