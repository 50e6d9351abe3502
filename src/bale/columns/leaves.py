"""The columns at the ends of a tree of dicts and lists. In their paths, None stands for the items of a list."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from bale.aliases import MAX_DEPTH
from bale.columns.model import Column, Lists, Struct, Union
from bale.columns.sorting import typed, typed_parts

FieldPath = tuple[Any, ...]


def leaves(column: Column, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Column]]:
    for _, part in typed_parts(column):
        if type(part) is Struct and len(path) < MAX_DEPTH:
            for name, field in part.fields.items():
                yield from leaves(field, (*path, name))
        elif type(part) is Lists and len(path) < MAX_DEPTH:
            yield from leaves(part.items, (*path, None))
        else:
            yield path, part


def with_leaves(column: Column, change: Callable[[FieldPath, Column], Column], path: FieldPath = ()) -> Column:
    """`change` keeps the number of rows."""
    column = column if type(column) is Union else typed(column)
    if type(column) is Union:
        return Union(column.count, [(rows, with_leaves(part, change, path)) for rows, part in column.parts])
    if type(column) is Struct and len(path) < MAX_DEPTH:
        fields = {name: with_leaves(field, change, (*path, name)) for name, field in column.fields.items()}
        return replace(column, fields=fields)
    if type(column) is Lists and len(path) < MAX_DEPTH:
        return replace(column, items=with_leaves(column.items, change, (*path, None)))
    return change(path, column)
