"""Selection of rows from a column."""

from dataclasses import replace

import numpy as np

from bale.aliases import Int64s
from bale.columns.model import Arrays, Column, Deferred, Lists, Nones, Numbers, Objects, Strings, Struct, Union
from bale.columns.ragged import lengths_to_offsets
from bale.columns.shapes import arrays_from_offsets, arrays_from_shapes, lists_from_offsets


def item_indices(offsets: Int64s, rows: Int64s) -> tuple[Int64s, Int64s]:
    """Return the indices of the items in the given rows of a list column, and the offsets of a column of those rows."""
    lengths = offsets[rows + 1] - offsets[rows]
    new_offsets = lengths_to_offsets(lengths)
    shifts = np.repeat(offsets[rows] - new_offsets[:-1], lengths)
    return np.arange(new_offsets[-1]) + shifts, new_offsets


def take_rows(column: Column, rows: Int64s, *, keep_form: bool = False) -> Column:
    """Return a column of the given rows, in the given order.

    If the selected lists or arrays all have the same length, the result has no offsets. Pass `keep_form=True` to
    keep the offsets, for example because a schema says that the length varies.
    """
    match column:
        case Deferred():
            return take_rows(column.columns(), rows, keep_form=keep_form)
        case Nones():
            return Nones(len(rows))
        case Numbers(values, is_python):
            return Numbers(values[rows], is_python)
        case Arrays(values, None, _, is_tensor):
            return Arrays(values.take(rows, 0), is_tensor=is_tensor)
        case Strings(spans, cls):
            return Strings(spans.take(rows), cls)
        case Arrays(values, old_offsets, shapes, is_tensor) if old_offsets is not None:
            indices, offsets = item_indices(old_offsets, rows)
            values = values.take(indices, 0)
            shapes = None if shapes is None else shapes[rows]
            if keep_form or not len(rows):
                return Arrays(values, offsets, shapes, is_tensor)
            simplest = arrays_from_offsets(values, offsets) if shapes is None else arrays_from_shapes(values, shapes)
            return replace(simplest, is_tensor=is_tensor)
        case Lists():
            indices, offsets = item_indices(column.bounds(), rows)
            items = take_rows(column.items, indices, keep_form=keep_form)
            if keep_form:
                return Lists(len(rows), items, None if column.offsets is None else offsets)
            return lists_from_offsets(items, offsets)
        case Struct(_, fields) if column.key_order is None:
            selected = {name: take_rows(field, rows, keep_form=keep_form) for name, field in fields.items()}
            present = {name: field for name, field in selected.items() if type(field) is not Union or field.parts}
            return replace(column, count=len(rows), fields=present)
        case Union():
            return _take_from_union(column, rows, keep_form)
    objects = column.to_list()
    return Objects([objects[row] for row in rows.tolist()])


def _take_from_union(union: Union, rows: Int64s, keep_form: bool) -> Column:
    parts = []
    for part_rows, part in union.parts:
        if not len(part_rows):
            continue
        positions = part_rows.searchsorted(rows).clip(max=len(part_rows) - 1)
        result_rows = np.flatnonzero(part_rows[positions] == rows)
        if len(result_rows):
            parts.append((result_rows, take_rows(part, positions[result_rows], keep_form=keep_form)))
    if len(parts) == 1 and len(parts[0][0]) == len(rows):
        return parts[0][1]
    return Union(len(rows), parts)
