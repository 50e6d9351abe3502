"""Records into a batch. Values of different types are never coerced to one: such a column is a list."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import MAX_DEPTH
from bale.batch.ragged import Ragged, offsets_of, ragged_of
from bale.batch.trees import to_tensors
from bale.errors import LimitError
from bale.values.tensors import is_tensor, tensor_to_array

# Each gives None if a number does not fit.
_NUMBER_COLUMNS: dict[type, Callable[[list[Any]], Any]] = {
    bool: np.array,
    int: _core.array_of_ints,
    float: _core.array_of_floats,
}

ColumnMakers = Mapping[str, Callable[[list[Any]], Any]]


def collate(records: Iterable[Any]) -> Any:
    """Turn records into a batch: their dicts and tuples, with a column at each leaf.

    A column is an array with the batch as its first axis, a `Ragged` if lengths differ, or a list for text, bytes,
    media and values of mixed types. A field that a record lacks is None in its row.
    """
    rows = list(records)
    if not rows:
        raise ValueError("collate needs at least one record")
    return column_of(rows)


def column_of(rows: list[Any], makers: ColumnMakers | None = None, path: str = "", depth: int = 0) -> Any:
    """`makers` builds the columns at the paths that it names."""
    if makers and path in makers:
        return makers[path](rows)
    if depth > MAX_DEPTH:
        raise LimitError(f"the records nest more than {MAX_DEPTH} levels deep, or contain themselves")
    first, types = rows[0], set(map(type, rows))
    prefix = f"{path}/" if depth else ""
    if all(issubclass(kind, dict) for kind in types) and (depth == 0 or any(rows)):
        return {n: column_of(cells, makers, f"{prefix}{n}", depth + 1) for n, cells in _by_name(rows, types).items()}
    if len(types) > 1:
        return rows
    if isinstance(first, tuple) and first and len(set(map(len, rows))) == 1:
        parts = enumerate(zip(*rows, strict=True))
        return tuple(column_of(list(part), makers, f"{prefix}{index}", depth + 1) for index, part in parts)
    if type(first) is list:
        return _column_of_lists(rows, depth)
    if is_tensor(first) and all(str(row.layout) == "torch.strided" for row in rows):
        return to_tensors(_column_of_arrays([tensor_to_array(row) for row in rows]))
    if type(first) is np.ndarray:
        return _column_of_arrays(rows)
    if isinstance(first, np.generic) and not isinstance(first, np.flexible):
        return np.array(rows) if all(row.dtype == first.dtype for row in rows) else rows
    numbers = _NUMBER_COLUMNS[type(first)](rows) if type(first) in _NUMBER_COLUMNS else None
    return rows if numbers is None else numbers


def _by_name(rows: list[dict[Any, Any]], types: set[type]) -> dict[Any, list[Any]]:
    if types == {dict} and len(set(map(len, rows))) == 1:
        with contextlib.suppress(KeyError):
            return {name: list(map(itemgetter(name), rows)) for name in rows[0]}
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}


def inner_column(rows: list[Any]) -> Any:
    """The column of one field's values."""
    return column_of(rows, depth=1)


def _column_of_arrays(rows: list[Any]) -> Any:
    first = rows[0]
    if any(row.dtype != first.dtype or row.ndim != first.ndim for row in rows):
        return rows
    return np.array(rows, first.dtype) if all(row.shape == first.shape for row in rows) else ragged_of(rows)


def _column_of_lists(rows: list[list[Any]], depth: int) -> Any:
    items = list(chain.from_iterable(rows))
    joined = column_of(items, depth=depth + 1) if items and not isinstance(items[0], dict | tuple) else None
    if not (isinstance(joined, np.ndarray | Ragged) or is_tensor(joined)):
        return rows
    lengths = [len(row) for row in rows]
    if isinstance(joined, Ragged) or len(set(lengths)) > 1:
        return Ragged(joined, offsets_of(lengths))
    return joined.reshape(len(rows), lengths[0], *joined.shape[1:])  # type: ignore[union-attr]
