"""Locks that a fork waits for, so that the child finds them free and what they guard whole."""

import os
import threading
import weakref

_locks: "list[weakref.ref[threading.RLock]]" = []
_held: "list[threading.RLock]" = []
_forking = threading.RLock()


def fork_safe_lock() -> "threading.RLock":
    """A fork takes these in the order of their making, and so must whoever holds two."""
    lock = threading.RLock()
    _locks.append(weakref.ref(lock, _locks.remove))
    return lock


def _take_all() -> None:
    _forking.acquire()
    # More may be made while we wait.
    while free := [lock for ref in _locks.copy() if (lock := ref()) and lock not in _held]:
        for lock in free:
            lock.acquire()
            _held.append(lock)


def _release_all() -> None:
    while _held:
        _held.pop().release()
    _forking.release()


os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
