"""Concatenation of columns.

The inputs may have different types and gaps. Their parts are grouped by type, each group is concatenated, and the
result is a `Union` unless one group covers every row.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Objects, Strings, Struct, Union
from bale.columns.ragged import lengths_to_offsets
from bale.columns.shapes import with_offsets, with_shapes
from bale.columns.take import take_rows
from bale.columns.typed_columns import typed_parts
from bale.limits import MAX_DEPTH


def concat_columns(columns: Sequence[Column], depth: int = 0) -> Column:
    """Return a column with the rows of all `columns`, in order. A single column is returned without copying."""
    if len(columns) == 1:
        return columns[0]
    if depth > MAX_DEPTH or all(type(column) is Objects for column in columns):
        return _concat_as_objects(columns)
    starts = list(accumulate(map(len, columns), initial=0))
    return _merge(starts[-1], list(zip(starts, columns, strict=False)), depth)


def _concat_as_objects(columns: Sequence[Column]) -> Objects:
    return Objects(list(chain.from_iterable(column.to_list() for column in columns)))


def _type_key(part: Column) -> Hashable:
    """Return a key that is equal for exactly those parts that `_concat_same_type` can concatenate."""
    match part:
        case Numbers(values, is_python):
            return Numbers, values.dtype, is_python
        case Arrays(values, offsets, shapes, is_tensor):
            if shapes is not None:
                rank = shapes.shape[1]
            elif offsets is not None:
                rank = values.ndim
            else:
                rank = values.ndim - 1
            return Arrays, values.dtype, rank, is_tensor
        case Strings(_, cls):
            return Strings, cls
        case Struct(fields=fields, is_tuple=True):
            return part.named_tuple or tuple, len(fields)
    return type(part)


def _stacks_with(first: Arrays, other: Column) -> bool:
    """Return whether `other` is stacked arrays with the same dtype and row shape as `first`."""
    if type(other) is not Arrays or other.offsets is not None or other.is_tensor != first.is_tensor:
        return False
    return other.values.dtype == first.values.dtype and other.values.shape[1:] == first.values.shape[1:]


def _merge(count: int, placed: list[tuple[int, Column]], depth: int) -> Column:
    """Build a column of `count` rows from `(first row, column)` pairs. Rows that no column covers become gaps."""
    first = placed[0][1]
    # Arrays of one shape are the common case. For small batches, the general path below would dominate the time.
    if type(first) is Arrays and all(_stacks_with(first, column) for _, column in placed):
        values = np.concatenate([column.values for _, column in placed], dtype=first.values.dtype)  # type: ignore[attr-defined]
        if len(values) == count:
            return Arrays(values, is_tensor=first.is_tensor)
    groups: dict[Hashable, list[tuple[int, Int64s | None, Column]]] = {}
    for start, column in placed:
        for rows, part in typed_parts(column):
            if len(part):
                groups.setdefault(_type_key(part), []).append((start, rows, part))
    parts = []
    for group in groups.values():
        joined = _concat_same_type([part for _, _, part in group], depth)
        if len(joined) == count and all(rows is None for _, rows, _ in group):
            return joined
        group_rows = np.concatenate(
            [start + (np.arange(len(part)) if rows is None else rows) for start, rows, part in group]
        )
        # Two parts of one input can have the same type and interleaved rows, but a `Union` needs ascending rows.
        if (group_rows[1:] < group_rows[:-1]).any():
            joined = take_rows(joined, group_rows.argsort(), keep_form=True)
            group_rows = np.sort(group_rows)
        if len(group_rows) == count:
            return joined
        parts.append((group_rows, joined))
    return Union(count, parts) if count else Nones(0)


def _concat_offsets(all_offsets: Sequence[Any]) -> Int64s:
    return lengths_to_offsets(np.concatenate([np.diff(offsets) for offsets in all_offsets]))


def _concat_same_type(parts: list[Any], depth: int) -> Column:
    first, count = parts[0], sum(map(len, parts))
    match first:
        case _ if len(parts) == 1:
            return first  # type: ignore[no-any-return]
        case Nones():
            return Nones(count)
        case Numbers():
            return replace(first, values=np.concatenate([part.values for part in parts], dtype=first.values.dtype))
        case Strings():
            return Strings(_core.Spans.concatenated([part.spans for part in parts]), first.cls)
        case Arrays():
            return _concat_arrays(parts)
        case Lists():
            is_fixed = first.offsets is None and all(part.length == first.length for part in parts)
            offsets = None if is_fixed else _concat_offsets([part.bounds() for part in parts])
            return Lists(count, concat_columns([part.items for part in parts], depth + 1), offsets)
        case Struct():
            return _concat_structs(parts, depth)
    return Objects(_concat_as_objects(parts).values, is_final=True)


def _concat_arrays(parts: list[Arrays]) -> Arrays:
    dtype, is_tensor = parts[0].values.dtype, parts[0].is_tensor
    row_shapes = {part.shape for part in parts}
    if len(row_shapes) == 1 and all(part.offsets is None for part in parts):
        return Arrays(np.concatenate([part.values for part in parts], dtype=dtype), is_tensor=is_tensor)
    inner_shapes = {shape[1:] for shape in row_shapes}
    if len(inner_shapes) == 1 and all(part.shapes is None for part in parts):
        parts = list(map(with_offsets, parts))
        shapes = None
    else:
        parts = list(map(with_shapes, parts))
        shapes = np.concatenate([part.shapes for part in parts if part.shapes is not None])
    values = np.concatenate([part.values for part in parts], dtype=dtype)
    return Arrays(values, _concat_offsets([part.offsets for part in parts]), shapes, is_tensor)


def _concat_structs(parts: list[Struct], depth: int) -> Column:
    placed: dict[Any, list[tuple[int, Column]]] = {}
    count, gaps_are_empty = 0, all(part.gaps_are_empty for part in parts)
    for part in parts:
        for name, field in part.fields.items():
            placed.setdefault(name, []).append((count, field))
        count += part.count
    has_one_key_order = all(
        part.key_order is None and list(part.fields) == [name for name in placed if name in part.fields]
        for part in parts
    )
    # One `Struct` would reorder the keys of some records, so those stay Python dicts.
    if depth > MAX_DEPTH or not (has_one_key_order or gaps_are_empty):
        return _concat_as_objects(parts)
    fields = {name: _merge(count, columns, depth + 1) for name, columns in placed.items()}
    return Struct(count, fields, parts[0].is_tuple, None, gaps_are_empty, parts[0].named_tuple)
