"""Helpers for formats that store each field separately in an encoding that other programs read, such as JSON."""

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
_JSON_SCALARS: frozenset[type] = frozenset({str, int, float, bool, type(None)})
BINARY_SCALARS = _JSON_SCALARS | {bytes}
_PLAIN_TYPES = BINARY_SCALARS | {dict, list}
_encode_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode


def record_fields(record: Any, format_name: str) -> dict[str, Any]:
    """Return `record` as a dict with string keys, or raise a `SchemaError` that names the format."""
    fields = record if isinstance(record, dict) else plain_equivalent(record)
    if not isinstance(fields, dict):
        raise SchemaError(f"a record of {format_name} must be a dict of fields, not a {type(record).__name__}")
    for name in fields:
        if type(name) is not str:
            raise SchemaError(f"names in {format_name} must be text, not {name!r}")
    return fields


def to_plain_value(value: Any) -> Any:
    """Convert a value to a type that the formats can encode, or return it unchanged if there is no conversion.

    A dense tensor becomes an array and a time becomes ISO text. Mappings, PIL images and other custom types become
    their plain equivalents.
    """
    if type(value) in _PLAIN_TYPES:
        return value
    if is_tensor(value) and str(value.layout) == "torch.strided":
        return tensor_to_array(value)
    if isinstance(value, np.str_ | np.bytes_):
        return value.item()
    if not hasattr(value, "mask") and (text := iso_text(value)) is not None:
        return text.tolist()
    equivalent = plain_equivalent(value)
    return value if equivalent is None else equivalent


def is_json(value: Any, scalars: frozenset[type] = _JSON_SCALARS, depth: int = 0) -> bool:
    """Return whether `value` survives a round trip through JSON unchanged.

    For a JSON-like encoding with more scalar types, pass those types as `scalars`.
    """
    value_type = type(value)
    if value_type not in (dict, list) or depth >= MAX_DEPTH:
        return value_type in scalars
    if value_type is dict and not set(map(type, value)) <= {str}:
        return False
    items = value.values() if value_type is dict else value
    return set(map(type, items)) <= scalars or all(is_json(item, scalars, depth + 1) for item in items)


def dump_json(value: Any) -> bytes:
    """Encode `value` as JSON the way Python's `json` module does, so the result may contain `NaN`."""
    value_type = type(value)
    if (value_type is float and math.isfinite(value)) or (
        value_type is str and len(value) < 1 << 16 and value.isascii()
    ):
        return orjson.dumps(value)
    try:
        return _encode_json(value).encode()
    except UnicodeError:  # A lone surrogate has no UTF-8 form, so it must be escaped.
        return json.dumps(value).encode()
    except ValueError:
        raise SchemaError("the integer has too many digits to be written as text") from None
