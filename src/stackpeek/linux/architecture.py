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
    calls: dict[int, str]
    """The system calls in which threads wait."""


X86_64 = Architecture(
    name="x86_64",
    elf_machine=62,
    stack_pointer=7,
    frame_pointer=6,
    call_arguments=(5, 4, 1, 10, 8, 9),
    prstatus=(10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0),
    prstatus_pc=16,
    prstatus_call_number=15,
    prstatus_call_result=10,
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

BY_ELF_MACHINE = {architecture.elf_machine: architecture for architecture in (X86_64,)}
