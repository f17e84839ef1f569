"""A process with 64 threads, one of them busy: how long a dump takes, and how long it pauses."""

import os
import signal
import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks import dumpers
from benchmarks.table import Race
from benchmarks.timing import Cost, run_once, take_turns
from tests.rigs.targets import Target

CROWD = [sys.executable, Path(__file__).with_name("crowd.py")]
THREADS = 64
ROUNDS = 15


@contextmanager
def _on_a_cpu_of_its_own(pid):
    """Or else the longest pause is the scheduler's, which gives the target's CPU to the tool."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(pid, {max(cpus)})
    os.sched_setaffinity(0, cpus - {max(cpus)} or cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus)


def _longest_pause(target, work):
    def ask():
        target.send_signal(signal.SIGUSR1)
        return float(target.read_line())

    ask()
    work()
    return ask()


def run(_):
    with Target([*CROWD, "threads", str(THREADS)]) as target:
        ours, peer = dumpers.stackpeek(target.pid), dumpers.py_spy(target.pid)
        dumpers.require_same_frames(target.pid, peer, moving="watch_the_clock")
        costs = take_turns([ours, peer], ROUNDS)
        yield Race(f"dump of {THREADS} threads", dumpers.PY_SPY, *costs)

        works = [
            lambda: run_once(ours),
            lambda: run_once(peer),
            lambda: time.sleep(costs[0].seconds),
        ]
        with _on_a_cpu_of_its_own(target.pid):
            turns = [[_longest_pause(target, work) for work in works] for _ in range(ROUNDS)]
    mine, theirs, idle = (Cost(statistics.median(pauses)) for pauses in zip(*turns, strict=True))
    yield Race("longest pause of their busy thread", dumpers.PY_SPY, mine, theirs)
    yield Race("longest pause of their busy thread", "no tool, for as long", mine, idle)
