"""Runs tasks in other processes.

Workers are fresh interpreters that receive their tasks through cloudpickle. Unlike with `multiprocessing`, a task may
be a lambda, and the caller's script is neither imported again nor forked. A task's errors and warnings are raised again
in the caller.
"""

import contextlib
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bale.engine.shared_memory import Pickled, dumps, loads, make_folders, remove_folders
from bale.runtime.locks import Once
from bale.values import custom_types

if TYPE_CHECKING:
    from concurrent.futures import Future

Task = Callable[[], Any]
# Runs tasks and yields each one's position and result, in any order. It takes tasks only as workers become free.
Runner = Callable[[Iterable[Task]], Iterator[tuple[int, Any]]]


# In a worker, this holds one function, which returns the result of the pool's setup or raises its error.
_setup: list[Callable[[], Any]] = []


def dump_task(task: Task, folders: list[str] | None = None) -> Pickled:
    """Pickle a task for `run_task`, along with the custom types that this process has registered."""
    return dumps((task, list(custom_types.BY_CLASS.values())), folders)


def _load_and_call(pickled: Pickled) -> Any:
    task, registrations = loads(pickled)
    for registration in registrations:
        custom_types.register(*registration)
    return task()


def run_task(pickled: Pickled, folders: list[str] | None = None) -> Pickled:
    """Run a task in a worker. Return its result or error, and its warnings, pickled for `load_result`."""
    import traceback

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            result, failure = _load_and_call(pickled), None
        except Exception as error:
            result, failure = None, error
            error.add_note("In a worker:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip())
            try:
                loads(dumps(error, None))  # Not every exception survives pickling.
            except Exception:
                failure = RuntimeError("".join(traceback.format_exception(error)))
    return dumps((result, failure, [(item.category, str(item.message)) for item in caught]), folders)


def load_result(outcome: Pickled, warned: set[Any]) -> Any:
    """Return a task's result or raise its error. Issue those of its warnings that are not yet in `warned`."""
    result, failure, caught = loads(outcome)
    for category, message in caught:
        if (category, message) not in warned:
            warned.add((category, message))
            warnings.warn(message, category, stacklevel=2)
    if failure is not None:
        raise failure
    return result


def _initialize_worker(parent_pid: int, folders: list[str], setup_path: str | None) -> None:
    from loky import process_executor

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # With psutil installed, loky replaces a worker that has grown, and the new one would load the user's model again.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize

    def exit_with_parent() -> None:
        """Exit when the parent dies, so that an orphaned worker does not go on writing."""
        while os.getppid() == parent_pid:
            time.sleep(0.02)
        remove_folders(folders)
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    if setup_path:
        install_setup(lambda: Path(setup_path).read_bytes())


def install_setup(fetch: Callable[[], Pickled]) -> None:
    """In a worker, make the pickled task that `fetch` returns the one behind `setup_result`."""
    _setup[:] = [Once(lambda: _load_and_call(fetch()))]


def setup_result() -> Any:
    """In a worker, return the result of the pool's `setup`, which runs on the first call."""
    return _setup[0]()


def can_start_processes() -> bool:
    """Return False in a daemon process of `multiprocessing`, which may not have children."""
    return "multiprocessing" not in sys.modules or not sys.modules["multiprocessing"].current_process().daemon


class Pool:
    """A pool of `count` worker processes, which threads may share.

    If a worker dies, the pool is broken, and raises a `ChildProcessError` whose message ends with `advice`.
    """

    def __init__(self, count: int, setup: Task | None = None, advice: str = "") -> None:
        from loky import ProcessPoolExecutor  # Slow to import.
        from loky.backend import get_context

        if not can_start_processes():
            raise ValueError("This is a daemon process of multiprocessing, so it cannot start workers of its own")
        pickled_setup = dump_task(setup) if setup else None
        self._owner_pid, self._folders, self._warned = os.getpid(), make_folders(), set[Any]()
        setup_path = None
        if isinstance(pickled_setup, bytes):
            # As an argument, a large setup would fill the pipe to each new worker, so they would start one at a time.
            setup_path = os.path.join(self._folders[-1], "setup")
            Path(setup_path).write_bytes(pickled_setup)
        arguments = self._owner_pid, self._folders, setup_path
        self._executor = ProcessPoolExecutor(
            count, context=get_context("loky"), initializer=_initialize_worker, initargs=arguments
        )
        self.is_broken, self._advice = False, advice

    @contextlib.contextmanager
    def _detect_worker_death(self) -> Iterator[None]:
        from concurrent.futures import BrokenExecutor

        try:
            yield
        except BrokenExecutor as error:
            self.is_broken = True
            raise ChildProcessError(f"A worker process died{self._advice}") from error

    def submit(self, task: Task) -> "Future[Pickled]":
        with self._detect_worker_death():
            future: Future[Pickled] = self._executor.submit(run_task, dump_task(task, self._folders), self._folders)
        return future

    def result_of(self, future: "Future[Pickled]") -> Any:
        with self._detect_worker_death():
            outcome = future.result()
        return load_result(outcome, self._warned)

    def close(self) -> None:
        if self._owner_pid == os.getpid():
            self._executor.shutdown(kill_workers=True)
            remove_folders(self._folders)


def in_processes(count: int, setup: Task | None = None) -> Runner | None:
    """Return a runner that uses `count` processes, or None if the tasks should run in this process.

    Each process receives `setup` once. Tasks get its result from `setup_result`.
    """

    def run(tasks: Iterable[Task]) -> Iterator[tuple[int, Any]]:
        from concurrent.futures import FIRST_COMPLETED, wait

        waiting, running = enumerate(tasks), dict[Any, int]()
        ready = list(islice(waiting, count))
        if not ready:
            return
        with contextlib.closing(Pool(len(ready), setup, advice=". Continue with resume=True")) as pool:
            while ready or running:
                while ready and len(running) < count:
                    position, task = ready.pop(0)
                    running[pool.submit(task)] = position
                    # Making a task may mean reading its input, so the next one is made while the workers are busy.
                    ready = ready or list(islice(waiting, 1))
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), pool.result_of(future)

    return run if count > 1 and can_start_processes() else None
