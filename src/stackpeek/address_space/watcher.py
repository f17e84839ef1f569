"""Record the mappings of processes in the background, to symbolize them after they exit.

A watch is one subscription to perf's fork, exec, mmap and exit events, made by `Symbolizer.watch`.
Each watch has two threads. The reader takes events from the kernel and at once opens descriptors on
the root directories and files that they mention (see handles.py). The recorder then parses the
files. Parsing is slow while the application keeps the GIL busy, but by then it is not urgent.
"""

import os
import select
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from stackpeek.address_space import recorded
from stackpeek.address_space.handles import EventHandles, HandleOpener
from stackpeek.address_space.history import FinishedRuns, MappingHistory
from stackpeek.address_space.live import LiveSpace
from stackpeek.address_space.pinned_files import PinnedFiles
from stackpeek.address_space.space import AddressSpace
from stackpeek.errors import BadFileError, StackpeekError, UnsupportedError
from stackpeek.linux import cgroups, namespaces
from stackpeek.linux.descriptor import Descriptor, open_path
from stackpeek.linux.fork_locks import fork_safe_lock
from stackpeek.linux.perf import TaskEvent, TaskEventReader
from stackpeek.linux.process import LiveProcess
from stackpeek.linux.root import Root
from stackpeek.objects.context import SymbolContext

_SWEEP_INTERVAL = 0.4  # seconds
_SETTLE_POLL_MILLISECONDS = 4
_MAX_QUEUED_EVENTS = 1 << 16
_all_groups: "weakref.WeakSet[WatchGroup]" = weakref.WeakSet()


class WatchGroup:
    """All the `Watcher`s of one `Symbolizer`, and the state that they share.

    That state is the files that are held open, and the mappings of processes that have exited or
    called exec. The group has its own lock, so that symbolizing a long batch of addresses does not
    delay the recording of events.
    """

    def __init__(self, context: SymbolContext) -> None:
        self.context = context
        self.lock = fork_safe_lock()
        self.pinned_files = PinnedFiles(context)
        self.finished = FinishedRuns()
        self.watchers: list[Watcher] = []
        self._next_sweep = 0.0
        _all_groups.add(self)

    def spaces(self, pid: int, at: int | None, live: LiveSpace | None) -> list[AddressSpace]:
        """Return the address spaces of a PID at time `at`, or else those of its latest process.

        `live` is what was last read from /proc for this PID, if anything.
        """
        with self.lock:
            self.catch_up()
            runs = [run for watcher in self.watchers if (run := watcher.history.runs.get(pid))]
            runs += self.finished.by_pid.get(pid, [])
            if at is None:
                return recorded.latest_spaces(runs, live)
            return recorded.spaces_at(runs, at)

    def catch_up(self) -> None:
        """Record every event that has happened up to now."""
        with self.lock:
            for watcher in self.watchers:
                watcher.catch_up()

    def release_unused_namespaces(self) -> None:
        """Release the mount namespaces of containers that have exited. The lock must be held."""
        held = self.pinned_files.namespaces
        if not held or time.monotonic() < self._next_sweep:
            return
        self.catch_up()
        self._next_sweep = time.monotonic() + _SWEEP_INTERVAL
        unused: set[Root | None] = {*held}
        for watcher in self.watchers:
            for run in watcher.history.runs.values():
                if run.root in unused and os.path.exists(f"/proc/{run.pid}"):
                    unused.remove(run.root)
        self.pinned_files.release_namespaces(held.keys() - unused)

    def stop(self) -> None:
        """Tell all watches to end. It takes no lock and does not wait, so a finalizer may do it."""
        for watcher in self.watchers.copy():
            watcher.stop()

    def close(self) -> None:
        """End all watches, wait for their threads, and drop what they recorded."""
        for watcher in self.watchers.copy():
            watcher.close()
        self.pinned_files.clear()
        self.finished.clear()


