"""Feeding a history with events as they happen, since a process's files may soon be gone."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import suppress

from stackpeek.errors import BadFileError, UnsupportedError
from stackpeek.linux import namespaces
from stackpeek.linux.descriptor import Descriptor, open_path, read_file
from stackpeek.linux.perf import TaskEvents
from stackpeek.linux.process import LiveProcess
from stackpeek.objects.context import Context
from stackpeek.objects.spaces.history import History, RecordedSpace


class Watcher:
    """It has a lock of its own, so that a long batch of addresses does not hold up the events."""

    def __init__(self, context: Context, pid: int | None, cgroup: str | None) -> None:
        if not namespaces.procfs_is_ours(context.procfs):
            raise UnsupportedError(
                "cannot watch from another PID namespace, whose events would lack the PIDs. "
                "Share the host's, as --pid=host does."
            )
        self._history = History(context)
        self._events = TaskEvents()
        self._lock = threading.Lock()
        self._alarm = Descriptor(os.eventfd(0))
        self._thread = threading.Thread(target=self._run, name="stackpeek watcher", daemon=True)
        try:
            # Events first: what happens while the maps are read is then not missed.
            for each in list(self._follow(pid, cgroup, context.procfs)):
                self._history.adopt(each)
        except BaseException:
            self._events.close()
            raise
        self._thread.start()

    def _follow(self, pid: int | None, cgroup: str | None, procfs: str) -> Iterator[int]:
        """Start the events, and name the processes that they cover."""
        if pid is not None:
            process = LiveProcess(pid, procfs)
            process.read_maps()  # says which right is missing, if one is
            for member in namespaces.family(process.pid, procfs):
                with suppress(FileNotFoundError):
                    for tid in os.listdir(f"{procfs}/{member.process_id}/task"):
                        self._events.follow_thread(int(tid))
                yield member.process_id
        elif cgroup is not None:
            if not os.path.isfile(os.path.join(cgroup, "cgroup.procs")):
                raise BadFileError(f"{cgroup} is no cgroup. Name a folder under /sys/fs/cgroup.")
            with open_path(cgroup) as directory:
                self._events.follow_cgroup(directory)
            for folder, _, _ in os.walk(cgroup):
                with suppress(OSError):
                    yield from map(int, read_file(f"{folder}/cgroup.procs").split())
        else:
            self._events.follow_all()
            yield from (status.process_id for status in namespaces.processes(procfs))

    def _run(self) -> None:
        poller = select.poll()
        for descriptor in (self._alarm, *self._events.descriptors):
            poller.register(descriptor.number, select.POLLIN)
        while True:
            for number, what in poller.poll(0 if self._events.has_pending else None):
                if number == self._alarm.number:
                    return
                if what & select.POLLHUP:  # its thread and all that it started have exited
                    poller.unregister(number)
            with self._lock:
                self._catch_up()

    def _catch_up(self) -> None:
        for event in self._events.read():
            with suppress(OSError):  # out of descriptors, say: that event's file then has no names
                self._history.apply(event)

    def spaces(self, pid: int, at: int | None) -> list[RecordedSpace]:
        with self._lock:
            self._catch_up()
            return self._history.spaces(pid, at)

    def close(self) -> None:
        if self._thread.is_alive():
            os.eventfd_write(self._alarm.number, 1)
            self._thread.join()
        with self._lock:
            self._catch_up()
            self._events.close()
            self._alarm.close()
