"""Greenlets that go through C before they switch. Prints each one's own traceback."""

import gc
import json
import os
import traceback

import greenlet


def own(frame=None):
    return [[f.name, f.filename, f.lineno] for f in traceback.extract_stack(frame)]


def through_c(depth, last):
    if depth == 0:
        last()
    return sorted([depth - 1], key=lambda less: through_c(less, last))


class Named(greenlet.greenlet):
    pass


def rest():
    stacks = {"running": own()[:-1], "sleeper": own(sleeper.gr_frame), "main": own(main.gr_frame)}
    stacks["running"][-1][2] += 3
    print("ready", json.dumps(stacks), flush=True)
    os.read(0, 1)


main = greenlet.getcurrent()
sleeper, unstarted, finished = Named(through_c), Named(through_c), Named(int)
main.name, sleeper.name = "main", "sleeper"
sleeper.switch(2, main.switch)
finished.switch()
gc.freeze()
Named(through_c).switch(1, rest)
