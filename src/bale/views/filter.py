"""`filter`: one scan that decides which records to keep."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bale.errors import add_context
from bale.values.tensors import is_tensor, tensor_to_array
from bale.views.fields import keep_fields, paths_of
from bale.views.select import Select
from bale.views.view import Context, View


def results_of(function: Callable[[Any], Any], records: Iterable[Any]) -> Iterator[Any]:
    """Like `map`, but an error names its record."""
    for row, record in enumerate(records):
        try:
            result = function(record)
        except Exception as error:
            add_context(error, f"record {row}")
            raise
        yield result


def _checked_mask(result: Any, size: int) -> Any:
    mask = tensor_to_array(result) if is_tensor(result) else np.asarray(result)
    if mask.dtype != bool or mask.shape != (size,):
        raise TypeError(
            f"A batched predicate must return {size} bools for this batch, not {mask.dtype} of {mask.shape}"
        )
    return mask


def filtered(
    view: View, context: Context, predicate: Callable[[Any], Any], fields: Sequence[str] | None, is_batched: bool
) -> View:
    if not callable(predicate):
        raise TypeError(f"filter needs a function, not {type(predicate).__name__}")
    scanned, kept = view if fields is None else keep_fields(view, paths_of(fields, "fields")), array("q")
    if is_batched:
        done = 0
        for batch, size in context.batches(scanned):
            try:
                mask = _checked_mask(predicate(batch), size)
            except Exception as error:
                add_context(error, f"records {done} to {done + size - 1}")
                raise
            kept.frombytes((np.flatnonzero(mask) + done).tobytes())
            done += size
    else:
        verdicts = results_of(lambda record: bool(predicate(record)), context.records(scanned))
        kept.extend(row for row, is_kept in enumerate(verdicts) if is_kept)
    return Select(view, np.array(kept, np.int64))
