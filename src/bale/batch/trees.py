"""Walks over nested records and batches."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from bale.batch.ragged import Ragged
from bale.errors import SchemaError
from bale.values.tensors import array_to_tensor


def to_tensors(value: Any) -> Any:
    """`value` with torch tensors in place of its arrays."""
    kind = type(value)
    if kind is np.ndarray:
        return array_to_tensor(value)
    if kind is dict:
        return {name: to_tensors(item) for name, item in value.items()}
    if kind is list or kind is tuple:
        return kind([item if type(item) in (str, bytes) else to_tensors(item) for item in value])
    if kind is Ragged:
        return Ragged(to_tensors(value.values), to_tensors(value.offsets), to_tensors(value.shapes))
    return value


def select(record: Any, paths: Sequence[str]) -> Any:
    """The parts of `record` that `paths` name, as `"a"` or `"a/b"`."""
    if not isinstance(record, dict):
        raise SchemaError(f"fields= needs records that are dicts, but this is a {type(record).__name__}")
    chosen = {}
    for key, value in record.items():
        name = str(key)
        if any(name == path or name.startswith(f"{path}/") for path in paths):
            chosen[key] = value
        elif isinstance(value, dict):
            inner = [path[len(name) + 1 :] for path in paths if path.startswith(f"{name}/")]
            if inner:
                chosen[key] = select(value, inner)
    return chosen


def row_count(batch: Any) -> int:
    """How many records `batch` holds. Raises `ValueError` if its columns disagree."""
    counts = dict(_lengths(batch, ""))
    if not counts:
        raise ValueError("the batch has no columns")
    (first, count), *others = counts.items()
    for path, other in others:
        if other != count:
            raise ValueError(f"columns differ in length: {first} has {count} rows and {path} has {other}")
    return count


def _lengths(column: Any, path: str) -> Iterator[tuple[str, int]]:
    if isinstance(column, Mapping | tuple):
        for name, inner in column.items() if isinstance(column, Mapping) else enumerate(column):
            yield from _lengths(inner, f"{path}/{name}" if path else str(name))
    elif isinstance(column, str | bytes) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0:
        raise TypeError(f"column {path} must be an array, a list or a Ragged, not {type(column).__name__}")
    else:
        yield path, len(column)


def rows_of(batch: Any, count: int) -> list[Any]:
    """The records of a batch: the reverse of `collate`. Single bools, int64s and doubles become Python's."""
    if isinstance(batch, Mapping):
        columns = [rows_of(column, count) for column in batch.values()]
        return list(map(dict, map(zip, repeat(list(batch)), zip(*columns, strict=True)))) or [{} for _ in range(count)]
    if isinstance(batch, tuple):
        return list(zip(*(rows_of(column, count) for column in batch), strict=True)) or [()] * count
    if type(batch) is np.ndarray and batch.ndim == 1 and (batch.dtype.kind in "bUOT" or batch.dtype in ("i8", "f8")):
        return batch.tolist()  # type: ignore[no-any-return]
    return [list(row) for row in batch] if isinstance(getattr(batch, "values", None), Ragged) else list(batch)
