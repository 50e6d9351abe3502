"""Columns in a canonical representation, for code that inspects values, such as `stats` and `diff`.

Decoders can represent the same values with different column classes: text may arrive as `Strings` or as `Objects`, for
example. The functions here remove most of those differences, so that callers have fewer cases to handle.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.columns.batches import mappings_to_dicts
from bale.columns.model import STRING_CLASSES, Arrays, Column, Lists, Numbers, Objects, Strings, Struct, Union
from bale.columns.ragged import lengths_to_offsets
from bale.columns.typed_columns import typed_parts
from bale.values.custom_types import plain_equivalent


def canonical_parts(column: Column) -> Iterator[tuple[Int64s | None, Column]]:
    """Like `typed_parts`, but skip empty parts, and convert `Objects` that hold strings, numbers or arrays.

    Integers that need more than 64 bits become `Numbers` with the dtype `object`.
    """
    for rows, part in typed_parts(mappings_to_dicts(column)):
        if not len(part):
            continue
        converted = _convert_once(part)
        if converted is None:
            yield rows, part
            continue
        for inner_rows, inner in canonical_parts(converted):
            if rows is None:
                yield inner_rows, inner
            else:
                yield rows if inner_rows is None else rows[inner_rows], inner


def _convert_once(column: Column) -> Column | None:
    """Return a column that is one step closer to canonical, or None if `column` is canonical already."""
    if type(column) is Arrays and column.offsets is None and column.values.ndim == 1:
        return _scalar_column(column.values)
    if type(column) is not Objects:
        return None
    values, cls = column.values, type(column.values[0])
    if issubclass(cls, str):
        return Strings(_core.Spans([value.encode(errors="surrogatepass") for value in values]), str)
    if issubclass(cls, bytes | bytearray):
        return Strings(_core.Spans(list(map(bytes, values))), bytes)
    # Images of raw pixels stay objects, because their bytes alone do not describe them. Lazy media stay unread.
    if cls in STRING_CLASSES and not any(value._is_lazy or getattr(value, "_layout", None) for value in values):
        return Strings(_core.Spans([value.data for value in values]), cls)
    if cls is int:
        return Numbers(np.array(values, object), is_python=True)
    if cls is np.ndarray or issubclass(cls, np.datetime64 | np.timedelta64):
        # Split the values by dtype and rank, so that each group fits one typed column.
        groups: dict[Any, list[int]] = {}
        for row, value in enumerate(values):
            groups.setdefault((value.dtype, value.ndim), []).append(row)
        parts: list[Any] = [(np.array(rows), Objects([values[row] for row in rows])) for rows in groups.values()]
        return Union(len(values), parts) if len(parts) > 1 else None
    return None if plain_equivalent(values[0]) is None else Objects(list(map(plain_equivalent, values)))


def _scalar_column(values: Any) -> Column:
    """Return a column whose rows are the elements of a one-dimensional array."""
    if values.dtype.kind in "SUOT" or values.dtype.names:
        return Objects(values.tolist())
    return Numbers(values, is_python=False)


def is_tuple_column(column: Column) -> bool:
    """Return whether the rows of a canonical part are tuples."""
    if type(column) is Struct:
        return column.is_tuple
    return type(column) is Objects and isinstance(column.values[0], tuple)


def unnest(column: Column) -> tuple[Int64s, Column] | None:
    """Return the offsets and the items of a canonical part of lists, tuples or arrays. Otherwise return None."""
    if type(column) is Lists:
        return column.bounds(), column.items
    if type(column) is Arrays and column.shapes is None:
        values, offsets = column.values, column.offsets
        if offsets is None:
            count, length, *inner_shape = values.shape
            values = values.reshape(count * length, *inner_shape)
            offsets = np.arange(count + 1) * length
        return offsets, Arrays(values) if values.ndim > 1 else _scalar_column(values)
    if type(column) is Arrays or is_tuple_column(column):
        rows = column.to_list()
        return lengths_to_offsets(list(map(len, rows))), Objects(list(chain.from_iterable(rows)))
    return None
