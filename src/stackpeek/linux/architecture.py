"""Registers and system calls, as one table for each processor."""

from typing import NamedTuple


class Architecture(NamedTuple):
    name: str
    elf_machine: int
    stack_pointer: int
    """A DWARF register number, like the next two."""
    frame_pointer: int
    call_arguments: tuple[int, ...]
    prstatus: tuple[int, ...]
    """For each DWARF register, its place among the words that ptrace gives."""
    prstatus_pc: int
    prstatus_call_number: int
    prstatus_call_result: int
    prstatus_thread_pointer: int | None
    return_register: int | None
    """Where a call leaves its return address, if not on the stack."""
    call_instruction: bytes | None
    """Set where the kernel goes back to it before a stop, and forgets the call."""
    signal_return: bytes
    """The code to which a signal handler returns."""
    signal_context: int
    """From the stack pointer there to the interrupted registers."""
    signal_registers: tuple[int, ...]
    """Like `prstatus`. The program counter has the same place there as among these."""
    tid_in_pthread: tuple[int, int]
    """Where glibc and musl keep a thread's id."""
    calls: dict[int, str]
    """The system calls in which threads wait."""


X86_64 = Architecture(
    name="x86_64",
    elf_machine=62,
    stack_pointer=7,
    frame_pointer=6,
    call_arguments=(5, 4, 1, 10, 8, 9),
    prstatus=(10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16),
    prstatus_pc=16,
    prstatus_call_number=15,
    prstatus_call_result=10,
    prstatus_thread_pointer=21,
    return_register=None,
    call_instruction=None,
    signal_return=bytes.fromhex("48c7c00f000000 0f05"),
    signal_context=40,
    signal_registers=(13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16),
    tid_in_pthread=(0x2D0, 0x30),
    calls={
        0: "read", 1: "write", 2: "open", 3: "close", 4: "stat", 5: "fstat", 6: "lstat",
        7: "poll", 9: "mmap", 11: "munmap", 16: "ioctl", 17: "pread64", 18: "pwrite64",
        19: "readv", 20: "writev", 23: "select", 24: "sched_yield", 26: "msync", 28: "madvise",
        34: "pause", 35: "nanosleep", 40: "sendfile", 42: "connect", 43: "accept", 44: "sendto",
        45: "recvfrom", 46: "sendmsg", 47: "recvmsg", 56: "clone", 57: "fork", 58: "vfork",
        59: "execve", 61: "wait4", 62: "kill", 65: "semop", 69: "msgsnd", 70: "msgrcv",
        72: "fcntl", 73: "flock", 74: "fsync", 75: "fdatasync", 128: "rt_sigtimedwait",
        130: "rt_sigsuspend", 162: "sync", 202: "futex", 208: "io_getevents", 217: "getdents64",
        219: "restart_syscall", 220: "semtimedop", 230: "clock_nanosleep", 232: "epoll_wait",
        234: "tgkill", 242: "mq_timedsend", 243: "mq_timedreceive", 247: "waitid", 257: "openat",
        262: "newfstatat", 270: "pselect6", 271: "ppoll", 275: "splice", 281: "epoll_pwait",
        288: "accept4", 295: "preadv", 296: "pwritev", 299: "recvmmsg", 307: "sendmmsg",
        318: "getrandom", 327: "preadv2", 328: "pwritev2", 332: "statx", 333: "io_pgetevents",
        426: "io_uring_enter", 435: "clone3", 441: "epoll_pwait2", 449: "futex_waitv",
    },
)  # fmt: skip

AARCH64 = Architecture(
    name="aarch64",
    elf_machine=183,
    stack_pointer=31,
    frame_pointer=29,
    call_arguments=(0, 1, 2, 3, 4, 5),
    prstatus=tuple(range(32)),
    prstatus_pc=32,
    prstatus_call_number=8,
    prstatus_call_result=0,
    prstatus_thread_pointer=None,
    return_register=30,
    call_instruction=bytes.fromhex("010000d4"),
    signal_return=bytes.fromhex("681180d2 010000d4"),
    signal_context=312,
    signal_registers=tuple(range(32)),
    tid_in_pthread=(0xD0, 0x20),
    calls={
        4: "io_getevents", 22: "epoll_pwait", 25: "fcntl", 29: "ioctl", 32: "flock", 56: "openat",
        57: "close", 61: "getdents64", 63: "read", 64: "write", 65: "readv", 66: "writev",
        67: "pread64", 68: "pwrite64", 69: "preadv", 70: "pwritev", 71: "sendfile", 72: "pselect6",
        73: "ppoll", 76: "splice", 79: "newfstatat", 80: "fstat", 81: "sync", 82: "fsync",
        83: "fdatasync", 95: "waitid", 98: "futex", 101: "nanosleep", 115: "clock_nanosleep",
        124: "sched_yield", 128: "restart_syscall", 129: "kill", 131: "tgkill",
        133: "rt_sigsuspend", 137: "rt_sigtimedwait", 182: "mq_timedsend", 183: "mq_timedreceive",
        188: "msgrcv", 189: "msgsnd", 192: "semtimedop", 193: "semop", 202: "accept",
        203: "connect", 206: "sendto", 207: "recvfrom", 211: "sendmsg", 212: "recvmsg",
        215: "munmap", 220: "clone", 221: "execve", 222: "mmap", 227: "msync", 233: "madvise",
        242: "accept4", 243: "recvmmsg", 260: "wait4", 269: "sendmmsg", 278: "getrandom",
        286: "preadv2", 287: "pwritev2", 291: "statx", 292: "io_pgetevents", 426: "io_uring_enter",
        435: "clone3", 441: "epoll_pwait2", 449: "futex_waitv",
    },
)  # fmt: skip

BY_ELF_MACHINE = {architecture.elf_machine: architecture for architecture in (X86_64, AARCH64)}
