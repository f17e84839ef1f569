"""Python that goes in and out of C, about 30 frames deep. Asked for so many seconds, it says how
long a step took on average in those."""

import json
import re
import select
import sys
import time
import zlib

RECORDS = [{"id": n, "name": f"item {n}", "tags": ["a", "b"]} for n in range(60)]


def step():
    text = json.dumps(RECORDS)
    zlib.compress(text.encode(), 1)
    re.findall(r"item \d+", text)
    sorted(json.loads(text), key=lambda record: -record["id"])


def work(depth, seconds):
    if depth:
        return (
            sum(map(work, [depth - 1], [seconds])) if depth % 5 == 0 else work(depth - 1, seconds)
        )
    steps, start = 0, time.perf_counter()
    while (now := time.perf_counter()) < start + seconds:
        step()
        steps += 1
    return (now - start) / steps


print("ready", flush=True)
while True:
    work(27, 0.05)
    if select.select([sys.stdin], [], [], 0)[0]:
        print(work(27, float(input())), flush=True)
