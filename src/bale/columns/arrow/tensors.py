"""Conversion between columns of arrays and the tensor types of Ray Data and Hugging Face's datasets.

| Extension                               | Storage                             | Parameters, as JSON  |
| `ray.data.arrow_tensor`, and `_v2`      | a flat list                         | the shape            |
| `ray.data.arrow_variable_shaped_tensor` | a struct of a flat list and a shape | the rank             |
| datasets' `Array2D` to `Array5D`        | a level of lists for each axis      | `[shape, dtype]`     |

In datasets' shapes, only the first axis may be null, which means that its length varies. This matches Ray 2.61 and
datasets 5.2. Invalid parameters or values raise `ValueError`.
"""

import functools
import json
import math
import re
import sys
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from bale.aliases import Array, Int64s
from bale.columns.arrow import types
from bale.columns.arrow.extensions import NAME_KEY, PARAMETERS_KEY, Extension, get_extension, storage_type
from bale.columns.arrow.pickled_shapes import pickled_shape_to_json
from bale.columns.model import Arrays
from bale.columns.ragged import lengths_to_offsets
from bale.columns.shapes import arrays_from_shapes, with_shapes

_RAY_FIXED = ("ray.data.arrow_tensor", "ray.data.arrow_tensor_v2")
_RAY_VARIABLE = "ray.data.arrow_variable_shaped_tensor"
_DATASETS_ARRAY = re.compile(r"datasets\.features(\.features)?\.Array[2-5]DExtensionType")
# The limit of NumPy before version 2.
_MAX_RANK = 32

Storage = Literal["flat", "flat with shape", "nested"]
Shape = tuple[int | None, ...]


class TensorType(NamedTuple):
    """A parsed tensor extension: how it is stored, its shape with None where it varies, and its element type."""

    storage: Storage
    shape: Shape
    value_type: Any

    @property
    def dtype(self) -> np.dtype[Any]:
        if pa.types.is_fixed_size_binary(self.value_type):  # Ray stores NumPy strings as their raw UTF-32.
            return np.dtype(f"<U{self.value_type.byte_width // 4}")
        if isinstance(self.value_type, pa.TimestampType):
            return np.dtype(f"M8[{self.value_type.unit}]")
        return np.dtype("M8[D]") if self.value_type == pa.date32() else types.numpy_dtype(self.value_type)


def tensor_type(field: Any) -> TensorType | None:
    """Return the field's tensor type, or None if it is not a tensor or NumPy cannot hold its elements."""
    extension = get_extension(field)
    parsed = extension and _parse_extension(extension)
    if not parsed:
        return None
    storage, shape = parsed
    value_type = storage_type(field.type)
    if storage == "flat with shape":
        if not isinstance(value_type, pa.StructType) or value_type.names != ["data", "shape"]:
            raise ValueError(f"a tensor is stored as {value_type}, not as its data and its shape")
        value_type = value_type.field("data").type
    list_levels = len(shape) if storage == "nested" else 1
    for _ in range(list_levels):
        if not types.is_list(value_type):
            raise ValueError(f"a tensor of shape {shape} is stored as {storage_type(field.type)}")
        value_type = value_type.value_type
    is_text = storage != "nested" and pa.types.is_fixed_size_binary(value_type) and value_type.byte_width % 4 == 0
    is_time = isinstance(value_type, pa.TimestampType | pa.DurationType) or value_type == pa.date32()
    return TensorType(storage, shape, value_type) if types.is_number(value_type) or is_time or is_text else None


@functools.lru_cache(1024)
def _parse_extension(extension: Extension) -> tuple[Storage, Shape] | None:
    name, text = extension
    is_from_datasets = _DATASETS_ARRAY.fullmatch(name)
    if not is_from_datasets and name != _RAY_VARIABLE and name not in _RAY_FIXED:
        return None
    try:
        parameters = pickled_shape_to_json(text) or text
        match json.loads(parameters):
            case int(rank) if name == _RAY_VARIABLE and 0 <= rank <= _MAX_RANK:
                return "flat with shape", (None,) * rank
            case list(shape) if name in _RAY_FIXED and _is_valid_shape(shape):
                return "flat", tuple(shape)
            case [[first, *others], str()] if is_from_datasets and _is_valid_shape([first or 0, *others]):
                return "nested", (first, *others)
    except (ValueError, RecursionError):
        pass
    raise ValueError(f"the tensor type {name} has {text!r:.60} instead of a valid shape")


def _is_valid_shape(shape: list[Any]) -> bool:
    return len(shape) <= _MAX_RANK and all(type(length) is int and 0 <= length < 2**63 for length in shape)


def _list_lengths(lists: Any) -> Int64s:
    return lists.value_lengths().fill_null(0).to_numpy().astype(np.int64)  # type: ignore[no-any-return]


def rows_with_nulls(storage: Any, tensor: TensorType) -> Array:
    """Return a mask of the rows that contain a null at any level. An array cannot represent such a row."""
    has_null = np.zeros(len(storage), bool)
    children = storage.flatten() if tensor.storage == "flat with shape" else [storage]
    for child in children:
        levels = [child]
        while types.is_list(levels[-1].type):
            levels.append(levels[-1].flatten())
        if not any(level.null_count for level in levels):
            continue
        # `item_rows[i]` is the row that item `i` of the current level belongs to.
        item_rows = np.arange(len(storage))
        for level in levels:
            has_null[item_rows[level.is_null().to_numpy(zero_copy_only=False)]] = True
            if types.is_list(level.type):
                item_rows = np.repeat(item_rows, _list_lengths(level))
    return has_null


