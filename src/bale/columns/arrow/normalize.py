"""Columns in the form that the core gives them, whatever Python values they came as."""

from dataclasses import replace
from typing import Any

import numpy as np

from bale import _core
from bale.columns.arrow.specs import holds_uuids
from bale.columns.model import Column, Deferred, Lists, Objects, Struct, Union
from bale.columns.ragged import offsets_of


def column_of_messages(messages: list[bytes], allow_pickle: bool) -> Column:
    offsets = offsets_of(list(map(len, messages)))
    part = np.frombuffer(b"".join(messages), np.uint8), np.stack([offsets[:-1], offsets[1:]], 1)
    return _core.RecordDecoder(None, True, allow_pickle).columns([part], None)  # type: ignore[no-any-return]


def normalized(column: Column, allow_pickle: bool) -> Column:
    """Dataclasses, PIL images and their like become the plain values that stand for them. Errors name no record."""

    def sorted_by_core(values: list[Any]) -> Column:
        return column_of_messages([_core.dumps(value, allow_pickle=allow_pickle) for value in values], allow_pickle)

    if type(column) is Deferred:
        column = column.columns()
    if type(column) is Objects:
        return column if holds_uuids(column) else sorted_by_core(column.values)
    if type(column) is Struct:
        return replace(column, fields={name: normalized(field, allow_pickle) for name, field in column.fields.items()})
    if type(column) is Lists:
        return replace(column, items=normalized(column.items, allow_pickle))
    if type(column) is not Union:
        return column
    if column.parts[1:] and any(type(part) is Objects and not holds_uuids(part) for _, part in column.parts):
        # What a parser left to Python may be of one type with another part.
        rows = np.sort(np.concatenate([own for own, _ in column.parts]))
        values = Union(len(rows), [(rows.searchsorted(own), part) for own, part in column.parts]).to_list()
        return Union(column.count, [(rows, sorted_by_core(values))])
    return Union(column.count, [(rows, normalized(part, allow_pickle)) for rows, part in column.parts])
