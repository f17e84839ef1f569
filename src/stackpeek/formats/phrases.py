"""Format counts, and abbreviate long lists of names, ranks and hosts."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

SHORT_ID_LENGTH = 12
"""The number of digits of a container ID that Docker shows."""

_MAX_RANGES = 8
_MAX_HOST_GROUPS = 4
_NUMBERED_HOST = r"(.*?)([0-9]{1,18})([^0-9]*)"


def count(number: int, noun: str) -> str:
    """Return a number with its noun in the singular or plural: "1 process", "1,200 threads"."""
    if number != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}"


def abbreviate_list(names: Sequence[str], limit: int) -> str:
    """Join the first `limit` names and count the rest: "a, b and 7 more"."""
    text = ", ".join(names[:limit])
    return f"{text} and {len(names) - limit:,} more" if len(names) > limit else text


def to_ranges(numbers: Iterable[int]) -> list[range]:
    """Return the sorted, distinct numbers as ranges of consecutive ones."""
    pairs = enumerate(sorted(set(numbers)))
    runs = ([number for _, number in run] for _, run in groupby(pairs, lambda p: p[1] - p[0]))
    return [range(run[0], run[-1] + 1) for run in runs]


def ranges_text(runs: Sequence[range], width: int = 0) -> str:
    """Format ranges as "0-136,138-511", with each number padded to `width` digits."""
    parts = [
        f"{run[0]:0{width}}-{run[-1]:0{width}}" if len(run) > 1 else f"{run[0]:0{width}}"
        for run in runs[:_MAX_RANGES]
    ]
    return ",".join([*parts, "…"] if len(runs) > _MAX_RANGES else parts)


def ranks_text(runs: Sequence[range]) -> str:
    """Format ranges of ranks as "rank 3", "ranks 0,2" or "511 ranks (0-136,138-511)"."""
    total = sum(map(len, runs))
    if total == 1:
        return f"rank {runs[0][0]}"
    return f"ranks {ranges_text(runs)}" if total < 3 else f"{total:,} ranks ({ranges_text(runs)})"


def hosts_text(hosts: Iterable[str]) -> str:
    """Format host names as a Slurm host list: "gpu[01-17,19],login"."""
    groups: dict[tuple[str, str, int], list[int]] = {}
    for host in sorted(set(hosts)):
        match = re.fullmatch(_NUMBERED_HOST, host)
        prefix, digits, suffix = match.groups() if match else (host, "", "")
        groups.setdefault((prefix, suffix, len(digits)), []).append(int(digits or 0))
    parts = []
    for (prefix, suffix, width), numbers in groups.items():
        text = ranges_text(to_ranges(numbers), width) if width else ""
        parts.append(prefix + (f"[{text}]" if len(numbers) > 1 else text) + suffix)
    if len(parts) > _MAX_HOST_GROUPS:
        parts[_MAX_HOST_GROUPS:] = ["…"]
    return ",".join(parts)
