"""What the target has done and noticed, in a shared file that outlasts its execs."""

import ctypes
import mmap

NATIVE_CHORES = (
    "receive_signals",
    "send_signals",
    "make_calls",
    "wait_for_events",
    "stand_by",
    "start_threads",
    "start_children",
    "load_libraries",
)
CHORES = (*NATIVE_CHORES, "run_new_code")


class Account(ctypes.Structure):
    """As in chores.c. `items` are what the chore makes: signals, threads, children."""

    _fields_ = [(name, ctypes.c_long) for name in ("rounds", "interrupted", "wrong", "items")]


class Ledger(ctypes.Structure):
    _fields_ = [("execs", ctypes.c_long), *((name, Account) for name in CHORES)]


def open_ledger(path):
    with open(path, "a+b") as file:
        file.truncate(ctypes.sizeof(Ledger))
        return Ledger.from_buffer(mmap.mmap(file.fileno(), 0))
