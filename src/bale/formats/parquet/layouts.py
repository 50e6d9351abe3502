"""What each column holds. A layout maps each field to its spec and to what its nulls mean.

A spec is a list: `[kind]` for null, bool, int, float, str, bytes, Image, Video, Audio and message; `["scalar", dtype]`;
`["array", dtype, shape after the first axis, is_tensor]`; `["list", spec]`; or `["struct", {name: spec}]`.
"""

from typing import Any

import numpy as np

from bale.values.image import Image
from bale.values.recordings import Audio, Video
from bale.values.tensors import is_tensor, tensor_to_array

Spec = list[Any]

MEDIA: dict[str, Any] = {"Image": Image, "Video": Video, "Audio": Audio}
NULL, MESSAGE = ["null"], ["message"]


def _is_arrow_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.isbuiltin == 1 and dtype.itemsize <= 8


def _is_utf8(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)


def spec_of(value: Any, depth: int = 0) -> Spec:
    kind = type(value)
    if value is None:
        return NULL
    if kind in (bool, float, bytes) or (kind is str and _is_utf8(value)) or (kind is int and -(2**63) <= value < 2**63):
        return [kind.__name__]
    if kind in MEDIA.values() and value.format != "raw":
        return [kind.__name__]
    if isinstance(value, np.generic):
        is_time = value.dtype.name in ("datetime64[ms]", "datetime64[us]", "datetime64[ns]") and value == value
        return ["scalar", value.dtype.name] if _is_arrow_number(value.dtype) or is_time else MESSAGE
    if kind is np.ndarray or is_tensor(value):
        array = value if kind is np.ndarray else tensor_to_array(value)
        fits = _is_arrow_number(array.dtype) and array.ndim and 0 not in array.shape[1:]
        return ["array", array.dtype.name, list(array.shape[1:]), kind is not np.ndarray] if fits else MESSAGE
    if kind is list and depth < 8:
        inner = NULL
        for item in value:
            inner = unify_specs(inner, spec_of(item, depth + 1))
        return MESSAGE if inner == MESSAGE else ["list", inner]
    if kind is dict and value and depth < 8 and all(type(key) is str and _is_utf8(key) for key in value):
        inner_specs = {key: spec_of(item, depth + 1) for key, item in value.items()}
        return MESSAGE if MESSAGE in inner_specs.values() else ["struct", inner_specs]
    return MESSAGE


def unify_specs(left: Spec, right: Spec) -> Spec:
    if left == right or NULL in (left, right):
        return right if left == NULL else left
    if left[0] == right[0] == "list":
        inner = unify_specs(left[1], right[1])
        return MESSAGE if inner == MESSAGE else ["list", inner]
    if left[0] == right[0] == "struct" and left[1].keys() == right[1].keys():
        inner_specs = {key: unify_specs(spec, right[1][key]) for key, spec in left[1].items()}
        return MESSAGE if MESSAGE in inner_specs.values() else ["struct", inner_specs]
    return MESSAGE


def layout_of(record: dict[str, Any]) -> dict[str, Any]:
    """A field's second entry says what its nulls mean: `"none"`, `"absent"`, or None while there are none."""
    return {name: [spec_of(value), "none" if value is None else None] for name, value in record.items()}


def unify(left: dict[str, Any] | None, right: dict[str, Any] | None) -> dict[str, Any] | None:
    if left is None or right is None or left == right:
        return right if left is None else left
    layout = {}
    for name in left | right:
        (one, its_nulls), (other, other_nulls) = (side.get(name, [NULL, "absent"]) for side in (left, right))
        nulls = {its_nulls, other_nulls} - {None}
        # If a field can be both None and absent, a null means absent and None is a message.
        layout[name] = [MESSAGE, "absent"] if len(nulls) > 1 else [unify_specs(one, other), next(iter(nulls), None)]
    return layout
