"""Columns one after another, and some rows of a column."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import MAX_DEPTH, Int64s
from bale.columns.model import Arrays, Column, Deferred, Lists, Nones, Numbers, Objects, Strings, Struct, Union
from bale.columns.ragged import offsets_of
from bale.columns.shaping import arrays_of, arrays_of_shapes, lists_of, with_offsets, with_shapes
from bale.columns.sorting import typed_parts


def items_of(bounds: Int64s, rows: Int64s) -> tuple[Int64s, Int64s]:
    """Which items those rows have, and the offsets of the rows among them."""
    lengths = bounds[rows + 1] - bounds[rows]
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(bounds[rows] - offsets[:-1], lengths), offsets


def taken(column: Column, rows: Int64s, *, keeps_form: bool = False) -> Column:
    """Unless it `keeps_form`, which a schema may have chosen, the result has the simplest one."""
    match column:
        case Deferred():
            return taken(column.columns(), rows, keeps_form=keeps_form)
        case Nones():
            return Nones(len(rows))
        case Numbers(values, is_python):
            return Numbers(values[rows], is_python)
        case Arrays(values, None, _, is_tensor):
            return Arrays(values.take(rows, 0), is_tensor=is_tensor)
        case Strings(spans, cls):
            return Strings(spans.take(rows), cls)
        case Arrays(values, bounds, shapes, is_tensor) if bounds is not None:
            items, offsets = items_of(bounds, rows)
            values, shapes = values.take(items, 0), None if shapes is None else shapes[rows]
            if keeps_form or not len(rows):
                return Arrays(values, offsets, shapes, is_tensor)
            simplest = arrays_of(values, offsets) if shapes is None else arrays_of_shapes(values, shapes)
            return replace(simplest, is_tensor=is_tensor)
        case Lists():
            items, offsets = items_of(column.bounds(), rows)
            inner = taken(column.items, items, keeps_form=keeps_form)
            is_fixed = column.offsets is None
            return Lists(len(rows), inner, None if is_fixed else offsets) if keeps_form else lists_of(inner, offsets)
        case Struct(_, fields) if column.key_order is None:
            picked = {name: taken(field, rows, keeps_form=keeps_form) for name, field in fields.items()}
            present = {name: field for name, field in picked.items() if type(field) is not Union or field.parts}
            return replace(column, count=len(rows), fields=present)
        case Union(_, parts):
            kept = []
            for own, part in (pair for pair in parts if len(pair[0])):
                at = own.searchsorted(rows).clip(max=len(own) - 1)
                if len(places := np.flatnonzero(own[at] == rows)):
                    kept.append((places, taken(part, at[places], keeps_form=keeps_form)))
            return kept[0][1] if len(kept) == 1 and len(kept[0][0]) == len(rows) else Union(len(rows), kept)
    objects = column.to_list()
    return Objects([objects[row] for row in rows.tolist()])


def concatenated(columns: Sequence[Column], depth: int = 0) -> Column:
    if len(columns) == 1:
        return columns[0]
    if depth > MAX_DEPTH or all(type(column) is Objects for column in columns):
        return _as_objects(columns)
    bases = list(accumulate(map(len, columns), initial=0))
    return _merged(bases[-1], list(zip(bases, columns, strict=False)), depth)


def _as_objects(columns: Sequence[Column]) -> Objects:
    return Objects(list(chain.from_iterable(column.to_list() for column in columns)))


def _kind_of(part: Column) -> Hashable:
    match part:
        case Numbers(values, is_python):
            return Numbers, values.dtype, is_python
        case Arrays(values, offsets, shapes, is_tensor):
            return (
                Arrays,
                values.dtype,
                values.ndim - (offsets is None) if shapes is None else shapes.shape[1],
                is_tensor,
            )
        case Strings(_, cls):
            return Strings, cls
        case Struct(_, fields, True):
            return part.named_tuple or tuple, len(fields)
    return type(part)


def _are_stacked_alike(first: Arrays, other: Column) -> bool:
    if type(other) is not Arrays or other.offsets is not None or other.is_tensor != first.is_tensor:
        return False
    return other.values.dtype == first.values.dtype and other.values.shape[1:] == first.values.shape[1:]


def _merged(count: int, placed: list[tuple[int, Column]], depth: int) -> Column:
    """Each column has the rows from its base on. In the other rows the field is absent."""
    first = placed[0][1]
    # Rows of one shape are the common case, and small batches have little time for the general one.
    if type(first) is Arrays and all(_are_stacked_alike(first, column) for _, column in placed):
        values = np.concatenate([column.values for _, column in placed], dtype=first.values.dtype)  # type: ignore[attr-defined]
        if len(values) == count:
            return Arrays(values, is_tensor=first.is_tensor)
    groups: dict[Hashable, list[tuple[int, Int64s | None, Column]]] = {}
    for base, column in placed:
        for rows, part in typed_parts(column):
            if len(part):
                groups.setdefault(_kind_of(part), []).append((base, rows, part))
    parts = []
    for group in groups.values():
        joined = _joined_alike([part for _, _, part in group], depth)
        if len(joined) == count and all(rows is None for _, rows, _ in group):
            return joined
        own = np.concatenate([base + (np.arange(len(part)) if rows is None else rows) for base, rows, part in group])
        if (own[1:] < own[:-1]).any():
            own, joined = np.sort(own), taken(joined, own.argsort(), keeps_form=True)
        if len(own) == count:
            return joined
        parts.append((own, joined))
    return Union(count, parts) if count else Nones(0)


def _joined_offsets(bounds: Sequence[Any]) -> Int64s:
    return offsets_of(np.concatenate([np.diff(own) for own in bounds]))


def _joined_alike(parts: list[Any], depth: int) -> Column:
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
            return _joined_arrays(parts)
        case Lists():
            is_fixed = first.offsets is None and all(part.length == first.length for part in parts)
            offsets = None if is_fixed else _joined_offsets([part.bounds() for part in parts])
            return Lists(count, concatenated([part.items for part in parts], depth + 1), offsets)
        case Struct():
            return _joined_structs(parts, depth)
    return Objects(_as_objects(parts).values, are_final=True)


def _joined_arrays(parts: list[Arrays]) -> Arrays:
    is_tensor, shapes = parts[0].is_tensor, {part.shape for part in parts}
    if len(shapes) == 1 and all(part.offsets is None for part in parts):
        return Arrays(
            np.concatenate([part.values for part in parts], dtype=parts[0].values.dtype), None, None, is_tensor
        )
    has_one_tail = len({shape[1:] for shape in shapes}) == 1 and all(part.shapes is None for part in parts)
    parts = list(map(with_offsets if has_one_tail else with_shapes, parts))
    values = np.concatenate([part.values for part in parts], dtype=parts[0].values.dtype)
    own_shapes = None if has_one_tail else np.concatenate([part.shapes for part in parts if part.shapes is not None])
    return Arrays(values, _joined_offsets([part.offsets for part in parts]), own_shapes, is_tensor)


def _joined_structs(parts: list[Struct], depth: int) -> Column:
    placed: dict[Any, list[tuple[int, Column]]] = {}
    count, gaps_are_empty = 0, all(part.gaps_are_empty for part in parts)
    for part in parts:
        for name, field in part.fields.items():
            placed.setdefault(name, []).append((count, field))
        count += part.count
    is_in_order = all(
        part.key_order is None and list(part.fields) == [name for name in placed if name in part.fields]
        for part in parts
    )
    if depth > MAX_DEPTH or not (is_in_order or gaps_are_empty):
        return _as_objects(parts)
    fields = {name: _merged(count, own, depth + 1) for name, own in placed.items()}
    return Struct(count, fields, parts[0].is_tuple, None, gaps_are_empty, parts[0].named_tuple)
