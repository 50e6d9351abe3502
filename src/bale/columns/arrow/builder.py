"""Settled columns into Arrow arrays, by the specs that cover them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.arrow import types
from bale.columns.arrow.specs import MEDIA, MESSAGE, NONES, Entry, Layout, Spec, members
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Strings, Struct, Union
from bale.columns.ragged import offsets_of
from bale.columns.shaping import with_offsets, with_shapes
from bale.columns.sorting import typed_parts

FieldPath = tuple[str, ...]


def spread(
    column: Column, arrow_type: Any, dense: Callable[[Int64s | None, Column], Any], *, skips_none: bool = True
) -> Any:
    """The arrays that `dense` makes of the column's parts, each at its rows, with nulls between."""
    parts = [
        (rows, part) for rows, part in typed_parts(column) if len(part) and not (skips_none and type(part) is Nones)
    ]
    if not parts:
        return pa.nulls(len(column), arrow_type)
    arrays = [dense(rows, part) for rows, part in parts]
    if len(arrays[0]) == len(column):
        return arrays[0]
    if len(parts) == 1 and (rows := parts[0][0]) is not None and (array := _with_gaps(arrays[0], rows, len(column))):
        return array
    indices, done = np.full(len(column), -1), 0
    for rows, part in parts:
        indices[rows] = np.arange(done, done + len(part))
        done += len(part)
    joined = pa.concat_arrays(arrays) if arrays[1:] else arrays[0]
    return joined.take(pa.array(indices, mask=indices < 0))


def _with_gaps(array: Any, rows: Int64s, count: int) -> Any:
    """Several times faster than `take`, for numbers, and for text and lists, whose items need not move."""
    is_valid, children = np.zeros(count, bool), None
    is_valid[rows] = True
    if array.offset or array.null_count:
        return None
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        buffers: list[Any] = [_core.spread_numbers(count, rows, array.to_numpy(), bytes(array.type.byte_width))]
    elif array.type in (pa.string(), pa.binary()):
        offsets = np.frombuffer(array.buffers()[1], np.int32, len(array) + 1).astype(np.int64)
        buffers = [_core.spread_offsets(count, rows, offsets, 0).astype(np.int32), array.buffers()[2] or b""]
    elif isinstance(array.type, pa.LargeListType) and not array.offsets[0].as_py():
        buffers, children = [_core.spread_offsets(count, rows, array.offsets.to_numpy(), 0)], [array.values]
    else:
        return None
    wrapped = list(map(pa.py_buffer, [np.packbits(is_valid, bitorder="little"), *buffers]))
    return pa.Array.from_buffers(array.type, count, wrapped, count - len(rows), children=children)


def strings_of(spans: _core.Spans, arrow_type: Any) -> Any:
    """Raises `OverflowError` if they are too much for the type's offsets."""
    data, offsets = spans.joined()
    if arrow_type in (pa.string(), pa.binary()):
        if len(data) >= 2**31 - 1:
            raise OverflowError
        offsets = offsets.astype(np.int32)
    return pa.Array.from_buffers(arrow_type, len(spans), [None, pa.py_buffer(offsets), pa.py_buffer(data)], 0)


def numbers_of(values: Array) -> Any:
    return pa.array(np.ascontiguousarray(values).reshape(-1), pa.from_numpy_dtype(values.dtype))


