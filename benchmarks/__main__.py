"""stackpeek beside its peers: python -m benchmarks [NAME...]"""

import sys
import tempfile
from pathlib import Path

from benchmarks import dump, long_profile, overhead, perf, symbolize

BENCHMARKS = {
    "symbolize": symbolize.run,
    "dump": dump.run,
    "overhead": overhead.run,
    "perf": perf.run,
    "long-profile": long_profile.run,
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory(prefix="stackpeek-bench-") as folder:
        BENCHMARKS[name](Path(folder))
