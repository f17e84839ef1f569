"""Find the Python object, such as a lock, queue or future, that a thread or a task waits for."""

import struct
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from stackpeek.analysis.own_code import is_in_file
from stackpeek.model.wait import AwaitedObject, Wait
from stackpeek.runtimes.cpython import holders, locks, primitives
from stackpeek.runtimes.cpython.frame_values import FrameValues
from stackpeek.runtimes.cpython.primitives import Primitive
from stackpeek.snapshot.waits.python_stacks import PythonStacks

_STACK_BYTES_SEARCHED = 2048
_MAX_FAILED_SEARCHES = 100
MAX_SECONDS = 1e18  # JSON has no infinity


class _FutureWorkers(NamedTuple):
    """The threads and worker processes on which a future of a pool depends."""

    tids: list[int]
    pids: list[int] | None = None
    is_queued: bool = False


class ObjectWaitReader:
    """Adds the awaited Python object to each `Wait`, and collects the objects' recorded owners."""

    def __init__(self, stacks: PythonStacks) -> None:
        self.stacks = stacks
        self._heap = stacks.heap
        self.addresses: dict[str, int] = {}
        """The address of each awaited object, by its ID."""
        self._known: dict[Hashable, AwaitedObject] = {}
        self._failed_searches: Counter[Hashable] = Counter()
        self.recorded_holders: dict[int, set[str]] = {}
        """By TID, the awaited objects that name that thread as their owner or their worker."""

    def for_futex(self, tid: int, wait: Wait, futex: int) -> Wait:
        """Complete the wait of a thread that sleeps on a futex which is not a native mutex."""
        heap, frames = self._heap, self.stacks.of_thread(tid)
        if not frames:
            return wait
        innermost = frames[-1]
        if innermost.frame.name == "acquire" and "_ModuleLock" in heap.class_names(
            innermost.receiver
        ):
            return self._for_import(wait, innermost.receiver)
        # Condition.wait() sleeps on a lock of its own, and afterwards on the condition's lock.
        is_in_condition = is_in_file(innermost.frame, "threading.py", "wait")
        address, owner = locks.find_blocked_object(heap, futex, self._candidates(tid, innermost))
        is_semaphore = locks.is_counter(heap, address)
        primitive = None
        if is_semaphore or (is_in_condition and address in (0, innermost.variables.get("waiter"))):
            primitive = primitives.find_primitive(heap, frames)
        if primitive is None and heap.type_name(address) == locks.SIMPLE_QUEUE:
            primitive = Primitive(address, "queue", "get")
        elif primitive is None and address:
            primitive = Primitive(address, "semaphore" if is_semaphore else "lock", "acquire")
            if is_semaphore and primitives.is_reentered(frames):
                self.recorded_holders.setdefault(tid, set()).add(self.stacks.id_of(address))
        return self.add_object(wait, primitive, frames, owner) if primitive else wait

    def _candidates(self, tid: int, innermost: FrameValues) -> Iterator[int]:
        """Yield words that may point to the lock: from the Python frame, then the C stack."""
        yield innermost.variables.get("waiter", 0)
        yield from innermost.value_stack
        yield from innermost.variables.values()
        for _, data in self.stacks.threads[tid].capture.copy.stacks[:1]:
            count = min(len(data), _STACK_BYTES_SEARCHED) // 8
            yield from dict.fromkeys(struct.unpack_from(f"<{count}Q", data))

    def _for_import(self, wait: Wait, lock: int) -> Wait:
        heap = self._heap
        name = heap.string(heap.attribute(lock, "name"))
        awaited = AwaitedObject("import", "acquire", hex(lock), "_ModuleLock", name)
        owner = heap.integer(heap.attribute(lock, "owner")) or 0
        return wait._replace(object=self._record_owner(awaited, owner))

    def add_object(
        self, wait: Wait, primitive: Primitive, frames: Sequence[FrameValues], owner: int = 0
    ) -> Wait:
        """Return the wait with this object. `owner` is the `ident` that a lock has recorded."""
        heap = self._heap
        # The workers of a pool all wait for the same object, on the same line.
        key = primitive, tuple(values.frame for values in frames)
        if key not in self._known:
            self._known[key] = self._describe(primitive, frames)
        awaited = self._known[key]
        address = self.addresses[awaited.id]
        if primitive.type == "thread":
            ident = heap.integer(heap.attribute(address, "_ident"))
            tid = self.stacks.tid_by_ident.get(ident or 0)
            wait = wait._replace(joined_tids=(tid,) if tid else ())
        may_time_out = wait.kind != "sleep" and (wait.has_timeout or wait.syscall is None)
        if may_time_out and (timeout := primitives.find_timeout(heap, frames)) is not None:
            wait = wait._replace(seconds=min(timeout, MAX_SECONDS), has_timeout=True)
        if owner := owner or locks.semaphore_owner(heap, address):
            awaited = self._record_owner(awaited, owner)
        return wait._replace(object=awaited)

    def _describe(self, primitive: Primitive, frames: Sequence[FrameValues]) -> AwaitedObject:
        heap, stacks, address = self._heap, self.stacks, primitive.address
        if primitive.type == "lock":
            address = holders.underlying_lock(heap, address) or address
        awaited = AwaitedObject(
            primitive.type,
            primitive.operation,
            stacks.id_of(address),
            heap.type_name(primitive.address).rpartition(".")[2],
            self._find_name(frames, primitive.address),
            needs_all_parts=primitive.needs_all_parts,
            processes=stacks.sharers_of(address),
        )
        self.addresses[awaited.id] = address
        if primitive.type == "process":
            pid = holders.process_id(heap, address)
            return awaited._replace(processes=stacks.descendants([pid]) if pid else None)
        is_future = primitive.type in ("future", "task")
        return self._add_futures(awaited, primitive) if is_future else awaited

    def _find_name(self, frames: Sequence[FrameValues], address: int) -> str | None:
        """Return an object's name. A failed search is slow, so give up where many have failed."""
        stack = tuple(values.frame for values in frames)
        if self._failed_searches[stack] >= _MAX_FAILED_SEARCHES:
            return None
        name = primitives.find_name(self._heap, frames, address)
        self._failed_searches[stack] = 0 if name else self._failed_searches[stack] + 1
        return name

    def _record_owner(self, awaited: AwaitedObject, ident: int) -> AwaitedObject:
        if (tid := self.stacks.tid_by_ident.get(ident)) is not None:
            self.recorded_holders.setdefault(tid, set()).add(awaited.id)
        return awaited._replace(owner_is_gone=bool(ident) and tid is None)

    def _add_futures(self, awaited: AwaitedObject, primitive: Primitive) -> AwaitedObject:
        """Add the futures that a wait depends on, and the threads and processes that run them."""
        heap, stacks = self._heap, self.stacks
        parts = (
            primitives.source_of(heap, part) for part in primitive.parts or [primitive.address]
        )
        futures = [future for future in parts if primitives.is_pending(heap, future)]
        workers: list[int] | None = None
        for future in futures:
            self.addresses[hex(future)] = future
            tids, pids, is_queued = self._pool_futures.get(future, _FutureWorkers([]))
            if members := holders.pool_members(heap, future):
                tids, pids = [stacks.tid_by_ident.get(ident, 0) for ident in members[0]], members[1]
            for tid in filter(None, tids):
                self.recorded_holders.setdefault(tid, set()).add(hex(future))
            workers = workers if pids is None else pids
            if is_queued and len(futures) == 1:
                awaited = awaited._replace(is_queued=True)
        processes = None if workers is None else stacks.descendants(workers) if workers else ()
        return awaited._replace(parts=tuple(map(hex, futures)), processes=processes)

    @cached_property
    def _pool_futures(self) -> dict[int, _FutureWorkers]:
        """Map each future of an executor to those who run it, or will."""
        heap, stacks = self._heap, self.stacks
        found: dict[int, _FutureWorkers] = {}
        workers_by_queue: dict[int, list[int]] = {}
        for tid in stacks.threads:
            frames = stacks.of_thread(tid)
            found |= dict.fromkeys(holders.running_futures(heap, frames), _FutureWorkers([tid]))
            futures, pids = holders.process_pool(heap, frames)
            found |= dict.fromkeys(futures, _FutureWorkers([tid], pids))
            workers_by_queue.setdefault(holders.work_queue(frames), []).append(tid)
        for queue, tids in workers_by_queue.items():
            waiting = _FutureWorkers(tids, is_queued=True)
            found = dict.fromkeys(holders.queued_futures(heap, queue), waiting) | found
        return found