def storage_to_arrays(storage: Any, tensor: TensorType) -> Arrays:
    """Copy the tensors in `storage` into a column. There must be at least one row, and no null at any level."""
    if tensor.storage == "nested":
        shapes = np.tile(np.array([0, *tensor.shape[1:]], np.int64), (len(storage), 1))
        shapes[:, 0] = _list_lengths(storage)
        for length in tensor.shape:
            if length is not None and (_list_lengths(storage) != length).any():
                raise ValueError(f"an array does not have the shape {tensor.shape} that its type declares")
            storage = storage.flatten()
        return arrays_from_shapes(_copy_elements(storage, tensor), shapes)
    if tensor.storage == "flat":
        shape = [length or 0 for length in tensor.shape]
        if (_list_lengths(storage) != math.prod(shape)).any():
            raise ValueError(f"a tensor does not have the shape {tensor.shape} that its type declares")
        return Arrays(_copy_elements(storage.flatten(), tensor).reshape(len(storage), *shape))
    data, lengths = storage.flatten()
    if (_list_lengths(lengths) != len(tensor.shape)).any():
        raise ValueError(f"a tensor does not have the {len(tensor.shape)} axes that its type declares")
    shapes = lengths.flatten().cast(pa.int64()).to_numpy().reshape(len(storage), len(tensor.shape)).copy()
    # The product is computed in floats, so that it cannot overflow and happen to match.
    if (shapes < 0).any() or (shapes.prod(axis=1, dtype=float) != _list_lengths(data)).any():
        raise ValueError("a tensor does not have the shape that is stored with it")
    return arrays_from_shapes(_copy_elements(data.flatten(), tensor), shapes)


def _copy_elements(values: Any, tensor: TensorType) -> Array:
    if tensor.dtype.kind != "U":
        return np.array(values.to_numpy(zero_copy_only=False))
    width = values.type.byte_width
    data = memoryview(values.buffers()[1] or b"")[values.offset * width : (values.offset + len(values)) * width]
    if np.frombuffer(data, "<u4").max(initial=0) > sys.maxunicode:
        raise ValueError("a tensor of text contains an invalid Unicode code point")
    return np.frombuffer(data, tensor.dtype).copy()


def flatten_arrays(arrays: Arrays, tensor: TensorType) -> tuple[Array, Int64s]:
    """Return the elements of all rows and each row's shape. Raises `ValueError` if a shape does not fit `tensor`."""
    if arrays.shape:
        arrays = with_shapes(arrays)
    shapes = np.zeros((len(arrays), 0), np.int64) if arrays.shapes is None else arrays.shapes
    has_declared_shape = shapes.shape[1] == len(tensor.shape) and all(
        declared is None or (lengths == declared).all()
        for declared, lengths in zip(tensor.shape, shapes.T, strict=True)
    )
    if not has_declared_shape:
        raise ValueError("an array does not have the shape that its type declares")
    return arrays.values, shapes


def build_storage(values: Any, shapes: Int64s, tensor: TensorType, arrow_type: Any) -> Any:
    """Build a storage array, which `storage_to_arrays` would read back.

    `values` and `shapes` come from `flatten_arrays`, with the values converted to an Arrow array.
    """
    if tensor.storage == "flat":
        return _split_into_lists(values, shapes.prod(axis=1), arrow_type)
    if tensor.storage == "flat with shape":
        data_type, shape_type = (field.type for field in arrow_type)
        lengths = pa.array(shapes.ravel(), shape_type.value_type)
        ranks = np.full(len(shapes), shapes.shape[1])
        members = [
            _split_into_lists(values, shapes.prod(axis=1), data_type),
            _split_into_lists(lengths, ranks, shape_type),
        ]
        return pa.StructArray.from_arrays(members, fields=list(arrow_type))
    levels = [arrow_type]
    for _ in tensor.shape[1:]:
        levels.append(levels[-1].value_type)
    for axis, level in reversed(list(enumerate(levels))):
        values = _split_into_lists(values, np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)), level)
    return values


def _split_into_lists(items: Any, lengths: Int64s, list_type: Any) -> Any:
    return pa.LargeListArray.from_arrays(lengths_to_offsets(lengths), items).cast(list_type)


def common_tensor_field(fields: list[Any]) -> Any:
    """Return a variable-shape tensor field if `fields` are Ray tensors that differ only in shape, or else None.

    Ray chooses the type of each block, and so of each file, from the shapes that happen to be in it. It merges the
    types in the same way.
    """
    try:
        tensor_types = [tensor_type(field) for field in fields if field.type != pa.null()]
    except ValueError:
        return None
    signatures = set()
    for tensor in tensor_types:
        if tensor is None or tensor.storage == "nested":
            return None
        signatures.add((tensor.value_type, len(tensor.shape)))
    if len(signatures) != 1:
        return None
    [(value_type, rank)] = signatures
    storage = pa.struct([("data", pa.large_list(value_type)), ("shape", pa.list_(pa.int64()))])
    return pa.field(fields[0].name, storage, metadata={NAME_KEY: _RAY_VARIABLE, PARAMETERS_KEY: str(rank)})
