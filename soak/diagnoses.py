"""The soak's diagnoses: through the library in this process, and through the command."""

import os
import signal
import time

import stackpeek
from soak import usage
from soak.command import RunningCommand
from soak.target import SoakError

_BATCH_SIZE = 3
_FAILED, _PARTLY_FAILED, _HANG_FOUND = 1, 3, 4


def soak(target, seconds, rng, stats):
    """Diagnose the target and its children for `seconds`, checking it and our resource usage."""
    readings, end = [], time.monotonic() + seconds
    while not readings or time.monotonic() < end:
        for _ in range(_BATCH_SIZE if seconds > usage.WARM_UP_SECONDS else 1):
            _diagnose_with_library(target, rng, stats)
            readings.append(usage.read_usage(os.getpid()))
        _diagnose_with_command(target, rng, stats)
        _diagnose_until_signal(target, rng, stats)
    stats.update(usage.summarize(readings))
    if seconds > usage.WARM_UP_SECONDS:
        usage.check_for_leaks("the library", readings)
        if not stats["threads stopped"]:
            raise SoakError("no diagnosis stopped a thread, so the soak tested nothing")


def _diagnose_with_library(target, rng, stats):
    try:
        report = stackpeek.diagnose(
            target.pid, duration=rng.uniform(0.1, 0.5), debug_info=False, download=False
        )
        stats["threads stopped"] += sum(t.paused for p in report.processes for t in p.threads)
        stats["diagnoses with a finding"] += bool(report.findings)
        for finding in report.findings:
            print(f"False finding: {finding.summary}", flush=True)
    except stackpeek.NoSuchProcessError:
        stats["cut short by an exec"] += 1
    stats["diagnoses by the library"] += 1
    target.check("the library's diagnosis")


def _start(target, seconds):
    return RunningCommand("diagnose", target.pid, "--no-debug-syms", "-d", seconds)


def _usual_statuses(run):
    """Return the statuses of a diagnosis that has run to its end."""
    after_exec = (_FAILED, _PARTLY_FAILED) if "started another program" in run.messages else ()
    return 0, _HANG_FOUND, *after_exec


def _diagnose_with_command(target, rng, stats):
    with _start(target, rng.uniform(0.1, 0.5)) as run:
        run.wait_for_exit()
        stats["diagnoses with a finding"] += run.finish(*_usual_statuses(run)) == _HANG_FOUND
    stats["diagnoses by the command"] += 1
    target.check(f"`{run.title}`")


def _diagnose_until_signal(target, rng, stats):
    with _start(target, 1) as run:
        run.wait_for_worker()
        run.ends_within(rng.uniform(0, 1))
        number = run.send_random_signal(target, rng, stats)
        run.wait_for_exit()
        run.finish(-number, 128 + number, *_usual_statuses(run))
    target.check(f"`{run.title}`", may_interrupt=number == signal.SIGKILL)
