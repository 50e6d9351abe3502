"""Conversion between columns and the batches that users see.

A batch has the same dicts and tuples as its records, with an array, a `Ragged` or a list at each leaf.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bale.columns.model import Arrays, Column, Lists, Numbers, Objects, Strings, Struct, Union
from bale.columns.ragged import Ragged, named_tuple_class, to_tensors
from bale.columns.shapes import fill_gaps_with_empty
from bale.columns.typed_columns import to_typed_column
from bale.errors import LimitError
from bale.limits import MAX_DEPTH
from bale.values.custom_types import BY_CLASS
from bale.values.tensors import is_tensor, tensor_to_array

# If every record has its own keys, a batch grows with the square of the number of records. So a batch may fill in only
# this many gaps, plus a number for each value that is present.
_MAX_GAPS = 1 << 24
_GAPS_PER_VALUE = 32


def collate(records: Iterable[Any]) -> Any:
    """Combine records into a batch that has the same dicts, tuples and named tuples, with a column at each leaf.

    A column is an array whose first axis is the batch, a `Ragged` if the lengths differ, or a list for text, bytes,
    media and values of mixed types. If a record lacks a field, its row in that column is None.

    Args:
        records: One or more records.

    Examples:
        >>> bale.collate([{"text": "good", "label": 1}, {"text": "bad", "label": 0}])
        {'text': ['good', 'bad'], 'label': array([1, 0])}
    """
    rows = list(records)
    if not rows:
        raise ValueError("collate needs at least one record")
    return column_to_batch(Objects(rows))


def mappings_to_dicts(column: Column) -> Column:
    """Convert rows that are other mappings, such as a tokenizer's output, to dicts. Registered types are kept."""
    if type(column) is not Objects or not column.values or not isinstance(column.values[0], Mapping):
        return column
    classes = set(map(type, column.values))
    if classes == {dict} or not all(issubclass(cls, Mapping) and cls not in BY_CLASS for cls in classes):
        return column
    return Objects(list(map(dict, column.values)))


def column_to_batch(column: Column, depth: int = 0) -> Any:
    """Convert a column to a batch, as `collate` describes. Arrays in the batch may share the column's memory."""
    # The leaf types come first, because a wide table consists mostly of them.
    if type(column) is Numbers:
        return column.values
    if type(column) is Strings or (type(column) is Objects and column.is_final):
        return column.to_list()
    if type(column) is Arrays:
        return _stack(column, depth)
    if depth > MAX_DEPTH:
        raise LimitError(f"the records nest more than {MAX_DEPTH} levels deep, or contain themselves")
    typed_column = to_typed_column(mappings_to_dicts(column))
    # Empty records give an empty dict. Any other struct without fields becomes a list, which keeps the number of rows.
    if type(typed_column) is Struct and (typed_column.fields or (depth == 0 and not typed_column.is_tuple)):
        struct = typed_column
        fields = _fill_gaps(struct) if struct.gaps_are_empty else struct.fields
        columns = [column_to_batch(field, depth + 1) for field in fields.values()]
        if struct.named_tuple:
            return struct.named_tuple._make(columns)
        return tuple(columns) if struct.is_tuple else dict(zip(fields, columns, strict=True))
    stacked = _stack(typed_column, depth)
    return column.to_list() if stacked is None else stacked


def _stack(column: Column, depth: int) -> Any:
    """Convert numbers, arrays or nested lists of them to an array, a tensor or a `Ragged`. Otherwise return None."""
    if type(column) is Numbers:
        return column.values
    if type(column) is Arrays:
        stacked = column.values if column.offsets is None else Ragged(column.values, column.offsets, column.shapes)
        return to_tensors(stacked) if column.is_tensor else stacked
    if type(column) is not Lists:
        return None
    if depth > MAX_DEPTH:
        raise LimitError(f"the records nest more than {MAX_DEPTH} levels deep, or contain themselves")
    if type(column.items) is Objects and column.items.values and isinstance(column.items.values[0], dict | tuple):
        return None
    items = _stack(to_typed_column(column.items), depth + 1)
    if items is None:
        return None
    if column.offsets is not None or type(items) is Ragged:
        return Ragged(items, column.bounds())
    return items.reshape(column.count, column.length, *items.shape[1:])


def _fill_gaps(struct: Struct) -> dict[Any, Column]:
    """Return the struct's fields, with an empty list or array in each gap."""
    sparse_fields = {name: field for name, field in struct.fields.items() if type(field) is Union}
    if not sparse_fields:
        return struct.fields
    cells = len(sparse_fields) * struct.count
    if cells > _MAX_GAPS:
        present = sum(len(rows) for field in sparse_fields.values() for rows, _ in field.parts)
        if cells > _MAX_GAPS + _GAPS_PER_VALUE * present:
            raise LimitError("the records have too many different fields for one batch. Choose some with fields=")
    return struct.fields | {name: fill_gaps_with_empty(field) for name, field in sparse_fields.items()}


def batch_to_column(batch: Any) -> Column:
    """Convert a user's batch to a column. Raises `ValueError` if the batch's columns differ in length."""
    counts = dict(_leaf_lengths(batch, ""))
    if not counts:
        raise ValueError("The batch has no columns")
    (first_path, count), *others = counts.items()
    for path, other_count in others:
        if other_count != count:
            raise ValueError(f"Columns differ in length: {first_path} has {count} rows and {path} has {other_count}")
    return _to_column(batch, count)


def _leaf_lengths(column: Any, path: str) -> Iterator[tuple[str, int]]:
    """Yield the path and the length of each leaf of a batch."""
    if isinstance(column, Mapping | tuple):
        children = column.items() if isinstance(column, Mapping) else enumerate(column)
        for name, child in children:
            yield from _leaf_lengths(child, f"{path}/{name}" if path else str(name))
    elif isinstance(column, str | bytes) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0:
        raise TypeError(f"Column {path} must be an array, a list or a Ragged, not {type(column).__name__}")
    else:
        yield path, len(column)


def _to_column(batch: Any, count: int) -> Column:
    if isinstance(batch, Mapping | tuple):
        children = batch.items() if isinstance(batch, Mapping) else enumerate(batch)
        fields = {name: _to_column(child, count) for name, child in children}
        return Struct(count, fields, isinstance(batch, tuple), named_tuple=named_tuple_class(batch))
    values, offsets, shapes = batch, None, None
    if isinstance(batch, Ragged):
        values, offsets = batch.values, np.ascontiguousarray(batch.offsets, np.int64)
        shapes = None if batch.shapes is None else np.asarray(batch.shapes)
        if isinstance(values, Ragged):
            return Lists(count, _to_column(values, len(values)), offsets)
    if is_tensor(values) and str(values.layout) == "torch.strided":
        return Arrays(tensor_to_array(values), offsets, shapes, is_tensor=True)
    if type(values) is not np.ndarray:
        return Objects(list(batch))
    if offsets is not None or values.ndim > 1:
        return Arrays(values, offsets, shapes)
    if values.dtype.kind in "UOT":
        return Objects(values.tolist())
    return Numbers(values, is_python=values.dtype in ("?", "i8", "f8"))
