"""Telling whether a process's cgroup is frozen, as by `docker pause`."""

import os
from contextlib import suppress

from stackpeek.linux.cgroups import MOUNTS
from stackpeek.linux.descriptor import read_file
from stackpeek.linux.process import LiveProcess


def is_frozen(process: LiveProcess) -> bool:
    """False also where the cgroup is not in sight."""
    for line in os.fsdecode(process.thread_file(process.pid, "cgroup") or b"").split("\n")[:-1]:
        _, controllers, path = line.split(":", 2)
        if "freezer" in controllers.split(","):
            signs = [(f"{MOUNTS}/freezer{path}/freezer.state", b"FROZEN")]
        else:
            tops = () if controllers else (MOUNTS, f"{MOUNTS}/unified")
            signs = [(f"{top}{path}/cgroup.events", b"frozen 1") for top in tops]
        for file, sign in signs:
            with suppress(OSError):
                if sign in read_file(file):
                    return True
    return False
