"""What a command uses itself, with the children that it waits for."""

import os
import statistics
import subprocess

ROUNDS = 3


def start(command):
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def finish(process):
    with process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{process.args} failed"
    return usage.ru_utime + usage.ru_stime


def cpu_seconds(jobs):
    """The median for each job, which is a list of commands. The jobs take turns."""
    times = {name: [] for name in jobs}
    for _ in range(ROUNDS):
        for name, commands in jobs.items():
            times[name].append(sum(finish(start(each)) for each in commands))
    return {name: statistics.median(each) for name, each in times.items()}
