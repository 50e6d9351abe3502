"""Normalization of columns before they are written to a table.

A column of Python objects is encoded as messages and decoded again by the core. The result has the same representation
as a column read from a `.bale` file, so the code that builds Arrow arrays needs to handle only that one.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bale import _core
from bale.columns.arrow.specs import holds_uuids
from bale.columns.model import Column, Deferred, Lists, Objects, Struct, Union
from bale.columns.ragged import lengths_to_offsets


def messages_to_column(messages: list[bytes], allow_pickle: bool) -> Column:
    """Decode encoded messages into one column, with a row for each message."""
    offsets = lengths_to_offsets(list(map(len, messages)))
    data = np.frombuffer(b"".join(messages), np.uint8)
    extents = np.stack([offsets[:-1], offsets[1:]], 1)
    return _core.RecordDecoder(None, True, allow_pickle).columns([(data, extents)], None)  # type: ignore[no-any-return]


def normalize_column(column: Column, allow_pickle: bool) -> Column:
    """Return `column` as the core would decode it. Errors do not say which record failed.

    Dataclasses, Pillow images and similar values become their plain equivalents. UUIDs are kept, because Arrow has a
    type for them.
    """

    def round_trip(values: list[Any]) -> Column:
        return messages_to_column([_core.dumps(value, allow_pickle=allow_pickle) for value in values], allow_pickle)

    if type(column) is Deferred:
        column = column.columns()
    if type(column) is Objects:
        return column if holds_uuids(column) else round_trip(column.values)
    if type(column) is Struct:
        fields = {name: normalize_column(field, allow_pickle) for name, field in column.fields.items()}
        return replace(column, fields=fields)
    if type(column) is Lists:
        return replace(column, items=normalize_column(column.items, allow_pickle))
    if type(column) is not Union:
        return column
    if len(column.parts) > 1 and any(type(part) is Objects and not holds_uuids(part) for _, part in column.parts):
        # A parser leaves unusual values to Python. They may have the same type as other parts, so all are regrouped.
        rows = np.sort(np.concatenate([part_rows for part_rows, _ in column.parts]))
        values = Union(len(rows), [(rows.searchsorted(part_rows), part) for part_rows, part in column.parts]).to_list()
        return Union(column.count, [(rows, round_trip(values))])
    return Union(column.count, [(rows, normalize_column(part, allow_pickle)) for rows, part in column.parts])
