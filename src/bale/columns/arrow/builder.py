"""Building Arrow arrays from normalized columns, given a layout that covers their values (see `specs.py`)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.arrow import types
from bale.columns.arrow.specs import MEDIA_CLASSES, MESSAGE_SPEC, NONE_MASKS_COLUMN, Entry, Layout, Spec, member_layout
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Strings, Struct, Union
from bale.columns.ragged import lengths_to_offsets
from bale.columns.shapes import with_offsets, with_shapes
from bale.columns.typed_columns import typed_parts

FieldPath = tuple[str, ...]


def build_nullable_array(
    column: Column, arrow_type: Any, build_part: Callable[[Int64s | None, Column], Any], *, none_is_null: bool = True
) -> Any:
    """Build one array for `column`, with a null in each gap.

    `build_part(rows, part)` must return the array of one of the column's typed parts. It is not called for rows that
    hold None if `none_is_null`.
    """
    parts = [
        (rows, part) for rows, part in typed_parts(column) if len(part) and not (none_is_null and type(part) is Nones)
    ]
    if not parts:
        return pa.nulls(len(column), arrow_type)
    arrays = [build_part(rows, part) for rows, part in parts]
    if len(arrays[0]) == len(column):
        return arrays[0]
    first_rows = parts[0][0]
    if len(parts) == 1 and first_rows is not None:
        array = _insert_nulls(arrays[0], first_rows, len(column))
        if array is not None:
            return array
    indices = np.full(len(column), -1)
    start = 0
    for rows, part in parts:
        indices[rows] = np.arange(start, start + len(part))
        start += len(part)
    joined = pa.concat_arrays(arrays) if len(arrays) > 1 else arrays[0]
    return joined.take(pa.array(indices, mask=indices < 0))


def _insert_nulls(array: Any, rows: Int64s, count: int) -> Any:
    """Return an array of `count` rows with `array` at `rows` and nulls elsewhere, several times faster than `take`.

    For strings and lists, only the offsets are rewritten. Returns None unless `array` holds numbers, strings or lists,
    and is neither sliced nor has nulls.
    """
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
        buffers = [_core.spread_offsets(count, rows, array.offsets.to_numpy(), 0)]
        children = [array.values]
    else:
        return None
    validity = np.packbits(is_valid, bitorder="little")
    arrow_buffers = list(map(pa.py_buffer, [validity, *buffers]))
    return pa.Array.from_buffers(array.type, count, arrow_buffers, count - len(rows), children=children)


def spans_to_arrow(spans: _core.Spans, arrow_type: Any) -> Any:
    """Return a string or binary array. Raises `OverflowError` if the data is too large for 32-bit offsets."""
    data, offsets = spans.joined()
    if arrow_type in (pa.string(), pa.binary()):
        if len(data) >= 2**31 - 1:
            raise OverflowError
        offsets = offsets.astype(np.int32)
    return pa.Array.from_buffers(arrow_type, len(spans), [None, pa.py_buffer(offsets), pa.py_buffer(data)], 0)


def numbers_to_arrow(values: Array) -> Any:
    """Return the elements of `values` as a flat Arrow array."""
    return pa.array(np.ascontiguousarray(values).reshape(-1), pa.from_numpy_dtype(values.dtype))


class RecordBatchBuilder:
    """Builds one Arrow record batch from a column of records.

    `build_declared(name, field)` must return the array of a top-level field whose Arrow type the source declared.

    Inside this class, `record_rows[i]` is the index of the record that row `i` of a nested column belongs to. It is
    None unless the table needs masks that tell None from absent.
    """

    def __init__(self, allow_pickle: bool, build_declared: Callable[[str, Any], Any]) -> None:
        self._allow_pickle = allow_pickle
        self._build_declared = build_declared
        self._count = 0
        self._none_masks: dict[str, Any] = {}

    def batch(self, records: Struct, layout: Layout, schema: Any) -> Any:
        """Return `records` as a record batch. `schema` must be `types.layout_to_schema(layout)`."""
        self._count = len(records)
        record_rows = np.arange(len(records)) if NONE_MASKS_COLUMN in schema.names else None
        arrays = self._build_fields(records, layout, (), record_rows)
        if record_rows is not None:
            mask_names = schema.field(NONE_MASKS_COLUMN).type.names
            no_nulls = pa.LargeListArray.from_arrays(np.zeros(len(records) + 1, np.int64), pa.array([], pa.bool_()))
            masks = [self._none_masks.get(name, no_nulls) for name in mask_names]
            arrays.append(pa.StructArray.from_arrays(masks, mask_names))
        return pa.RecordBatch.from_arrays(arrays or [pa.nulls(len(records))], schema=schema)

    def _build_fields(self, struct: Struct, layout: Layout, path: FieldPath, record_rows: Int64s | None) -> list[Any]:
        """Return one array for each field in `layout`. A field that `struct` lacks is all nulls."""
        fields = {str(name): field for name, field in struct.fields.items()}
        absent = Union(len(struct), [])
        return [
            self._build_array(fields.get(name, absent), entry, (*path, name), record_rows)
            for name, entry in layout.items()
        ]

    def _build_array(self, column: Column, entry: Entry, path: FieldPath, record_rows: Int64s | None) -> Any:
        spec, nulls = entry
        if nulls == "both" and record_rows is not None:
            self._add_none_mask(column, path, record_rows)
        if spec[0] == "arrow":
            return self._build_declared(path[0], types.declared_field(spec[1]))

        def build_part(rows: Int64s | None, part: Column) -> Any:
            part_record_rows = record_rows if rows is None or record_rows is None else record_rows[rows]
            return self._build_part(part, spec, path, part_record_rows)

        # In a column of messages whose nulls mean "absent", None is stored as a message.
        none_is_null = entry != [MESSAGE_SPEC, "absent"]
        return build_nullable_array(column, types.spec_to_type(spec), build_part, none_is_null=none_is_null)

    def _add_none_mask(self, column: Column, path: FieldPath, record_rows: Int64s) -> None:
        """Record, for each null that `column` will have, whether it stands for None or for an absent value."""
        is_null, is_none = np.ones(len(column), bool), np.zeros(len(column), bool)
        for rows, part in typed_parts(column):
            index = slice(None) if rows is None else rows
            is_null[index] = is_none[index] = type(part) is Nones
        offsets = lengths_to_offsets(np.bincount(record_rows[is_null], minlength=self._count))
        mask = pa.LargeListArray.from_arrays(offsets, pa.array(is_none[is_null]))
        self._none_masks[types.none_mask_name(path)] = mask

    def _build_part(self, part: Column, spec: Spec, path: FieldPath, record_rows: Int64s | None) -> Any:
        """Return the array of a typed part, which has no gaps."""
        kind = spec[0]
        if kind == "message":
            messages = [_core.dumps(value, allow_pickle=self._allow_pickle) for value in part.to_list()]
            return spans_to_arrow(_core.Spans(messages), pa.binary())
        if kind == "uint":
            return pa.array(part.values if type(part) is Numbers else part.to_list(), pa.uint64())
        if kind in MEDIA_CLASSES and type(part) is not Strings:
            # Images of raw pixels are encoded as files, so that other programs can open them.
            part = Strings(_core.Spans([image._file_bytes() for image in part.to_list()]), MEDIA_CLASSES[kind])
        if type(part) is Numbers:
            return numbers_to_arrow(part.values.astype(np.float64, copy=False) if kind == "float" else part.values)
        if type(part) is Strings and kind in MEDIA_CLASSES:
            bytes_and_paths = [spans_to_arrow(part.spans, pa.binary()), pa.nulls(len(part), pa.string())]
            return pa.StructArray.from_arrays(bytes_and_paths, fields=list(types.FILE_STRUCT))
        if type(part) is Strings:
            return spans_to_arrow(part.spans, types.spec_to_type(spec))
        if type(part) is Arrays:
            return _arrays_to_nested_lists(part, spec[2])
        if type(part) is Lists:
            offsets = part.bounds()
            item_record_rows = None if record_rows is None else np.repeat(record_rows, np.diff(offsets))
            items = self._build_array(part.items, [spec[1], None], path, item_record_rows)
            return pa.LargeListArray.from_arrays(offsets, items)
        if type(part) is Struct:
            arrays = self._build_fields(part, member_layout(spec), path, record_rows) or [pa.nulls(len(part))]
            return pa.StructArray.from_arrays(arrays, fields=list(types.spec_to_type(spec)))
        return pa.array([value.bytes for value in part.to_list()], pa.binary(16)).cast(pa.uuid())


def _arrays_to_nested_lists(arrays: Arrays, inner_shape: list[int | None]) -> Any:
    """Return `arrays` as nested lists. `inner_shape` is the shape after the first axis, with None where it varies."""
    items = numbers_to_arrow(arrays.values)
    if arrays.shapes is None and None not in inner_shape:
        for length in reversed(inner_shape):
            items = pa.FixedSizeListArray.from_arrays(items, length)
        return pa.LargeListArray.from_arrays(with_offsets(arrays).offsets, items)
    shapes = with_shapes(arrays).shapes
    assert shapes is not None
    for axis, length in reversed(list(enumerate([None, *inner_shape]))):
        if length is None:
            offsets = lengths_to_offsets(np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)))
            items = pa.LargeListArray.from_arrays(offsets, items)
        else:
            items = pa.FixedSizeListArray.from_arrays(items, length)
    return items
