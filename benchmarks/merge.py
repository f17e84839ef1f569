"""Merging the saved dumps of a large job. They are copies of two real PyTorch ranks."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.timing import TOOLS
from tests.rigs.ranks import document, moved
from tests.rigs.targets import Target
from tests.rigs.tool import tool

RANK = Path(__file__).parents[1] / "examples/hung_rank.py"
_RANKS_IN_A_FILE = 8
_STRAGGLER = 137


def _real_ranks(folder):
    """The one that waits, and the one that it waits for."""
    with ExitStack() as ends:
        command = [sys.executable, RANK, "1", folder / "meeting"]
        late = ends.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        ends.callback(late.kill)
        waiting = ends.enter_context(Target([sys.executable, RANK, "0", folder / "meeting"]))
        late.stdout.readline()
        return tool.dump(waiting.settle(restless="gloo_tcp_loop").pid), tool.dump(late.pid)


def _save(folder, real, files):
    folder.mkdir()
    size = files * _RANKS_IN_A_FILE
    for node in range(files):
        numbers = range(node * _RANKS_IN_A_FILE, (node + 1) * _RANKS_IN_A_FILE)
        ranks = (moved(real[n == _STRAGGLER], n, size, f"n{node:04}") for n in numbers)
        (folder / f"{node}.json").write_text(json.dumps(document(*ranks)))
    return sorted(folder.iterdir())


def run(folder):
    real = _real_ranks(folder)
    print("\nMerging saved PyTorch ranks")
    for files in (205, 2048):
        paths = _save(folder / str(files), real, files)
        start = time.perf_counter()
        report = subprocess.Popen([TOOLS / "stackpeek", "report", *paths], stdout=subprocess.PIPE)
        with report.stdout:
            lines = report.stdout.read().decode().splitlines()
        _, status, usage = os.wait4(report.pid, 0)
        seconds, report.returncode = time.perf_counter() - start, status
        assert status == 0
        assert lines[1].startswith(f"Rank {_STRAGGLER} on n0017 is in load_next_batch"), lines[1]
        print(
            f"  {files * _RANKS_IN_A_FILE:6,} ranks in {files:5,} files"
            f" of {sum(path.stat().st_size for path in paths) / 1e6:5,.0f} MB: {seconds:5.1f} s"
            f" ({usage.ru_utime + usage.ru_stime:.1f} s of CPU),"
            f" {usage.ru_maxrss / 1e3:4.0f} MB, a report of {len(lines)} lines",
            flush=True,
        )
