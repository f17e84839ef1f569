"""A profile of ten minutes against one of a minute. The target is busy for a tenth of the time."""

import sys

from benchmarks import own_time
from benchmarks.overhead import WORKLOAD
from benchmarks.timing import TOOLS
from tests.rigs.recording import parse
from tests.rigs.targets import Target

RATES = {"bpf": 999, "ptrace": 100}
LENGTHS = (60, 600)
PAUSE = "0.45"


def _record(pid, seconds, folder):
    """With both samplers at once. For each: samples, CPU time and peak memory."""
    paths = {sampler: folder / f"{sampler}.folded" for sampler in RATES}
    command = [TOOLS / "stackpeek", "record", str(pid), "-d", str(seconds), "--sampler"]
    running = {
        sampler: own_time.start([*command, sampler, "-r", str(rate), "-o", paths[sampler]])
        for sampler, rate in RATES.items()
    }
    usages = {sampler: own_time.finish(process) for sampler, process in running.items()}
    return {each: (parse(paths[each].read_text()).total(), *usages[each]) for each in RATES}


def run(folder):
    with Target([sys.executable, WORKLOAD, PAUSE]) as target:
        short, long = (_record(target.pid, seconds, folder) for seconds in LENGTHS)
    print(f"\n{'A long profile':<28}{LENGTHS[0]:8} s{LENGTHS[1]:8} s")
    for sampler, rate in RATES.items():
        print(f"  {sampler}, {rate} Hz")
        rows = ("samples", "own CPU time, s", "peak memory, MB")
        for name, digits, a, b in zip(rows, (0, 2, 0), short[sampler], long[sampler], strict=True):
            print(f"    {name:<24}{a:10.{digits}f}{b:10.{digits}f}{b / a:7.1f} x", flush=True)
