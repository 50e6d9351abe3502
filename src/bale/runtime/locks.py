"""Locks that survive `fork` and pickling, and compute-once helpers built on them.

A forked child has only the thread that forked, so an ordinary lock that another thread held would stay held forever.
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

Value = TypeVar("Value")

# A WeakSet would not do: its removal callback is Python code, which swallows a Ctrl-C that arrives while it runs.
_locks: set["weakref.ref[Lock]"] = set()


class Lock:
    """A re-entrant lock that is unlocked in a forked child and after unpickling."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(weakref.ref(self, _locks.discard))

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type["Lock"], tuple[()]]:
        return Lock, ()


class this_process:
    """`this_process.id` equals `os.getpid()`, without the cost of a system call."""

    id = os.getpid()


def _after_fork() -> None:
    this_process.id = os.getpid()
    for reference in list(_locks):
        if lock := reference():
            lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)


class cached_property(Generic[Value]):
    """Like `functools.cached_property`, which in Python 3.11 has one lock that can stay held in a forked child."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self._name = compute, compute.__name__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        attributes = instance.__dict__
        with attributes.setdefault(f"{self._name} lock", Lock()):
            if self._name not in attributes:
                attributes[self._name] = self._compute(instance)
        return cast(Value, attributes[self._name])


class Once(Generic[Value]):
    """Wraps a function so that it runs only once. Concurrent callers wait, and all get the same result or error."""

    def __init__(self, function: Callable[[], Value]) -> None:
        self._function, self._lock = function, Lock()
        self._outcome: tuple[Any, Exception | None] | None = None

    def __call__(self) -> Value:
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = self._function(), None
                except Exception as error:
                    self._outcome = None, error
        result, saved_error = self._outcome
        if saved_error:
            raise saved_error
        return cast(Value, result)
