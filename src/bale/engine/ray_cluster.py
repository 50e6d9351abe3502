"""Runs tasks on a Ray cluster."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from bale.engine.processes import Runner, Task, dump_task, install_setup, load_result, run_task
from bale.engine.shared_memory import Pickled
from bale.runtime.extras import require

# Tasks beyond those that can run keep the workers busy, and make an autoscaler add nodes.
_TASKS_PER_CPU = 2

# In a worker, the name of the run whose setup is installed. Ray uses a worker for many tasks, and for later runs.
_installed: list[str] = []


def _run_with_setup(task: Pickled, run_name: str, setup: list[Any]) -> Pickled:
    """`setup` holds the reference to the pickled setup, if there is one. Ray would fetch a bare one for each task."""
    if setup and _installed != [run_name]:
        import ray

        install_setup(lambda: ray.get(setup[0]))
        _installed[:] = [run_name]
    return run_task(task)


def on_ray(address: str | None, setup: Task | None = None) -> Runner:
    """Return a runner that uses Ray. Without an `address`, Ray finds a running cluster or starts a local one.

    Each worker receives `setup` once. Tasks get its result from `setup_result`.
    """
    ray = require("ray", "ray", "Running on Ray")

    def run(tasks: Iterable[Task]) -> Iterator[tuple[int, Any]]:
        if not ray.is_initialized():
            ray.init(address, logging_level="error", log_to_driver=False)
        # Ray retries a task whose worker died. Errors come back as results, so they are not retried.
        remote = ray.remote(max_retries=5, scheduling_strategy="SPREAD")(_run_with_setup)
        shared = os.urandom(8).hex(), [ray.put(dump_task(setup))] if setup else []
        waiting, pending, warned = enumerate(tasks), dict[Any, int](), set[Any]()
        try:
            while True:
                limit = _TASKS_PER_CPU * max(int(ray.cluster_resources().get("CPU", 0)), 1)
                for position, task in islice(waiting, max(limit - len(pending), 0)):
                    pending[remote.remote(dump_task(task), *shared)] = position
                if not pending:
                    return
                [ready], _ = ray.wait(list(pending))
                yield pending.pop(ready), load_result(ray.get(ready), warned)
        except ray.exceptions.RayError as error:
            raise ChildProcessError(f"Ray could not finish a task: {error}") from error
        finally:
            for reference in pending:
                ray.cancel(reference, force=True)

    return run
