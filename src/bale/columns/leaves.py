"""Traversal of the leaf columns inside nested dicts, tuples and lists.

A leaf's path is a tuple with one step for each level: a dict key, a tuple position, or None for the items of a list.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from bale.columns.model import Column, Lists, Struct, Union
from bale.columns.typed_columns import to_typed_column, typed_parts
from bale.limits import MAX_DEPTH

FieldPath = tuple[Any, ...]


def iter_leaves(column: Column, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Column]]:
    """Yield the path and the column of each leaf. A field with values of several types yields one leaf for each."""
    for _, part in typed_parts(column):
        if type(part) is Struct and len(path) < MAX_DEPTH:
            for name, field in part.fields.items():
                yield from iter_leaves(field, (*path, name))
        elif type(part) is Lists and len(path) < MAX_DEPTH:
            yield from iter_leaves(part.items, (*path, None))
        else:
            yield path, part


def map_leaves(column: Column, function: Callable[[FieldPath, Column], Column], path: FieldPath = ()) -> Column:
    """Return `column` with each leaf replaced by `function(path, leaf)`, which must keep the number of rows."""
    column = column if type(column) is Union else to_typed_column(column)
    if type(column) is Union:
        return Union(column.count, [(rows, map_leaves(part, function, path)) for rows, part in column.parts])
    if type(column) is Struct and len(path) < MAX_DEPTH:
        fields = {name: map_leaves(field, function, (*path, name)) for name, field in column.fields.items()}
        return replace(column, fields=fields)
    if type(column) is Lists and len(path) < MAX_DEPTH:
        return replace(column, items=map_leaves(column.items, function, (*path, None)))
    return function(path, column)
