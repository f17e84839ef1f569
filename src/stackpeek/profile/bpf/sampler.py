"""Sample stacks with a BPF program, without stopping the target.

This module loads and attaches the program, tells it which processes to sample, and feeds its ring
buffer to the aggregator. The aggregator is the C++ object that unwinds samples and counts them by
stack.
"""

import select
import sys
import time
from contextlib import suppress

from stackpeek import _core
from stackpeek.errors import PermissionDeniedError, UnsupportedError
from stackpeek.formats.phrases import count
from stackpeek.linux import bpf
from stackpeek.linux.architecture import Architecture
from stackpeek.linux.btf import KernelTypes
from stackpeek.linux.descriptor import Descriptor
from stackpeek.linux.perf import TaskEvent, TaskEventReader, online_cpus
from stackpeek.objects.context import SymbolContext
from stackpeek.profile import members
from stackpeek.profile.bpf import program as bpf_program
from stackpeek.profile.bpf import triggers
from stackpeek.profile.bpf.clock import ClockJitter
from stackpeek.profile.bpf.writer import FOREIGN_SAMPLES, LOST_SAMPLES, MAX_PROCESSES, Maps
from stackpeek.profile.interpreter import Interpreter
from stackpeek.profile.programs import ProgramTracker
from stackpeek.profile.settings import SamplingOptions, SamplingScope

# The next four are the seconds between reads of the ring buffer. Each read starts with cold caches.
_PROFILE_DRAIN_INTERVAL = 0.2
_BUSY_DRAIN_INTERVAL = 0.1  # if the last read found the ring more than `_BUSY_FILL` full
_TRACE_DRAIN_INTERVAL = 0.02  # traced events may come in bursts
_STARTUP_DRAIN_INTERVAL = 0.001  # while a Python interpreter may be starting up
_BUSY_FILL = 1 / 8

# Waking up for each fork on the machine costs more than the samples do. So once its targets have
# loaded no code for some seconds, a continuous profile reads events only every few samples.
_QUIET_SECONDS, _QUIET_SAMPLES = 10, 5

_MAX_FORK_DEFERRAL = 10**9  # nanoseconds for which a child without samples stays unknown
_MEMBERSHIP_SCAN_INTERVAL = 0.2  # seconds between scans of cgroup and container membership
_MAX_OFF_CPU_THREADS = 1 << 14
_MIN_RING_SIZE, _MAX_RING_SIZE = 1 << 24, 1 << 28
_RING_BYTES_PER_HERTZ = 8192  # room for a quarter of a second of 32 KiB samples


