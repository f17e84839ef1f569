"""What a profiler costs its target, and itself. The runs take turns."""

import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.timing import TOOLS
from tests.rigs.targets import Target

WORKLOAD = Path(__file__).with_name("workload.py")
ROUNDS = int(os.environ.get("ROUNDS", "5"))
SECONDS = 10


def _profilers(pid, folder):
    ours = [TOOLS / "stackpeek", "record", pid, "-o", folder / "ours.folded", "--sampler"]
    theirs = [
        TOOLS / "py-spy",
        "record",
        "--native",
        "-p",
        pid,
        "-o",
        folder / "theirs",
        "-f",
        "raw",
    ]
    return {
        "nothing": None,
        "stackpeek, BPF, 99 Hz": [*ours, "bpf", "-r", "99"],
        "stackpeek, BPF, 999 Hz": [*ours, "bpf", "-r", "999"],
        "stackpeek, ptrace, 100 Hz": [*ours, "ptrace", "-r", "100"],
        "py-spy --native, 100 Hz": [*theirs, "-r", "100"],
    }


def _own_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _measure(target, command):
    """The share of the target's time that is taken from it, its pace, and the profiler's CPU time."""
    before, profiler = _own_cpu(), None
    if command:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        profiler = subprocess.Popen([*command, "-d", str(SECONDS)], **quiet)
    time.sleep(1)  # until it samples
    pace = float(target.ask(str(SECONDS - 2)))
    assert profiler is None or profiler.wait() == 0
    return pace, _own_cpu() - before


def run(folder):
    with Target([sys.executable, WORKLOAD]) as target:
        profilers = _profilers(str(target.pid), folder)
        results = {name: [] for name in profilers}
        for _ in range(ROUNDS):
            for name, command in profilers.items():
                results[name].append(_measure(target, command))
    print(f"\nProfiling for {SECONDS} s: the target's slowdown (least, median, most), own CPU time")
    alone = statistics.median(pace for pace, _ in results["nothing"])
    for name, measured in results.items():
        slower = sorted(pace / alone - 1 for pace, _ in measured)
        spread = "".join(
            f"{each:8.1%}" for each in (slower[0], statistics.median(slower), slower[-1])
        )
        print(
            f"  {name:<30}{spread}{statistics.median(cpu for _, cpu in measured):8.2f} s",
            flush=True,
        )