class TableMaker:
    """`declared` makes the array of a top-level field whose type the source declared."""

    def __init__(self, allow_pickle: bool, declared: Callable[[str, Any], Any]) -> None:
        self._allow_pickle, self._declared = allow_pickle, declared
        self._count = 0
        self._nones: dict[str, Any] = {}

    def batch(self, records: Struct, layout: Layout, schema: Any) -> Any:
        """`schema` is that of `layout`."""
        self._count = len(records)
        owners = np.arange(len(records)) if NONES in schema.names else None
        arrays = self._members(records, layout, (), owners)
        if owners is not None:
            sites = schema.field(NONES).type
            blank = pa.LargeListArray.from_arrays(np.zeros(len(records) + 1, np.int64), pa.array([], pa.bool_()))
            arrays.append(
                pa.StructArray.from_arrays([self._nones.get(name, blank) for name in sites.names], sites.names)
            )
        return pa.RecordBatch.from_arrays(arrays or [pa.nulls(len(records))], schema=schema)

    def _members(self, struct: Struct, layout: Layout, path: FieldPath, owners: Int64s | None) -> list[Any]:
        """`owners` has the record of each row, if any place needs that."""
        fields = {str(name): field for name, field in struct.fields.items()}
        absent = Union(len(struct), [])
        return [self._array(fields.get(name, absent), entry, (*path, name), owners) for name, entry in layout.items()]

    def _array(self, column: Column, entry: Entry, path: FieldPath, owners: Int64s | None) -> Any:
        spec, nulls = entry
        if nulls == "both" and owners is not None:
            self._note_nones(column, path, owners)
        if spec[0] == "arrow":
            return self._declared(path[0], types.declared_field(spec[1]))

        def dense(rows: Int64s | None, part: Column) -> Any:
            return self._dense(part, spec, path, owners if rows is None or owners is None else owners[rows])

        return spread(column, types.type_of(spec), dense, skips_none=entry != [MESSAGE, "absent"])

    def _note_nones(self, column: Column, path: FieldPath, owners: Int64s) -> None:
        is_null, is_none = np.ones(len(column), bool), np.zeros(len(column), bool)
        for rows, part in typed_parts(column):
            place = slice(None) if rows is None else rows
            is_null[place] = is_none[place] = type(part) is Nones
        offsets = offsets_of(np.bincount(owners[is_null], minlength=self._count))
        self._nones[types.site_name(path)] = pa.LargeListArray.from_arrays(offsets, pa.array(is_none[is_null]))

    def _dense(self, part: Column, spec: Spec, path: FieldPath, owners: Int64s | None) -> Any:
        kind = spec[0]
        if kind == "message":
            messages = [_core.dumps(value, allow_pickle=self._allow_pickle) for value in part.to_list()]
            return strings_of(_core.Spans(messages), pa.binary())
        if kind == "uint":
            return pa.array(part.values if type(part) is Numbers else part.to_list(), pa.uint64())
        if kind in MEDIA and type(part) is not Strings:  # Bare pixels, which other programs could not open.
            part = Strings(_core.Spans([image._as_file() for image in part.to_list()]), MEDIA[kind])
        if type(part) is Numbers:
            return numbers_of(part.values.astype(np.float64, copy=False) if kind == "float" else part.values)
        if type(part) is Strings and kind in MEDIA:
            sides = [strings_of(part.spans, pa.binary()), pa.nulls(len(part), pa.string())]
            return pa.StructArray.from_arrays(sides, fields=list(types.FILE))
        if type(part) is Strings:
            return strings_of(part.spans, types.type_of(spec))
        if type(part) is Arrays:
            return _nested_lists(part, spec[2])
        if type(part) is Lists:
            offsets = part.bounds()
            inner = None if owners is None else np.repeat(owners, np.diff(offsets))
            return pa.LargeListArray.from_arrays(offsets, self._array(part.items, [spec[1], None], path, inner))
        if type(part) is Struct:
            arrays = self._members(part, members(spec), path, owners) or [pa.nulls(len(part))]
            return pa.StructArray.from_arrays(arrays, fields=list(types.type_of(spec)))
        return pa.array([value.bytes for value in part.to_list()], pa.binary(16)).cast(pa.uuid())


def _nested_lists(arrays: Arrays, tail: list[int | None]) -> Any:
    items = numbers_of(arrays.values)
    if arrays.shapes is None and None not in tail:
        for length in reversed(tail):
            items = pa.FixedSizeListArray.from_arrays(items, length)
        return pa.LargeListArray.from_arrays(with_offsets(arrays).offsets, items)
    shapes = with_shapes(arrays).shapes
    assert shapes is not None
    for axis, length in reversed(list(enumerate([None, *tail]))):
        if length is None:
            offsets = offsets_of(np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)))
            items = pa.LargeListArray.from_arrays(offsets, items)
        else:
            items = pa.FixedSizeListArray.from_arrays(items, length)
    return items
