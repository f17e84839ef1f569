"""Timing whole commands side by side."""

import statistics
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

TOOLS = Path(sys.executable).parent


def _once(command, stdin):
    with open(stdin, "rb") if stdin else nullcontext(subprocess.DEVNULL) as source:
        start = time.perf_counter()
        subprocess.run(command, stdin=source, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start


def compare(title, commands, *, stdin=None, rounds=7):
    """Print each command's median. They take turns, so that a noisy moment hits all alike.

    The first command is ours. A round before the timed ones fills the page cache.
    """
    times = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            times[name].append(_once(command, stdin))
    medians = {name: statistics.median(each[1:]) for name, each in times.items()}
    ours = next(iter(medians.values()))
    print(f"\n{title}")
    for name, median in medians.items():
        print(f"  {name:<42}{median:7.3f} s{median / ours:7.1f} x", flush=True)
