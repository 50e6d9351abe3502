"""Running tasks in other processes.

Workers are fresh interpreters that are sent their tasks by cloudpickle. Unlike with `multiprocessing`, functions may be
lambdas, and the caller's script is neither imported again nor forked.
"""

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from bale.values import registered

Task = Callable[[], Any]
# Runs tasks and yields each one's position and result, in any order.
Runner = Callable[[list[Task]], Iterator[tuple[int, Any]]]


def packed(task: Task) -> bytes:
    import cloudpickle

    return cloudpickle.dumps((task, list(registered.BY_CLASS.values())))  # type: ignore[no-any-return]


def run_packed(data: bytes) -> bytes:
    """The task's result or error, and its warnings, for `unpacked`."""
    import cloudpickle

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            task, registrations = pickle.loads(data)
            for registration in registrations:
                registered.register(*registration)
            result, failure = task(), None
        except Exception as error:
            result, failure = None, error
            error.add_note("In a worker:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip())
            try:
                pickle.loads(cloudpickle.dumps(error))
            except Exception:
                failure = RuntimeError("".join(traceback.format_exception(error)))
    return cloudpickle.dumps((result, failure, [(item.category, str(item.message)) for item in caught]))  # type: ignore[no-any-return]


def unpacked(outcome: bytes, warned: set[Any]) -> Any:
    result, failure, caught = pickle.loads(outcome)
    for category, message in caught:
        if (category, message) not in warned:
            warned.add((category, message))
            warnings.warn(message, category, stacklevel=2)
    if failure is not None:
        raise failure
    return result


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a task prints must not mix with the replies.
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                tasks.put(pickle.load(requests))
        finally:
            os._exit(0)  # If the parent is killed, its workers must not go on writing.

    threading.Thread(target=listen, daemon=True).start()
    while True:
        outcome = run_packed(tasks.get())
        sys.stdout.flush()
        pickle.dump(outcome, replies)
        replies.flush()


def in_processes(count: int) -> Runner:
    def run(tasks: list[Task]) -> Iterator[tuple[int, Any]]:
        waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
        finished: queue.SimpleQueue[tuple[int, bytes | Exception]] = queue.SimpleQueue()
        for position in range(len(tasks)):
            waiting.put(position)

        def feed(worker: Any) -> None:
            with contextlib.suppress(queue.Empty):
                while True:
                    position = waiting.get_nowait()
                    try:
                        pickle.dump(packed(tasks[position]), worker.stdin)
                        worker.stdin.flush()
                        finished.put((position, pickle.load(worker.stdout)))
                    except Exception as error:
                        has_died = isinstance(error, EOFError | BrokenPipeError)
                        finished.put(
                            (
                                position,
                                ChildProcessError("a worker died. Continue with resume=True") if has_died else error,
                            )
                        )
                        return

        command = [
            sys.executable,
            "-c",
            f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; import {__name__} as w; w.serve()",
        ]
        import subprocess  # Slow to import.

        workers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in tasks[:count]]
        threads = [threading.Thread(target=feed, args=(worker,), daemon=True) for worker in workers]
        warned: set[Any] = set()
        try:
            for thread in threads:
                thread.start()
            for _ in tasks:
                position, outcome = finished.get()
                if isinstance(outcome, Exception):
                    raise outcome
                yield position, unpacked(outcome, warned)
        finally:
            for worker, thread in zip(workers, threads, strict=True):
                worker.kill()
                thread.join()
                worker.communicate()

    return run
