"""Records to and from lines of JSON. What JSON lacks is a dict of one `$` key."""

import base64
import contextlib
import json
import math
import re
from typing import Any

import numpy as np
import orjson

from bale import _core
from bale.aliases import MAX_DEPTH
from bale.errors import CorruptError, LimitError, SchemaError
from bale.values.image import Image
from bale.values.recordings import Audio, Video
from bale.values.registered import plain_equivalent
from bale.values.tensors import is_number_dtype, is_tensor, tensor_to_array

_BINARY: dict[str, Any] = {"$bytes": bytes, "$image": Image, "$video": Video, "$audio": Audio}
_TAGS = {*_BINARY, "$float", "$message"}
# orjson would read an integer beyond 64 bits as a float.
_LONG_INTEGER = re.compile(rb"[-:,\[ ^][0-9]{19}|^[0-9]{19}")


def check_nesting(value: Any) -> Any:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if type(item) in (list, dict)]
        if not containers:
            return value
        level = [inner for item in containers for inner in (item.values() if type(item) is dict else item)]
    raise LimitError(f"the JSON nests more than {MAX_DEPTH} levels deep")


def read_line(line: bytes) -> Any:
    return check_nesting(_parse(line)) if line.count(b"[") + line.count(b"{") > MAX_DEPTH else _parse(line)


def _parse(line: bytes) -> Any:
    try:
        if b'"$' not in line and not _LONG_INTEGER.search(line):
            with contextlib.suppress(orjson.JSONDecodeError):
                return orjson.loads(line)
        return json.loads(line.decode(), object_hook=_untagged)
    except RecursionError:
        raise LimitError("the JSON nests too deeply") from None
    except json.JSONDecodeError as error:
        raise CorruptError(f"the line is not JSON: {error.msg} at column {error.colno}") from None
    except UnicodeError:
        raise CorruptError("the line is not UTF-8. Save the file as UTF-8") from None
    except (ValueError, TypeError) as error:
        raise CorruptError(f"the line holds a malformed value: {error}") from None


def _untagged(pairs: dict[str, Any]) -> Any:
    if len(pairs) != 1 or not pairs.keys() & _TAGS:
        return pairs
    [(tag, text)] = pairs.items()
    if tag == "$float":
        return float(text)
    data = base64.b64decode(text, validate=True)
    return _core.loads(data, True, False, False) if tag == "$message" else _BINARY[tag](data)


def write_line(record: Any, *, is_exact: bool = False) -> bytes:
    """Arrays and tuples become lists, unless `is_exact`. Then whatever JSON would change is a message."""
    plain = _plain(record, is_exact, 0)
    try:
        return orjson.dumps(plain, option=orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # Huge integers and lone surrogates.
        return json.dumps(plain, separators=(",", ":")).encode() + b"\n"


def _plain(value: Any, is_exact: bool, depth: int) -> Any:
    kind = type(value)
    if value is None or kind in (str, int, bool):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"$float": str(value)}
    if depth >= MAX_DEPTH:
        raise LimitError(f"the record nests more than {MAX_DEPTH} levels deep, or contains itself")
    if kind in _BINARY.values():
        return {f"${kind.__name__.lower()}": base64.b64encode(value if kind is bytes else value._as_file()).decode()}
    is_object = (
        kind is dict and all(type(key) is str for key in value) and not (len(value) == 1 and value.keys() & _TAGS)
    )
    if is_object or kind is list or (kind is tuple and not is_exact):
        items = {}
        for key, item in value.items() if is_object else enumerate(value):
            try:
                items[key] = _plain(item, is_exact, depth + 1)
            except SchemaError as error:
                raise error._within(key) from None
        return items if is_object else list(items.values())
    if is_exact:
        return {"$message": base64.b64encode(_core.dumps(value)).decode()}
    if (equivalent := plain_equivalent(value)) is not None:
        return _plain(equivalent, is_exact, depth)
    value = tensor_to_array(value) if is_tensor(value) else value
    if (type(value) is np.ndarray or isinstance(value, np.generic)) and (
        is_number_dtype(value.dtype) or value.dtype.kind in "US"
    ):
        is_finite = value.dtype.kind in "biu" or (
            value.dtype.kind == "f" and value.itemsize <= 8 and np.isfinite(value).all()
        )
        if value.itemsize <= 8 or value.dtype.kind in "US":
            return value.tolist() if is_finite else _plain(value.tolist(), is_exact, depth)
    held = "a dict whose keys are not plain text" if kind is dict else f"a value of type {kind.__name__}"
    raise SchemaError(f"JSON cannot hold {held}. Write a .bale or Parquet file, or drop the field")
