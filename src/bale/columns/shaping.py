"""Columns of lists and arrays from lengths and shapes, and back. Each takes the simplest form that holds it."""

import math

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Lists, Nones, Union
from bale.columns.ragged import offsets_of


def _one_length(offsets: Int64s) -> bool:
    return len(offsets) > 1 and bool((offsets[1:] - offsets[:-1] == offsets[1]).all())


def lists_of(items: Column, offsets: Int64s) -> Lists:
    return Lists(len(offsets) - 1, items, None if _one_length(offsets) else offsets)


def arrays_of(joined: Array, offsets: Int64s, is_tensor: bool = False) -> Arrays:
    """From arrays that are joined on their first axis."""
    if _one_length(offsets):
        return Arrays(joined.reshape(len(offsets) - 1, offsets[1], *joined.shape[1:]), is_tensor=is_tensor)
    return Arrays(joined, offsets, is_tensor=is_tensor)


def arrays_of_shapes(flat: Array, shapes: Int64s) -> Arrays:
    is_fixed = (shapes == shapes[0]).all(axis=0)
    if is_fixed.all():
        return Arrays(flat.reshape(len(shapes), *shapes[0]))
    if is_fixed[1:].all():
        offsets = offsets_of(shapes[:, 0])
        return Arrays(flat.reshape(offsets[-1], *shapes[0, 1:]), offsets)
    return Arrays(flat, offsets_of(shapes.prod(axis=1)), shapes)


def with_offsets(arrays: Arrays) -> Arrays:
    if arrays.offsets is not None:
        return arrays
    count, length, *tail = arrays.values.shape
    return Arrays(arrays.values.reshape(count * length, *tail), np.arange(count + 1) * length)


def with_shapes(arrays: Arrays) -> Arrays:
    if arrays.shapes is not None:
        return arrays
    joined = with_offsets(arrays)
    assert joined.offsets is not None
    shapes = np.tile(np.array(joined.values.shape, np.int64), (len(joined), 1))
    shapes[:, 0] = np.diff(joined.offsets)
    return Arrays(joined.values.ravel(), joined.offsets * math.prod(joined.values.shape[1:]), shapes)


def with_empty_rows(column: Lists | Arrays, rows: Int64s, count: int) -> Lists | Arrays:
    """A column of `count` rows, which has those of `column` at `rows`."""
    if isinstance(column, Lists):
        return Lists(count, column.items, _core.spread_offsets(count, rows, column.offsets, column.length or 0))
    values, length = column.values, 0
    if column.offsets is None:
        length = values.shape[1]
        values = values.reshape(len(values) * length, *values.shape[2:])
    return Arrays(values, _core.spread_offsets(count, rows, column.offsets, length))


def with_empty_gaps(field: Union) -> Column:
    match [(rows, part) for rows, part in field.parts if type(part) is not Nones]:
        case [(_, Arrays(values))] if not values.size:
            return Arrays(values.reshape(field.count, 0))
        case [(rows, Lists() | Arrays() as part)]:
            return with_empty_rows(part, rows, field.count)
    return field
