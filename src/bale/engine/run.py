"""Running a list of requests for rows, in order and on several threads."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Self, TypeVar

from bale.aliases import Int64s
from bale.engine.plan import ReadPlan, Requests
from bale.errors import BaleError
from bale.formats.base.block import Block
from bale.runtime.executor import ordered_map
from bale.views.view import Context, View

__all__ = ["Requests", "Run", "Task"]

Result = TypeVar("Result")

# A task takes steps until it has this many bytes or rows. Its fixed costs are paid with the GIL held.
_TASK_SIZE, _TASK_ROWS = 4 << 20, 8192
# The first task is small, since nothing tells yet how large the decoded records are.
_FIRST_TASK_ROWS = 16
# Besides one task for each thread, this many may wait. Each holds its results, and a batch of images is large.
_MAX_SPARE_TASKS = 8


class Task:
    """Consecutive steps that one thread reads together."""

    def __init__(self, run: "Run", steps: range) -> None:
        self._run, self._plan, self.view, self.steps = run, run.plan, run.view, steps

    @property
    def is_cancelled(self) -> bool:
        return self._run.is_closed

    def read(self, rows: Int64s, context: Context) -> Block:
        """The `rows` of the run's view. `context` must belong to this task."""
        if self._plan:
            self._plan.advance_to(self.steps.stop)
        block = context.read(self.view, rows)
        self._run.row_size = max(block.size / len(block), 1)
        return block

    def take_planned(self, view: View, rows: Int64s, context: Context) -> Block | None:
        return self._plan.take(view, rows, self.steps, context) if self._plan else None


class Run:
    """One pass over the requests. `map` may be called several times, and goes on where the last call stopped."""

    def __init__(
        self,
        view: View,
        requests: Requests,
        context: Context,
        *,
        joins_steps: bool = True,
        is_planned: bool = True,
        uses_threads: bool = False,
    ) -> None:
        """Without `joins_steps` each task has one step, which suits steps that take long to compute."""
        self.view, self._requests, self._context, self._joins_steps = view, requests, context, joins_steps
        self._is_planned, self._uses_threads = is_planned and view.is_sequential, uses_threads
        # How many steps have been handed out, and the bytes of a row in the latest task.
        self.done, self.row_size = 0, 0.0
        self.is_closed = False
        self._task_rows = _FIRST_TASK_ROWS
        self._start_plan()

    def _start_plan(self) -> None:
        self._owner, self.plan = os.getpid(), None
        if self._is_planned and not self.is_finished:
            self.plan = ReadPlan(self.view, self._requests, self.done, self._context, self._uses_threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.is_closed = True
        if self.plan:
            self.plan.close()

    @property
    def is_finished(self) -> bool:
        return self.done == self._requests.step_count

    def _tasks(self, goes_on: Callable[[], bool]) -> Iterator[Task]:
        first, (step_count, rows_per_step, *_) = self.done, self._requests
        while first < step_count and goes_on():
            if self.row_size:
                self._task_rows = int(min(4 * self._task_rows + 1, _TASK_ROWS, _TASK_SIZE / self.row_size))
            count = max(1, self._task_rows // rows_per_step) if self._joins_steps else 1
            yield Task(self, range(first, min(first + count, step_count)))
            first += count

    def map(
        self,
        stage: Callable[[Task], Iterable[Result]],
        threads: int,
        goes_on: Callable[[], bool] = lambda: True,
        *,
        caller_works: bool = False,
    ) -> Iterator[Result]:
        """The results of `stage` for all tasks, in order. No task is started once `goes_on` returns False."""

        def run_task(task: Task) -> tuple[Task, Iterable[Result]]:
            try:
                return task, stage(task)
            except BaleError:
                if len(task.steps) == 1:
                    raise
                # The steps before the faulty one still give their results.
                return task, chain.from_iterable(stage(Task(self, range(step, step + 1))) for step in task.steps)

        while True:
            tasks, in_flight = self._tasks(goes_on), threads + min(threads, _MAX_SPARE_TASKS)
            finished = ordered_map(
                run_task, tasks, threads, caller_works=caller_works, weigh=lambda _: 1, budget=in_flight
            )
            for task, results in finished:
                yield from results
                del results
                self.done = task.steps.stop
                if self.plan and self._owner != os.getpid():
                    self._start_plan()  # The threads that were filling the old plan do not exist in a forked child.
                    finished.close()
                    break
                if self.plan:
                    self.plan.release(self.done)
            else:
                return
