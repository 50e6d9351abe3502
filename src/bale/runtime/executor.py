"""The one executor, and `map` on its threads."""

import contextlib
import functools
import operator
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each `ordered_map` has its own limit, and threads start only as needed. A low limit here would deadlock nested maps.
_MAX_THREADS = 4096
# One task of the executor runs calls for so long. A task for each call added a tenth to short calls.
_TASK_SECONDS = 0.05


@functools.cache
def _executor() -> "Executor":
    from concurrent.futures import ThreadPoolExecutor  # Slow to import.

    return ThreadPoolExecutor(_MAX_THREADS, "bale")


os.register_at_fork(after_in_child=_executor.cache_clear)


class _Call(Generic[Item, Result]):
    result: Result

    def __init__(self, function: Callable[[Item], Result], item: Item, weight: float) -> None:
        self._function, self.item, self.weight = function, item, weight
        self.failure: BaseException | None = None
        self.unfinished = threading.Lock()
        self.unfinished.acquire()

    def run(self, catching: type[BaseException]) -> None:
        try:
            self.result = self._function(self.item)
        except catching as error:
            self.failure = error
        finally:
            self.unfinished.release()


class _Backlog:
    """Begins calls in order, on at most `threads` threads. Once Python is exiting, whoever adds a call runs it."""

    def __init__(self, threads: int) -> None:
        self.owner = os.getpid()
        self.waiting: deque[_Call[Any, Any]] = deque()
        self._spare_threads: deque[None] = deque([None] * threads)
        self._is_refused = False

    def add(self, call: _Call[Item, Result]) -> _Call[Item, Result]:
        if self._is_refused:
            call.run(Exception)
        else:
            self.waiting.append(call)
            self._submit()
        return call

    def _submit(self) -> None:
        try:
            self._spare_threads.pop()
        except IndexError:
            return
        try:
            _executor().submit(self._work)
        except RuntimeError:  # Python is exiting, or can start no more threads.
            self._is_refused = True
            while self._run_next(Exception):
                pass

    def _run_next(self, catching: type[BaseException]) -> bool:
        try:
            call = self.waiting.popleft()
        except IndexError:
            return False
        call.run(catching)
        return True

    def _work(self) -> None:
        deadline = time.monotonic() + _TASK_SECONDS
        while self._run_next(BaseException) and time.monotonic() < deadline:
            pass
        self._spare_threads.append(None)
        if self.waiting:
            self._submit()

    def result_of(self, call: _Call[Item, Result], caller_works: bool) -> Result:
        while caller_works and call.unfinished.locked() and self._run_next(Exception):
            pass
        call.unfinished.acquire()
        if call.failure:
            raise call.failure
        return call.result


def in_background(function: Callable[[], Result]) -> Callable[[], Result]:
    """Begin a call on another thread. What this returns waits for its result, and may be called once."""
    backlog = _Backlog(1)
    return functools.partial(backlog.result_of, backlog.add(_Call(operator.call, function, 0)), False)


class Unwanted(BaseException):
    """Ends a call of a `Background` that no one will wait for."""


class _Running(threading.local):
    background: "Background | None" = None


_running = _Running()


class Background:
    """Begins calls in order, ahead of need. It ignores their failures, and makes none once Python is exiting."""

    def __init__(self, threads: int) -> None:
        self._threads, self._backlog = threads, _Backlog(threads)
        self.is_cancelled = False

    def add(self, function: Callable[[], object]) -> None:
        if self._backlog.owner != os.getpid():
            self._backlog = _Backlog(self._threads)
        self._backlog.add(_Call(self._run, function, 0))

    def _run(self, function: Callable[[], object]) -> None:
        outer, _running.background = _running.background, self
        with contextlib.suppress(Exception, Unwanted):
            stop_if_unwanted()
            function()
        _running.background = outer

    def cancel(self) -> None:
        self.is_cancelled = True
        self._backlog.waiting.clear()


def stop_if_unwanted() -> None:
    """For long work to call now and then. Python waits for the executor's threads before it exits."""
    if background := _running.background:
        try:
            _executor().submit(int)
        except RuntimeError:
            raise Unwanted from None
        if background.is_cancelled:
            raise Unwanted


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    *,
    caller_works: bool = False,
    weigh: Callable[[Item], float] | None = None,
    budget: float = 1,
) -> Generator[Result, None, None]:
    """Like `map`, with up to `threads` calls at once. With 0 threads nothing runs ahead of the caller.

    If `caller_works`, it is one of the threads for as long as it would otherwise wait, which spares waking it.
    Items are drawn ahead: two for each thread, or else at least two and until they weigh `budget`.
    An error from `items` is raised in its turn, after the results before it.
    """
    if threads == 0:
        yield from map(function, items)
        return
    caller_works &= threads > 1
    upcoming = iter(items)
    pending: deque[_Call[Item, Result]] = deque()
    backlog = _Backlog(threads - caller_works)
    failure: Exception | None = None
    weight, most = 0.0, sys.maxsize if weigh else 2 * threads
    try:
        while True:
            if backlog.owner != os.getpid():  # A forked child has none of the parent's threads.
                backlog = _Backlog(threads - caller_works)
                pending = deque(backlog.add(_Call(function, call.item, call.weight)) for call in pending)
            while failure is None and (len(pending) < 2 or (len(pending) < most and weight < budget)):
                try:
                    item = next(upcoming)
                except StopIteration:
                    failure = StopIteration()  # The traceback of the one that was caught would keep this frame alive.
                except Exception as error:
                    failure = error
                else:
                    pending.append(backlog.add(_Call(function, item, weigh(item) if weigh else 0)))
                    weight += pending[-1].weight
            if not pending:
                break
            weight -= pending[0].weight
            yield backlog.result_of(pending.popleft(), caller_works)
        if failure is not None and not isinstance(failure, StopIteration):
            raise failure
    finally:
        # Not waiting keeps Ctrl-C quick, and lets the garbage collector close this on one of the executor's threads.
        backlog.waiting.clear()
