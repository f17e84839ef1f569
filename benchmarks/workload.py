"""Python that goes in and out of C, 30 frames deep. On request it measures itself for a while."""

import json
import re
import select
import sys
import zlib
from time import perf_counter

RECORDS = [{"id": n, "name": f"item {n}", "tags": ["a", "b"]} for n in range(60)]
SHORTEST_GAP = 1.5e-6  # many times a turn of the loop below, and less than any interrupt


def pace(seconds):
    steps, start = 0, perf_counter()
    while (now := perf_counter()) < start + seconds:
        text = json.dumps(RECORDS)
        zlib.compress(text.encode(), 1)
        re.findall(r"item \d+", text)
        sorted(json.loads(text), key=lambda record: -record["id"])
        steps += 1
    return (now - start) / steps


def gaps(seconds):
    lost, start = 0.0, perf_counter()
    last = start
    while (now := perf_counter()) < start + seconds:
        if now - last > SHORTEST_GAP:
            lost += now - last
        last = now
    return lost / (last - start)


def descend(depth, job, seconds):
    if depth == 0:
        return job(seconds)
    if depth % 5:
        return descend(depth - 1, job, seconds)
    return sum(map(descend, [depth - 1], [job], [seconds]))


print("ready", flush=True)
while True:
    descend(27, pace, 0.05)
    if select.select([sys.stdin], [], [], 0)[0]:
        name, seconds = input().split()
        print(descend(27, {"pace": pace, "gaps": gaps}[name], float(seconds)), flush=True)
