"""Locks and thread pools that survive `fork` and pickling."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

Item = TypeVar("Item")
Result = TypeVar("Result")

_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """A re-entrant lock that is free in a forked child and after unpickling."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type["Lock"], tuple[()]]:
        return Lock, ()


def _free_locks() -> None:
    for lock in _locks:
        lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_free_locks)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    *,
    weigh: Callable[[Item], int] = lambda item: 0,
    budget: int = 1,
) -> Generator[Result, None, None]:
    """Like `map`, with up to `threads` calls at once. With 0 threads nothing runs ahead of the caller.

    Beyond two items, more are drawn only while those in flight weigh less than `budget`. An error from `items` is
    raised in its turn, after the results before it.
    """
    if threads == 0:
        yield from map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    upcoming = iter(items)
    pending: deque[tuple[Item, int, Future[Result]]] = deque()
    pool, owner = ThreadPoolExecutor(threads, "bale"), os.getpid()
    failure: Exception | None = None
    weight = 0
    try:
        while True:
            if owner != os.getpid():  # A forked child has none of the parent's threads.
                pool, owner = ThreadPoolExecutor(threads, "bale"), os.getpid()
                pending = deque((item, size, pool.submit(function, item)) for item, size, _ in pending)
            while failure is None and (len(pending) < 2 or (len(pending) < 2 * threads and weight < budget)):
                try:
                    item = next(upcoming)
                except Exception as error:
                    failure = error
                else:
                    pending.append((item, weigh(item), pool.submit(function, item)))
                    weight += pending[-1][1]
            if not pending:
                break
            weight -= pending[0][1]
            yield pending.popleft()[2].result()
        if failure is not None and not isinstance(failure, StopIteration):
            raise failure
    finally:
        if owner == os.getpid():
            # Not waiting keeps Ctrl-C quick, and lets the garbage collector close this on one of the pool's threads.
            pool.shutdown(wait=False, cancel_futures=True)
