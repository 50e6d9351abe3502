"""`bale.build`, which makes a dataset by running a function on many inputs in parallel."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from bale.dataset.dataset import Dataset, view_of
from bale.engine.processes import in_processes
from bale.errors import BaleError, add_context
from bale.formats.base.writer import DECLARED_TYPES
from bale.io.resolve import resolve_path
from bale.io.urls import redact
from bale.ops.code_fingerprints import code_fingerprint
from bale.ops.fingerprints import fingerprint
from bale.ops.parts import CODE_KEY, Part, write_parts
from bale.runtime.cores import core_count
from bale.runtime.progress import Progress
from bale.views.declared_types import only_time_zones
from bale.writer.part import PartWriter
from bale.writer.target import target_of
from bale.writer.target_casts import TargetCasts

# The division into parts does not depend on the number of workers, so the output does not either.
_MAX_PARTS = 256


def build(
    dest: str | os.PathLike[str],
    fn: Callable[[Any], Any],
    inputs: Iterable[Any],
    workers: int | None = None,
    resume: bool = False,
    *,
    overwrite: bool = False,
    ignore_code_changes: bool = False,
    progress: bool = False,
    storage_options: dict[str, Any] | None = None,
    **options: Any,
) -> int:
    """Write the records that `fn` produces for each input, in the order of `inputs`, and return their number.

    `fn` returns one record or None, or yields any number of records. It runs in `workers` processes, one for each core
    by default. For `resume` to work, it must produce the same records again for the same input. Resuming is refused if
    its code has changed, unless `ignore_code_changes` is set. If `inputs` is a dataset, its class names and time zones
    carry over. `options` are those of `Writer`.
    """
    if workers is not None and workers < 1:
        raise ValueError("workers must be at least 1")
    path, items = resolve_path(dest, storage_options), list(inputs)
    target = target_of(path.name, **options)
    step = -(-len(items) // _MAX_PARTS) or 1
    inherited = _inherited_metadata(inputs) if isinstance(inputs, Dataset) else {}
    target = target.inheriting(inherited) if inherited else target
    casts = TargetCasts.for_types(inherited.get(DECLARED_TYPES), target.format)
    parts = [
        Part(partial(_write_inputs, fn, casts, items[start : start + step], start))
        for start in range(0, len(items), step)
    ]
    job = {"inputs": fingerprint(items), CODE_KEY: code_fingerprint(fn)}
    with Progress("building", is_shown=progress) as bar:
        runner = in_processes(workers or core_count()) if len(parts) > 1 else None
        flags = {"overwrite": overwrite, "resume": resume, "ignore_code_changes": ignore_code_changes}
        return write_parts(path, target, parts, job, runner, bar, **flags)[0]


def _inherited_metadata(dataset: Dataset) -> dict[str, Any]:
    """Return the dataset's class names and time zones. Other types are dropped, since `fn` may change them."""
    info = view_of(dataset).info
    time_zones = info.declared_types and only_time_zones(info.declared_types)
    kept = {"classes": info.metadata.get("classes"), DECLARED_TYPES: time_zones}
    return {key: value for key, value in kept.items() if value}


def _as_records(result: Any) -> Iterable[Any]:
    if isinstance(result, Iterator):
        return result
    return [] if result is None else [result]


def _write_inputs(
    fn: Callable[[Any], Any], casts: TargetCasts, items: list[Any], first: int, writer: PartWriter, skipped: int
) -> None:
    for number, item in enumerate(items, first):
        count, size = writer.count, writer.size
        try:
            for record in _as_records(fn(item)):
                if skipped:
                    skipped -= 1
                else:
                    writer.write(casts.record(record))
        except Exception as error:
            if isinstance(error, BaleError) and error.path is None:
                error.record = None  # The number counts only within this part, so it would mislead.
            add_context(error, f"input {number} ({redact(repr(item)):.200})")
            raise
        if writer.progress:
            writer.progress.advance(writer.count - count, writer.size - size)
