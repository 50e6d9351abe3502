"""Locks that survive `fork` and pickling, and the number of cores."""

import os
import threading
import weakref

# Not a WeakSet, whose callback is Python code and would swallow a Ctrl-C that arrived while it ran.
_locks: set["weakref.ref[Lock]"] = set()


class Lock:
    """A re-entrant lock that is free in a forked child and after unpickling."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(weakref.ref(self, _locks.discard))

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type["Lock"], tuple[()]]:
        return Lock, ()


def _free_locks() -> None:
    for reference in list(_locks):
        if lock := reference():
            lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_free_locks)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