class Watcher:
    """Records the mappings of processes from perf events, in two background threads.

    It covers the process tree of `pid`, the processes in `cgroup`, or all processes if both are
    None.
    """

    def __init__(self, group: WatchGroup, pid: int | None, cgroup: str | None) -> None:
        procfs = group.context.procfs
        if not namespaces.procfs_is_ours(procfs):
            raise UnsupportedError(
                "cannot watch processes outside our own PID namespace, because perf events would "
                "not have their PIDs. Share the host's PID namespace, as --pid=host does."
            )
        self._group = group
        self.history = MappingHistory(group.context, group.pinned_files, group.finished)
        self._events = TaskEventReader()
        self._opener = HandleOpener()
        self._read_lock = fork_safe_lock()
        """Guards `_events` and `_opener`. Whoever needs the group's lock too takes that first."""
        self._queue: deque[tuple[TaskEvent, EventHandles]] = deque()
        self._recorded_until = self._events.read_until
        self._wakeups: SimpleQueue[bool] = SimpleQueue()
        """Wakes the recorder: True for new events, and False when the reader has ended."""
        self._stop_event: Descriptor | None = Descriptor(os.eventfd(0))
        self._reader = threading.Thread(
            target=self._run_reader, args=[self._stop_event], name="stackpeek events", daemon=True
        )
        self._recorder = threading.Thread(
            target=self._run_recorder, name="stackpeek watcher", daemon=True
        )
        with group.lock:
            try:
                # Subscribe first, so that nothing is missed while the maps are being read.
                for member in list(self._subscribe(pid, cgroup, procfs)):
                    self.history.adopt(member, time.monotonic_ns())
                self._reader.start()
                self._recorder.start()
            except BaseException:
                self.stop()
                if self._reader.is_alive():
                    self._reader.join()
                self._events.close()
                raise
            group.watchers.append(self)

    def _subscribe(self, pid: int | None, cgroup: str | None, procfs: str) -> Iterator[int]:
        """Open the perf events, and yield the PIDs of the existing processes that they cover."""
        if pid is not None:
            process = LiveProcess(pid, procfs)
            process.read_maps()  # if a permission is missing, this raises an error that names it
            for member in namespaces.process_tree(process.pid, procfs):
                with suppress(FileNotFoundError):
                    for tid in os.listdir(f"{procfs}/{member.process_id}/task"):
                        self._events.follow_thread(int(tid))
                yield member.process_id
        elif cgroup is not None:
            if not os.path.isfile(os.path.join(cgroup, "cgroup.procs")):
                raise BadFileError(
                    f"{cgroup} is not a cgroup. Specify a directory under /sys/fs/cgroup."
                )
            with open_path(cgroup) as directory:
                self._events.follow_cgroup(directory)
            yield from cgroups.pids_under(cgroup)
        else:
            self._events.follow_all()
            yield from (status.process_id for status in namespaces.process_statuses(procfs))

    def _run_reader(self, stop_event: Descriptor) -> None:
        """Queue events as they arrive, until `stop` is called."""
        try:
            poller = select.poll()
            for descriptor in (stop_event, *self._events.descriptors):
                poller.register(descriptor.fd, select.POLLIN)
            while stop_event.fd not in (ready := dict(poller.poll(self._poll_timeout()))):
                for number, flags in ready.items():
                    if flags & select.POLLHUP:  # its thread and all descendants have exited
                        poller.unregister(number)
                # When the queue is full, the rings overflow and the kernel reports lost events.
                if len(self._queue) < _MAX_QUEUED_EVENTS:
                    self._read_events()
        finally:
            self._wakeups.put(False)

    def _poll_timeout(self) -> int | None:
        """Return the milliseconds for which the reader may sleep, or None for no limit."""
        if len(self._queue) >= _MAX_QUEUED_EVENTS:
            return _SETTLE_POLL_MILLISECONDS
        if self._events.has_pending:
            return 0
        return _SETTLE_POLL_MILLISECONDS if self._opener.has_unsettled_files else None

    def _read_events(self) -> tuple[int, int]:
        """Queue the kernel's new events. Return the queue's length, and the time that it covers."""
        with self._read_lock:
            if events := self._events.read():
                self._queue.extend(zip(events, self._opener.open_for(events), strict=True))
                self._wakeups.put(True)
            self._opener.confirm_settled_files()
            return len(self._queue), self._events.read_until

    def _run_recorder(self) -> None:
        """Record the queued events until the reader has ended, and then finish the watch."""
        group, is_reading = self._group, True
        try:
            while is_reading:
                with suppress(Empty):
                    timeout = _SWEEP_INTERVAL if group.pinned_files.namespaces else None
                    is_reading = self._wakeups.get(timeout=timeout)
                while is_reading and not self._wakeups.empty():
                    is_reading = self._wakeups.get()
                with group.lock:
                    self.catch_up()
                    group.release_unused_namespaces()
        finally:
            self.stop()
            self._reader.join()
            with group.lock:
                self._finish()

    def catch_up(self) -> None:
        """Record every event that has happened up to now. The group's lock must be held."""
        count, timestamp = self._read_events()
        while count and self._queue:  # an `on_warning` callback may have re-entered
            count -= 1
            # If we are out of descriptors, only this event's file loses its names.
            with suppress(OSError, StackpeekError):
                self.history.apply(*self._queue.popleft())
        self._recorded_until = timestamp

    def _finish(self) -> None:
        self._group.watchers.remove(self)
        self._events.close()
        self._opener.close()
        self._queue.clear()
        self._stop_event = None  # not closed here, since a concurrent `stop` may be writing to it
        if not self._group.watchers:
            self._group.pinned_files.namespaces.clear()
        self.history.truncate_runs(self._recorded_until)

    def finish_in_child(self) -> None:
        """End the watch in a forked child, which inherits neither the threads nor the rings."""
        self._events.abandon_rings()
        for run in self.history.runs.values():
            run.perf_map = None  # reading them all to their end would slow down every fork
        self._finish()

    def stop(self) -> None:
        """Tell the threads to end, without waiting for them."""
        if stop_event := self._stop_event:
            os.eventfd_write(stop_event.fd, 1)

    def close(self) -> None:
        """End the watch, and wait until its last events are recorded and its threads are gone."""
        self.stop()
        self._recorder.join()


def _catch_up_before_fork() -> None:
    for group in list(_all_groups):
        group.catch_up()


def _finish_watches_in_child() -> None:
    for watcher in [watcher for group in _all_groups for watcher in group.watchers]:
        watcher.finish_in_child()


os.register_at_fork(before=_catch_up_before_fork, after_in_child=_finish_watches_in_child)
