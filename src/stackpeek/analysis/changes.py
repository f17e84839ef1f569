"""Measure how a function's share of the samples differs between two profiles.

The HTML profile runs the same test in changes.js, because its reader can hide frames.
"""

import math
from typing import NamedTuple

STANDARD_ERRORS = 2.58
"""The z-score above which a change is significant (two-sided p < 0.01)."""


class Change(NamedTuple):
    """The change in a share, from an old profile to a new one."""

    difference: float
    ratio: float
    """The new share divided by the old one. It is infinite if only the old share is 0."""
    is_significant: bool
    """Whether it exceeds the sampling error."""


def share_change(old: int, new: int, old_total: int, new_total: int) -> Change:
    """Compare `old` of `old_total` samples with `new` of `new_total`, by a two-proportion test."""
    old_total, new_total = old_total or 1, new_total or 1
    before, after = old / old_total, new / new_total
    count, total = old + new, old_total + new_total
    expected = new_total / total
    error = math.sqrt(count * expected * (1 - expected) * (1 - count / total))
    excess = abs(new - count * expected) - 0.5  # the continuity correction
    ratio = after / before if before else (math.inf if after else 1)
    return Change(after - before, ratio, excess > STANDARD_ERRORS * error)
