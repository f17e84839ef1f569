"""Tests of when the C++ sampling loop continues, and when it returns early to Python."""

import os
import sys
import time
from collections import Counter

import pytest

from stackpeek import _core
from stackpeek.linux.architecture import BY_NAME
from stackpeek.profile.interpreter import NO_PYTHON_OFFSETS
from stackpeek.profile.ptrace.context import SamplerContext
from stackpeek.profile.ptrace.polling import PolledProcess
from stackpeek.profile.ptrace.timer import SamplingTimer
from stackpeek.profile.settings import SamplingOptions
from stackpeek.runtimes.cpython.frames import NO_OFFSET
from tests.rigs.targets import wait_until

ARCHITECTURE = BY_NAME[os.uname().machine]
PERIOD = 1000  # so that a test is never late by accident
SPIN = "while True: pass"


class SampledProcess:
    """A Python process that the native loop can be run on, with a stand-in for /proc/loadavg."""

    def __init__(self, start, directory, script):
        self.target = start(sys.executable, "-c", f"print('ready', flush=True)\n{script}")
        self.polled = PolledProcess(self.target.pid)
        self.file = self.polled.process.open_thread_file(self.target.pid, "syscall")
        self.loadavg = directory / "fork_check"
        self.loadavg.write_text("last 7\n")

    def syscall(self):
        """Return the name of the system call that the thread is blocked in, or None."""
        word = os.pread(self.file.fd, 256, 0).split()[0]
        return ARCHITECTURE.syscall_names.get(int(word)) if word.isdigit() else None

    def sample(self, *others, periods_late=0, **settings):
        """Run one tick on this process and `others`. Return the last tick and what process did."""
        indices = ARCHITECTURE.prstatus
        stack_pointer = indices[ARCHITECTURE.stack_pointer]
        aggregator = _core.SampleAggregator(
            indices, ARCHITECTURE.prstatus_pc, stack_pointer, False, False, False
        )
        threads = []
        for process in (self, *others):
            aggregator.set_program(pid := process.target.pid, 0, None, NO_OFFSET)
            thread = process.polled.copier, pid, pid, 0, 0, NO_PYTHON_OFFSETS, 0, False
            threads.append((thread, process.file.fd))
        context = SamplerContext(aggregator, None, ARCHITECTURE, None, SamplingOptions(**settings))
        ticks = 1, [time.monotonic() - periods_late * PERIOD], PERIOD
        rules = _core.StopRules((stack_pointer, 0, 0), [], [], 60)
        with self.loadavg.open() as file:
            fork_check = file.fileno(), " 7\n"
            tick, observations = aggregator.sample_busy(
                threads, rules, ticks, fork_check, context.ignorable_syscalls
            )
        return tick, ["stopped" if outcome else "slept" for *_, outcome in observations]


def test_running_threads_are_stopped(start, directory):
    first, second = (SampledProcess(start, directory, SPIN) for _ in range(2))
    assert first.sample(second) == (1, ["stopped", "stopped"])


def test_late_tick_is_left_to_python(start, directory):
    assert SampledProcess(start, directory, SPIN).sample(periods_late=1) == (0, [])


def test_tick_after_a_fork_is_left_to_python(start, directory):
    process = SampledProcess(start, directory, SPIN)
    process.loadavg.write_text("last 17\n")
    assert process.sample() == (0, [])


@pytest.mark.parametrize(
    ("script", "call", "idle", "expected"),
    [
        ("import time; time.sleep(3600)", "clock_nanosleep", False, (1, ["slept"])),
        ("import time; time.sleep(3600)", "clock_nanosleep", True, (0, [])),
        ("import os; os.write(os.pipe()[1], bytes(1 << 24))", "write", False, (0, [])),
    ],
)
def test_loop_continues_only_past_blocked_calls_that_need_no_handling(
    start, directory, script, call, idle, expected
):
    process = SampledProcess(start, directory, script)
    wait_until(lambda: process.syscall() == call)
    assert process.sample(idle=idle) == expected


def test_loop_returns_after_sampling_a_process_that_has_called_exec(start, directory):
    again = f"print('there', flush=True)\n{SPIN}"
    script = f"import os, sys; input(); os.execl(sys.executable, 'python', '-c', {again!r})"
    process = SampledProcess(start, directory, script)
    assert process.target.ask() == "there"
    assert process.sample(SampledProcess(start, directory, SPIN)) == (0, ["stopped"])


def test_late_timer_makes_up_for_a_few_ticks_and_reports_the_rest():
    clock = SamplingTimer(1)
    clock.start_time -= 3600
    assert clock.advance()
    assert clock.tick == 4
    assert "went unsampled" in clock.notes()[0]


@pytest.mark.parametrize("loop_periods", [1, 0.5, 2, 1.618])
def test_ticks_fall_evenly_on_the_phases_of_any_loop(loop_periods):
    timer = SamplingTimer(1)
    times = [timer.time_at(tick) for tick in range(1, 4001)]
    assert [timer.tick_at(due) for due in times[:100]] == list(range(1, 101))
    tenths = Counter(int(10 * due / loop_periods) % 10 for due in times)
    assert 280 < min(tenths[n] for n in range(10)) <= max(tenths.values()) < 520
