"""Running tasks in other processes.

Workers are fresh interpreters that are sent their tasks by cloudpickle. Unlike with `multiprocessing`, functions may be
lambdas, and the caller's script is neither imported again nor forked.
"""

import contextlib
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from bale.engine.shared_memory import Parcel, make_folders, remove_folders, unwrapped, wrapped
from bale.runtime.locks import Once
from bale.values import custom_types

if TYPE_CHECKING:
    from concurrent.futures import Future

Task = Callable[[], Any]
# Runs tasks and yields each one's position and result, in any order.
Runner = Callable[[list[Task]], Iterator[tuple[int, Any]]]


# In a worker: what the pool's setup returned, or its error.
_installed: list[Callable[[], Any]] = []


def packed(task: Task, folders: list[str] | None = None) -> Parcel:
    return wrapped((task, list(custom_types.BY_CLASS.values())), folders)


def _run(parcel: Parcel) -> Any:
    task, registrations = unwrapped(parcel)
    for registration in registrations:
        custom_types.register(*registration)
    return task()


def run_packed(parcel: Parcel, folders: list[str] | None = None) -> Parcel:
    """The task's result or error, and its warnings, for `unpacked`."""
    import traceback

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            result, failure = _run(parcel), None
        except Exception as error:
            result, failure = None, error
            error.add_note("In a worker:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip())
            try:
                unwrapped(wrapped(error, None))
            except Exception:
                failure = RuntimeError("".join(traceback.format_exception(error)))
    return wrapped((result, failure, [(item.category, str(item.message)) for item in caught]), folders)


def unpacked(outcome: Parcel, warned: set[Any]) -> Any:
    result, failure, caught = unwrapped(outcome)
    for category, message in caught:
        if (category, message) not in warned:
            warned.add((category, message))
            warnings.warn(message, category, stacklevel=2)
    if failure is not None:
        raise failure
    return result


def _begin(parent: int, folders: list[str], setup: Parcel | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        """If the parent is killed, its workers must not go on writing."""
        while os.getppid() == parent:
            time.sleep(0.02)
        remove_folders(folders)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    if setup:
        _installed.append(Once(partial(_run, setup)))


def installed() -> Any:
    """In a worker, what the `setup` of its pool returned."""
    return _installed[0]()


def can_start_processes() -> bool:
    """The workers of `multiprocessing` may have no children."""
    return "multiprocessing" not in sys.modules or not sys.modules["multiprocessing"].current_process().daemon


class Pool:
    """Threads may share it. A worker's death is a `ChildProcessError`, and breaks it."""

    def __init__(self, count: int, setup: Task | None = None, advice: str = "") -> None:
        from loky import ProcessPoolExecutor  # Slow to import.
        from loky.backend import get_context

        if not can_start_processes():
            raise ValueError("this process is a daemon of multiprocessing, which may start no workers of its own")
        first = setup and packed(setup)
        self._owner, self._folders, self._warned = os.getpid(), make_folders(), set[Any]()
        arguments = self._owner, self._folders, first
        self._executor = ProcessPoolExecutor(count, context=get_context("loky"), initializer=_begin, initargs=arguments)
        self.is_broken, self._advice = False, advice

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        from concurrent.futures import BrokenExecutor

        try:
            yield
        except BrokenExecutor as error:
            self.is_broken = True
            raise ChildProcessError(f"a worker died{self._advice}") from error

    def submit(self, task: Task) -> "Future[Parcel]":
        with self._watching():
            return self._executor.submit(run_packed, packed(task, self._folders), self._folders)  # type: ignore[no-any-return]

    def result_of(self, future: "Future[Parcel]") -> Any:
        with self._watching():
            outcome = future.result()
        return unpacked(outcome, self._warned)

    def close(self) -> None:
        if self._owner == os.getpid():
            self._executor.shutdown(kill_workers=True)
            remove_folders(self._folders)


def in_processes(count: int) -> Runner | None:
    """None where the tasks are best run in this process."""

    def run(tasks: list[Task]) -> Iterator[tuple[int, Any]]:
        from concurrent.futures import FIRST_COMPLETED, wait

        waiting, running = enumerate(tasks), dict[Any, int]()
        with contextlib.closing(Pool(min(count, len(tasks)) or 1, advice=". Continue with resume=True")) as pool:
            while True:
                running |= {pool.submit(task): position for position, task in islice(waiting, count - len(running))}
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), pool.result_of(future)

    return run if count > 1 and can_start_processes() else None
