"""Lists of values to and from Arrow arrays."""

import math
from itertools import chain, pairwise
from typing import Any

import numpy as np

from bale import _core
from bale.columns.ragged import offsets_of
from bale.formats.parquet.schemas import MEDIA, Spec
from bale.runtime.extras import require
from bale.values.image import Image
from bale.values.recordings import Audio, Video
from bale.values.tensors import array_to_tensor, is_tensor, tensor_to_array

pa = require("pyarrow", "arrow", "Parquet")
parquet = require("pyarrow.parquet", "arrow", "Parquet")

require("pyarrow.compute", "arrow", "Parquet")

_SIMPLE = {
    "null": pa.null(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "str": pa.string(),
    "bytes": pa.binary(),
}
# Hugging Face's encoding for media.
_FILE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def to_arrow(values: list[Any], spec: Spec) -> Any:
    """None becomes null. The values of a message column are already encoded."""
    kind = spec[0]
    if kind in _SIMPLE or kind == "message":
        return pa.array(values, _SIMPLE.get(kind, pa.binary()))
    if kind in MEDIA:
        return pa.array([value and {"bytes": value.data} for value in values], _FILE)
    nulls = np.array([value is None for value in values], bool)
    if kind == "scalar":
        return pa.array(np.array([0 if value is None else value for value in values], spec[1]), mask=nulls)
    if kind == "struct":
        children = [to_arrow([value and value[name] for value in values], inner) for name, inner in spec[1].items()]
        return pa.StructArray.from_arrays(children, list(spec[1]), mask=pa.array(nulls))
    present = [value for value in values if value is not None]
    if kind == "list":
        items = to_arrow(list(chain.from_iterable(present)), spec[1])
    else:
        arrays = [(tensor_to_array(value) if is_tensor(value) else value).ravel() for value in present]
        items = pa.array(np.concatenate([np.empty(0, spec[1]), *arrays]))
        for length in reversed(spec[2]):
            items = pa.FixedSizeListArray.from_arrays(items, length)
    offsets = offsets_of([0 if value is None else len(value) for value in values])
    return pa.LargeListArray.from_arrays(offsets, items, mask=pa.array(nulls))


def spec_of_type(arrow_type: Any) -> Spec:
    """For files from other programs."""
    types = pa.types
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        return ["tensor"]
    if types.is_dictionary(arrow_type):
        return ["dictionary", spec_of_type(arrow_type.value_type)]
    if types.is_struct(arrow_type):
        if [field.name for field in arrow_type] == ["bytes", "path"]:
            return ["file"]
        return ["struct", {field.name: spec_of_type(field.type) for field in arrow_type}]
    if types.is_list(arrow_type) or types.is_large_list(arrow_type) or types.is_fixed_size_list(arrow_type):
        inner = arrow_type.value_type
        shape: list[int] = []
        while types.is_fixed_size_list(inner):
            inner, shape = inner.value_type, [*shape, inner.list_size]
        if types.is_integer(inner) or types.is_floating(inner) or types.is_boolean(inner):
            return ["array", np.dtype(inner.to_pandas_dtype()).name, shape, False]
        return ["list", spec_of_type(arrow_type.value_type)]
    if types.is_decimal(arrow_type) or types.is_time(arrow_type):
        return ["text"]
    return ["scalar", None] if types.is_temporal(arrow_type) else ["plain"]


def from_arrow(array: Any, spec: Spec, makes_tensors: bool, allow_pickle: bool) -> list[Any]:
    """Values that share no memory with `array`, and None for its nulls."""
    kind, options = spec[0], (makes_tensors, allow_pickle)
    if kind == "dictionary":
        return from_arrow(array.dictionary_decode(), spec[1], *options)
    if kind in ("scalar", "struct", "list", "array", "tensor") and array.null_count:
        present = iter(from_arrow(array.drop_null(), spec, *options))
        return [next(present) if is_valid else None for is_valid in array.is_valid().to_pylist()]
    if kind in ("scalar", "tensor"):
        return list(np.array(array.to_numpy(zero_copy_only=False) if kind == "scalar" else array.to_numpy_ndarray()))
    if kind == "struct":
        columns = [from_arrow(array.field(name), inner, *options) for name, inner in spec[1].items()]
        return [dict(zip(spec[1], row, strict=True)) for row in zip(*columns, strict=True)]
    if kind in ("list", "array"):
        bounds, items = pairwise(offsets_of(pa.compute.list_value_length(array).to_numpy()).tolist()), array.flatten()
        if kind == "list":
            values = from_arrow(items, spec[1], *options)
            return [values[start:stop] for start, stop in bounds]
        count = len(items)
        for _ in spec[2]:
            items = items.flatten()
        if items.null_count or len(items) != count * math.prod(spec[2]):
            return array.to_pylist()  # type: ignore[no-any-return]
        numbers = items.to_numpy(zero_copy_only=False).reshape(count, *spec[2])
        finish = array_to_tensor if spec[3] and makes_tensors else np.asarray
        return [finish(numbers[start:stop].copy()) for start, stop in bounds]
    values = (array.cast(pa.string()) if kind == "text" else array).to_pylist()
    if kind == "message":
        return [None if data is None else _core.loads(data, True, *options) for data in values]
    if kind in MEDIA:
        return [file and MEDIA[kind](file["bytes"]) for file in values]
    return list(map(_media_of, values)) if kind == "file" else values


def _media_of(file: dict[str, Any] | None) -> Any:
    data = file and file["bytes"]
    return next(
        (kind(data) for kind in (Image, Video, Audio) if isinstance(data, bytes) and kind._format_of(data)), file
    )
