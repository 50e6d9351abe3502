"""`map` on several threads.

Calls here often take under a millisecond, and `concurrent.futures` added a tenth to that.
"""

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Call(Generic[Item, Result]):
    _result: Result

    def __init__(self, function: Callable[[Item], Result], item: Item, weight: int) -> None:
        self._function, self.item, self.weight = function, item, weight
        self.failure: BaseException | None = None
        self.unfinished = threading.Lock()
        self.unfinished.acquire()

    def run(self, catching: type[BaseException] = BaseException) -> None:
        try:
            self._result = self._function(self.item)
        except catching as error:
            self.failure = error
        finally:
            self.unfinished.release()

    def result(self) -> Result:
        self.unfinished.acquire()
        if self.failure:
            raise self.failure
        return self._result


class _Pool:
    """Runs calls in the order in which they were submitted."""

    def __init__(self, size: int) -> None:
        self._size, self.owner = size, os.getpid()
        self.threads: list[threading.Thread] = []
        self._waiting: SimpleQueue[_Call[Any, Any] | None] = SimpleQueue()
        _pools.add(self)

    def submit(self, call: _Call[Item, Result]) -> _Call[Item, Result]:
        self._waiting.put(call)
        if len(self.threads) < self._size:
            thread = threading.Thread(target=self._work, name="bale", daemon=True)
            thread.start()
            self.threads.append(thread)
        return call

    def _work(self) -> None:
        while call := self._waiting.get():
            call.run()
            del call

    def _take_waiting(self) -> _Call[Any, Any] | None:
        try:
            return self._waiting.get_nowait()
        except Empty:
            return None

    def wait_for(self, call: _Call[Item, Result], helps: bool) -> Result:
        while (helps or not self._size) and call.unfinished.locked() and (other := self._take_waiting()):
            other.run(catching=Exception)
        return call.result()

    def cancel(self) -> None:
        while self._take_waiting():
            pass

    def retire(self) -> None:
        """Let the threads end once nothing is waiting. After that, `wait_for` does the work."""
        size, self._size = self._size, 0
        for _ in self.threads[:size]:
            self._waiting.put(None)


_pools: "weakref.WeakSet[_Pool]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_pools.clear)


@atexit.register
def _finish_threads() -> None:
    # Python ends a leftover thread by unwinding it, which aborts the process if that thread is in the core.
    for pool in list(_pools):
        pool.retire()
        for thread in pool.threads:
            thread.join()


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    *,
    helps: bool = False,
    weigh: Callable[[Item], int] = lambda item: 0,
    budget: int = 1,
) -> Generator[Result, None, None]:
    """Like `map`, with up to `threads` calls at once. With 0 threads nothing runs ahead of the caller.

    If the caller `helps`, it is one of the threads for as long as it would otherwise wait, which spares waking it.
    Beyond two items, more are drawn only while those in flight weigh less than `budget`. An error from `items` is
    raised in its turn, after the results before it.
    """
    if threads == 0:
        yield from map(function, items)
        return
    helps &= threads > 1
    upcoming = iter(items)
    pending: deque[_Call[Item, Result]] = deque()
    pool = _Pool(threads - helps)
    failure: Exception | None = None
    weight = 0
    try:
        while True:
            if pool.owner != os.getpid():  # A forked child has none of the parent's threads.
                pool = _Pool(threads - helps)
                pending = deque(pool.submit(_Call(function, call.item, call.weight)) for call in pending)
            while failure is None and (len(pending) < 2 or (len(pending) < 2 * threads and weight < budget)):
                try:
                    item = next(upcoming)
                except Exception as error:
                    failure = error
                else:
                    pending.append(pool.submit(_Call(function, item, weigh(item))))
                    weight += pending[-1].weight
            if not pending:
                break
            weight -= pending[0].weight
            yield pool.wait_for(pending.popleft(), helps)
        if failure is not None and not isinstance(failure, StopIteration):
            raise failure
    finally:
        if pool.owner == os.getpid():
            # Not waiting keeps Ctrl-C quick, and lets the garbage collector close this on one of the pool's threads.
            pool.cancel()
            pool.retire()
