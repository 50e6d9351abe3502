"""One field's columns into the type and shape that its `Field` asks for."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Deferred, Lists, Nones, Numbers, Objects, Strings, Union
from bale.columns.ragged import offsets_of
from bale.columns.shaping import arrays_of, lists_of, with_empty_rows, with_offsets, with_shapes
from bale.columns.sorting import joined_arrays, typed, typed_parts
from bale.errors import SchemaError
from bale.schema.converter import Converter, fit
from bale.schema.field import UNSET, Field
from bale.schema.tensor_proto import parse_tensors
from bale.values.casting import cast_exactly

_NO_ROWS = np.empty(0, np.int64)
Part = tuple[Int64s | None, Column]


class _IrregularError(SchemaError):
    """Only the single values can tell whether they fit."""

    def __init__(self) -> None:
        super().__init__("the column is irregular")


class ColumnConverter(Converter):
    """Gives what `value` gives for each row, in a column whose form depends on the field alone."""

    def __init__(self, field: Field, float_dtype: str, max_size: int, narrowed: Callable[[], None]) -> None:
        super().__init__(field, float_dtype, max_size, narrowed)
        shape = field.shape
        self._is_stacked = not self._holds_objects and self._default is not None and shape is not None
        self._is_fixed = shape is not None and None not in shape
        self._inner_axes_vary = shape is not None and None in shape[1:]
        self._is_single = shape == () and not field.encoding and (self._is_stacked or self._holds_objects)
        has_one_number = self._is_single and self._is_stacked and self._default is not UNSET
        self._default_bytes = np.array(self._default, self._dtype).tobytes() if has_one_number else None
        # An empty value needs no care if it converts to what an absent one becomes.
        self._keeps_empty = self._default is UNSET and bool(shape and shape[0] is None) and field.encoding != "tensor"
        self._is_one_list = self._keeps_empty and shape == (None,) and not field.encoding

    def column(self, column: Column) -> Column:
        # The commonest columns have short ways, since small batches and wide tables spend their time on each column.
        if self._is_single:
            rows, part = column.parts[0] if type(column) is Union and len(column.parts) == 1 else (None, column)
            if (singles := self._singles(part)) is not None:
                return singles if rows is None else self._with_default(singles, rows, len(column))
        elif self._is_one_list and (lists := self._one_list(column)) is not None:
            return lists
        if self._inner_axes_vary and self._is_stacked:
            # Among steps of varying length, an empty value is an array. A column of lists could not give that back.
            return Deferred(len(column), lambda: map(self.value, column.to_list()), partial(self._stacked, column))
        return self._stacked(column)

    def _singles(self, part: Column) -> Column | None:
        if type(part) is Arrays:
            values = part.values
            if values.dtype == self._dtype and part.offsets is None and values.shape[1:] == (1,) and self._is_stacked:
                return Numbers(values.ravel(), self._gives_python)
        elif self._holds_objects:
            return self._strings(part.items if type(part) is Lists and part.length == 1 else part)
        elif type(part) is Numbers:
            try:
                return Numbers(cast_exactly(part.values, self._dtype, self._narrowed), self._gives_python)
            except SchemaError:
                return None
        return None

    def _one_list(self, column: Column) -> Column | None:
        if type(column) is Arrays and column.values.dtype == self._dtype and self._is_stacked:
            return column if column.offsets is not None and column.values.ndim == 1 and column.shapes is None else None
        if type(column) is Lists and self._holds_objects and (strings := self._strings(column.items)) is not None:
            return Lists(column.count, strings, column.offsets)
        return None

    def _strings(self, column: Column) -> Strings | None:
        wanted = self._field.dtype
        if type(column) is not Strings:
            return None
        # Text is checked when it is decoded, which bytes never are.
        is_encodable = wanted is bytes and (column.cls is not str or column.spans.are_utf8(allows_nul=True))
        return Strings(column.spans, wanted) if column.cls in (wanted, bytes) or is_encodable else None

    def _with_default(self, singles: Column, rows: Int64s, count: int) -> Column:
        if type(singles) is Numbers and self._default_bytes:
            return Numbers(_core.spread_numbers(count, rows, singles.values, self._default_bytes), self._gives_python)
        return Objects(Union(count, [(rows, singles)]).filled(self._missing()), are_final=True)

    def _stacked(self, column: Column) -> Column:
        try:
            present = (self._without_empty(rows, part) for rows, part in typed_parts(column))
            return self._merged(len(column), [(rows, self._converted(part)) for rows, part in present if len(part)])
        except SchemaError:
            return self._of_values([self.value(value) for value in column.to_list()])

    def _without_empty(self, rows: Int64s | None, part: Column) -> Part:
        """None and an empty value count as absent."""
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
        return rows, lists_of(part.items, offsets) if type(part) is Lists else arrays_of(part.values, offsets)  # type: ignore[attr-defined]

    def _converted(self, part: Column) -> Column:
        if self._field.encoding:
            return self._numbers(self._decoded(part))
        if type(part) is Lists:
            if self._shape == () and part.length == 1:
                return self.column(part.items)
            items = list(typed_parts(part.items))
            if self._step and any(type(item) in (Nones, Lists, Arrays) for _, item in items):
                return self._steps(part, self._step.column(_union(len(part.items), items)))
            if self._holds_objects:
                return self._nested(self._objects(_union(len(part.items), items)), part)
            return self._numbers(arrays_of(self._flat_numbers(len(part.items), items), part.bounds()))
        if self._holds_objects:
            objects = self._objects(part)
            return objects if self._shape == () else self._nested(objects, Lists(len(part), part))
        return self._numbers(Arrays(part.values.reshape(-1, 1)) if type(part) is Numbers else part)

    def _flat_numbers(self, count: int, items: list[Part]) -> Array:
        flat = np.empty(count if items[1:] else 0, self._dtype)
        for rows, item in items:
            if type(item) is not Numbers:
                raise _IrregularError
            if rows is None:
                return item.values
            flat[rows] = cast_exactly(item.values, self._dtype, self._narrowed)
        return flat

    def _numbers(self, part: Column) -> Column:
        if type(part) is not Arrays or self._holds_objects:
            raise _IrregularError
        shape, offsets = self._shape, part.offsets
        values = cast_exactly(part.values, self._dtype, self._narrowed)
        if shape is None:
            return Arrays(values, offsets, part.shapes)
        if offsets is None:
            return self._in_form(Arrays(values.reshape(len(values), *fit(values[0, ...], shape).shape)))
        if values.ndim == 1 and part.shapes is None and shape[1:] and all(shape[1:]):
            offsets, left_over = np.divmod(offsets, math.prod(filter(None, shape[1:])))
            if left_over.any():
                raise _IrregularError
            values = values.reshape(-1, *filter(None, shape[1:]))
        arrays = Arrays(values, offsets, part.shapes)
        found = arrays.shape
        if len(found) != len(shape) or any(want not in (None, got) for want, got in zip(shape, found, strict=True)):
            raise _IrregularError
        return self._in_form(arrays)

    def _in_form(self, arrays: Arrays) -> Column:
        if self._shape == ():
            return Numbers(arrays.values, self._gives_python)
        if self._is_fixed:
            return arrays
        return with_shapes(arrays) if self._inner_axes_vary else with_offsets(arrays)

    def _objects(self, part: Column) -> Column:
        if (strings := self._strings(part)) is not None:
            return strings
        values = part.to_list()
        is_ready = set(map(type, values)) == {self._field.dtype}
        return Objects(values if is_ready else list(map(self._object_of, values)), are_final=True)

    def _nested(self, flat: Column, lists: Lists) -> Column:
        """Give flat lists of objects their shape."""
        if not self._shape or not all(self._shape[1:]):
            raise _IrregularError
        if len(self._shape) == 1:
            return self._checked_lengths(Lists(lists.count, flat, lists.offsets))
        inner = list(filter(None, self._shape[1:]))
        offsets, left_over = np.divmod(lists.bounds(), math.prod(inner))
        if left_over.any():
            raise _IrregularError
        for length in reversed(inner):
            flat = Lists(len(flat) // length, flat)
        return self._checked_lengths(lists_of(flat, offsets))

    def _checked_lengths(self, lists: Lists) -> Lists:
        if self._shape and self._shape[0] not in (None, lists.length):
            raise _IrregularError
        return lists

    def _steps(self, lists: Lists, steps: Column) -> Column:
        self._checked_lengths(lists)
        if self._holds_objects or self._inner_axes_vary:
            return Lists(lists.count, steps, lists.bounds())
        assert isinstance(steps, Numbers | Arrays)
        return self._in_form(arrays_of(steps.values, lists.bounds()))

    def _decoded(self, part: Column) -> Arrays:
        bounds = np.arange(len(part) + 1)
        for _ in range(2):
            if type(part) is Lists:
                bounds, part = part.bounds()[bounds], typed(part.items)
        if type(part) is Objects and set(map(type, part.values)) == {bytes}:
            part = Strings(_core.Spans(part.values), bytes)
        if type(part) is not Strings or part.cls is not bytes:
            raise _IrregularError
        return self._tensors(part, bounds) if self._field.encoding == "tensor" else self._raw_arrays(part, bounds)

    def _raw_arrays(self, strings: Strings, bounds: Int64s) -> Arrays:
        data, offsets = strings.spans.joined()
        offsets, left_over = np.divmod(offsets[bounds], self._dtype.itemsize)
        if left_over.any():
            raise _IrregularError
        return arrays_of(data.view(np.uint8 if self._dtype.kind == "b" else self._stored_dtype), offsets)

    def _tensors(self, strings: Strings, bounds: Int64s) -> Arrays:
        counts = np.diff(bounds)
        tensors = parse_tensors(strings.spans, self._max_size // int(counts.max()))
        are_steps = self._shape is not None and len(self._shape) == len(tensors.shape) + 1
        if not are_steps and (counts == 1).all():
            return tensors
        if tensors.offsets is not None or counts.min() < (1 if are_steps else 2):
            raise _IrregularError
        return arrays_of(tensors.values, bounds)

    def _merged(self, count: int, parts: list[Part]) -> Column:
        """The converted parts as one column, with the default where they leave gaps."""
        gaps = count
        for _, part in parts:
            gaps -= len(part)
        if len(parts) == 1 and not gaps:
            part = parts[0][1]
            return part if self._is_stacked or self._holds_objects else Objects(part.to_list(), are_final=True)
        blank = self._missing() if gaps else None
        if self._is_stacked and self._is_fixed:
            stacked = np.empty((count, *cast(tuple[int, ...], self._shape)), self._dtype)
            if gaps:
                stacked[...] = blank
            for rows, part in parts:
                stacked[rows] = cast(Arrays, part).values
            return self._in_form(Arrays(stacked))
        placed = cast(list[tuple[Int64s, Column]], parts)  # Only a part that has every row lacks them.
        if not isinstance(blank, list | np.ndarray):
            return self._of_values(Union(count, placed).filled(blank))
        if not placed and self._is_stacked and not self._inner_axes_vary:
            placed = [(_NO_ROWS, self._of_values([]))]
        match placed:
            case [(rows, Lists() as lists)] if self._default is UNSET and not len(blank):
                return with_empty_rows(lists, rows, count)
            case [(rows, Arrays(shapes=None) as arrays)] if self._is_stacked:
                return _with_blank_rows(arrays, rows, count, cast(Array, blank))
        # No two records may share a default that can be changed.
        return self._of_values(
            [self._missing() if value is blank else value for value in Union(count, placed).filled(blank)]
        )

    def _of_values(self, values: list[Any]) -> Column:
        """From what `value` returned."""
        shape = self._shape
        if not self._is_stacked or shape is None:
            return Objects(values, are_final=True)
        if self._is_fixed:
            try:
                return self._in_form(Arrays(np.array(values, self._dtype).reshape(len(values), *shape)))
            except OverflowError:  # An `int` may have any size.
                return Objects(values, are_final=True)
        if not values:
            return Arrays(np.empty([length or 0 for length in shape], self._dtype), offsets_of([]))
        if self._step and any(isinstance(value, list) for value in values):
            steps = self._step._of_values([step for value in values for step in value])
            return Lists(len(values), steps, offsets_of(list(map(len, values))))
        return self._in_form(cast(Arrays, joined_arrays(values)))


def _union(count: int, parts: list[Part]) -> Column:
    return Union(count, cast(list[tuple[Int64s, Column]], parts)) if parts[1:] else parts[0][1]


def _with_blank_rows(arrays: Arrays, rows: Int64s, count: int, blank: Array) -> Column:
    spread = cast(Arrays, with_empty_rows(arrays, rows, count))
    if not len(blank) or spread.offsets is None:
        return spread
    is_gap = np.ones(count, bool)
    is_gap[rows] = False
    starts = spread.offsets[:-1][is_gap]
    blanks = np.tile(blank, (len(starts), *[1] * (blank.ndim - 1)))
    values = np.insert(spread.values, starts.repeat(len(blank)), blanks, axis=0)
    return Arrays(values, spread.offsets + offsets_of(is_gap * len(blank)))
