"""Conversion of Arrow arrays to columns.

A column that bale wrote is read according to its entry in the table's layout (see `specs.py`). Any other column is read
according to its Arrow type. Numbers are always copied, so the arrays that users get are writable and do not alias a
cache.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.arrow import tensors, types
from bale.columns.arrow.extensions import decodes_json, inherit_json_mark, iter_nested_fields
from bale.columns.arrow.specs import (
    MEDIA_CLASSES,
    NONE_MASKS_COLUMN,
    OVERFLOW_COLUMN,
    PLACEHOLDER_COLUMN,
    Layout,
    Spec,
    member_layout,
)
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Objects, Strings, Struct, Union
from bale.columns.ragged import lengths_to_offsets
from bale.columns.shapes import arrays_from_offsets, arrays_from_shapes, lists_from_offsets
from bale.columns.typed_columns import typed_parts
from bale.errors import BaleError, CorruptError, FormatError
from bale.message.json_text import JsonDecoder
from bale.values.tensors import array_to_tensor

FieldPath = tuple[str, ...]

_JSON = JsonDecoder(has_tags=False)


def python_dtype(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """Return the dtype in which a `Numbers` column holds values of `dtype` as Python numbers.

    Returns None for uint64, because int64 cannot hold all of its values.
    """
    return None if dtype == np.uint64 else np.dtype({"b": bool, "f": np.float64}.get(dtype.kind, np.int64))


def _to_numpy_mask(booleans: Any) -> Array:
    return booleans.to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]


def _list_offsets(lists: Any) -> Int64s:
    """Return the offsets of a list array without nulls, starting from 0."""
    if isinstance(lists.type, pa.FixedSizeListType):
        return np.arange(len(lists) + 1) * int(lists.type.list_size)
    if isinstance(lists.type, pa.ListViewType | pa.LargeListViewType):
        return lengths_to_offsets(lists.sizes.to_numpy())
    offsets = lists.offsets.to_numpy().astype(np.int64)
    return offsets - offsets[0]  # type: ignore[no-any-return]


def arrow_to_spans(strings: Any, rows: Int64s | None = None) -> _core.Spans:
    """Return the values of a string or binary array, or those in `rows`, as spans of its data buffer."""
    _, offsets, data = strings.buffers()
    dtype = np.dtype(np.int32 if strings.type in (pa.string(), pa.binary()) else np.int64)
    bounds = np.frombuffer(offsets, dtype, len(strings) + 1, strings.offset * dtype.itemsize).astype(np.int64)
    starts, ends = (bounds[:-1], bounds[1:]) if rows is None else (bounds[rows], bounds[rows + 1])
    return _core.Spans.over(data or b"", starts, ends)


def _combine_parts(count: int, parts: list[tuple[Int64s, Column]]) -> Column:
    """Combine `(rows, column)` parts into a flat `Union`, or return the only part if it covers every row."""
    flat: list[tuple[Int64s, Column]] = []
    for rows, part in parts:
        if type(part) is Union:
            flat += [(rows[inner_rows], inner) for inner_rows, inner in part.parts]
        else:
            flat.append((rows, part))
    flat = [(rows, part) for rows, part in flat if len(rows)]
    if len(flat) == 1 and len(flat[0][0]) == count:
        return flat[0][1]
    return Union(count, flat)


def with_nulls(values: Column, is_valid: Array, *, are_absent: bool) -> Column:
    """Return a column with `values` in the rows that are valid. The other rows are gaps or None."""
    parts = [(np.flatnonzero(is_valid), values)]
    if not are_absent:
        none_rows = np.flatnonzero(~is_valid)
        parts.append((none_rows, Nones(len(none_rows))))
    return _combine_parts(len(is_valid), parts)


@dataclass(frozen=True)
class ArrowReader:
    """Converts the Arrow arrays of a table to a column of records."""

    makes_tensors: bool = False
    allow_pickle: bool = False
    # Whether each row's array gets its own memory. Records need this, so that one does not keep a whole batch alive.
    copies_rows: bool = False
    # The table's `fields_with_extensions`. For all other columns, the methods below get `field=None`.
    extension_fields: Mapping[str, Any] | None = None
    # False where lists of numbers must stay lists: inside a map, and in rows that contain nulls.
    _makes_arrays: bool = True
    # The table's `NONE_MASKS_COLUMN`, if it has one.
    _none_masks: Any = None

    def records(self, count: int, arrays: dict[str, Any], layout: Layout) -> Column:
        """Return `count` records from a table's `arrays`, by column name.

        `layout` describes the columns that bale wrote. A value in `arrays` may already be a `Column`, which is used as
        it is.
        """
        reader = self
        if layout and NONE_MASKS_COLUMN in arrays:
            reader = replace(self, _none_masks=arrays.pop(NONE_MASKS_COLUMN))
        struct = Struct(count, reader._read_fields(arrays, layout, (), self.extension_fields or {}))
        if OVERFLOW_COLUMN not in layout or OVERFLOW_COLUMN not in struct.fields:
            return struct
        # Move the fields that had no column of their own back into their records.
        records = struct.to_list()
        for record in records:
            record.update(record.pop(OVERFLOW_COLUMN, ()))
        return Objects(records)

    def _read_fields(
        self, arrays: dict[str, Any], layout: Layout, path: FieldPath, extension_fields: Mapping[str, Any]
    ) -> dict[Any, Column]:
        fields: dict[Any, Column] = {}
        for name, array in arrays.items():
            if isinstance(array, Column):
                fields[name] = array
                continue
            spec, nulls = layout.get(name) or (None, "none")
            if name == PLACEHOLDER_COLUMN and array.null_count == len(array):
                continue
            if spec is not None and spec[0] == "arrow":
                spec = None
            column = self._read_array(array, spec, nulls, (*path, name), extension_fields.get(name))
            if type(column) is not Union or column.parts:
                fields[name] = column
                paths = _media_paths(array, column) if spec is None else None
                if paths:
                    fields[types.path_field_name(name, list(arrays))] = paths
        return fields

    def _read_array(
        self, array: Any, spec: Spec | None, nulls: str | None, path: FieldPath, field: Any = None
    ) -> Column:
        """Convert one array. `nulls` says whether its nulls mean None, an absent value, or both."""
        count = len(array)
        if not count:
            return Nones(0)
        if isinstance(array.type, pa.DictionaryType):
            array = array.dictionary_decode()
        if not array.null_count:
            return self._read_non_null(array, spec, path, field)
        is_valid = array.is_valid()
        valid_mask = _to_numpy_mask(is_valid)
        rows = np.flatnonzero(valid_mask)
        none_rows = np.flatnonzero(~valid_mask)
        if nulls == "absent":
            none_rows = none_rows[:0]
        elif nulls == "both":
            is_none = self._none_masks.field(types.none_mask_name(path)).flatten()
            none_rows = none_rows[_to_numpy_mask(is_none)]
        values: Column
        if not len(rows):
            values = Nones(0)
        elif array.type in types.TEXT_TYPES and field is None:
            values = Strings(arrow_to_spans(array, rows), str)  # Filtering would copy the text.
        else:
            values = self._read_non_null(array.filter(is_valid), spec, path, field)
        return _combine_parts(count, [(rows, values), (none_rows, Nones(len(none_rows)))])

    def _read_non_null(self, array: Any, spec: Spec | None, path: FieldPath, field: Any) -> Column:
        """Convert an array that has no nulls at its top level."""
        arrow_type, kind = array.type, spec and spec[0]
        if field is not None and not spec:
            column = self._read_extension(array, path, field)
            if column is not None:
                return column
        if kind == "message":
            values = array.to_pylist()
            return Objects([_core.load_message(data, True, self.makes_tensors, self.allow_pickle) for data in values])
        if kind in MEDIA_CLASSES:
            return Strings(arrow_to_spans(array.field("bytes")), MEDIA_CLASSES[kind])
        if spec and kind == "scalar":
            return Numbers(array.to_numpy(zero_copy_only=False).astype(spec[1]), is_python=False)
        if spec and kind == "array":
            return self._read_stored_arrays(array, spec)
        if types.is_number(arrow_type):
            numbers = array.to_numpy(zero_copy_only=False)
            dtype = python_dtype(numbers.dtype)
            return Objects(numbers.tolist()) if dtype is None else Numbers(numbers.astype(dtype), is_python=True)
        if arrow_type in types.TEXT_TYPES or arrow_type in types.BINARY_TYPES:
            return Strings(arrow_to_spans(array), str if arrow_type in types.TEXT_TYPES else bytes)
        if types.is_list(arrow_type):
            arrays = self._read_number_lists(array, path) if not spec and self._makes_arrays else None
            return self._read_lists(array, spec and spec[1], path, field) if arrays is None else arrays
        if isinstance(arrow_type, pa.StructType):
            return self._read_struct(array, spec, path, field)
        return self._read_other_type(array, path, field)

    def _read_struct(self, array: Any, spec: Spec | None, path: FieldPath, field: Any) -> Column:
        """Convert structs to dicts, to tuples, or to media if they are Hugging Face's files."""
        arrow_type = array.type
        if not spec and types.is_file(arrow_type):
            return Objects(list(map(_file_to_media, _python_values(array))))
        children = dict(zip(arrow_type.names, array.flatten(), strict=True))
        child_fields = {} if field is None else {child.name: inherit_json_mark(field, child) for child in arrow_type}
        fields = self._read_fields(children, member_layout(spec) if spec else {}, path, child_fields)
        if spec and spec[0] == "tuple":
            return Struct(len(array), dict(enumerate(fields.values())), is_tuple=True)
        return Struct(len(array), fields)

    def _read_extension(self, array: Any, path: FieldPath, field: Any) -> Column | None:
        """Convert tensors, or JSON that should be decoded. Returns None for any other array."""
        storage = array.storage if isinstance(array, pa.ExtensionArray) else array
        try:
            if isinstance(array.type, pa.JsonType) and decodes_json(field):
                texts = storage.cast(pa.large_binary()).to_pylist()
                return Objects([_JSON.record(text, 0, len(text)) for text in texts])
            tensor = tensors.tensor_type(field)
            return tensor and self._read_tensors(storage, tensor, path)
        except BaleError as error:
            raise error._within("/".join(path)) from None
        except ValueError as error:
            raise CorruptError(str(error), field="/".join(path)) from None

    def _read_tensors(self, storage: Any, tensor: tensors.TensorType, path: FieldPath) -> Column:
        """Convert each tensor to an array. A tensor that contains a null is read as its storage type instead."""
        has_null = tensors.rows_with_nulls(storage, tensor)
        if not has_null.any():
            return self._copy_rows_if_needed(tensors.storage_to_arrays(storage, tensor))
        complete = Nones(0) if has_null.all() else self._read_tensors(storage.filter(~has_null), tensor, path)
        if tensor.storage == "flat with shape":  # Ray reads a row that lacks its data or its shape as None.
            is_none = np.logical_or(*(_to_numpy_mask(member.is_null()) for member in storage.flatten()))
        else:
            is_none = np.zeros(len(storage), bool)
        is_incomplete = has_null & ~is_none
        incomplete = replace(self, _makes_arrays=False)._read_array(storage.filter(is_incomplete), None, "none", path)
        parts = [(~has_null, complete), (is_incomplete, incomplete), (is_none, Nones(int(is_none.sum())))]
        return _combine_parts(len(storage), [(np.flatnonzero(rows), part) for rows, part in parts])

    def _read_other_type(self, array: Any, path: FieldPath, field: Any) -> Column:
        """Convert the less common types: maps, pyarrow's own extensions, decimals, times and unions."""
        arrow_type = array.type
        if isinstance(arrow_type, pa.MapType):
            return self._read_map(array, path, field)
        if isinstance(arrow_type, pa.FixedShapeTensorType):
            return self._copy_rows_if_needed(Arrays(np.array(array.to_numpy_ndarray(), order="C")))
        if isinstance(arrow_type, pa.BaseExtensionType) and not isinstance(arrow_type, pa.UuidType | pa.Bool8Type):
            return self._read_array(array.storage, None, "none", path)
        if pa.types.is_decimal(arrow_type) or pa.types.is_time(arrow_type):
            return Strings(arrow_to_spans(array.cast(pa.large_string())), str)
        if pa.types.is_temporal(arrow_type) and not pa.types.is_interval(arrow_type):
            return Numbers(np.array(array.to_numpy(zero_copy_only=False)), is_python=False)
        return Objects(_python_values(array))

    def _read_map(self, array: Any, path: FieldPath, field: Any) -> Lists:
        """Convert each map to a list of (key, value) tuples."""
        start, stop = array.offsets[0].as_py(), array.offsets[-1].as_py()
        children = array.values[start:stop].flatten()
        child_fields = array.type.key_field, array.type.item_field
        reader = replace(self, _makes_arrays=False)
        columns = [
            reader._read_array(child, None, "none", path, field and inherit_json_mark(field, child_field))
            for child, child_field in zip(children, child_fields, strict=True)
        ]
        pairs = Struct(stop - start, dict(enumerate(columns)), is_tuple=True)
        return lists_from_offsets(pairs, _list_offsets(array))

    def _read_lists(self, array: Any, items: Spec | None, path: FieldPath, field: Any = None) -> Lists:
        field = field and inherit_json_mark(field, array.type.value_field)
        return lists_from_offsets(self._read_array(array.flatten(), items, "none", path, field), _list_offsets(array))

    def _read_number_lists(self, array: Any, path: FieldPath) -> Column | None:
        """Convert lists of numbers to arrays. A row that contains a null stays a list.

        The items may be nested fixed-size lists, which become further axes. Returns None if the items are not numbers.
        """
        item_type = array.type.value_type
        inner_shape: list[int] = []
        while isinstance(item_type, pa.FixedSizeListType):
            inner_shape.append(item_type.list_size)
            item_type = item_type.value_type
        if not types.is_number(item_type):
            return None
        offsets, levels = _list_offsets(array), [array.flatten()]
        for _ in inner_shape:
            levels.append(levels[-1].flatten())
        if not any(level.null_count for level in levels):
            numbers = np.array(levels[-1].to_numpy(zero_copy_only=False))
            return self._copy_rows_if_needed(arrays_from_offsets(numbers.reshape(offsets[-1], *inner_shape), offsets))
        # `item_rows[i]` is the row that item `i` of the current level belongs to.
        item_rows = np.repeat(np.arange(len(array)), np.diff(offsets))
        has_null = np.zeros(len(array), bool)
        for level, length in zip(levels, [*inner_shape, 0], strict=True):
            is_valid = _to_numpy_mask(level.is_valid())
            has_null[item_rows[~is_valid]] = True
            item_rows = np.repeat(item_rows[is_valid], length)
        incomplete = replace(self, _makes_arrays=False)._read_lists(array.filter(has_null), None, path)
        complete = self._read_array(array.filter(~has_null), None, "none", path)
        parts = [(np.flatnonzero(~has_null), complete), (np.flatnonzero(has_null), incomplete)]
        return _combine_parts(len(array), parts)

    def _read_stored_arrays(self, array: Any, spec: Spec) -> Column:
        """Convert nested lists that bale wrote back to the arrays that their "array" spec describes."""
        _, dtype, inner_shape, is_tensor, *_ = spec
        # `starts[i]` is the position of row `i`'s first item in the current level, and `lengths` has an entry per axis.
        starts = np.arange(len(array))
        level = array
        lengths: list[Int64s] = []
        for _ in [None, *inner_shape]:
            offsets = _list_offsets(level)
            if None in inner_shape or not lengths:
                lengths.append(np.diff(offsets)[starts])
                starts = offsets[starts]
            level = level.flatten()
            if level.null_count:
                raise ValueError("an array contains a null")
        numbers = level.to_numpy(zero_copy_only=False).astype(dtype)
        if None in inner_shape:
            arrays = arrays_from_shapes(numbers, np.stack(lengths, 1))
        else:
            arrays = arrays_from_offsets(numbers.reshape(-1, *inner_shape), lengths_to_offsets(lengths[0]))
        return self._copy_rows_if_needed(replace(arrays, is_tensor=is_tensor and self.makes_tensors))

    def _copy_rows_if_needed(self, arrays: Arrays) -> Column:
        """Copy each row into its own array if `copies_rows` is set."""
        if not self.copies_rows:
            return arrays
        copies = map(np.ndarray.copy, replace(arrays, is_tensor=False).to_list())
        return Objects(list(map(array_to_tensor, copies) if arrays.is_tensor else copies))


