"""Jobs on one machine, and saved dumps of jobs that would not fit on it."""

import json
import os

from tests.rigs.tool import tool


def as_rank(rank, size, **more):
    return {"env": os.environ | {"RANK": str(rank), "WORLD_SIZE": str(size), **more}}


def groups(*arguments, command="dump", **options):
    (document,) = tool.lines(command, *arguments, **options)
    return [(group["ranks"], group["outlier"]) for group in document["groups"]]


def moved(process, rank, size, host):
    """A saved process as another rank, with the addresses that another start would have."""
    process = json.loads(json.dumps(process))
    process |= {"rank": rank, "world_size": size, "host": host, "pid": 1000 + rank % 8}
    for frame in (frame for thread in process["threads"] for frame in thread["frames"]):
        if frame.get("address") and frame["kind"] == "native":
            frame["address"] = hex(int(frame["address"], 16) + (rank << 21))
    return process


def document(*processes):
    return {"format": 1, "processes": list(processes), "groups": [], "errors": []}
