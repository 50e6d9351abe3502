"""Construction of `Lists` and `Arrays` columns, and conversion between their forms.

The `*_from_*` functions choose the simplest form that holds the rows: no offsets if all lengths are equal, and no
shapes if only the first axis varies. The `with_*` functions convert to a more general form.
"""

import math

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Lists, Nones, Union
from bale.columns.ragged import lengths_to_offsets


def _has_equal_lengths(offsets: Int64s) -> bool:
    return len(offsets) > 1 and bool((offsets[1:] - offsets[:-1] == offsets[1]).all())


def lists_from_offsets(items: Column, offsets: Int64s) -> Lists:
    """Return a column whose row `i` is the list of `items[offsets[i]:offsets[i + 1]]`."""
    return Lists(len(offsets) - 1, items, None if _has_equal_lengths(offsets) else offsets)


def arrays_from_offsets(concatenated: Array, offsets: Int64s, is_tensor: bool = False) -> Arrays:
    """Return a column whose row `i` is the array `concatenated[offsets[i]:offsets[i + 1]]`."""
    if _has_equal_lengths(offsets):
        return Arrays(concatenated.reshape(len(offsets) - 1, offsets[1], *concatenated.shape[1:]), is_tensor=is_tensor)
    return Arrays(concatenated, offsets, is_tensor=is_tensor)


def arrays_from_shapes(flat: Array, shapes: Int64s) -> Arrays:
    """Return a column whose row `i` has the shape `shapes[i]`. `flat` holds the elements of all rows."""
    is_fixed = (shapes == shapes[0]).all(axis=0)
    if is_fixed.all():
        return Arrays(flat.reshape(len(shapes), *shapes[0]))
    if is_fixed[1:].all():
        offsets = lengths_to_offsets(shapes[:, 0])
        return Arrays(flat.reshape(offsets[-1], *shapes[0, 1:]), offsets)
    return Arrays(flat, lengths_to_offsets(shapes.prod(axis=1)), shapes)


def with_offsets(arrays: Arrays) -> Arrays:
    """Return the same rows in a form that has `offsets`."""
    if arrays.offsets is not None:
        return arrays
    count, length, *inner_shape = arrays.values.shape
    return Arrays(arrays.values.reshape(count * length, *inner_shape), np.arange(count + 1) * length)


def with_shapes(arrays: Arrays) -> Arrays:
    """Return the same rows in the form that has `offsets` and `shapes`."""
    if arrays.shapes is not None:
        return arrays
    concatenated = with_offsets(arrays)
    assert concatenated.offsets is not None
    shapes = np.tile(np.array(concatenated.values.shape, np.int64), (len(concatenated), 1))
    shapes[:, 0] = np.diff(concatenated.offsets)
    return Arrays(concatenated.values.ravel(), concatenated.offsets * math.prod(concatenated.values.shape[1:]), shapes)


def insert_empty_rows(column: Lists | Arrays, rows: Int64s, count: int) -> Lists | Arrays:
    """Return a column of `count` rows, with the rows of `column` at the positions `rows` and empty rows elsewhere."""
    if isinstance(column, Lists):
        return Lists(count, column.items, _core.spread_offsets(count, rows, column.offsets, column.length or 0))
    values, length = column.values, 0
    if column.offsets is None:
        length = values.shape[1]
        values = values.reshape(len(values) * length, *values.shape[2:])
    return Arrays(values, _core.spread_offsets(count, rows, column.offsets, length))


def fill_gaps_with_empty(field: Union) -> Column:
    """Replace gaps and Nones with empty rows, if the other rows are lists or arrays of one type.

    Any other column is returned unchanged.
    """
    match [(rows, part) for rows, part in field.parts if type(part) is not Nones]:
        case [(_, Arrays(values))] if not values.size:
            return Arrays(values.reshape(field.count, 0))
        case [(rows, Lists() | Arrays() as part)]:
            return insert_empty_rows(part, rows, field.count)
    return field