class BpfUnavailableError(UnsupportedError):
    """BPF cannot be used here. `cause` holds the reason without the remedy."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}. {remedy}.")
        self.cause = cause


class BpfSampler:
    """Loads the BPF sampling program, and counts the samples that it writes to a ring buffer.

    Perf events report forks, execs and mappings. They are merged with the samples by time, so each
    sample is unwound with the memory map that its process had when it was taken.
    """

    def __init__(
        self,
        scope: SamplingScope,
        options: SamplingOptions,
        aggregator: _core.SampleAggregator,
        programs: ProgramTracker,
        architecture: Architecture,
        context: SymbolContext,
    ) -> None:
        """Start sampling. Raise `BpfUnavailableError` if the kernel does not allow it."""
        self._scope = scope
        self._aggregator = aggregator
        self._programs = programs
        self._events = TaskEventReader()
        self._attachments: list[Descriptor] = []
        self._jitter: ClockJitter | None = None
        self._member_pids: set[int] = set()
        self._deferred_forks: dict[int, TaskEvent] = {}  # by the child's PID
        self._exited: set[int] = set()  # the PIDs whose exit is among the latest events
        self._tells_processes_apart = options.threads or options.keep_timeline or options.idle
        self._next_membership_scan = 0.0
        self._cleared_counts = {LOST_SAMPLES: 0, FOREIGN_SAMPLES: 0}
        is_profile = options.event == "cpu"
        self._is_busy = True
        self._peak_processes = 0
        self._drain_interval = _PROFILE_DRAIN_INTERVAL if is_profile else _TRACE_DRAIN_INTERVAL
        self._quiet_interval = (
            _QUIET_SAMPLES / options.rate if options.is_continuous and is_profile else 0
        )
        self._quiet_from = time.monotonic() + _QUIET_SECONDS if scope.command else 0
        self._awaiting_exec: set[int] = set(scope.pids) if scope.command else set()
        """The process that was forked for the user's command, until it calls exec."""
        try:
            self._start(options, architecture, context)
        except PermissionDeniedError:  # perf events were denied
            self.close()
            raise BpfUnavailableError(*bpf.explain_failure(PermissionError())) from None
        except (OSError, LookupError) as error:
            self.close()
            raise BpfUnavailableError(*bpf.explain_failure(error)) from None
        except BaseException:
            self.close()
            raise

    def _start(
        self, options: SamplingOptions, architecture: Architecture, context: SymbolContext
    ) -> None:
        cpus, scope = online_cpus(), self._scope
        ring_size = 1 << (options.rate * len(cpus) * _RING_BYTES_PER_HERTZ).bit_length()
        self._ring_size = min(max(ring_size, _MIN_RING_SIZE), _MAX_RING_SIZE)
        self._maps = maps = Maps.create(max(cpus) + 1, self._ring_size)
        self._ring = maps.ring.map_ring()
        types = KernelTypes()
        fork_program = bpf.load(bpf.PROG_RAW_TRACEPOINT, bpf_program.follow_forks(maps, types))
        self._attachments.append(bpf.attach_to_tracepoint(fork_program, "sched_process_fork"))
        self._events.follow_all()
        self._poller = select.poll()
        for descriptor in self._events.descriptors:
            self._poller.register(descriptor.fd, select.POLLIN)
        self._programs.on_python = self._enable_sampling
        self._programs.on_go = self._set_go_offsets
        initial_pids = members.initial_pids(scope)
        self._member_pids = initial_pids & members.current_pids(scope)
        for pid in initial_pids:
            self._add_process(pid)

        def load_program(program_type: int, syscall_number: int | None) -> Descriptor:
            writer = bpf_program.SampleWriter(maps, types, architecture)
            code = writer.write(scope.everything, options.native, syscall_number)
            return bpf.load(program_type, code)

        pids = None if scope.everything else sorted(initial_pids)
        if options.idle:
            self._off_cpu = bpf.Map.create(
                bpf.LRU_HASH, 4, bpf_program.registers_size(architecture), _MAX_OFF_CPU_THREADS
            )
            code = bpf_program.follow_switches(
                maps, self._off_cpu, types, architecture, scope.everything
            )
            switch_program = bpf.load(bpf.PROG_RAW_TRACEPOINT, code)
            self._attachments.append(bpf.attach_to_tracepoint(switch_program, "sched_switch"))
        attached = triggers.attach(
            options.event, options.rate, pids, load_program, architecture, context
        )
        self._attachments += attached
        if options.event == "cpu":
            self._jitter = ClockJitter(attached, options.rate)

    def off_cpu_registers(self, tid: int) -> list[int] | None:
        """Return a thread's NT_PRSTATUS registers, if it has left its CPU since sampling began.

        Return None while it has a CPU. Only a wall-clock profile keeps these registers.
        """
        words = self._off_cpu.get(tid)
        return memoryview(words).cast("Q").tolist() if words else None

    def has_unread_mappings(self, pid: int) -> bool:
        """Return whether a process has mapped a file that its program does not have yet."""
        return self._events.has_unread_mappings(pid)

    def _enable_sampling(self, pid: int, interpreter: Interpreter | None) -> None:
        """Tell the BPF program to sample this process, and how to walk its Python frames."""
        with suppress(OSError):  # the map is full
            self._maps.members.set(pid, interpreter.packed if interpreter else b"")

    def _set_go_offsets(self, pid: int, offsets: bytes) -> None:
        if offsets:
            self._maps.go_offsets.set(pid, offsets)
        else:
            self._maps.go_offsets.delete(pid)

    def _add_process(self, pid: int) -> None:
        if pid in self._awaiting_exec:  # until its exec, it runs stackpeek's own Python
            self._programs.adopt(pid, search_for_python=False)
            self._enable_sampling(pid, None)
        elif pid not in self._programs.by_pid:
            self._enable_sampling(pid, None)
            self._programs.adopt(pid)

    def advance(self, seconds: float) -> None:
        """Wait for at most `seconds`, then process the events and samples that have arrived."""
        self._wait(min(seconds, _BUSY_DRAIN_INTERVAL) if self._is_busy else seconds)
        start = self._bytes_read()
        self._process(self._events.read())
        self._is_busy = self._bytes_read() - start > _BUSY_FILL * self._ring_size
        followed = len(self._programs.by_pid) + len(self._deferred_forks)
        self._peak_processes = max(self._peak_processes, followed)
        self._programs.do_periodic_work()
        if self._jitter:
            self._jitter.restart_if_due()
        if self._scope.has_changing_members and time.monotonic() > self._next_membership_scan:
            self._scan_membership()

    def _bytes_read(self) -> int:
        consumer_page, _ = self._ring
        return int.from_bytes(consumer_page[:8], sys.byteorder)

    def _process(self, events: list[TaskEvent]) -> None:
        """Apply the events, and aggregate the samples between and after them."""
        forks, now = self._deferred_forks, self._events.read_until
        self._exited = {event.tid for event in events if event.kind == "exit"}
        ended = set()
        for event in filter(self._is_relevant, events):
            self._drain(event.time)
            self._apply_or_defer(event)
            if event.kind == "exit":
                ended.add(event.pid)
        self._drain(now)
        for fork in list(forks.values()):
            is_old, is_pid_reused = now - fork.time > _MAX_FORK_DEFERRAL, fork.pid in self._exited
            if is_old or is_pid_reused or not self._can_count_in_parent(fork):
                self._apply(forks.pop(fork.pid))
        if gone := [pid for pid in ended if pid not in self._programs.by_pid and pid not in forks]:
            self._maps.members.delete_all(gone)

    def _wait(self, seconds: float) -> None:
        is_starting = self._programs.is_waiting_for_python
        interval = _STARTUP_DRAIN_INTERVAL if is_starting else self._drain_interval
        timeout = 0 if self._events.has_pending else max(0, min(seconds, interval))
        if (
            timeout
            and self._quiet_interval
            and not is_starting
            and time.monotonic() > self._quiet_from
        ):
            time.sleep(min(seconds, self._quiet_interval))
        elif self._scope.everything:
            self._poller.poll(1000 * timeout)
        else:
            self._events.wait_for({*self._programs.by_pid, *self._deferred_forks}, timeout)

    def _is_relevant(self, event: TaskEvent) -> bool:
        """Return whether the event affects a sampled process.

        When all processes are sampled, this also starts to track the parent of a new process.
        """
        is_new_process = event.kind == "fork" and event.tid == event.pid
        if (event.parent if is_new_process else event.pid) in self._deferred_forks:
            return True
        if self._scope.everything and is_new_process:
            self._add_process(event.parent)
        if event.kind == "lost" or (self._scope.everything and event.kind == "exec"):
            return True
        return (event.parent if is_new_process else event.pid) in self._programs.by_pid

    def _apply_or_defer(self, event: TaskEvent) -> None:
        """Put off a fork. Most short-lived children exit before anything needs to know them."""
        pid, forks = event.pid, self._deferred_forks
        is_new = event.kind == "fork" and event.tid == pid and pid not in self._programs.current
        if is_new and event.parent not in forks:
            forks[pid] = event
        elif event.kind == "exit" and pid in forks:
            del forks[pid]
            self._aggregator.forget(pid)
        else:
            if event.kind != "exit" or any(fork.parent == pid for fork in forks.values()):
                self._apply_deferred_forks()
            self._apply(event)

    def _can_count_in_parent(self, fork: TaskEvent) -> bool:
        return not self._tells_processes_apart and self._programs.can_share_program(fork.parent)

    def _apply_deferred_forks(self) -> None:
        while self._deferred_forks:
            self._apply(self._deferred_forks.popitem()[1])

    def _apply(self, event: TaskEvent) -> None:
        self._programs.apply(event)
        if event.kind == "lost" or (event.mapping and event.mapping.has_file):
            self._quiet_from = time.monotonic() + _QUIET_SECONDS
        if event.kind == "exec":
            self._awaiting_exec.discard(event.pid)

    def _drain(self, until: int) -> None:
        """Aggregate the samples up to the timestamp `until`, setting up each new process."""
        while pid := self._aggregator.drain(*self._ring, until):
            if fork := self._deferred_forks.get(pid):
                # While a child lives, its own memory may be needed to decode its Python frames.
                if pid in self._exited and self._can_count_in_parent(fork):
                    self._programs.share_program(pid, fork.parent)
                    continue
                self._apply(self._deferred_forks.pop(pid))
            if self._scope.everything:
                self._add_process(pid)
            self._programs.begin(pid, is_hidden=pid in self._awaiting_exec)

    def _scan_membership(self) -> None:
        """Follow processes that were moved into or out of the sampled cgroups and containers."""
        self._next_membership_scan = time.monotonic() + _MEMBERSHIP_SCAN_INTERVAL
        previous, self._member_pids = self._member_pids, members.current_pids(self._scope)
        for pid in self._member_pids - previous - self._deferred_forks.keys():
            self._enable_sampling(pid, self._programs.get_interpreter(pid))
            self._programs.adopt(pid)
        for pid in previous - self._member_pids - set(self._scope.pids):
            if fork := self._deferred_forks.pop(pid, None):  # applied later, it would add it again
                self._apply(fork)
            self._maps.members.delete(pid)

    def _read_counter(self, offset: int) -> int:
        """Return by how much a counter has grown since `clear_notes`."""
        value = int.from_bytes((self._maps.counters.get(0) or b"")[offset : offset + 8], "little")
        return value - self._cleared_counts[offset]

    def clear_notes(self) -> None:
        self._peak_processes = 0
        for offset in self._cleared_counts:
            self._cleared_counts[offset] += self._read_counter(offset)

    def notes(self) -> list[str]:
        """Return notes for the user about samples that are missing from the profile."""
        notes = []
        if lost := self._read_counter(LOST_SAMPLES):
            notes.append(
                f"{lost:,} samples were lost because they arrived faster than they were read"
            )
        if self._peak_processes > MAX_PROCESSES:
            notes.append(
                f"up to {self._peak_processes:,} processes ran at once, and BPF follows at most "
                f"{MAX_PROCESSES:,}. The others have no samples, or no Python frames"
            )
        # The counter covers the whole machine. It is irrelevant to a profile of given PIDs, since
        # those processes and their children are always inside our PID namespace.
        outside = self._read_counter(FOREIGN_SAMPLES)
        if outside and (self._scope.everything or self._scope.cgroups):
            notes.append(
                f"{count(outside, 'sample')} belonged to processes outside this PID namespace"
            )
        return notes

    def stop(self) -> None:
        """Stop sampling, and aggregate the samples that remain in the ring buffer."""
        self._detach()
        self.advance(0)

    def close(self) -> None:
        """Detach the BPF programs and close the perf events."""
        self._detach()
        self._events.close()

    def _detach(self) -> None:
        self._jitter = None
        self._attachments.clear()
