"""The public edge: columns into batches of arrays, `Ragged`s and lists, and batches into columns."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bale.aliases import MAX_DEPTH
from bale.columns.model import Arrays, Column, Lists, Numbers, Objects, Strings, Struct, Union
from bale.columns.ragged import Ragged, named_tuple_class, to_tensors
from bale.columns.shaping import with_empty_gaps
from bale.columns.sorting import typed
from bale.errors import LimitError
from bale.values.registered import BY_CLASS
from bale.values.tensors import is_tensor, tensor_to_array

# Records that each bring new keys would make a batch that grows with the square of their number.
_SPARE_CELLS = 1 << 24


def collate(records: Iterable[Any]) -> Any:
    """Turn records into a batch: their dicts, tuples and named tuples, with a column at each leaf.

    A column is an array with the batch as its first axis, a `Ragged` if lengths differ, or a list for text, bytes,
    media and values of mixed types. A field that a record lacks is None in its row.
    """
    rows = list(records)
    if not rows:
        raise ValueError("collate needs at least one record")
    return batch_of(Objects(rows))


def with_plain_dicts(column: Column) -> Column:
    """Mappings, such as a tokenizer's output, become dicts."""
    if type(column) is not Objects or not column.values or not isinstance(column.values[0], Mapping):
        return column
    kinds = set(map(type, column.values))
    if kinds == {dict} or not all(issubclass(kind, Mapping) and kind not in BY_CLASS for kind in kinds):
        return column
    return Objects(list(map(dict, column.values)))


def batch_of(column: Column, depth: int = 0) -> Any:
    # A wide table is mostly these.
    if type(column) is Numbers:
        return column.values
    if type(column) is Strings or (type(column) is Objects and column.are_final):
        return column.to_list()
    if type(column) is Arrays:
        return _stacked(column, depth)
    if depth > MAX_DEPTH:
        raise LimitError(f"the records nest more than {MAX_DEPTH} levels deep, or contain themselves")
    found = typed(with_plain_dicts(column))
    if type(found) is Struct and (found.fields or not (depth or found.is_tuple)):
        fields = _without_gaps(found) if found.gaps_are_empty else found.fields
        columns = [batch_of(field, depth + 1) for field in fields.values()]
        if found.named_tuple:
            return found.named_tuple._make(columns)
        return tuple(columns) if found.is_tuple else dict(zip(fields, columns, strict=True))
    stacked = _stacked(found, depth)
    return column.to_list() if stacked is None else stacked


def _stacked(column: Column, depth: int) -> Any:
    """The array, tensor or `Ragged` of a column of numbers, in lists to any depth. None for any other."""
    if type(column) is Numbers:
        return column.values
    if type(column) is Arrays:
        stacked = column.values if column.offsets is None else Ragged(column.values, column.offsets, column.shapes)
        return to_tensors(stacked) if column.is_tensor else stacked
    if type(column) is not Lists:
        return None
    if depth > MAX_DEPTH:
        raise LimitError(f"the records nest more than {MAX_DEPTH} levels deep, or contain themselves")
    is_nested = type(column.items) is Objects and any(
        isinstance(item, dict | tuple) for item in column.items.values[:1]
    )
    items = None if is_nested else _stacked(typed(column.items), depth + 1)
    if items is None:
        return None
    if column.offsets is not None or type(items) is Ragged:
        return Ragged(items, column.bounds())
    return items.reshape(column.count, column.length, *items.shape[1:])


def _without_gaps(struct: Struct) -> dict[Any, Column]:
    gappy = {name: field for name, field in struct.fields.items() if type(field) is Union}
    if not gappy:
        return struct.fields
    if len(gappy) * struct.count > _SPARE_CELLS:
        present = sum(len(rows) for field in gappy.values() for rows, _ in field.parts)
        if len(gappy) * struct.count > _SPARE_CELLS + 32 * present:
            raise LimitError("the records have too many different fields for one batch. Choose some with fields=")
    return struct.fields | {name: with_empty_gaps(field) for name, field in gappy.items()}


def column_of_batch(batch: Any) -> Column:
    """The reverse of `batch_of`, for a caller's batch. Raises `ValueError` if its columns differ in length."""
    counts = dict(_lengths(batch, ""))
    if not counts:
        raise ValueError("the batch has no columns")
    (first, count), *others = counts.items()
    for path, other in others:
        if other != count:
            raise ValueError(f"columns differ in length: {first} has {count} rows and {path} has {other}")
    return _column_of(batch, count)


def _lengths(column: Any, path: str) -> Iterator[tuple[str, int]]:
    if isinstance(column, Mapping | tuple):
        for name, inner in column.items() if isinstance(column, Mapping) else enumerate(column):
            yield from _lengths(inner, f"{path}/{name}" if path else str(name))
    elif isinstance(column, str | bytes) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0:
        raise TypeError(f"column {path} must be an array, a list or a Ragged, not {type(column).__name__}")
    else:
        yield path, len(column)


def _column_of(batch: Any, count: int) -> Column:
    if isinstance(batch, Mapping | tuple):
        named = batch.items() if isinstance(batch, Mapping) else enumerate(batch)
        fields = {name: _column_of(inner, count) for name, inner in named}
        return Struct(count, fields, isinstance(batch, tuple), named_tuple=named_tuple_class(batch))
    values, offsets, shapes = batch, None, None
    if isinstance(batch, Ragged):
        values, offsets = batch.values, np.ascontiguousarray(batch.offsets, np.int64)
        shapes = None if batch.shapes is None else np.asarray(batch.shapes)
        if isinstance(values, Ragged):
            return Lists(count, _column_of(values, len(values)), offsets)
    if is_tensor(values) and str(values.layout) == "torch.strided":
        return Arrays(tensor_to_array(values), offsets, shapes, is_tensor=True)
    if type(values) is not np.ndarray:
        return Objects(list(batch))
    if offsets is not None or values.ndim > 1:
        return Arrays(values, offsets, shapes)
    if values.dtype.kind in "UOT":
        return Objects(values.tolist())
    return Numbers(values, is_python=values.dtype in ("?", "i8", "f8"))
