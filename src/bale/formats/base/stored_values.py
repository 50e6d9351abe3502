"""Single values in the encodings that other programs share, for formats that store each field by itself."""

import json
import math
from typing import Any

import numpy as np
import orjson

from bale.errors import SchemaError
from bale.limits import MAX_DEPTH
from bale.message.json_text import JsonDecoder
from bale.values.custom_types import plain_equivalent
from bale.values.tensors import is_tensor, tensor_to_array
from bale.values.times import iso_text

PLAIN_JSON = JsonDecoder(has_tags=False)
_SCALARS: frozenset[type] = frozenset({str, int, float, bool, type(None)})
BINARY_SCALARS = _SCALARS | {bytes}
_COMMON = BINARY_SCALARS | {dict, list}
_to_text = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode


def fields_of(record: Any, format: str) -> dict[str, Any]:
    fields = record if isinstance(record, dict) else plain_equivalent(record)
    if not isinstance(fields, dict):
        raise SchemaError(f"a record of {format} is a dict of fields, not a {type(record).__name__}")
    for name in fields:
        if type(name) is not str:
            raise SchemaError(f"names in {format} must be text, not {name!r}")
    return fields


def simplified(value: Any) -> Any:
    """With an array for a tensor, text for a time, and the plain value for a mapping, a PIL image and their like."""
    if type(value) in _COMMON:
        return value
    if is_tensor(value) and str(value.layout) == "torch.strided":
        return tensor_to_array(value)
    if isinstance(value, np.str_ | np.bytes_):
        return value.item()
    if not hasattr(value, "mask") and (text := iso_text(value)) is not None:
        return text.tolist()
    return value if (equivalent := plain_equivalent(value)) is None else equivalent


def is_json(value: Any, scalars: frozenset[type] = _SCALARS, depth: int = 0) -> bool:
    """Whether it comes back as it is from JSON, or from its like with other `scalars`."""
    kind = type(value)
    if kind not in (dict, list) or depth >= MAX_DEPTH:
        return kind in scalars
    if kind is dict and not set(map(type, value)) <= {str}:
        return False
    items = value.values() if kind is dict else value
    return set(map(type, items)) <= scalars or all(is_json(item, scalars, depth + 1) for item in items)


def json_of(value: Any) -> bytes:
    """As Python writes it, so `NaN` may occur."""
    kind = type(value)
    if (kind is float and math.isfinite(value)) or (kind is str and len(value) < 1 << 16 and value.isascii()):
        return orjson.dumps(value)
    try:
        return _to_text(value).encode()
    except UnicodeError:  # A lone surrogate has no other form than its escape.
        return json.dumps(value).encode()
    except ValueError:
        raise SchemaError("the integer has too many digits to be written as text") from None
