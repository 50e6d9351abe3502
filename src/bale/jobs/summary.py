"""What a dataset holds, from one pass over it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from bale.batch.ragged import Ragged
from bale.dataset.sequence import Dataset
from bale.errors import FormatError, SchemaError
from bale.progress import Progress
from bale.schema.survey import Survey


@dataclass
class Summary:
    records: int
    survey: Survey
    tallies: dict[str, Counter[Any]]
    # Why the fields are unknown, if they are.
    undecodable: FormatError | None


def summarize(dataset: Dataset, tallied: list[str], progress: Progress) -> Summary:
    """Count the records, survey their fields, and tally the values of the fields in `tallied`."""
    summary = Summary(0, Survey(is_typed=dataset._is_typed), {path: Counter() for path in tallied}, None)

    for block in dataset._tracked_blocks(progress, "reading"):
        summary.records += len(block)
        if summary.undecodable or not len(block):
            continue
        try:
            batch = dataset._pipeline.batch([block])
        except FormatError as error:
            if tallied:
                raise
            summary.undecodable = error
            continue
        summary.survey.add([(batch, len(block))])
        for path, tally in summary.tallies.items():
            _tally(_column_at(batch, path), tally, path)
    names = ["/".join(map(str, path)) for path in summary.survey.fields]
    for path in tallied:
        if summary.records and not summary.tallies[path] and path not in names:
            raise SchemaError(f"no record has this field. The fields are {', '.join(names[:50])}", field=path)
    return summary


def _column_at(column: Any, path: str) -> Any:
    if isinstance(column, list):
        return [_column_at(row, path) for row in column]
    for name, inner in (
        column.items() if isinstance(column, dict) else enumerate(column if isinstance(column, tuple) else ())
    ):
        if str(name) == path:
            return inner
        if path.startswith(f"{name}/"):
            return _column_at(inner, path[len(f"{name}/") :])
    return None


def _tally(value: Any, tally: Counter[Any], path: str) -> None:
    if isinstance(value, Ragged):
        _tally(value.values, tally, path)
    elif isinstance(value, np.ndarray):
        items, counts = np.unique(value, return_counts=True)
        # Through its text, a float32 0.1 stays 0.1. NaN is named, since no NaN equals another.
        keys = [float(str(item)) for item in items] if value.dtype == np.float32 else items.tolist()
        tally.update({key if key == key else "NaN": count for key, count in zip(keys, counts.tolist(), strict=True)})
    elif isinstance(value, list | tuple | set):
        for item in value:
            _tally(item, tally, path)
    elif isinstance(value, str | bytes | int | float | np.generic):
        tally[value if value == value else "NaN"] += 1
    elif value is not None:
        raise SchemaError(f"only numbers and text can be counted, not a {type(value).__name__}", field=path)
