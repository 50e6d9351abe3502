"""`bale.build`."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from bale.errors import BaleError, add_context
from bale.jobs.fingerprints import fingerprint
from bale.jobs.parts import Part, write_parts
from bale.jobs.workers import in_processes
from bale.runtime.cores import core_count
from bale.runtime.progress import Progress
from bale.storage.locating import place_of
from bale.writer.part import PartWriter
from bale.writer.target import target_of

# Parts do not depend on the number of workers, so neither does the output.
_MAX_PARTS = 256


def build(
    dest: str | os.PathLike[str],
    fn: Callable[[Any], Any],
    inputs: Iterable[Any],
    workers: int | None = None,
    resume: bool = False,
    *,
    overwrite: bool = False,
    progress: bool = False,
    storage_options: dict[str, Any] | None = None,
    **options: Any,
) -> int:
    """Write what `fn` makes of each input, in the order of `inputs`, and return the number of records.

    `fn` returns one record or None, or yields any number. It runs in `workers` processes, one for each core by default.
    To resume, it must give the same records again for an input; a change to its code is not noticed. `options` are
    those of `Writer`.
    """
    if workers is not None and workers < 1:
        raise ValueError("workers must be at least 1")
    place, items = place_of(dest, storage_options), list(inputs)
    target, step = target_of(place.name, **options), -(-len(items) // _MAX_PARTS) or 1
    parts = [
        Part(partial(_write_inputs, fn, items[start : start + step], start)) for start in range(0, len(items), step)
    ]
    job = {"inputs": fingerprint(items), "function": getattr(fn, "__qualname__", type(fn).__name__)}
    count = workers or core_count()
    with Progress("building", is_shown=progress) as bar:
        runner = in_processes(count) if parts[1:] else None
        return write_parts(place, target, parts, job, runner, bar, overwrite=overwrite, resume=resume)[0]


def _write_inputs(fn: Callable[[Any], Any], items: list[Any], first: int, writer: PartWriter, skipped: int) -> None:
    for number, item in enumerate(items, first):
        before, size = writer.count, writer.size
        try:
            result = fn(item)
            for record in result if isinstance(result, Iterator) else [] if result is None else [result]:
                if skipped:
                    skipped -= 1
                else:
                    writer.write(record)
        except Exception as error:
            if isinstance(error, BaleError) and error.path is None:
                error.record = None  # It would count within this part only.
            add_context(error, f"input {number} ({item!r:.200})")
            raise
        if writer.progress:
            writer.progress.advance(writer.count - before, writer.size - size)
