"""Conversion of one field's column to the type and shape that its `Field` specifies.

`ValueConverter` defines the result for each row. This module computes the same result with array operations. When a
column is too irregular for those, or holds a value that does not fit, it falls back to converting row by row.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Deferred, Lists, Nones, Numbers, Objects, Strings, Union
from bale.columns.ragged import lengths_to_offsets
from bale.columns.shapes import arrays_from_offsets, insert_empty_rows, lists_from_offsets, with_offsets, with_shapes
from bale.columns.typed_columns import arrays_to_column, to_typed_column, typed_parts
from bale.errors import SchemaError
from bale.schema.field import UNSET, Field
from bale.schema.tensor_proto import parse_tensors
from bale.schema.value_converter import ValueConverter, fit_shape, matches_shape
from bale.values.numbers import cast_exactly

_NO_ROWS = np.empty(0, np.int64)
# A column and the rows that it covers, or None for all rows, as `typed_parts` yields them.
Part = tuple[Int64s | None, Column]


class _IrregularError(SchemaError):
    """The column cannot be converted as a whole, so its rows must be converted one by one."""

    def __init__(self) -> None:
        super().__init__("the column is irregular")


class ColumnConverter(ValueConverter):
    """Converts whole columns. The form of the result depends only on the field, so it is the same in every batch."""

    def __init__(self, field: Field, float_dtype: str, max_size: int, on_rounding: Callable[[], None]) -> None:
        super().__init__(field, float_dtype, max_size, on_rounding)
        shape = field.shape
        # Whether the rows are numbers that go into one array. A default of None or an unknown rank prevents that.
        self._is_stacked = not self._holds_objects and self._default is not None and shape is not None
        self._has_fixed_shape = shape is not None and None not in shape
        self._inner_axes_vary = shape is not None and None in shape[1:]
        self._is_scalar = shape == () and not field.encoding and (self._is_stacked or self._holds_objects)
        has_numeric_default = self._is_scalar and self._is_stacked and self._default is not UNSET
        self._default_bytes = np.array(self._default, self._dtype).tobytes() if has_numeric_default else None
        # Empty rows need no special handling if they convert to the same value as absent ones.
        self._keeps_empty = self._default is UNSET and bool(shape and shape[0] is None) and field.encoding != "tensor"
        self._is_flat_list = self._keeps_empty and shape == (None,) and not field.encoding

    def column(self, column: Column) -> Column:
        """Return a column whose rows are what `value` would return for the rows of `column`."""
        # The most common fields have fast paths, because the cost per column dominates small batches and wide tables.
        if self._is_scalar:
            rows, part = column.parts[0] if type(column) is Union and len(column.parts) == 1 else (None, column)
            scalars = self._try_scalars(part)
            if scalars is not None:
                return scalars if rows is None else self._fill_scalar_gaps(scalars, rows, len(column))
        elif self._is_flat_list:
            lists = self._try_flat_lists(column)
            if lists is not None:
                return lists
        if self._inner_axes_vary and self._is_stacked:
            # Here `value` returns a list of steps, but an array for an empty row. A `Lists` column cannot represent
            # that mix, so records are converted separately from batches.
            convert_column = partial(self._convert_column, column)
            return Deferred(len(column), lambda: map(self.value, column.to_list()), convert_column)
        return self._convert_column(column)

    def _try_scalars(self, part: Column) -> Column | None:
        """Convert a scalar field on the fast path. Returns None if it does not apply to `part`."""
        if type(part) is Arrays:
            values = part.values
            if values.dtype == self._dtype and part.offsets is None and values.shape[1:] == (1,) and self._is_stacked:
                return Numbers(values.ravel(), self._returns_python)
        elif self._holds_objects:
            return self._try_strings(part.items if type(part) is Lists and part.length == 1 else part)
        elif type(part) is Numbers:
            try:
                return Numbers(cast_exactly(part.values, self._dtype, self._on_rounding), self._returns_python)
            except SchemaError:
                return None
        return None

    def _try_flat_lists(self, column: Column) -> Column | None:
        """Convert a field of shape (None,) on the fast path. Returns None if it does not apply to `column`."""
        if type(column) is Arrays and column.values.dtype == self._dtype and self._is_stacked:
            is_ragged_1d = column.offsets is not None and column.values.ndim == 1 and column.shapes is None
            return column if is_ragged_1d else None
        if type(column) is Lists and self._holds_objects:
            strings = self._try_strings(column.items)
            if strings is not None:
                return Lists(column.count, strings, column.offsets)
        return None

    def _try_strings(self, column: Column) -> Strings | None:
        """Reinterpret a `Strings` column as the field's class, without copying. Returns None if that is impossible."""
        target = self._field.dtype
        if type(column) is not Strings:
            return None
        # Text is normally validated when it is decoded. That never happens once it is bytes, so it is validated here.
        can_be_bytes = target is bytes and (column.cls is not str or column.spans.are_utf8(allows_nul=True))
        return Strings(column.spans, target) if column.cls in (target, bytes) or can_be_bytes else None

    def _fill_scalar_gaps(self, scalars: Column, rows: Int64s, count: int) -> Column:
        """Return a column of `count` rows, with `scalars` at the positions `rows` and the default elsewhere."""
        if type(scalars) is Numbers and self._default_bytes:
            return Numbers(_core.spread_numbers(count, rows, scalars.values, self._default_bytes), self._returns_python)
        return Objects(Union(count, [(rows, scalars)]).to_filled_list(self._missing_value()), is_final=True)

    def _convert_column(self, column: Column) -> Column:
        """Convert each typed part as a whole, and fall back to single rows if that fails."""
        try:
            present = (self._drop_empty_rows(rows, part) for rows, part in typed_parts(column))
            converted = [(rows, self._convert_part(part)) for rows, part in present if len(part)]
            return self._merge_parts(len(column), converted)
        except SchemaError:
            return self._column_from_values([self.value(value) for value in column.to_list()])

    def _drop_empty_rows(self, rows: Int64s | None, part: Column) -> Part:
        """Remove the rows that are None or empty from a part, because a schema treats them as absent."""
        if type(part) is Lists:
            offsets, is_empty = part.offsets, not len(part.items)
        elif type(part) is Arrays and part.shapes is None and len(part.shape) == 1:
            offsets, is_empty = part.offsets, not part.values.size
        else:
            offsets, is_empty = None, type(part) is Nones
        if is_empty:
            return rows, Nones(0)
        if offsets is None or self._keeps_empty:
            return rows, part
        kept = np.flatnonzero(offsets[1:] != offsets[:-1])
        offsets = np.append(offsets[kept], offsets[-1])
        rows = kept if rows is None else rows[kept]
        if type(part) is Lists:
            return rows, lists_from_offsets(part.items, offsets)
        return rows, arrays_from_offsets(cast(Arrays, part).values, offsets)

    def _convert_part(self, part: Column) -> Column:
        if self._field.encoding:
            return self._convert_arrays(self._decode_part(part))
        if type(part) is Lists:
            if self._shape == () and part.length == 1:
                return self.column(part.items)
            items = list(typed_parts(part.items))
            if self._step_converter and any(type(item) in (Nones, Lists, Arrays) for _, item in items):
                return self._group_steps(part, self._step_converter.column(_combine_parts(len(part.items), items)))
            if self._holds_objects:
                return self._nest_objects(self._convert_objects(_combine_parts(len(part.items), items)), part)
            return self._convert_arrays(arrays_from_offsets(self._flat_numbers(len(part.items), items), part.bounds()))
        if self._holds_objects:
            objects = self._convert_objects(part)
            return objects if self._shape == () else self._nest_objects(objects, Lists(len(part), part))
        return self._convert_arrays(Arrays(part.values.reshape(-1, 1)) if type(part) is Numbers else part)

    def _flat_numbers(self, count: int, items: list[Part]) -> Array:
        """Return the `count` items of a list column, given as typed parts, as one array of numbers."""
        flat = np.empty(count if len(items) > 1 else 0, self._dtype)
        for rows, item in items:
            if type(item) is not Numbers:
                raise _IrregularError
            if rows is None:
                return item.values
            flat[rows] = cast_exactly(item.values, self._dtype, self._on_rounding)
        return flat

    def _convert_arrays(self, part: Column) -> Column:
        """Cast a part of arrays to the field's dtype, and give its rows the field's shape."""
        if type(part) is not Arrays or self._holds_objects:
            raise _IrregularError
        shape, offsets = self._shape, part.offsets
        values = cast_exactly(part.values, self._dtype, self._on_rounding)
        if shape is None:
            return Arrays(values, offsets, part.shapes)
        if offsets is None:
            row_shape = fit_shape(values[0, ...], shape).shape
            return self._in_field_form(Arrays(values.reshape(len(values), *row_shape)))
        if values.ndim == 1 and part.shapes is None and shape[1:] and all(shape[1:]):
            # The rows are flat, so they are divided into steps of the inner shape.
            inner_shape = list(filter(None, shape[1:]))
            offsets, remainders = np.divmod(offsets, math.prod(inner_shape))
            if remainders.any():
                raise _IrregularError
            values = values.reshape(-1, *inner_shape)
        arrays = Arrays(values, offsets, part.shapes)
        if not matches_shape(arrays.shape, shape):
            raise _IrregularError
        return self._in_field_form(arrays)

    def _in_field_form(self, arrays: Arrays) -> Column:
        """Return `arrays` in the form that the field's shape implies, even if these rows would fit a simpler one."""
        if self._shape == ():
            return Numbers(arrays.values, self._returns_python)
        if self._has_fixed_shape:
            return arrays
        return with_shapes(arrays) if self._inner_axes_vary else with_offsets(arrays)

    def _convert_objects(self, part: Column) -> Column:
        strings = self._try_strings(part)
        if strings is not None:
            return strings
        values = part.to_list()
        has_target_class = set(map(type, values)) == {self._field.dtype}
        return Objects(values if has_target_class else list(map(self._convert_object, values)), is_final=True)

    def _nest_objects(self, flat: Column, lists: Lists) -> Column:
        """Group the converted items `flat` into the rows of `lists`, and nest each row to the field's shape."""
        if not self._shape or not all(self._shape[1:]):
            raise _IrregularError
        if len(self._shape) == 1:
            return self._check_lengths(Lists(lists.count, flat, lists.offsets))
        inner_shape = list(filter(None, self._shape[1:]))
        offsets, remainders = np.divmod(lists.bounds(), math.prod(inner_shape))
        if remainders.any():
            raise _IrregularError
        for length in reversed(inner_shape):
            flat = Lists(len(flat) // length, flat)
        return self._check_lengths(lists_from_offsets(flat, offsets))

    def _check_lengths(self, lists: Lists) -> Lists:
        if self._shape and self._shape[0] not in (None, lists.length):
            raise _IrregularError
        return lists

    def _group_steps(self, lists: Lists, steps: Column) -> Column:
        """Group the converted `steps` into the rows of `lists`."""
        self._check_lengths(lists)
        if self._holds_objects or self._inner_axes_vary:
            return Lists(lists.count, steps, lists.bounds())
        assert isinstance(steps, Numbers | Arrays)
        return self._in_field_form(arrays_from_offsets(steps.values, lists.bounds()))

    def _decode_part(self, part: Column) -> Arrays:
        """Decode a part of bytes according to the field's `encoding`."""
        bounds = np.arange(len(part) + 1)
        # The bytes may be inside a list, or inside a list of steps that are lists.
        for _ in range(2):
            if type(part) is Lists:
                bounds = part.bounds()[bounds]
                part = to_typed_column(part.items)
        if type(part) is Objects and set(map(type, part.values)) == {bytes}:
            part = Strings(_core.Spans(part.values), bytes)
        if type(part) is not Strings or part.cls is not bytes:
            raise _IrregularError
        if self._field.encoding == "tensor":
            return self._decode_tensors(part, bounds)
        return self._decode_raw(part, bounds)

    def _decode_raw(self, strings: Strings, bounds: Int64s) -> Arrays:
        data, offsets = strings.spans.joined()
        offsets, remainders = np.divmod(offsets[bounds], self._dtype.itemsize)
        if remainders.any():
            raise _IrregularError
        return arrays_from_offsets(data.view(np.uint8 if self._dtype.kind == "b" else self._stored_dtype), offsets)

    def _decode_tensors(self, strings: Strings, bounds: Int64s) -> Arrays:
        counts = np.diff(bounds)
        tensors = parse_tensors(strings.spans, self._max_size // int(counts.max()))
        are_steps = self._shape is not None and len(self._shape) == len(tensors.shape) + 1
        if not are_steps and (counts == 1).all():
            return tensors
        if tensors.offsets is not None or counts.min() < (1 if are_steps else 2):
            raise _IrregularError
        return arrays_from_offsets(tensors.values, bounds)

    def _merge_parts(self, count: int, parts: list[Part]) -> Column:
        """Combine the converted parts into one column of `count` rows, with the default in the gaps."""
        gaps = count
        for _, part in parts:
            gaps -= len(part)
        if len(parts) == 1 and not gaps:
            part = parts[0][1]
            return part if self._is_stacked or self._holds_objects else Objects(part.to_list(), is_final=True)
        default = self._missing_value() if gaps else None
        if self._is_stacked and self._has_fixed_shape:
            stacked = np.empty((count, *cast(tuple[int, ...], self._shape)), self._dtype)
            if gaps:
                stacked[...] = default
            for rows, part in parts:
                stacked[rows] = cast(Arrays, part).values
            return self._in_field_form(Arrays(stacked))
        placed = cast(list[tuple[Int64s, Column]], parts)  # `rows` is None only if a part covers every row.
        if not isinstance(default, list | np.ndarray):
            return self._column_from_values(Union(count, placed).to_filled_list(default))
        if not placed and self._is_stacked and not self._inner_axes_vary:
            placed = [(_NO_ROWS, self._column_from_values([]))]
        match placed:
            case [(rows, Lists() as lists)] if self._default is UNSET and not len(default):
                return insert_empty_rows(lists, rows, count)
            case [(rows, Arrays(shapes=None) as arrays)] if self._is_stacked:
                return _insert_default_rows(arrays, rows, count, cast(Array, default))
        # Each record gets its own copy of a mutable default.
        values = Union(count, placed).to_filled_list(default)
        return self._column_from_values([self._missing_value() if value is default else value for value in values])

    def _column_from_values(self, values: list[Any]) -> Column:
        """Build a column from results of `value`."""
        shape = self._shape
        if not self._is_stacked or shape is None:
            return Objects(values, is_final=True)
        if self._has_fixed_shape:
            try:
                return self._in_field_form(Arrays(np.array(values, self._dtype).reshape(len(values), *shape)))
            except OverflowError:  # A Python `int` can exceed int64.
                return Objects(values, is_final=True)
        if not values:
            return Arrays(np.empty([length or 0 for length in shape], self._dtype), lengths_to_offsets([]))
        if self._step_converter and any(isinstance(value, list) for value in values):
            steps = self._step_converter._column_from_values([step for value in values for step in value])
            return Lists(len(values), steps, lengths_to_offsets(list(map(len, values))))
        return self._in_field_form(cast(Arrays, arrays_to_column(values)))


def _combine_parts(count: int, parts: list[Part]) -> Column:
    return Union(count, cast(list[tuple[Int64s, Column]], parts)) if len(parts) > 1 else parts[0][1]


def _insert_default_rows(arrays: Arrays, rows: Int64s, count: int, default: Array) -> Column:
    """Return a column of `count` rows, with `arrays` at the positions `rows` and `default` elsewhere."""
    padded = cast(Arrays, insert_empty_rows(arrays, rows, count))
    if not len(default) or padded.offsets is None:
        return padded
    is_gap = np.ones(count, bool)
    is_gap[rows] = False
    starts = padded.offsets[:-1][is_gap]
    defaults = np.tile(default, (len(starts), *[1] * (default.ndim - 1)))
    values = np.insert(padded.values, starts.repeat(len(default)), defaults, axis=0)
    return Arrays(values, padded.offsets + lengths_to_offsets(is_gap * len(default)))
