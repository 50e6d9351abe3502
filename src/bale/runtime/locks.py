"""Locks that survive `fork` and pickling."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

Value = TypeVar("Value")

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


class this_process:
    """Reading `id` spares a system call."""

    id = os.getpid()


def _after_fork() -> None:
    this_process.id = os.getpid()
    for reference in list(_locks):
        if lock := reference():
            lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)


class cached_property(Generic[Value]):
    """Like that of `functools`, whose one lock for all instances stays taken in a forked child."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self._name = compute, compute.__name__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        known = instance.__dict__
        with known.setdefault(f"{self._name} lock", Lock()):
            if self._name not in known:
                known[self._name] = self._compute(instance)
        return cast(Value, known[self._name])


class Once(Generic[Value]):
    """A call that the first to need it makes, and that the others wait for. All get its result or its error."""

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
        result, failure = self._outcome
        if failure:
            raise failure
        return cast(Value, result)
