"""Measure the callers that are inferred from machine code, against the same code's unwind tables.

Each copy of a running thread is unwound twice: as usual, and with every table withheld.
"""

import time
from typing import NamedTuple

from stackpeek.address_space.live import LiveSpace
from stackpeek.linux.architecture import X86_64
from stackpeek.linux.process import LiveProcess
from stackpeek.objects.cache import BinaryCache
from stackpeek.objects.context import SymbolContext
from stackpeek.snapshot.capture_lock import CaptureLock
from stackpeek.snapshot.live_capture import LiveCapturer
from stackpeek.snapshot.options import SnapshotOptions
from stackpeek.unwind.capture import CapturePlan
from stackpeek.unwind.native import StackWalker


class Score(NamedTuple):
    """How the stacks without tables compare with the true ones."""

    stacks: int
    equal: int
    """The stacks that have exactly the true frames."""
    callers: int
    """The inferred callers of frames for which a table gives the truth."""
    false: int
    """Those of them that are wrong, other than true outer frames after a gap."""


def _without_tables(space):
    walker = StackWalker(space, X86_64)
    for mapping in filter(lambda mapping: mapping.executable, space.mappings):
        walker.unwinder.add_code(mapping.start, mapping.end, 0, [])
        for start, end, file, bias in space.regions(mapping):
            entry_point = bias + int.from_bytes(file.elf.read(24, 8), "little")
            walker.unwinder.add_code(start, end, bias, [], file.elf.read_at, None, entry_point)
    return walker


def walk_pairs(pid, count):
    """Yield `count` pairs of walks of running threads: with the tables, and without them."""
    process = LiveProcess(pid)
    space = LiveSpace(process, SymbolContext(BinaryCache(), print, use_debug_info=False))
    options, lock = SnapshotOptions(stops="all"), CaptureLock(process)
    walkers = None
    while count:
        if space.refresh() or walkers is None:
            walkers = StackWalker(space, X86_64), _without_tables(space)
            capturer = LiveCapturer(
                process, space.memory, space.mappings, X86_64, options, False, lock, {}
            )
        for tid in process.thread_ids():
            is_running = (status := process.thread_status(tid)) and status.state == "R"
            if count and is_running and (capture := capturer.capture_one(tid, CapturePlan(), True)):
                count -= 1
                yield tuple(walker.walk(capture) for walker in walkers)
        time.sleep(0.002)


def score(pairs):
    """Compare the pairs from `walk_pairs`. A stack that the tables cannot unwind is left out."""
    stacks = equal = callers = false = 0
    for true, inferred in pairs:
        if true.end != "complete":
            continue
        stacks += 1
        pcs = [frame.pc for frame in true.frames]
        equal += pcs == [frame.pc for frame in inferred.frames]
        position = 0
        for frame in inferred.frames[1:]:
            outer = pcs[position + 1 :] if frame.precedes_gap else pcs[position + 1 : position + 2]
            is_known = not true.frames[position].lacks_cfi
            callers += is_known
            if frame.pc not in outer:
                false += is_known
                break
            position += 1 + outer.index(frame.pc)
    return Score(stacks, equal, callers, false)