def _python_values(array: Any) -> list[Any]:
    """Return `array.to_pylist()`, but reject third-party extension types.

    pyarrow would let such a type create its own Python values, and one of Ray's types does that by unpickling.
    """
    for field in iter_nested_fields(pa.field("", array.type)):
        if isinstance(field.type, pa.ExtensionType):
            name = field.type.extension_name
            raise FormatError(f"bale does not read the type {name} inside a union or in place of a file's bytes")
    return array.to_pylist()  # type: ignore[no-any-return]


def _file_to_media(file: dict[str, Any]) -> Any:
    """Return the media in a dict of bytes and path, or the dict itself if the bytes are in no known media format."""
    data = file["bytes"]
    if isinstance(data, bytes):
        for cls in MEDIA_CLASSES.values():
            if cls._detect_format(data):
                return cls(data)
    return file


def _media_paths(array: Any, column: Column) -> Column | None:
    """Return a column of the paths that were dropped when the files in `array` became the media in `column`.

    Rows without a path are gaps. Returns None if `array` does not hold files, or if no row has a path.
    """
    is_list = types.is_list(array.type)
    if not types.is_file(array.type.value_type if is_list else array.type):
        return None
    files = array.flatten() if is_list else array
    paths = files.flatten()[1].to_pylist()
    if is_list:
        values = []
        for _, part in typed_parts(column):
            if type(part) is Lists:
                values = part.items.to_list()
    else:
        values = column.to_list()
    # A file that stayed a dict still has its path.
    paths = [None if isinstance(value, dict) else path for value, path in zip(values, paths, strict=True)]
    if is_list:
        offsets = lengths_to_offsets(array.value_lengths().fill_null(0).to_numpy())
        paths = [row if any(row) else None for row in _core.split_list(paths, len(array), offsets)]
    rows = np.flatnonzero([path is not None for path in paths])
    return _combine_parts(len(array), [(rows, Objects([paths[row] for row in rows]))]) if len(rows) else None
