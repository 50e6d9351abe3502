"""One dtype for the tokens of several sources, such as uint16 from one corpus and int64 from another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bale.columns.concat import concat_columns
from bale.columns.model import Arrays, Column, Lists, Numbers, Objects, Union
from bale.columns.paths import is_dict_column
from bale.columns.take import take_rows
from bale.columns.typed_columns import to_typed_column, typed_parts
from bale.values.tensors import array_to_tensor, is_tensor, tensor_to_array

Dtypes = Mapping[str, np.dtype[Any]]


def _common_dtype(dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any] | None:
    """The dtype that holds all of these, or None if widening could change a value or its kind."""
    kinds = {dtype.kind for dtype in dtypes}
    common = np.result_type(*dtypes) if kinds <= set("biu") or kinds == {"f"} else None
    return common if common is not None and (common.kind != "f" or kinds == {"f"}) else None


class Widening:
    """Casts the packed fields of one source."""

    def __init__(self, dtypes: Dtypes) -> None:
        self._dtypes = dtypes

    def record(self, record: Any) -> Any:
        for name, dtype in self._dtypes.items():
            value = record[name]
            record[name] = (
                array_to_tensor(tensor_to_array(value).astype(dtype)) if is_tensor(value) else value.astype(dtype)
            )
        return record

    def column(self, column: Column) -> Column:
        records = to_typed_column(column)
        assert is_dict_column(records)
        cast = {name: _as_arrays(to_typed_column(records.fields[name]), dtype) for name, dtype in self._dtypes.items()}
        return replace(records, fields=records.fields | cast)


def widenings(sources: Sequence[Dtypes]) -> tuple[Dtypes, list[Widening | None]]:
    """The common dtype of each field that all sources have packed, and the cast that each source needs."""
    names = [name for name in sources[0] if all(name in own for own in sources)]
    found = {name: _common_dtype([own[name] for own in sources]) for name in names}
    common = {name: dtype for name, dtype in found.items() if dtype is not None}
    casts = [{name: dtype for name, dtype in common.items() if own[name] != dtype} for own in sources]
    return common, [Widening(own) if own else None for own in casts]


def _as_arrays(column: Any, dtype: np.dtype[Any]) -> Column:
    if type(column) is Arrays:
        return replace(column, values=column.values.astype(dtype, copy=False))
    return Arrays(to_typed_column(column.items).values.astype(dtype, copy=False), column.bounds())  # type: ignore[attr-defined]


def _integer_dtype(column: Column) -> np.dtype[Any] | None:
    """The dtype of a column of integer arrays or lists, and None for any other column."""
    numbers = to_typed_column(column.items) if type(column) is Lists else column if type(column) is Arrays else None
    is_flat = type(numbers) is Numbers or (numbers is column and type(numbers) is Arrays)
    return numbers.values.dtype if is_flat and numbers.values.dtype.kind in "iu" else None  # type: ignore[union-attr]


def with_common_integers(column: Column) -> Column:
    """Widen integer arrays from different sources to one dtype. Otherwise their column would become a list."""
    records = to_typed_column(column)
    if not is_dict_column(records):
        return column
    fields = dict(records.fields)
    for name, field in records.fields.items():
        if type(field) is Objects:
            field = _by_dtype(field)
        if type(field) is not Union or field.has_gaps:
            continue
        parts = list(typed_parts(field))
        dtypes = [dtype for _, part in parts if (dtype := _integer_dtype(part)) is not None]
        if len(dtypes) == len(parts) > 1 and (dtype := _common_dtype(dtypes)) is not None:
            order = np.concatenate([rows for rows, _ in parts if rows is not None]).argsort()
            fields[name] = take_rows(concat_columns([_as_arrays(part, dtype) for _, part in parts]), order)
    return replace(records, fields=fields)


def _by_dtype(field: Objects) -> Column:
    if not isinstance(field.values[0], np.ndarray | list):
        return field
    groups: dict[Any, list[int]] = {}
    for row, value in enumerate(field.values):
        groups.setdefault(getattr(value, "dtype", None), []).append(row)
    parts: list[Any] = [(np.array(rows), Objects([field.values[row] for row in rows])) for rows in groups.values()]
    return Union(len(field), parts) if len(parts) > 1 else field
