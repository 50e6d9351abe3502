"""Runs the user's function on one chunk, and writes what it returns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bale.columns.take import take_rows
from bale.errors import BaleError, add_context
from bale.io.urls import redact
from bale.ops.build.chunks import Chunk
from bale.views.fields import unseen_fields
from bale.views.view import View
from bale.writer.part import PartWriter
from bale.writer.target_casts import TargetCasts
from bale.writer.writer import column_to_write


@dataclass(frozen=True)
class Job:
    """What all parts of a build share. Each worker receives it once."""

    function: Callable[[Any], Any]
    batch_size: int | None
    casts: TargetCasts
    view: View | None

    def itself(self) -> "Job":
        return self

    def results(self, argument: Any) -> Iterable[Any]:
        result = self.function(argument)
        if isinstance(result, Iterator):
            return result
        return [] if result is None else [result]


def write_chunk(get_job: Callable[[], Job], chunk: Chunk, writer: PartWriter, skipped: int) -> Any:
    """Write the chunk's results, except for the first `skipped` records. Return the named fields that no input had."""
    job, number = get_job(), chunk.first
    noun = "input" if job.view is None else "record"
    for argument, length in chunk.arguments(job.view, job.batch_size):
        count, size, is_in_function = writer.count, writer.size, True
        try:
            # The function may change the batch's dicts, and a failure is looked for in the batch as it was.
            for result in job.results(argument if job.batch_size is None else _sliced(argument, None)):
                is_in_function = False
                skipped = (_write_record if job.batch_size is None else _write_batch)(job, result, writer, skipped)
                is_in_function = True
        except Exception as error:
            if isinstance(error, BaleError) and error.path is None:
                error.record = None  # The number counts only within this part, so it would mislead.
            if job.batch_size is None:
                place = f"{noun} {number}{chunk.origin} ({redact(repr(argument)):.200})"
            else:
                place = f"{noun}s {number} to {number + length - 1}{chunk.origin}"
                if is_in_function and (row := _failing_row(job, argument, length, error)) is not None:
                    place = f"{noun} {number + row}, in the batch of {place}"
            add_context(error, place)
            raise
        number += length
        if writer.progress:
            writer.progress.advance(writer.count - count, writer.size - size)
    return None if job.view is None else unseen_fields(job.view)


def _write_record(job: Job, record: Any, writer: PartWriter, skipped: int) -> int:
    if not skipped:
        writer.write(job.casts.record(record))
    return max(skipped - 1, 0)


def _write_batch(job: Job, batch: Any, writer: PartWriter, skipped: int) -> int:
    column = column_to_write(batch, writer.target.format)
    if column is None:
        return skipped
    if skipped < len(column):
        writer.write_column(job.casts(take_rows(column, np.arange(skipped, len(column))) if skipped else column))
    return max(skipped - len(column), 0)


def _sliced(batch: Any, rows: slice | None) -> Any:
    """Return some rows of a batch, or all, in new dicts."""
    if isinstance(batch, dict):
        return {name: _sliced(column, rows) for name, column in batch.items()}
    if isinstance(batch, tuple):
        return getattr(batch, "_make", tuple)(_sliced(column, rows) for column in batch)
    return batch if rows is None else batch[rows]


def _failing_row(job: Job, batch: Any, length: int, error: Exception) -> int | None:
    """Halve a batch to find a row that causes the same error alone. Return None if there seems to be none."""

    def fails(start: int, stop: int) -> bool:
        try:
            for _ in job.results(_sliced(batch, slice(start, stop))):
                pass
        except Exception as other:
            return type(other) is type(error) and str(other) == str(error)
        return False

    start, stop = 0, length
    while stop - start > 1:
        middle = (start + stop) // 2
        if fails(start, middle):
            stop = middle
        elif fails(middle, stop):
            start = middle
        else:
            return None
    return start
