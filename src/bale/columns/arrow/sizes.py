"""Estimates of how much memory Arrow values take once they are decoded.

The size of an array's buffers is no guide to that. Dictionaries, run-end encoding and views store a repeated value only
once, and nulls and empty structs take no bytes at all. The functions here count such values in full, without expanding
them. Sizes are floats, because a file can declare more bytes than int64 can count.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from bale.aliases import Array, Int64s

# What a decoded value takes if Arrow stores nothing for it: a row number, and pointers in a column and in a record.
_EMPTY_VALUE_SIZE = 24
_OFFSET_SIZE = 4
_OFFSET_DTYPES = {
    pa.string().id: np.int32,
    pa.binary().id: np.int32,
    pa.large_string().id: np.int64,
    pa.large_binary().id: np.int64,
}
_VIEW_TYPES = (pa.string_view(), pa.binary_view())
_SHARING_CLASSES = (pa.DictionaryType, pa.RunEndEncodedType, pa.ListViewType, pa.LargeListViewType, pa.UnionType)


def may_expand(arrow_type: Any) -> bool:
    """Return whether decoded values of this type can be far larger than the buffers that store them."""
    if type(arrow_type) is pa.DataType:
        return pa.types.is_null(arrow_type) or arrow_type in _VIEW_TYPES
    if isinstance(arrow_type, pa.BaseExtensionType):
        return may_expand(arrow_type.storage_type)
    if isinstance(arrow_type, _SHARING_CLASSES) or _stores_nothing(arrow_type):
        return True
    return any(may_expand(arrow_type.field(position).type) for position in range(arrow_type.num_fields))


def _stores_nothing(arrow_type: Any) -> bool:
    if isinstance(arrow_type, pa.StructType):
        return not arrow_type.num_fields
    if isinstance(arrow_type, pa.FixedSizeListType):
        return not arrow_type.list_size
    return bool(pa.types.is_null(arrow_type) or arrow_type == pa.binary(0))


def range_sizes(array: Any, starts: Int64s, stops: Int64s) -> Array:
    """Return the decoded size in bytes of `array[start:stop]` for each start and stop. `array` must be valid."""
    arrow_type = array.type
    counts: Array = (stops - starts).astype(float)
    if not counts.any():
        return counts
    if isinstance(arrow_type, pa.BaseExtensionType):
        return range_sizes(array.storage, starts, stops)
    if _stores_nothing(arrow_type):
        return counts * _EMPTY_VALUE_SIZE
    if isinstance(arrow_type, pa.StructType):
        members = (range_sizes(array.field(position), starts, stops) for position in range(arrow_type.num_fields))
        return sum(members, np.zeros(len(counts)))
    if isinstance(arrow_type, pa.FixedSizeListType):
        length = arrow_type.list_size
        return range_sizes(array.values, (starts + array.offset) * length, (stops + array.offset) * length)
    if isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.MapType):
        offsets = array.offsets.to_numpy()
        first_items, item_stops = offsets[starts].astype(np.int64), offsets[stops].astype(np.int64)
        return counts * _OFFSET_SIZE + range_sizes(array.values, first_items, item_stops)  # type: ignore[no-any-return]
    if arrow_type.id in _OFFSET_DTYPES:
        offsets = _buffer_as(array, 1, _OFFSET_DTYPES[arrow_type.id], len(array) + 1)
        return counts * _OFFSET_SIZE + (offsets[stops] - offsets[starts])  # type: ignore[no-any-return]
    if isinstance(arrow_type, pa.RunEndEncodedType):
        return _run_end_sizes(array, starts, stops)
    if isinstance(arrow_type, _SHARING_CLASSES) or arrow_type in _VIEW_TYPES:
        first, last = int(starts.min()), int(stops.max())
        totals = np.append(0, _shared_value_sizes(array, first, last).cumsum())
        return totals[stops - first] - totals[starts - first]  # type: ignore[no-any-return]
    return counts * max(1, int(arrow_type.bit_width) // 8)


def row_sizes(array: Any, rows: Int64s) -> Array:
    """Return the decoded size in bytes of each of the `rows` of `array`."""
    return range_sizes(array, rows, rows + 1)


def _buffer_as(array: Any, index: int, dtype: Any, count: int) -> Array:
    """Return `count` items of one of the array's buffers, beginning at the array's offset."""
    return np.frombuffer(array.buffers()[index], dtype, count, array.offset * np.dtype(dtype).itemsize)


def _run_end_sizes(array: Any, starts: Int64s, stops: Int64s) -> Array:
    starts, stops = starts + array.offset, stops + array.offset
    run_ends = array.run_ends.to_numpy()
    first, last = run_ends.searchsorted(np.array([starts.min(), stops.max() - 1], run_ends.dtype), "right")
    bounds = np.append(starts.min(), run_ends[first : last + 1])
    totals = np.append(0, (np.diff(bounds) * row_sizes(array.values, np.arange(first, last + 1))).cumsum())
    return np.interp(stops, bounds, totals) - np.interp(starts, bounds, totals)  # type: ignore[no-any-return]


def _shared_value_sizes(array: Any, first: int, last: int) -> Array:
    """Return the size of each row from `first` up to `last`, for the types whose rows refer to values elsewhere."""
    arrow_type, part = array.type, array[first:last]
    if isinstance(arrow_type, pa.DictionaryType):
        if not len(part.dictionary):
            return np.full(len(part), float(_OFFSET_SIZE))
        indices = part.indices.fill_null(0) if part.null_count else part.indices
        sizes = row_sizes(part.dictionary, indices.to_numpy().astype(np.int64))
    elif isinstance(arrow_type, pa.UnionType):
        codes, sizes = _buffer_as(part, 1, np.int8, len(part)), np.ones(len(part))
        is_dense = arrow_type.mode == "dense"
        rows = _buffer_as(part, 2, np.int32, len(part)).astype(np.int64) if is_dense else np.arange(len(part))
        for position, code in enumerate(arrow_type.type_codes):
            sizes[codes == code] += row_sizes(part.field(position), rows[codes == code])
        return sizes
    elif arrow_type in _VIEW_TYPES:
        # A view takes 16 bytes, of which the first four are the length.
        sizes = _buffer_as(part, 1, np.dtype((np.int32, 4)), len(part))[:, 0].astype(float)
    else:
        dtype = np.int32 if isinstance(arrow_type, pa.ListViewType) else np.int64
        starts, lengths = (_buffer_as(part, index, dtype, len(part)).astype(np.int64) for index in (1, 2))
        sizes = range_sizes(part.values, starts, starts + lengths)
    if part.null_count:
        sizes[part.is_null().to_numpy(zero_copy_only=False)] = 0
    return sizes + _OFFSET_SIZE
