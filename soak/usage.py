"""A process's descriptors and memory over time, and whether they show a leak."""

import os
from pathlib import Path
from typing import NamedTuple

from soak.target import SoakError

_SPARE_DESCRIPTORS = 16
_SPARE_MEGABYTES = 16


class Usage(NamedTuple):
    descriptors: int
    threads: int
    megabytes: float


def usage_with_workers(pid):
    """A command does its work in a child."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return Usage(
        *(round(sum(each), 1) for each in zip(*map(usage_of, [pid, *children]), strict=True))
    )


def usage_of(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return Usage(
        len(os.listdir(f"/proc/{pid}/fd")),
        len(os.listdir(f"/proc/{pid}/task")),
        round(pages * os.sysconf("SC_PAGE_SIZE") / 1e6, 1),
    )


def judge(what, readings):
    """The first quarter warms up. A leak lifts the last one's floor above the second's peak."""
    if not (quarter := len(readings) // 4):
        raise SoakError(f"{what} gave too few readings to show a leak. Let it run longer")
    early = Usage(*map(max, zip(*readings[quarter : 2 * quarter], strict=True)))
    late = Usage(*map(min, zip(*readings[-quarter:], strict=True)))
    spare = Usage(_SPARE_DESCRIPTORS, 1, _SPARE_MEGABYTES)
    if any(now > then + more for then, now, more in zip(early, late, spare, strict=True)):
        raise SoakError(f"{what} leaks: from at most {early} to at least {late}")


def course(readings):
    """The readings after each quarter, as figures."""
    chosen = [readings[max(0, len(readings) * quarter // 4 - 1)] for quarter in (1, 2, 3, 4)]
    return {
        f"{name} after each quarter": ", ".join(str(getattr(each, name)) for each in chosen)
        for name in Usage._fields
    }
