"""Arrow arrays into columns. Numbers are copied, so that what is handed out is writable and aliases no cache."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.arrow import tensors, types
from bale.columns.arrow.extensions import child_of, decodes_json, fields_in
from bale.columns.arrow.specs import MEDIA, NONES, PLACEHOLDER, REST, Layout, Spec, members
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Objects, Strings, Struct, Union
from bale.columns.ragged import offsets_of
from bale.columns.shaping import arrays_of, arrays_of_shapes, lists_of
from bale.columns.sorting import typed_parts
from bale.errors import BaleError, CorruptError, FormatError
from bale.message.json_text import JsonDecoder
from bale.values.tensors import array_to_tensor

FieldPath = tuple[str, ...]

_JSON = JsonDecoder(has_tags=False)


def python_dtype(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """What holds numbers of `dtype` as Python has them. None for uint64, of which some are too large."""
    return None if dtype == np.uint64 else np.dtype({"b": bool, "f": np.float64}.get(dtype.kind, np.int64))


def _mask(truths: Any) -> Array:
    return truths.to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]


def _offsets(lists: Any) -> Int64s:
    """`lists` has no nulls."""
    if isinstance(lists.type, pa.FixedSizeListType):
        return np.arange(len(lists) + 1) * int(lists.type.list_size)
    if isinstance(lists.type, pa.ListViewType | pa.LargeListViewType):
        return offsets_of(lists.sizes.to_numpy())
    offsets = lists.offsets.to_numpy().astype(np.int64)
    return offsets - offsets[0]  # type: ignore[no-any-return]


def spans_of(strings: Any) -> _core.Spans:
    _, offsets, data = strings.buffers()
    dtype = np.dtype(np.int32 if strings.type in (pa.string(), pa.binary()) else np.int64)
    bounds = np.frombuffer(offsets, dtype, len(strings) + 1, strings.offset * dtype.itemsize).astype(np.int64)
    return _core.Spans.over(data or b"", bounds[:-1], bounds[1:])


def _union(count: int, parts: list[tuple[Int64s, Column]]) -> Column:
    flat: list[tuple[Int64s, Column]] = []
    for rows, part in parts:
        flat += [(rows[own], inner) for own, inner in part.parts] if type(part) is Union else [(rows, part)]
    flat = [(rows, part) for rows, part in flat if len(rows)]
    return flat[0][1] if len(flat) == 1 and len(flat[0][0]) == count else Union(count, flat)


@dataclass(frozen=True)
class Reader:
    makes_tensors: bool = False
    allow_pickle: bool = False
    # Whether each row's array owns its memory, as that of a record should.
    copies_rows: bool = False
    # The `extended_fields` of the table. For any other column, the methods' `field` is None.
    extended: Mapping[str, Any] | None = None
    # Inside a map, lists of numbers stay lists.
    _makes_arrays: bool = True
    _nones: Any = None

    def records(self, count: int, arrays: dict[str, Any], layout: Layout) -> Column:
        """`layout` has the columns that bale wrote. Among the `arrays` may be columns, which need no reading."""
        reader = replace(self, _nones=arrays.pop(NONES)) if NONES in arrays and layout else self
        struct = Struct(count, reader._fields(arrays, layout, (), self.extended or {}))
        if REST not in layout or REST not in struct.fields:
            return struct
        records = struct.to_list()
        for record in records:
            record.update(record.pop(REST, ()))
        return Objects(records)

    def _fields(
        self, arrays: dict[str, Any], layout: Layout, path: FieldPath, extended: Mapping[str, Any]
    ) -> dict[Any, Column]:
        fields: dict[Any, Column] = {}
        for name, array in arrays.items():
            if isinstance(array, Column):
                fields[name] = array
                continue
            spec, nulls = layout.get(name) or (None, "none")
            if name == PLACEHOLDER and array.null_count == len(array):
                continue
            spec = None if spec is None or spec[0] == "arrow" else spec
            column = self._column(array, spec, nulls, (*path, name), extended.get(name))
            if type(column) is not Union or column.parts:
                fields[name] = column
                if spec is None and (paths := _paths_of_media(array, column)):
                    fields[types.path_name(name, list(arrays))] = paths
        return fields

    def _column(self, array: Any, spec: Spec | None, nulls: str | None, path: FieldPath, field: Any = None) -> Column:
        count = len(array)
        if not count:
            return Nones(0)
        if isinstance(array.type, pa.DictionaryType):
            array = array.dictionary_decode()
        if not array.null_count:
            return self._dense(array, spec, path, field)
        is_valid = array.is_valid()
        rows = np.flatnonzero(mask := _mask(is_valid))
        gaps = np.flatnonzero(~mask)
        if nulls in ("absent", "both"):
            gaps = gaps[_mask(self._nones.field(types.site_name(path)).flatten())] if nulls == "both" else gaps[:0]
        values = self._dense(array.filter(is_valid), spec, path, field) if len(rows) else Nones(0)
        return _union(count, [(rows, values), (gaps, Nones(len(gaps)))])

    def _dense(self, array: Any, spec: Spec | None, path: FieldPath, field: Any) -> Column:
        arrow_type, kind = array.type, spec and spec[0]
        if field is not None and not spec and (column := self._extension(array, path, field)) is not None:
            return column
        if kind == "message":
            values = array.to_pylist()
            return Objects([_core.load_message(data, True, self.makes_tensors, self.allow_pickle) for data in values])
        if kind in MEDIA:
            return Strings(spans_of(array.field("bytes")), MEDIA[kind])
        if spec and kind == "scalar":
            return Numbers(array.to_numpy(zero_copy_only=False).astype(spec[1]), is_python=False)
        if spec and kind == "array":
            return self._noted_arrays(array, spec)
        if types.is_number(arrow_type):
            numbers = array.to_numpy(zero_copy_only=False)
            dtype = python_dtype(numbers.dtype)
            return Objects(numbers.tolist()) if dtype is None else Numbers(numbers.astype(dtype), is_python=True)
        if arrow_type in types.TEXT or arrow_type in types.BINARY:
            return Strings(spans_of(array), str if arrow_type in types.TEXT else bytes)
        if types.is_list(arrow_type):
            arrays = self._number_lists(array, path) if not spec and self._makes_arrays else None
            return self._lists(array, spec and spec[1], path, field) if arrays is None else arrays
        if isinstance(arrow_type, pa.StructType):
            if not spec and types.is_file(arrow_type):
                return Objects(list(map(_media_of, _python_values(array))))
            children = dict(zip(arrow_type.names, array.flatten(), strict=True))
            extended = {} if field is None else {child.name: child_of(field, child) for child in arrow_type}
            fields = self._fields(children, members(spec) if spec else {}, path, extended)
            return (
                Struct(len(array), dict(enumerate(fields.values())), True)
                if kind == "tuple"
                else Struct(len(array), fields)
            )
        return self._unusual(array, path, field)

    def _extension(self, array: Any, path: FieldPath, field: Any) -> Column | None:
        """Tensors, and JSON that is to be decoded. None for anything else."""
        storage = array.storage if isinstance(array, pa.ExtensionArray) else array
        try:
            if isinstance(array.type, pa.JsonType) and decodes_json(field):
                texts = storage.cast(pa.large_binary()).to_pylist()
                return Objects([_JSON.record(text, 0, len(text)) for text in texts])
            tensor = tensors.tensor_type(field)
            return tensor and self._tensors(storage, tensor, path)
        except BaleError as error:
            raise error._within("/".join(path)) from None
        except ValueError as error:
            raise CorruptError(str(error), field="/".join(path)) from None

    def _tensors(self, storage: Any, tensor: tensors.TensorType, path: FieldPath) -> Column:
        """Each row is an array, unless there is a null inside it. Such a row is read as it is stored."""
        has_null = tensors.rows_with_nulls(storage, tensor)
        if not has_null.any():
            return self._owned(tensors.arrays_in(storage, tensor))
        whole = Nones(0) if has_null.all() else self._tensors(storage.filter(~has_null), tensor, path)
        if tensor.storage == "flat with shape":  # To Ray, a row without its data or its shape is None.
            is_none = np.logical_or(*(_mask(member.is_null()) for member in storage.flatten()))
        else:
            is_none = np.zeros(len(storage), bool)
        holed = replace(self, _makes_arrays=False)._column(storage.filter(has_null & ~is_none), None, "none", path)
        parts = [(~has_null, whole), (has_null & ~is_none, holed), (is_none, Nones(int(is_none.sum())))]
        return _union(len(storage), [(np.flatnonzero(rows), part) for rows, part in parts])

    def _unusual(self, array: Any, path: FieldPath, field: Any) -> Column:
        arrow_type = array.type
        if isinstance(arrow_type, pa.MapType):
            start, stop = array.offsets[0].as_py(), array.offsets[-1].as_py()
            plain = replace(self, _makes_arrays=False)
            pairs = zip(array.values[start:stop].flatten(), (arrow_type.key_field, arrow_type.item_field), strict=True)
            sides = [plain._column(side, None, "none", path, field and child_of(field, own)) for side, own in pairs]
            return lists_of(Struct(stop - start, dict(enumerate(sides)), is_tuple=True), _offsets(array))
        if isinstance(arrow_type, pa.FixedShapeTensorType):
            return self._owned(Arrays(np.array(array.to_numpy_ndarray(), order="C")))
        if isinstance(arrow_type, pa.BaseExtensionType) and not isinstance(arrow_type, pa.UuidType | pa.Bool8Type):
            return self._column(array.storage, None, "none", path)
        if pa.types.is_decimal(arrow_type) or pa.types.is_time(arrow_type):
            return Strings(spans_of(array.cast(pa.large_string())), str)
        if pa.types.is_temporal(arrow_type) and not pa.types.is_interval(arrow_type):
            return Numbers(np.array(array.to_numpy(zero_copy_only=False)), is_python=False)
        return Objects(_python_values(array))

    def _lists(self, array: Any, items: Spec | None, path: FieldPath, field: Any = None) -> Lists:
        field = field and child_of(field, array.type.value_field)
        return lists_of(self._column(array.flatten(), items, "none", path, field), _offsets(array))

    def _number_lists(self, array: Any, path: FieldPath) -> Column | None:
        """Each row is an array, unless there is a null inside it. None if these are not numbers of one shape."""
        inner, shape = array.type.value_type, list[int]()
        while isinstance(inner, pa.FixedSizeListType):
            inner, shape = inner.value_type, [*shape, inner.list_size]
        if not types.is_number(inner):
            return None
        offsets, levels = _offsets(array), [array.flatten()]
        for _ in shape:
            levels.append(levels[-1].flatten())
        if not any(level.null_count for level in levels):
            numbers = np.array(levels[-1].to_numpy(zero_copy_only=False))
            return self._owned(arrays_of(numbers.reshape(offsets[-1], *shape), offsets))
        owners, is_holed = np.repeat(np.arange(len(array)), np.diff(offsets)), np.zeros(len(array), bool)
        for level, length in zip(levels, [*shape, 0], strict=True):
            is_valid = _mask(level.is_valid())
            is_holed[owners[~is_valid]] = True
            owners = np.repeat(owners[is_valid], length)
        holed = replace(self, _makes_arrays=False)._lists(array.filter(is_holed), None, path)
        whole = self._column(array.filter(~is_holed), None, "none", path)
        return _union(len(array), [(np.flatnonzero(~is_holed), whole), (np.flatnonzero(is_holed), holed)])

    def _noted_arrays(self, array: Any, spec: Spec) -> Column:
        _, dtype, tail, is_tensor, *_ = spec
        starts, level, lengths = np.arange(len(array)), array, list[Int64s]()
        for _ in [None, *tail]:
            offsets = _offsets(level)
            if None in tail or not lengths:
                lengths.append(np.diff(offsets)[starts])
                starts = offsets[starts]
            level = level.flatten()
            if level.null_count:
                raise ValueError("an array has a null inside")
        numbers = level.to_numpy(zero_copy_only=False).astype(dtype)
        if None in tail:
            arrays = arrays_of_shapes(numbers, np.stack(lengths, 1))
        else:
            arrays = arrays_of(numbers.reshape(-1, *tail), offsets_of(lengths[0]))
        return self._owned(replace(arrays, is_tensor=is_tensor and self.makes_tensors))

    def _owned(self, arrays: Arrays) -> Column:
        if not self.copies_rows:
            return arrays
        copies = map(np.ndarray.copy, replace(arrays, is_tensor=False).to_list())
        return Objects(list(map(array_to_tensor, copies) if arrays.is_tensor else copies))


def _python_values(array: Any) -> list[Any]:
    """pyarrow would have another library's type make its own values, and one of Ray's does that by unpickling."""
    for field in fields_in(pa.field("", array.type)):
        if isinstance(field.type, pa.ExtensionType):
            name = field.type.extension_name
            raise FormatError(f"bale does not read the type {name} inside a union or in place of a file's bytes")
    return array.to_pylist()  # type: ignore[no-any-return]


def _media_of(file: dict[str, Any]) -> Any:
    data = file["bytes"]
    return next((kind(data) for kind in MEDIA.values() if isinstance(data, bytes) and kind._format_of(data)), file)


def _paths_of_media(array: Any, column: Column) -> Column | None:
    """The paths that media, or lists of them, have lost. Where there are none, the field is absent."""
    is_list = types.is_list(array.type)
    if not types.is_file(array.type.value_type if is_list else array.type):
        return None
    files = array.flatten() if is_list else array
    paths = files.flatten()[1].to_pylist()
    values = column.to_list() if not is_list else []
    for _, part in typed_parts(column) if is_list else ():
        values = part.items.to_list() if type(part) is Lists else values
    paths = [None if isinstance(value, dict) else path for value, path in zip(values, paths, strict=True)]
    if is_list:
        offsets = offsets_of(array.value_lengths().fill_null(0).to_numpy())
        paths = [row if any(row) else None for row in _core.split_list(paths, len(array), offsets)]
    rows = np.flatnonzero([path is not None for path in paths])
    return _union(len(array), [(rows, Objects([paths[row] for row in rows]))]) if len(rows) else None
