"""Which records end the wait for events, in a ring that the test fills itself."""

import os
import struct

import pytest

from stackpeek import _core

PAGE, HEAD = 4096, 1024
LOST, FORK, MMAP2 = 2, 7, 10
OURS, OTHER = 100, 200


def record(kind, first, second):
    return struct.pack("<IHHII8x", kind, 0, 24, first, second)


def awaited(records):
    ring = bytearray(2 * PAGE)
    struct.pack_into("<4Q", ring, HEAD, len(records), 0, PAGE, PAGE)  # head, tail, offset, size
    ring[PAGE : PAGE + len(records)] = records
    with open(os.devnull) as always_ready:
        return _core.await_records([(always_ready.fileno(), ring)], {OURS}, 1)


@pytest.mark.parametrize(
    "last",
    [record(MMAP2, OURS, OURS + 1), record(FORK, OTHER, OURS), record(LOST, 0, 0)],
    ids=["mapping", "fork", "lost"],
)
def test_record_that_matters_comes_with_those_before_it(last):
    records = record(MMAP2, OTHER, OTHER) + last
    assert awaited(records) == records


def test_records_of_others_are_dropped():
    assert awaited(record(FORK, OTHER + 1, OTHER) + record(MMAP2, OTHER, OTHER)) == b""
