"""Profiles as the tests read them: folded text, with each frame cut down to its function."""

import math
from collections import Counter

import pytest

from tests.rigs import needs
from tests.rigs.tool import in_order, tool

with_each_sampler = pytest.mark.parametrize("sampler", ["bpf", "ptrace"])


def parse(text):
    stacks = Counter()
    for line in text.splitlines():
        frames, _, count = line.rpartition(" ")
        stacks[tuple(frame.partition(" (")[0] for frame in frames.split(";"))] += int(count)
    return stacks


def record(sampler, *arguments, by=tool, **options):
    if sampler == "bpf":
        needs.root()
    flags = ("-f", "folded", "-o", "-", "--sampler", sampler)
    return parse(by.run("record", *flags, *arguments, **options).stdout)


def samples_in(stacks, *names):
    return sum(count for stack, count in stacks.items() if in_order(stack, *names))


def is_share(part, total, share):
    """Within five standard deviations of the sampling error."""
    return abs(part / total - share) < 5 * math.sqrt(share * (1 - share) / total)
