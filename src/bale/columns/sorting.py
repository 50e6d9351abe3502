"""Python values into typed columns, one level at a time. Values of different types are never coerced to one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Deferred, Nones, Numbers, Objects, Struct, Union
from bale.columns.ragged import named_tuple_class, offsets_of
from bale.columns.shaping import arrays_of_shapes, lists_of
from bale.values.tensors import is_tensor, tensor_to_array

# Each gives None if a number does not fit.
_NUMBER_ARRAYS: dict[type, Callable[[list[Any]], Array | None]] = {
    bool: np.array,
    int: _core.array_of_ints,
    float: _core.array_of_floats,
}


def typed(column: Column) -> Column:
    """`column`, with its top level in the class that fits it. What fits none is left as final `Objects`."""
    if type(column) is Deferred:
        column = column.columns()
    # What a parser left to Python may be of a type with the rest after all.
    if type(column) is Union and any(type(part) is Objects for _, part in column.parts) and not column.has_gaps:
        column = Objects(column.to_list())
    if type(column) is not Objects or column.are_final:
        return column
    values = column.values
    groups = _core.group_by_type(values)
    if not groups:
        return Nones(0)
    if all(issubclass(kind, dict) for kind, _, _ in groups):
        return _struct_of(values)
    if len(groups) > 1:
        return Union(len(values), [(rows, Objects(part)) for _, rows, part in groups if rows is not None])
    found = _column_of(values, groups[0][0])
    return Objects(values, are_final=True) if found is None else found


def typed_parts(column: Column) -> Iterator[tuple[Int64s | None, Column]]:
    """Typed columns, none of them a `Union`, that hold what is present, each with its rows or None for all."""
    column = column if type(column) is Union else typed(column)
    if type(column) is not Union:
        yield None, column
        return
    for rows, part in column.parts:
        for inner_rows, inner in typed_parts(part):
            yield rows if inner_rows is None else rows[inner_rows], inner


def _struct_of(dicts: list[Any]) -> Struct:
    fields: dict[Any, Column] = {
        name: Objects(values) if rows is None else Union(len(dicts), [(rows, Objects(values))])
        for name, rows, values in _core.group_by_key(dicts)
    }
    return Struct(len(dicts), fields)


def _column_of(values: list[Any], kind: type) -> Column | None:
    first = values[0]
    if first is None:
        return Nones(len(values))
    if kind in _NUMBER_ARRAYS:
        numbers = _NUMBER_ARRAYS[kind](values)
        return None if numbers is None else Numbers(numbers, is_python=True)
    if kind is list:
        return lists_of(Objects(list(chain.from_iterable(values))), offsets_of(list(map(len, values))))
    if issubclass(kind, tuple) and len(set(map(len, values))) == 1:
        fields: dict[Any, Column] = dict(enumerate(Objects(list(part)) for part in zip(*values, strict=True)))
        return Struct(len(values), fields, is_tuple=True, named_tuple=named_tuple_class(first))
    if kind in (np.ndarray, np.memmap):
        return joined_arrays(values if kind is np.ndarray else list(map(np.asarray, values)))
    if is_tensor(first) and all(str(value.layout) == "torch.strided" for value in values):
        arrays = joined_arrays(list(map(tensor_to_array, values)))
        return None if arrays is None else replace(arrays, is_tensor=True)
    if issubclass(kind, np.generic) and not issubclass(kind, np.flexible):
        is_alike = all(value.dtype == first.dtype for value in values)
        return Numbers(np.array(values), is_python=False) if is_alike else None
    return None


def joined_arrays(arrays: list[Array]) -> Arrays | None:
    """None unless they have one dtype and rank."""
    shapes, dtype = _core.shapes_of(arrays), arrays[0].dtype
    if shapes is None:
        return None
    if (shapes == shapes[0]).all():
        return Arrays(np.array(arrays, dtype))
    return arrays_of_shapes(np.concatenate(arrays, axis=None, dtype=dtype), shapes)
