"""Counts the records of a dataset and finds its fields in one pass, for `bale info`."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from bale.columns.batches import column_to_batch
from bale.columns.paths import find_at_path
from bale.columns.ragged import Ragged
from bale.columns.typed_columns import to_typed_column, typed_parts
from bale.engine.tracking import tracked_blocks
from bale.errors import FormatError, SchemaError
from bale.formats.base.block import decode
from bale.runtime.progress import Progress
from bale.schema.inference import SchemaInference
from bale.views.view import View


@dataclass
class Summary:
    records: int
    inference: SchemaInference
    # For each requested field, how often each value occurs.
    tallies: dict[str, Counter[Any]]
    # The error that prevented decoding the records, if any. The fields are unknown then.
    undecodable: FormatError | None


def summarize(view: View, tallied: list[str], progress: Progress) -> Summary:
    """Count the records, infer their fields, and tally the values of the fields in `tallied`."""
    summary = Summary(0, SchemaInference(is_typed=view.info.is_typed), {path: Counter() for path in tallied}, None)

    for block in tracked_blocks(view, progress, "reading"):
        summary.records += len(block)
        if summary.undecodable or not len(block):
            continue
        try:
            records = decode(block, to_typed_column)
        except FormatError as error:
            if tallied:
                raise
            summary.undecodable = error
            continue
        summary.inference.add(records)
        for path, tally in summary.tallies.items():
            for column in find_at_path(records, path, through_lists=True):
                for _, part in typed_parts(column):
                    _tally(column_to_batch(part, depth=1), tally, path)
    names = ["/".join(map(str, path)) for path in summary.inference.fields]
    for path in tallied:
        if summary.records and not summary.tallies[path] and path not in names:
            raise SchemaError(f"no record has this field. The fields are {', '.join(names[:50])}", field=path)
    return summary


def _tally(value: Any, tally: Counter[Any], path: str) -> None:
    if isinstance(value, Ragged):
        _tally(value.values, tally, path)
    elif isinstance(value, np.ndarray):
        items, counts = np.unique(value, return_counts=True)
        # Converting through text keeps a float32 0.1 as 0.1. NaN is counted as "NaN", since it never equals itself.
        keys = [float(str(item)) for item in items] if value.dtype == np.float32 else items.tolist()
        tally.update({key if key == key else "NaN": count for key, count in zip(keys, counts.tolist(), strict=True)})
    elif isinstance(value, list | tuple | set):
        for item in value:
            _tally(item, tally, path)
    elif isinstance(value, str | bytes | int | float | np.generic):
        tally[value if value == value else "NaN"] += 1
    elif value is not None:
        raise SchemaError(f"only numbers and text can be counted, not a {type(value).__name__}", field=path)
