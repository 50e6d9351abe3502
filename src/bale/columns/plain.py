"""Columns in as few forms as will do, for code that looks at values without caring how they were decoded."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.columns.batches import with_plain_dicts
from bale.columns.model import STRING_CLASSES, Arrays, Column, Lists, Numbers, Objects, Strings, Struct, Union
from bale.columns.ragged import offsets_of
from bale.columns.sorting import typed_parts
from bale.values.registered import plain_equivalent


def plain_parts(column: Column) -> Iterator[tuple[Int64s | None, Column]]:
    """Like `typed_parts`, without empty ones, and with no strings, numbers or arrays left as `Objects`.

    Integers that need more than 64 bits are `Numbers` of the dtype object.
    """
    for rows, part in typed_parts(with_plain_dicts(column)):
        plainer = _plainer(part) if len(part) else None
        if plainer is not None:
            for inner_rows, inner in plain_parts(plainer):
                yield (inner_rows if rows is None else rows if inner_rows is None else rows[inner_rows]), inner
        elif len(part):
            yield rows, part


def _plainer(column: Column) -> Column | None:
    if type(column) is Arrays and column.offsets is None and column.values.ndim == 1:
        return _scalars(column.values)
    if type(column) is not Objects:
        return None
    values, kind = column.values, type(column.values[0])
    if issubclass(kind, str):
        return Strings(_core.Spans([value.encode(errors="surrogatepass") for value in values]), str)
    if issubclass(kind, bytes | bytearray):
        return Strings(_core.Spans(list(map(bytes, values))), bytes)
    if kind in STRING_CLASSES and not any(getattr(value, "_layout", None) for value in values):
        return Strings(_core.Spans([value.data for value in values]), kind)
    if kind is int:
        return Numbers(np.array(values, object), is_python=True)
    if kind is np.ndarray or issubclass(kind, np.datetime64 | np.timedelta64):
        groups: dict[Any, list[int]] = {}
        for row, value in enumerate(values):
            groups.setdefault((value.dtype, value.ndim), []).append(row)
        parts: list[Any] = [(np.array(rows), Objects([values[row] for row in rows])) for rows in groups.values()]
        return Union(len(values), parts) if len(parts) > 1 else None
    return None if plain_equivalent(values[0]) is None else Objects(list(map(plain_equivalent, values)))


def _scalars(values: Any) -> Column:
    return Objects(values.tolist()) if values.dtype.kind in "SUOT" or values.dtype.names else Numbers(values, False)


def is_tuples(column: Column) -> bool:
    return (
        column.is_tuple if type(column) is Struct else type(column) is Objects and isinstance(column.values[0], tuple)
    )


def unnested(column: Column) -> tuple[Int64s, Column] | None:
    """The offsets and the items of a plain column of lists, tuples or arrays. None for any other."""
    if type(column) is Lists:
        return column.bounds(), column.items
    if type(column) is Arrays and column.shapes is None:
        values, offsets = column.values, column.offsets
        if offsets is None:
            count, length, *tail = values.shape
            values, offsets = values.reshape(count * length, *tail), np.arange(count + 1) * length
        return offsets, Arrays(values) if values.ndim > 1 else _scalars(values)
    if type(column) is Arrays or is_tuples(column):
        rows = column.to_list()
        return offsets_of(list(map(len, rows))), Objects(list(chain.from_iterable(rows)))
    return None
