"""Copying threads out of a live process, with as little disturbance as there can be."""

import errno
import os
from typing import NamedTuple

from stackpeek import _core
from stackpeek.cpython.frames import Chain, Records
from stackpeek.linux import rights, syscalls
from stackpeek.linux.architecture import Architecture
from stackpeek.linux.maps import Mapping
from stackpeek.linux.memory import Memory
from stackpeek.linux.namespaces import procfs_is_ours
from stackpeek.linux.process import LiveProcess
from stackpeek.linux.status import Status
from stackpeek.linux.syscalls import Sleep

MOST_FRAMES = 100_000
_SECONDS_TO_STOP = 1.0
_TRIES_WHILE_ASLEEP = 3


class Plan(NamedTuple):
    """What to copy."""

    chains: tuple[Chain, ...] = ()
    other_stacks: tuple[int, ...] = ()
    stack_limit: int = 1 << 20
    record_limit: int = MOST_FRAMES


class Capture(NamedTuple):
    """One thread at one moment, raw."""

    status: Status
    sleep: Sleep | None
    chains: list[Records]
    stacks: list[tuple[int, bytes]]
    registers: dict[int, int]
    """Those that are known, by their DWARF numbers."""
    pc: int | None
    paused: bool = False
    obstacle: str | None = None
    """Why the thread could not be stopped."""


class Capturer:
    """A thread that is gone gives None."""

    def __init__(
        self,
        process: LiveProcess,
        memory: Memory,
        mappings: list[Mapping],
        architecture: Architecture,
    ) -> None:
        self._process = process
        self._architecture = architecture
        self._memory = memory  # the copier only borrows its descriptor
        self._copier = _core.Copier(memory.file.number, [mapping.end for mapping in mappings])

    def asleep(self, tid: int, plan: Plan) -> Capture | None:
        """Copy a thread without its noticing. None also if it runs."""
        process, architecture = self._process, self._architecture
        before = process.thread_status(tid)
        for _ in range(_TRIES_WHILE_ASLEEP):
            sleep = syscalls.read_sleep(process, tid, architecture)
            if before is None or sleep is None:
                return None
            stacks, chains = self._copier.copy(sleep.stack_pointer, plan)
            # Had it run meanwhile, it would still be running or have left the CPU once more.
            still_asleep = syscalls.read_sleep(process, tid, architecture) == sleep
            after = process.thread_status(tid)
            if still_asleep and after is not None and after.switches == before.switches:
                registers = dict(zip(architecture.call_arguments, sleep.arguments, strict=False))
                registers[architecture.stack_pointer] = sleep.stack_pointer
                return Capture(after, sleep, chains, stacks, registers, sleep.pc)
            before = after
        return None

    def running(self, tid: int, plan: Plan, obstacle: str) -> Capture | None:
        """Copy what there is to be had of a thread that moves: its Python frames, with luck."""
        status = self._process.thread_status(tid)
        if status is None:
            return None
        return Capture(status, None, self._copier.copy(0, plan)[1], [], {}, None, False, obstacle)

    def may_stop(self, tid: int, capture: Capture) -> bool:
        """Whether a sleeping thread would stop at once, and not notice."""
        if capture.status.state == "T":
            return True
        sleep = capture.sleep
        return (
            capture.status.state == "S"
            and sleep is not None
            and syscalls.stop_goes_unnoticed(self._process, tid, sleep)
        )

    def stopped(self, plans: dict[int, Plan]) -> dict[int, Capture | None]:
        """Stop these threads together, for as long as it takes to copy them."""
        process, architecture = self._process, self._architecture
        if obstacle := self._obstacle_to_any_stop():
            return {tid: self._unstopped(tid, plan, obstacle) for tid, plan in plans.items()}
        sleeps = {tid: syscalls.read_sleep(process, tid, architecture) for tid in plans}
        # Looked up through the pinned process, which shows that each id is still its thread's.
        statuses = {tid: status for tid in plans if (status := process.thread_status(tid))}
        results = self._copier.stop_and_copy(
            [(tid, plans[tid]) for tid in statuses],
            (
                architecture.prstatus[architecture.stack_pointer],
                architecture.prstatus_call_number,
                architecture.prstatus_call_result,
            ),
            syscalls.repeatable_calls(architecture),
            _SECONDS_TO_STOP,
        )
        captures: dict[int, Capture | None] = dict.fromkeys(plans)
        for (tid, status), (error, words, copy) in zip(statuses.items(), results, strict=True):
            if error:
                captures[tid] = self._unstopped(tid, plans[tid], self._explain(error, status))
                continue
            registers = {number: words[at] for number, at in enumerate(architecture.prstatus)}
            pc = words[architecture.prstatus_pc]
            sleep = sleeps[tid]
            # A call that will restart may be seen rewound to its instruction.
            sleep = sleep if sleep and 0 <= sleep.pc - pc <= 4 else None
            captures[tid] = Capture(status, sleep, copy[1], copy[0], registers, pc, paused=True)
        return captures

    def _unstopped(self, tid: int, plan: Plan, obstacle: str) -> Capture | None:
        capture = self.asleep(tid, plan)
        return capture._replace(obstacle=obstacle) if capture else self.running(tid, plan, obstacle)

    def _obstacle_to_any_stop(self) -> str | None:
        if not procfs_is_ours():
            return "it cannot be stopped: /proc belongs to another PID namespace. Mount our own."
        if self._process.pid == os.getpid():
            return "a process cannot stop its own threads. Dump it from another process."
        return None

    def _explain(self, error: int, status: Status) -> str:
        if error == errno.ETIMEDOUT:
            return f"it did not stop within {_SECONDS_TO_STOP:g} s. It is busy inside the kernel."
        if status.tracer:
            return rights.explain_tracer(status.tracer)
        if error == errno.EPERM:
            return str(rights.denied(self._process.pid, "stop a thread of"))
        return f"it cannot be stopped: {os.strerror(error)}."
