"""The tensor types of Ray Data and of Hugging Face's datasets, to and from columns of arrays.

| Extension                               | Storage                             | Parameters, as JSON  |
| `ray.data.arrow_tensor`, and `_v2`      | a flat list                         | the shape            |
| `ray.data.arrow_variable_shaped_tensor` | a struct of a flat list and a shape | the number of axes   |
| datasets' `Array2D` to `Array5D`        | a level of lists for each axis      | `[shape, dtype]`     |

Only the first axis of datasets' shapes may be null, which means that it varies. This matches Ray 2.61 and datasets 5.2.
Parameters or values that make no sense raise `ValueError`.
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
from bale.columns.arrow.extensions import NAME_KEY, PARAMETERS_KEY, Extension, extension_of, storage_type
from bale.columns.arrow.pickled_shapes import unpickled_shape
from bale.columns.model import Arrays
from bale.columns.ragged import offsets_of
from bale.columns.shaping import arrays_of_shapes, with_shapes

_RAY_FIXED = ("ray.data.arrow_tensor", "ray.data.arrow_tensor_v2")
_RAY_VARIABLE = "ray.data.arrow_variable_shaped_tensor"
_DATASETS = re.compile(r"datasets\.features(\.features)?\.Array[2-5]DExtensionType")
# NumPy's limit before version 2.
_MOST_AXES = 32

Storage = Literal["flat", "flat with shape", "nested"]
Shape = tuple[int | None, ...]


class TensorType(NamedTuple):
    storage: Storage
    shape: Shape
    value_type: Any

    @property
    def dtype(self) -> np.dtype[Any]:
        if pa.types.is_fixed_size_binary(self.value_type):  # Ray stores NumPy's text as it lies in memory.
            return np.dtype(f"<U{self.value_type.byte_width // 4}")
        if isinstance(self.value_type, pa.TimestampType):
            return np.dtype(f"M8[{self.value_type.unit}]")
        return np.dtype("M8[D]") if self.value_type == pa.date32() else types.numpy_dtype(self.value_type)


def tensor_type(field: Any) -> TensorType | None:
    """None for any other field, and for a tensor of values that no array holds."""
    extension = extension_of(field)
    parsed = extension and _parsed(extension)
    if not parsed:
        return None
    (storage, shape), values = parsed, storage_type(field.type)
    if storage == "flat with shape":
        if not isinstance(values, pa.StructType) or values.names != ["data", "shape"]:
            raise ValueError(f"a tensor is stored as {values}, not as its data and its shape")
        values = values.field("data").type
    for _ in shape if storage == "nested" else [None]:
        if not types.is_list(values):
            raise ValueError(f"a tensor of the shape {shape} is stored as {storage_type(field.type)}")
        values = values.value_type
    is_text = storage != "nested" and pa.types.is_fixed_size_binary(values) and values.byte_width % 4 == 0
    is_time = isinstance(values, pa.TimestampType | pa.DurationType) or values == pa.date32()
    return TensorType(storage, shape, values) if types.is_number(values) or is_time or is_text else None


@functools.lru_cache(1024)
def _parsed(extension: Extension) -> tuple[Storage, Shape] | None:
    name, text = extension
    is_of_datasets = _DATASETS.fullmatch(name)
    if not is_of_datasets and name != _RAY_VARIABLE and name not in _RAY_FIXED:
        return None
    try:
        parameters = unpickled_shape(text) or text
        match json.loads(parameters):
            case int(axes) if name == _RAY_VARIABLE and 0 <= axes <= _MOST_AXES:
                return "flat with shape", (None,) * axes
            case list(shape) if name in _RAY_FIXED and _are_lengths(shape):
                return "flat", tuple(shape)
            case [[first, *others], str()] if is_of_datasets and _are_lengths([first or 0, *others]):
                return "nested", (first, *others)
    except (ValueError, RecursionError):
        pass
    raise ValueError(f"the tensor type {name} has {text!r:.60} in place of a shape")


def _are_lengths(shape: list[Any]) -> bool:
    return len(shape) <= _MOST_AXES and all(type(length) is int and 0 <= length < 2**63 for length in shape)


def _lengths(lists: Any) -> Int64s:
    return lists.value_lengths().fill_null(0).to_numpy().astype(np.int64)  # type: ignore[no-any-return]


def rows_with_nulls(storage: Any, tensor: TensorType) -> Array:
    """Which rows have a null inside, which an array cannot hold."""
    has_null = np.zeros(len(storage), bool)
    for level in storage.flatten() if tensor.storage == "flat with shape" else [storage]:
        levels = [level]
        while types.is_list(levels[-1].type):
            levels.append(levels[-1].flatten())
        owners = np.arange(len(storage))
        for level in levels if any(level.null_count for level in levels) else ():
            has_null[owners[level.is_null().to_numpy(zero_copy_only=False)]] = True
            owners = np.repeat(owners, _lengths(level)) if types.is_list(level.type) else owners
    return has_null


def arrays_in(storage: Any, tensor: TensorType) -> Arrays:
    """A copy of the rows. There is at least one, and no null at any level."""
    if tensor.storage == "nested":
        shapes = np.tile(np.array([0, *tensor.shape[1:]], np.int64), (len(storage), 1))
        shapes[:, 0] = _lengths(storage)
        for length in tensor.shape:
            if length is not None and (_lengths(storage) != length).any():
                raise ValueError(f"an array does not have the shape {tensor.shape} that its type declares")
            storage = storage.flatten()
        return arrays_of_shapes(_copied(storage, tensor), shapes)
    if tensor.storage == "flat":
        shape = [length or 0 for length in tensor.shape]
        if (_lengths(storage) != math.prod(shape)).any():
            raise ValueError(f"a tensor does not have the shape {tensor.shape} that its type declares")
        return Arrays(_copied(storage.flatten(), tensor).reshape(len(storage), *shape))
    data, lengths = storage.flatten()
    if (_lengths(lengths) != len(tensor.shape)).any():
        raise ValueError(f"a tensor does not have the {len(tensor.shape)} axes that its type declares")
    shapes = lengths.flatten().cast(pa.int64()).to_numpy().reshape(len(storage), len(tensor.shape)).copy()
    # As floats, a product cannot wrap around to the right size.
    if (shapes < 0).any() or (shapes.prod(axis=1, dtype=float) != _lengths(data)).any():
        raise ValueError("a tensor does not have the shape that is stored with it")
    return arrays_of_shapes(_copied(data.flatten(), tensor), shapes)


def _copied(values: Any, tensor: TensorType) -> Array:
    if tensor.dtype.kind != "U":
        return np.array(values.to_numpy(zero_copy_only=False))
    width = values.type.byte_width
    data = memoryview(values.buffers()[1] or b"")[values.offset * width : (values.offset + len(values)) * width]
    if np.frombuffer(data, "<u4").max(initial=0) > sys.maxunicode:
        raise ValueError("a tensor of text holds something that is not a character")
    return np.frombuffer(data, tensor.dtype).copy()


def flattened(arrays: Arrays, tensor: TensorType) -> tuple[Array, Int64s]:
    """The values of all rows, and the shape of each. They must have the shape that the type declares."""
    if arrays.shape:
        arrays = with_shapes(arrays)
    shapes = np.zeros((len(arrays), 0), np.int64) if arrays.shapes is None else arrays.shapes
    if shapes.shape[1] != len(tensor.shape) or any(
        length is not None and (found != length).any() for length, found in zip(tensor.shape, shapes.T, strict=True)
    ):
        raise ValueError("an array does not have the shape that its type declares")
    return arrays.values, shapes


def storage_of(values: Any, shapes: Int64s, tensor: TensorType, arrow_type: Any) -> Any:
    """The reverse of `arrays_in`, for an Arrow array of the `flattened` values."""
    if tensor.storage == "flat":
        return _in_lists(values, shapes.prod(axis=1), arrow_type)
    if tensor.storage == "flat with shape":
        data, shape = (field.type for field in arrow_type)
        lengths = _in_lists(pa.array(shapes.ravel(), shape.value_type), np.full(len(shapes), shapes.shape[1]), shape)
        members = [_in_lists(values, shapes.prod(axis=1), data), lengths]
        return pa.StructArray.from_arrays(members, fields=list(arrow_type))
    levels = [arrow_type]
    for _ in tensor.shape[1:]:
        levels.append(levels[-1].value_type)
    for axis, level in reversed(list(enumerate(levels))):
        values = _in_lists(values, np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)), level)
    return values


def _in_lists(items: Any, lengths: Int64s, list_type: Any) -> Any:
    return pa.LargeListArray.from_arrays(offsets_of(lengths), items).cast(list_type)


def common_tensor_field(fields: list[Any]) -> Any:
    """One of variable shape for Ray's tensors that differ only in their shapes, as Ray joins them. Or else None.

    Ray picks the type of each block, and so of each file, by the shapes that happen to be in it.
    """
    try:
        found = [tensor_type(field) for field in fields if field.type != pa.null()]
    except ValueError:
        return None
    kinds = {tensor and tensor.storage != "nested" and (tensor.value_type, len(tensor.shape)) for tensor in found}
    if len(kinds) != 1 or not (kind := kinds.pop()):
        return None
    value_type, axes = kind
    storage = pa.struct([("data", pa.large_list(value_type)), ("shape", pa.list_(pa.int64()))])
    return pa.field(fields[0].name, storage, metadata={NAME_KEY: _RAY_VARIABLE, PARAMETERS_KEY: str(axes)})
