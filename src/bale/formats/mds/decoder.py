"""The decoder that turns MDS samples into records or columns.

A sample starts with a little-endian u32 size for each column whose encoding has no fixed size. The values of all
columns follow, in the order of the columns.
"""

import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.columns.model import Arrays, Column, Numbers, Objects, Strings, Struct, Union
from bale.columns.shapes import arrays_from_shapes
from bale.errors import BaleError, CorruptError
from bale.formats.base.payloads import in_one_buffer
from bale.formats.base.shard import ReadOptions
from bale.formats.base.stored_values import PLAIN_JSON
from bale.formats.mds.encodings import ABSENT, DTYPES, Encoding, get_encoding
from bale.formats.mds.index import Columns
from bale.message.unpickle.standard import read_pickle
from bale.values.image import Image

# The encodings whose values are the stored bytes unchanged, so that a column can refer to them without a copy.
STRING_CLASSES: dict[str, type] = {"bytes": bytes, "str": str, "jpeg": Image, "png": Image}
_SIZE_MISMATCH = "the sizes of the record's values do not add up to the record's size"


class SampleDecoder:
    """Decodes samples. It skips the columns that `fields=` does not touch, and a view selects within the rest."""

    # With fewer records than this, decoding them one by one is faster than building columns.
    min_column_rows = 8

    def __init__(self, columns: Columns, options: ReadOptions, has_python_floats: bool = False) -> None:
        """With `has_python_floats`, `float64` values are returned as `float` instead of `np.float64`.

        The writer sets it to rewrite one of its own shards, where most `float64` values started as Python floats.
        """
        self._arguments = columns, options, has_python_floats
        selection = options.selection
        self._python_numbers = ("int", "float64") if has_python_floats else ("int",)
        sizes = [get_encoding(kind).size for _, kind in columns]
        self._variable_columns = [index for index, size in enumerate(sizes) if size is None]
        self._sizes = [size or 0 for size in sizes]
        self._header = struct.Struct(f"<{len(self._variable_columns)}I")
        readers: dict[str, Callable[[bytes], Any]] = {
            "pkl": partial(
                read_pickle,
                makes_tensors=options.arrays == "stored",
                allow_pickle=options.allow_pickle,
                max_size=options.max_record_size,
            ),
            **({"float64": lambda data: struct.unpack("<d", data)[0]} if has_python_floats else {}),
        }
        self._selected = [
            (index, name, kind, readers.get(kind, get_encoding(kind).read))
            for index, (name, kind) in enumerate(columns)
            if selection is None or selection.touches(name)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleDecoder, self._arguments

    def unselected(self) -> "SampleDecoder":
        return SampleDecoder(self._arguments[0], replace(self._arguments[1], fields=None))

    def record(self, data: Buffer, start: int, end: int) -> Any:
        payload, sizes = bytes(memoryview(data)[start:end]), self._sizes.copy()  # type: ignore[arg-type]
        if len(payload) < self._header.size:
            raise CorruptError(_SIZE_MISMATCH)
        for index, size in zip(self._variable_columns, self._header.unpack_from(payload), strict=True):
            sizes[index] = size
        bounds = list(accumulate(sizes, initial=self._header.size))
        if bounds[-1] != len(payload):
            raise CorruptError(_SIZE_MISMATCH)
        return {
            name: _read_value(value, name, kind, read)
            for index, name, kind, read in self._selected
            if (value := payload[bounds[index] : bounds[index + 1]]) != ABSENT.get(kind)
        }

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column:
        data, extents = in_one_buffer(parts, order)
        starts, ends = np.ascontiguousarray(extents.T)
        if (ends - starts < self._header.size).any():
            raise CorruptError(_SIZE_MISMATCH)
        # `bounds[i]` has the start of column i in each record, and the last row has the ends of the records.
        bounds = np.empty((len(self._sizes) + 1, len(starts)), np.int64)
        bounds[0], bounds[1:] = starts + self._header.size, np.array(self._sizes, np.int64)[:, None]
        sizes = _join_ranges(data, starts, bounds[0]).view("<u4").reshape(len(starts), len(self._variable_columns))
        bounds[1:][self._variable_columns] = sizes.T
        np.cumsum(bounds, axis=0, out=bounds)
        if (bounds[-1] != ends).any():
            raise CorruptError(_SIZE_MISMATCH)
        fields = {
            name: self._column(data, bounds[index], bounds[index + 1], name, kind, read)
            for index, name, kind, read in self._selected
        }
        return Struct(len(starts), {name: field for name, field in fields.items() if field is not None})

    def _column(
        self, data: ByteArray, starts: Int64s, ends: Int64s, name: str, kind: str, read: Callable[[bytes], Any]
    ) -> Column | None:
        """Decode one column from the given byte ranges. Return None if no record has the field."""
        if kind in ABSENT:
            absent = _rows_equal_to(ABSENT[kind], data, starts, ends)
            if len(absent):
                rows = np.delete(np.arange(len(starts)), absent)
                present = self._column(data, starts[rows], ends[rows], name, kind, read) if len(rows) else None
                return None if present is None else Union(len(starts), [(rows, present)])
        encoding, spans = get_encoding(kind), _core.Spans.over(data, starts, ends)
        column = None
        if kind in STRING_CLASSES and (kind != "str" or spans.are_utf8(allows_nul=True)):
            return Strings(spans, STRING_CLASSES[kind])
        if encoding.size is not None and encoding.dtype is not None:
            values = spans.joined()[0].view(encoding.dtype)
            if encoding.shape is None:
                return Numbers(values, is_python=kind in self._python_numbers)
            return Arrays(values.reshape(len(starts), *encoding.shape))
        if kind == "json":
            column = PLAIN_JSON.try_native_columns([(data, np.stack([starts, ends], 1))], None)
        elif kind.startswith("ndarray") and len(starts):
            column = _array_column(data, starts, ends, encoding)
        if column is None:
            return Objects([_read_value(value, name, kind, read) for value in spans.to_list(is_text=False)])
        return column


def _read_value(data: bytes, name: str, kind: str, read: Callable[[bytes], Any]) -> Any:
    try:
        return read(data)
    except BaleError as error:
        raise error._within(name) from None
    except (ValueError, LookupError, ArithmeticError, struct.error) as error:
        raise CorruptError(f"the value is not a valid {kind} ({error!s:.200})", field=name) from None


def _join_ranges(data: ByteArray, starts: Int64s, ends: Int64s) -> ByteArray:
    return _core.Spans.over(data, starts, ends).joined()[0]


def _rows_equal_to(value: bytes, data: ByteArray, starts: Int64s, ends: Int64s) -> Int64s:
    rows = np.flatnonzero(ends - starts == len(value))
    return rows[_join_ranges(data, starts[rows], ends[rows]).view(f"S{len(value)}") == value]  # type: ignore[no-any-return]


def _array_column(data: ByteArray, starts: Int64s, ends: Int64s, encoding: Encoding) -> Column | None:
    """Decode `ndarray` values in bulk. Return None unless all are well formed and have the same dtype and rank."""
    dtype = encoding.dtype
    dtype_code_size = 1 if dtype is None else 0
    if (ends - starts <= dtype_code_size).any():
        return None
    if dtype is None:
        codes, starts = data[starts], starts + 1
        dtype = DTYPES.get(int(codes[0]))
        if dtype is None or (codes != codes[0]).any():
            return None
    ranks, widths = np.divmod(data[starts].astype(np.int64), 4)
    element_starts = starts + 1 + (ranks << widths)
    if (ranks != ranks[0]).any() or not 0 < ranks[0] < 32 or widths.max() > 2 or (element_starts > ends).any():
        return None
    shapes = np.empty((len(starts), ranks[0]), np.int64)
    for width in range(widths.min(), widths.max() + 1):
        rows = widths == width
        shapes[rows] = (
            _join_ranges(data, starts[rows] + 1, element_starts[rows]).view(f"<u{1 << width}").reshape(-1, ranks[0])
        )
    # The product uses floats because they cannot wrap around. They are exact for any size that fits in a shard.
    has_huge_axes = np.maximum(shapes, 1).prod(axis=1, dtype=np.float64).max() > 2**40
    if has_huge_axes or (shapes.prod(axis=1) * dtype.itemsize != ends - element_starts).any():
        return None
    return arrays_from_shapes(_join_ranges(data, element_starts, ends).view(dtype), shapes)
