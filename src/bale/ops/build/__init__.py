"""`bale.build`, which makes a dataset by running a function on many inputs in parallel.

`plan` divides the inputs into chunks, and `worker` runs the function on one. Each chunk becomes a part of the write.
"""

import operator
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from bale.dataset.as_dataset import as_dataset, is_columnar
from bale.dataset.dataset import Dataset, view_of
from bale.engine.processes import Runner, in_processes, setup_result
from bale.engine.ray_cluster import on_ray
from bale.formats.base.writer import DECLARED_TYPES
from bale.io.resolve import resolve_path
from bale.ops.build.identity import functions_in
from bale.ops.build.plan import Planned, plan_items, plan_view
from bale.ops.build.worker import Job, write_chunk
from bale.ops.code_fingerprints import code_fingerprint
from bale.ops.parts import CODE_KEY, Part, write_parts
from bale.runtime.cores import core_count
from bale.runtime.progress import Progress
from bale.views.declared_types import only_time_zones
from bale.views.fields import unseen_fields, warn_of_fields_missing_from_all
from bale.views.view import View
from bale.writer.target import target_of
from bale.writer.target_casts import TargetCasts


def build(
    dest: str | os.PathLike[str],
    fn: Callable[[Any], Any],
    inputs: Any,
    workers: int | None = None,
    resume: bool = False,
    *,
    batched: bool = False,
    batch_size: int = 1000,
    ray: bool | str | None = None,
    overwrite: bool = False,
    ignore_code_changes: bool = False,
    progress: bool = False,
    storage_options: dict[str, Any] | None = None,
    **options: Any,
) -> int:
    """Run a function on many inputs in parallel, and write the records that it produces in the order of the inputs.

    The output is the same for any number of workers, and on Ray.

    Args:
        dest: A path or URL, whose suffixes give the format and the compression.
        fn: Takes one input. It returns one record or None, or yields any number of records. It is sent to each worker
            once, and may be a lambda.
        inputs: A dataset, anything that `as_dataset` accepts, or any iterable. The inputs are streamed. A dataset's
            class names and time zones carry over.
        workers: The number of processes that run `fn`. The default is one for each core.
        resume: Continue an interrupted build. `fn` must produce the same records again for the same input.
        batched: Call `fn` with batches of inputs as columns. It returns or yields columns with any number of rows.
        batch_size: The number of inputs in a batch.
        ray: True, or the address of a Ray cluster, to run `fn` on all CPUs of that cluster.
        overwrite: Replace an existing dataset once the new one is complete.
        ignore_code_changes: Resume even if the code of `fn` has changed. By default, that is refused.
        progress: Show a progress bar.
        storage_options: Settings for remote storage, such as credentials or an endpoint.
        **options: The options of `Writer`.

    Returns:
        The number of records written.

    Examples:
        >>> def lengths(batch):
        ...     return {"length": [len(text) for text in batch["text"]]}
        >>> bale.build("lengths.bale", lengths, bale.open("train.bale"), batched=True)
        100
    """
    if not callable(fn):
        raise TypeError(f"build needs a function, not {type(fn).__name__}")
    if workers is not None and workers < 1:
        raise ValueError("workers must be at least 1")
    if operator.index(batch_size) < 1:
        raise ValueError(f"A batch needs at least one record, but batch_size is {batch_size}")
    if not isinstance(ray, bool | str | None):
        raise TypeError(f"ray must be True or the address of a cluster, not {type(ray).__name__}")
    path, size = resolve_path(dest, storage_options), operator.index(batch_size) if batched else None
    target, view = target_of(path.name, **options), _view_of_inputs(inputs, batched)
    inherited = {} if view is None else _inherited_metadata(view)
    target = target.inheriting(inherited) if inherited else target
    plan = plan_items(inputs, size) if view is None else plan_view(view, size)
    code = code_fingerprint(fn if view is None else (fn, *functions_in(view)))
    description = {**plan.description, "batch_size": size, CODE_KEY: code}

    job = Job(fn, size, TargetCasts.for_types(inherited.get(DECLARED_TYPES), target.format), plan.view)
    first_two = list(islice(plan.chunks, 2))
    is_divided = len(first_two) > 1
    runner: Runner | None
    if ray:
        runner = on_ray(None if ray is True else ray, job.itself)
    else:
        runner = in_processes(workers or core_count(), job.itself) if is_divided else None
    done = 0

    def advance(share: int) -> None:
        nonlocal done
        done += share

    def part_of(planned: Planned) -> Part:
        write = partial(write_chunk, setup_result if runner else job.itself, planned.chunk)
        return Part(write, size=planned.size, digest=planned.digest, on_done=partial(advance, planned.share))

    parts: Iterator[Part] = map(part_of, chain(iter(first_two), plan.chunks))
    del first_two  # The chunks may hold their inputs.
    with Progress(is_shown=progress) as bar:
        bar.restart("building", total_size=plan.total, position=lambda: done)
        flags = {"overwrite": overwrite, "resume": resume, "ignore_code_changes": ignore_code_changes}
        count, unseen = write_parts(
            path, target, parts if is_divided else list(parts), description, runner, bar, **flags
        )
    # Workers report what they missed. If this process decoded the inputs for them, it knows itself.
    warn_of_fields_missing_from_all([unseen_fields(view)] if view is not None and not any(unseen) else unseen)
    return count


def _view_of_inputs(inputs: Any, batched: bool) -> View | None:
    """Return None for a plain iterable, whose items may be any objects."""
    is_array = hasattr(inputs, "shape") and hasattr(inputs, "dtype")
    if not (isinstance(inputs, Dataset) or is_columnar(inputs) or (batched and is_array)):
        return None
    view = view_of(as_dataset(inputs))
    view.check_open(seeks=False)
    return view


def _inherited_metadata(view: View) -> dict[str, Any]:
    """Return the dataset's class names and time zones. Other types are dropped, since `fn` may change them."""
    info = view.info
    time_zones = info.declared_types and only_time_zones(info.declared_types)
    kept = {"classes": info.metadata.get("classes"), DECLARED_TYPES: time_zones}
    return {key: value for key, value in kept.items() if value}
