"""Many dumps through the library in this one process, and between them some by the command."""

import os
import signal
import time

import stackpeek
from soak import usage
from soak.runs import Run
from soak.target import SoakError

_BATCH = 40
_SLOWEST = 20
_FLAGS = {"needed": (), "all": ("--stop",), "never": ("--no-block",)}
_STOPS = ["needed"] * 6 + ["all"] * 3 + ["never"]


def soak(target, count, chance, figures):
    readings = []
    for first in range(0, count, _BATCH):
        for _ in range(min(_BATCH, count - first)):
            _by_library(target, chance, figures)
            readings.append(usage.usage_of(os.getpid()))
        target.check(f"the library's dumps from number {first}")
        _by_command(target, chance, figures)
        _by_struck_command(target, chance, figures)
    figures.update(usage.course(readings))
    usage.judge("the library", readings)
    if not figures["threads stopped"]:
        raise SoakError("no dump stopped a thread, so nothing was put to the test")


def _by_library(target, chance, figures):
    options = {
        "stop": chance.choice(_STOPS),
        "locals": chance.random() < 0.1,
        "debug_info": chance.random() < 0.02,  # which takes several times as long
    }
    began = time.monotonic()
    try:
        threads = stackpeek.dump(target.pid, download=False, **options).processes[0].threads
        figures["threads stopped"] += sum(thread.paused for thread in threads)
    except stackpeek.NoSuchProcessError:
        figures["overtaken by an exec"] += 1
    figures["dumps by the library"] += 1
    if (seconds := time.monotonic() - began) > _SLOWEST:
        raise SoakError(f"a dump with {options} took {seconds:.0f} s")


def _command(target, chance, *flags):
    return Run("dump", target.pid, "--no-debug-syms", *_FLAGS[chance.choice(_STOPS)], *flags)


def _is_overtaken(run):
    return "started another program" in run.messages


def _by_command(target, chance, figures):
    with _command(target, chance) as run:
        if run.finish(0, 1) and not _is_overtaken(run):
            raise SoakError(f"`{run.title}` failed:\n{run.messages}")
    figures["dumps by the command"] += 1
    target.check(f"`{run.title}`")


def _by_struck_command(target, chance, figures):
    with _command(target, chance, "--repeat", 1000, "--interval", 0.001) as run:
        run.await_worker()
        run.ends_within(chance.uniform(0, 0.2))
        number = run.strike(target, chance, figures)
        run.finish(-number, 128 + number, *[0, 1] * _is_overtaken(run))
    target.check(f"`{run.title}`", may_interrupt=number == signal.SIGKILL)
