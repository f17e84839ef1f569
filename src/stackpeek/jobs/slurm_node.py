"""The processes that a Slurm job has on this node."""

import os
import re
from contextlib import suppress

from stackpeek.errors import NoSuchProcessError
from stackpeek.linux import namespaces
from stackpeek.linux.descriptor import read_file
from stackpeek.linux.status import Status

_STEP_TITLE = re.compile(rb"slurmstepd: \[(\d+)\.([^\] ]+)")


def members(job: int, procfs: str) -> list[int]:
    """All below the job's step daemons, whatever they did to their environment.

    Left out are the daemons, the step that only holds the node, and whatever started stackpeek.
    """
    everyone = [status for status in namespaces.processes(procfs) if not status.has_exited]
    parents = {status.process_id: status.numbers("PPid")[0] for status in everyone}
    steps = {s.process_id: step for s in everyone if (step := _step_of(s, procfs))}
    found = {pid for pid, (number, name) in steps.items() if number == job and name != b"extern"}
    # Where /proc hides root's processes, or a process has left its parent, the cgroup tells.
    found |= {pid for pid in parents if _is_in_cgroup(pid, job, procfs)}
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    with suppress(OSError):
        pid = int(os.readlink(f"{procfs}/self"))
        while pid in found:
            found.remove(pid)
            pid = parents[pid]
    if found := found - steps.keys():
        return sorted(found)
    jobs = ", ".join(map(str, sorted({number for number, _ in steps.values()} - {job})))
    here = f"Jobs here: {jobs}." if jobs else "`squeue` shows which nodes it has."
    raise NoSuchProcessError(f"Slurm job {job} has no process on {os.uname().nodename}. {here}")


def _read(pid: int, name: str, procfs: str) -> bytes:
    with suppress(OSError):
        return read_file(f"{procfs}/{pid}/{name}")
    return b""


def _step_of(status: Status, procfs: str) -> tuple[int, bytes] | None:
    if status.name != "slurmstepd":
        return None
    title = _STEP_TITLE.match(_read(status.process_id, "cmdline", procfs))
    return title and (int(title[1]), title[2])


def _is_in_cgroup(pid: int, job: int, procfs: str) -> bool:
    pattern = rb"slurm.*/job_%d/step_(?!extern)" % job
    return bool(re.search(pattern, _read(pid, "cgroup", procfs)))
