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
    """Write the records that `fn` produces for each input, in the order of `inputs`, and return their number.

    `inputs` is a dataset, anything that `as_dataset` takes, or any iterable. It is streamed. A dataset's class names
    and time zones carry over. `fn` returns one record or None, or yields any number of records. If `batched`, it gets
    `batch_size` inputs as columns, and returns or yields columns with any number of rows.

    `fn` runs in `workers` processes, one for each core by default, and is sent to each once. With `ray`, which is True
    or a cluster's address, it runs on all of that cluster's CPUs instead. The output is the same either way.

    For `resume` to work, `fn` must produce the same records again for the same input. Resuming is refused if its code
    has changed, unless `ignore_code_changes` is set. `progress` shows a bar. `options` are those of `Writer`.

        bale.build("lengths.bale", lambda batch: {"n": list(map(len, batch["text"]))}, corpus, batched=True)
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
        return write_parts(path, target, parts if is_divided else list(parts), description, runner, bar, **flags)[0]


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
