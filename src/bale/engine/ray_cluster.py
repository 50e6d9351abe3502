"""Runs tasks on a Ray cluster."""

from collections.abc import Iterator
from typing import Any

from bale.engine.processes import Runner, Task, dump_task, load_result, run_task
from bale.runtime.extras import require


def on_ray(address: str | None) -> Runner:
    """Return a runner that uses Ray. Without an `address`, Ray finds a running cluster or starts a local one."""
    ray = require("ray", "ray", "Running on Ray")

    def run(tasks: list[Task]) -> Iterator[tuple[int, Any]]:
        if not ray.is_initialized():
            ray.init(address, logging_level="error", log_to_driver=False)
        # Ray retries a task whose worker died. Errors come back as results, so they are not retried.
        remote = ray.remote(max_retries=5, scheduling_strategy="SPREAD")(run_task)
        pending = {remote.remote(dump_task(task)): position for position, task in enumerate(tasks)}
        warned: set[Any] = set()
        try:
            while pending:
                [ready], _ = ray.wait(list(pending))
                yield pending.pop(ready), load_result(ray.get(ready), warned)
        except ray.exceptions.RayError as error:
            raise ChildProcessError(f"Ray could not finish a task: {error}") from error
        finally:
            for reference in pending:
                ray.cancel(reference, force=True)

    return run
