"""A target with many of something: crowd.py threads|processes|libraries COUNT [LIBRARY]"""

import ctypes
import os
import shutil
import signal
import sys
import threading
import time

is_asked = False


def note_question(*_):
    global is_asked
    is_asked = True


def watch_the_clock():
    global is_asked
    longest, before = 0.0, time.perf_counter()
    while True:
        asked, now = is_asked, time.perf_counter()
        longest, before = max(longest, now - before), now
        if asked:
            is_asked = False
            print(longest, flush=True)
            longest, before = 0.0, time.perf_counter()


def threads(count):
    """All but one wait. SIGUSR1 asks that one for its longest pause since the last time."""
    for _ in range(count - 1):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    signal.signal(signal.SIGUSR1, note_question)
    print("ready", flush=True)
    watch_the_clock()


def processes(count):
    """They end with their parent's standard input."""
    children = []
    for _ in range(count):
        if not (child := os.fork()):
            sys.stdin.read()
            os._exit(0)
        children.append(child)
    print("ready", *children, flush=True)
    sys.stdin.read()


def libraries(count, library):
    """Loads copies until there are `count` mappings, and gives an address in each."""
    addresses = []
    while len(addresses) % 10 or _mappings() < count:
        copy = shutil.copy(library, f"{library}.{count}.{len(addresses)}")
        addresses.append(ctypes.cast(ctypes.CDLL(copy).real_entry, ctypes.c_void_p).value)
    print("ready", *map(hex, addresses), flush=True)
    sys.stdin.read()


def _mappings():
    with open("/proc/self/maps", "rb") as maps:
        return maps.read().count(b"\n")


if __name__ == "__main__":
    kinds = {kind.__name__: kind for kind in (threads, processes, libraries)}
    kinds[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:])
