"""A hung PyTorch rank. It runs outside any namespace, so that the peers can read it too."""

import subprocess
import sys
from pathlib import Path

from benchmarks.timing import TOOLS, compare
from tests.rigs.targets import Target

RANK = Path(__file__).parents[1] / "examples/hung_rank.py"


def run(folder):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, RANK, "1", folder / "meeting"], **quiet) as other:
        try:
            with Target([sys.executable, RANK, "0", folder / "meeting"]) as rank:
                pid = str(rank.settle(restless="gloo_tcp_loop").pid)
                commands = {
                    "stackpeek dump": [TOOLS / "stackpeek", "dump", pid],
                    "pystack remote --native-all": [
                        TOOLS / "pystack",
                        "remote",
                        "--native-all",
                        pid,
                    ],
                    "py-spy dump --native": [TOOLS / "py-spy", "dump", "--native", "--pid", pid],
                }
                compare("Dump of a hung PyTorch rank", commands, rounds=15)
        finally:
            other.kill()
