"""Threads that go from Python to C and back. Prints each one's own traceback, by thread id."""

import json
import sys
import threading
import time
import traceback

stacks = {}
everyone = threading.Barrier(5)
never = threading.Lock()
never.acquire()


def rest(block, *arguments):
    stack = [[f.name, f.filename, f.lineno] for f in traceback.extract_stack()]
    stack[-1][2] += 6
    stacks[threading.get_native_id()] = stack
    if everyone.wait() == 0:
        print("ready", json.dumps(stacks), flush=True)
    # The line that the first one above points to:
    block(*arguments)


def by_key(depth):
    if depth == 0:
        rest(time.sleep, 3600)
    return sorted([depth - 1], key=by_key)


def generate():
    yield rest(never.acquire)


class Größe:
    def __init__(self):
        list(
            generate(),
        )


def функция():
    rest(time.sleep, 3600)


scope = {"функция": функция}
exec(compile("def 𠀀():" + "\n" * 300 + "    функция()", "é/文/😀.py", "exec"), scope)

for name, job, arguments in [
    ("sorter", by_key, (2,)),
    ("builder", Größe, ()),
    ("далеко", scope["𠀀"], ()),
    ("plain", rest, (never.acquire,)),
]:
    threading.Thread(target=job, args=arguments, name=name, daemon=True).start()
rest(sys.stdin.read)
