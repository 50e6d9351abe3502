"""Conversion of Python values to typed columns.

Conversion is lazy and goes one level at a time: a list of dicts becomes a `Struct` whose fields are still `Objects`.
Values of different types are never coerced to a common type. They become the parts of a `Union`.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Deferred, Nones, Numbers, Objects, Struct, Union
from bale.columns.ragged import lengths_to_offsets, named_tuple_class
from bale.columns.shapes import arrays_from_shapes, lists_from_offsets
from bale.values.tensors import is_tensor, tensor_to_array

# Each function returns None if a number does not fit its dtype.
_ARRAY_BUILDERS: dict[type, Callable[[list[Any]], Array | None]] = {
    bool: np.array,
    int: _core.array_of_ints,
    float: _core.array_of_floats,
}


def to_typed_column(column: Column) -> Column:
    """Convert the top level of `column` to the most specific column class that holds its rows.

    Values that no other class can hold become final `Objects`.
    """
    if type(column) is Deferred:
        column = column.columns()
    # A parser leaves unusual values to Python. They may have the same type as other parts, so all are regrouped.
    if type(column) is Union and any(type(part) is Objects for _, part in column.parts) and not column.has_gaps:
        column = Objects(column.to_list())
    if type(column) is not Objects or column.is_final:
        return column
    values = column.values
    groups = _core.group_by_type(values)
    if not groups:
        return Nones(0)
    if all(issubclass(cls, dict) for cls, _, _ in groups):
        return _dicts_to_struct(values)
    if len(groups) > 1:
        return Union(len(values), [(rows, Objects(part)) for _, rows, part in groups if rows is not None])
    converted = _convert_same_type(values, groups[0][0])
    return Objects(values, is_final=True) if converted is None else converted


def typed_parts(column: Column) -> Iterator[tuple[Int64s | None, Column]]:
    """Yield `(rows, part)` for each type of value in `column`. `rows` is None if the part covers every row.

    Each part is a typed column and never a `Union`. Gaps belong to no part.
    """
    column = column if type(column) is Union else to_typed_column(column)
    if type(column) is not Union:
        yield None, column
        return
    for rows, part in column.parts:
        for inner_rows, inner in typed_parts(part):
            yield rows if inner_rows is None else rows[inner_rows], inner


def _dicts_to_struct(dicts: list[Any]) -> Struct:
    fields: dict[Any, Column] = {
        name: Objects(values) if rows is None else Union(len(dicts), [(rows, Objects(values))])
        for name, rows, values in _core.group_by_key(dicts)
    }
    return Struct(len(dicts), fields)


def _convert_same_type(values: list[Any], cls: type) -> Column | None:
    """Convert values that all have the class `cls`, or return None if no typed column can hold them."""
    first = values[0]
    if first is None:
        return Nones(len(values))
    if cls in _ARRAY_BUILDERS:
        numbers = _ARRAY_BUILDERS[cls](values)
        return None if numbers is None else Numbers(numbers, is_python=True)
    if cls is list:
        items = list(chain.from_iterable(values))
        return lists_from_offsets(Objects(items), lengths_to_offsets(list(map(len, values))))
    if issubclass(cls, tuple) and len(set(map(len, values))) == 1:
        fields: dict[Any, Column] = dict(enumerate(Objects(list(part)) for part in zip(*values, strict=True)))
        return Struct(len(values), fields, is_tuple=True, named_tuple=named_tuple_class(first))
    if cls in (np.ndarray, np.memmap):
        return arrays_to_column(values if cls is np.ndarray else list(map(np.asarray, values)))
    if is_tensor(first) and all(str(value.layout) == "torch.strided" for value in values):
        arrays = arrays_to_column(list(map(tensor_to_array, values)))
        return None if arrays is None else replace(arrays, is_tensor=True)
    if issubclass(cls, np.generic) and not issubclass(cls, np.flexible):
        has_one_dtype = all(value.dtype == first.dtype for value in values)
        return Numbers(np.array(values), is_python=False) if has_one_dtype else None
    return None


def arrays_to_column(arrays: list[Array]) -> Arrays | None:
    """Copy `arrays` into one column, or return None if they differ in dtype or rank."""
    shapes, dtype = _core.shapes_of(arrays), arrays[0].dtype
    if shapes is None:
        return None
    if (shapes == shapes[0]).all():
        return Arrays(np.array(arrays, dtype))
    return arrays_from_shapes(np.concatenate(arrays, axis=None, dtype=dtype), shapes)
