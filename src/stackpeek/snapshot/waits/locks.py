"""Identify what a futex wait is for (the GIL, a lock or a join), and which thread can end it."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from stackpeek.address_space.space import AddressSpace
from stackpeek.linux import pthreads
from stackpeek.linux.memory import Memory
from stackpeek.linux.syscalls import BlockedSyscall
from stackpeek.model.process import Frame
from stackpeek.model.symbols import Symbol
from stackpeek.model.wait import AwaitedLock, LockType, Wait
from stackpeek.runtimes.cpython.frames import FrameDecoder
from stackpeek.runtimes.cpython.objects import UnreadableError
from stackpeek.runtimes.cpython.runtime import Runtime
from stackpeek.snapshot.thread_reader import RawThread

_FUTEX_WAIT, _FUTEX_LOCK_PI, _FUTEX_WAIT_BITSET, _FUTEX_LOCK_PI2 = 0, 6, 9, 13
_FUTEX_COMMAND_MASK, _FUTEX_PRIVATE_FLAG = 0x7F, 0x80
_FUTEX_WAITERS = 1 << 31
_MAX_FRAMES_MATCHED = 8

_GIL_FUNCTIONS = {
    "take_gil", "PyEval_RestoreThread", "PyEval_AcquireThread", "PyEval_AcquireLock",
    "PyThreadState_Attach",
}  # fmt: skip
# These are parts of function names, since the C library adds prefixes and suffixes.
_MUTEX_FUNCTIONS = (
    "pthread_mutex_lock", "pthread_mutex_timedlock", "pthread_mutex_clocklock",
    "pthread_mutex_cond_lock", "mtx_lock", "mtx_timedlock",
)  # fmt: skip
_JOIN_FUNCTIONS = ("pthread_join", "pthread_timedjoin", "pthread_clockjoin")
# The first match wins. A Python lock is built on a semaphore or a condition variable.
_LOCK_FUNCTIONS: dict[LockType, tuple[str, ...]] = {
    "python": ("PyThread_acquire_lock", "_PyMutex_Lock"),
    "rwlock": ("pthread_rwlock_",),
    "barrier": ("pthread_barrier_wait",),
    "condition": ("pthread_cond_",),
    "semaphore": ("sem_wait", "sem_timedwait", "sem_clockwait"),
}


def _calls_any(names: Sequence[str], functions: Sequence[str]) -> bool:
    joined = " ".join(names)
    return any(function in joined for function in functions)


class LockReader:
    """Works out which GIL, lock or thread a blocked thread waits for, and who holds the lock."""

    def __init__(
        self,
        space: AddressSpace,
        memory: Memory,
        runtime: Runtime | None,
        threads: dict[int, RawThread],
    ) -> None:
        self._space = space
        self._memory = memory
        self._runtime = runtime
        self._threads = threads
        self._tid_by_ns_tid = {thread.capture.ns_tid: tid for tid, thread in threads.items()}
        self._python_threads = [
            (tid, python) for tid, thread in threads.items() for python in thread.python
        ]
        self._held_gils = [(tid, p.state.gil) for tid, p in self._python_threads if p.holds_gil]
        self._state_by_gil = {
            python.state.gil: python.state for _, python in self._python_threads if python.state.gil
        }

    def read_wait(
        self, tid: int, syscall: BlockedSyscall | None, frames: Sequence[Frame]
    ) -> Wait | None:
        """Return the thread's wait, or None if it waits neither for the GIL nor on a futex.

        `frames` is the thread's stack, outermost first.
        """
        below_python = takewhile(lambda frame: frame.kind != "python", reversed(frames))
        native = [frame for frame in below_python if frame.kind == "native"]
        futex = syscall if syscall and syscall.call == "futex" else None
        if gil := self.find_gil_by_futex(futex) or self._find_gil_by_frames(tid, native):
            owner = self._find_gil_holder(gil, tid)
            # The futex call times out every few milliseconds, but the thread only tries again.
            call = syscall.call if syscall else None
            return Wait(call, kind="gil", owner_tid=owner, has_timeout=False)
        return self._read_futex_wait(tid, futex, native) if futex else None

    def find_gil_by_futex(self, futex: BlockedSyscall | None) -> int | None:
        """Return the address of the GIL that contains the futex word, if any does."""
        runtime = self._runtime
        if runtime is None or futex is None:
            return None
        for gil, state in self._state_by_gil.items():
            if runtime.is_gil_futex(state, futex.arguments[0]):
                return gil
        return None

    def holds_gil_now(self, tid: int) -> bool:
        """Return whether the thread holds a GIL according to live memory, not to its capture."""
        runtime = self._runtime
        states = (python.state for python in self._threads[tid].python)
        return runtime is not None and any(runtime.holds_gil(s, runtime.objects) for s in states)

    def _find_gil_by_frames(self, tid: int, native: list[Frame]) -> int | None:
        """Return the address of the GIL if the function names show that the thread is taking it.

        This covers what the futex address does not: a thread between two timed waits, musl, and
        Python before 3.7.
        """
        python = self._threads[tid].python
        if self._runtime is None or len(python) != 1 or python[0].holds_gil:
            return None
        names = [frame.name or "" for frame in native if frame.module == self._runtime.file.path]
        # Python 2's evaluation loop takes the GIL as a plain lock.
        is_python2_gil = names[-1:] == ["PyThread_acquire_lock"]
        if is_python2_gil or any(name.lstrip("_") in _GIL_FUNCTIONS for name in names):
            return python[0].state.gil
        return None

    def _find_gil_holder(self, gil: int, waiter: int) -> int | None:
        # Threads are captured one after another, so several may appear to hold the GIL.
        holders = {tid for tid, held in self._held_gils if held == gil and tid != waiter}
        return holders.pop() if len(holders) == 1 else None

    def _read_futex_wait(self, tid: int, futex: BlockedSyscall, native: list[Frame]) -> Wait | None:
        """Classify a futex system call. `native` has the innermost native frames, leaf first."""
        address, operation, value, timeout = futex.arguments[:4]
        command = operation & _FUTEX_COMMAND_MASK
        if command not in (_FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_LOCK_PI, _FUTEX_LOCK_PI2):
            return None
        wait = Wait("futex", kind="lock", has_timeout=timeout != 0)

        libc_frames = takewhile(lambda frame: frame.module == native[0].module, native)
        libc_names = [frame.name for frame in libc_frames if frame.name]
        owner_ns_tid = pthreads.mutex_owner(self._memory, address)
        # Without function names, the memory of another primitive could pass for a mutex. But few
        # of them call futex the way a mutex does.
        waits_like_mutex = command != _FUTEX_WAIT_BITSET or value & _FUTEX_WAITERS
        if _calls_any(libc_names, _MUTEX_FUNCTIONS) or (
            owner_ns_tid and not libc_names and waits_like_mutex
        ):
            mutex = self._read_mutex(address, owner_ns_tid)
            # The owner of a shared mutex may be in another PID namespace, where IDs differ.
            owner = None if mutex.shared else self._tid_by_ns_tid.get(owner_ns_tid or 0)
            return wait._replace(lock=mutex, owner_tid=owner)

        joined = self._find_python_joins(tid)
        # pthread_join waits on the word in which the C library keeps the other thread's ID.
        if not operation & _FUTEX_PRIVATE_FLAG and pthreads.is_join_futex(self._memory, address):
            joined_tid = self._tid_by_ns_tid.get(value & 0xFFFFFFFF)
            joined = (joined_tid,) if joined_tid else ()
        if joined:
            owner = joined[0] if len(joined) == 1 else None
            return wait._replace(kind="thread", joined_tids=joined, owner_tid=owner)

        names = [frame.name for frame in native if frame.name][:_MAX_FRAMES_MATCHED]
        shared = not operation & _FUTEX_PRIVATE_FLAG
        for lock_type, functions in _LOCK_FUNCTIONS.items():
            if _calls_any(names, functions):
                return wait._replace(lock=AwaitedLock(lock_type, address, shared=shared))
        if _calls_any(names, _JOIN_FUNCTIONS):
            return wait._replace(kind="thread")
        return wait._replace(lock=AwaitedLock("futex", address, shared=shared))

    def _read_mutex(self, address: int, owner_ns_tid: int | None) -> AwaitedLock:
        from stackpeek.symbolize.process import symbolize_process

        (symbol,) = symbolize_process(self._space, [address])
        mapping = self._space.mapping_at(address)
        # A mapped file that is not a program or library is taken to be shared memory.
        shared = bool(mapping and mapping.has_file and not self._space.region_at(address))
        mutex = AwaitedLock("mutex", address, owner_ns_tid=owner_ns_tid, shared=shared)
        if isinstance(symbol, Symbol):
            return mutex._replace(symbol=symbol.name, symbol_offset=symbol.offset)
        return mutex

    def _find_python_joins(self, tid: int) -> tuple[int, ...]:
        """Return the threads that this one waits for in `Thread.join` or at interpreter exit.

        Python joins through a lock that has no owner, but the frames of threading.py show the
        Thread objects.
        """
        runtime, python = self._runtime, self._threads[tid].python
        calls = python[0].stack.calls if len(python) == 1 else []
        inner = takewhile(lambda call: (call.frame.file or "").endswith("/threading.py"), calls)
        call = next((call for call in inner if call.frame.name in ("join", "_shutdown")), None)
        if runtime is None or call is None:
            return ()
        objects, idents = runtime.objects, set()
        with suppress(UnreadableError, OverflowError):
            if call.frame.name == "join":
                threads = [*FrameDecoder(objects, False).variables(call).values()][:1]  # `self`
            else:
                active = runtime.active_threads().values()
                threads = [
                    t
                    for t in active
                    if not objects.integer(runtime.thread_attribute(t, "daemonic"))
                ]
            idents = {objects.integer(runtime.thread_attribute(t, "ident")) for t in threads}
        joined = {other for other, python in self._python_threads if python.state.ident in idents}
        return tuple(sorted(joined - {tid}))
