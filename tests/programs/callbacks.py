# coding: utf-8
"""Threads that go from Python to C and back. Prints each one's own traceback, by thread id.

It runs on every version, Python 2 included.
"""

import json
import os
import sys
import threading
import time
import traceback

stacks = {}
turn, never = threading.Lock(), threading.Lock()
never.acquire()


def rest(block, *arguments):
    stack = [[name, file, line] for file, line, name, _ in traceback.extract_stack()]
    stack[-1][2] += 7
    with turn:
        stacks[os.readlink("/proc/thread-self").split("/")[-1]] = stack
        if len(stacks) == 5:
            os.write(1, ("ready " + json.dumps(stacks) + "\n").encode())
    # The line that the first one above points to:
    block(*arguments)


def by_key(depth):
    if depth == 0:
        rest(time.sleep, 3600)
    return sorted([depth - 1], key=by_key)


def generate():
    yield rest(never.acquire)


class Builder:
    def __init__(self):
        list(
            generate(),
        )


text = "def größe(): функция()\ndef функция(): 𠀀()\ndef 𠀀():" + "\n" * 300 + "    rest(time.sleep, 3600)\n"  # noqa: E501 # fmt: skip
if sys.version_info[0] == 2:
    text = text.replace("größe", "a").replace("функция", "b").replace("𠀀", "c")
far = {"rest": rest, "time": time}
eval(compile(text, "é/文/😀.py", "exec"), far)

for name, job, arguments in [
    ("sorter", by_key, (2,)),
    ("builder", Builder, ()),
    ("далеко", far.get("größe") or far["a"], ()),
    ("plain", rest, (never.acquire,)),
]:
    thread = threading.Thread(target=job, args=arguments, name=name)
    thread.daemon = True
    thread.start()
rest(os.read, 0, 1)
