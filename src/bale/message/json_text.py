"""Conversion between records and lines of JSON.

A value that JSON has no type for is written as a tag: a dict with a single key that starts with `$`, such as
`{"$bytes": base64}`. The core parses ordinary JSON, and leaves tags and rare cases to Python's `json`. orjson does the
writing.
"""

import base64
import io
import json
import math
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import orjson

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.columns.leaves import iter_leaves, map_leaves
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Objects, Strings
from bale.errors import NOT_UTF8, CorruptError, LimitError, SchemaError
from bale.limits import MAX_DEPTH
from bale.values.audio import Audio
from bale.values.custom_types import plain_equivalent
from bale.values.image import Image
from bale.values.numbers import check_tolist_size
from bale.values.tensors import is_number_dtype, is_tensor, tensor_to_array
from bale.values.times import iso_text
from bale.values.video import Video

_BINARY_TAGS: dict[str, Any] = {"$bytes": bytes, "$image": Image, "$video": Video, "$audio": Audio}
_TAGS = {*_BINARY_TAGS, "$float", "$message"}
# orjson reserves about ten times a value's size, and crashes if that allocation fails. So large records are passed to
# it in chunks.
_LARGE_RECORD_SIZE = 8 << 20
_CHUNK_SIZE = 1 << 20


def check_nesting(value: Any) -> Any:
    """Return a parsed JSON value, or raise `LimitError` if it nests too deeply."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if type(item) in (list, dict)]
        if not containers:
            return value
        level = [inner for item in containers for inner in (item.values() if type(item) is dict else item)]
    raise LimitError(f"the JSON nests more than {MAX_DEPTH} levels deep")


class JsonDecoder:
    """Decodes JSON texts into records or columns.

    Pass `has_tags=False` for JSON that bale cannot have written, so that `$` keys have no special meaning.
    """

    def __init__(self, has_tags: bool = True) -> None:
        self._has_tags = has_tags
        self._core = _core.JsonDecoder(partial(_parse_in_python, has_tags=has_tags))
        # Binding the core's method directly saves a Python call for each record.
        self.record = self._core.record  # type: ignore[method-assign, assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return JsonDecoder, (self._has_tags,)

    def record(self, data: Buffer, start: int, end: int) -> Any:
        return self._core.record(data, start, end)

    def try_native_columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column | None:
        """Decode a column entirely in the core. Returns None if a value is malformed or needs Python."""
        return self._core.columns(parts, order)  # type: ignore[no-any-return]

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column:
        column = self.try_native_columns(parts, order)
        if column is not None:
            return column
        records = [self.record(data.data, start, end) for data, extents in parts for start, end in extents.tolist()]
        return Objects(records if order is None else [records[row] for row in order.tolist()])

    def unselected(self) -> "JsonDecoder":
        return self


def _parse_in_python(text: bytes, has_tags: bool) -> Any:
    """Parse JSON that the core passes on: tags, huge integers, lone surrogates, and anything malformed."""
    try:
        value = json.loads(text.decode(), object_hook=_decode_tag if has_tags else None)
    except RecursionError:
        raise LimitError("the JSON nests too deeply") from None
    except json.JSONDecodeError as error:
        if has_tags and text.strip() == b"[":
            raise CorruptError(
                "the line begins a JSON array. If that is the whole file, name json as the source's format"
            ) from None
        location = f"column {error.colno}"
        if error.lineno > 1:
            location += f" of its line {error.lineno}"
        raise CorruptError(f"the record is not JSON: {error.msg} at {location}") from None
    except UnicodeError:
        raise CorruptError(f"the record {NOT_UTF8}") from None
    except (ValueError, TypeError) as error:
        raise CorruptError(f"the record holds a malformed value: {error}") from None
    # Counting brackets is much faster than walking the value, and rules out deep nesting in most records.
    return check_nesting(value) if text.count(b"[") + text.count(b"{") > MAX_DEPTH else value


def read_line(line: bytes) -> Any:
    """Decode one line of JSON, including its tags."""
    return _DECODER.record(line, 0, len(line))


_DECODER = JsonDecoder()


def _decode_tag(pairs: dict[str, Any]) -> Any:
    """Return the value that a tag stands for, or `pairs` itself if it is not a tag."""
    if len(pairs) != 1 or not pairs.keys() & _TAGS:
        return pairs
    [(tag, text)] = pairs.items()
    if tag == "$float":
        return float(text)
    data = base64.b64decode(text, validate=True)
    return _core.load_message(data, True, False, False) if tag == "$message" else _BINARY_TAGS[tag](data)


def write_line(record: Any, *, is_exact: bool = False) -> bytes:
    """Encode `record` as one line of JSON, including the newline.

    Arrays and tuples become lists. With `is_exact`, every value that JSON would change is stored as a `$message` tag
    instead.
    """
    converter = _JsonConverter(is_exact)
    converted = converter.convert(record, 0)
    if converter.size <= _LARGE_RECORD_SIZE:
        return _dumps(converted) + b"\n"
    line = io.BytesIO()
    line.writelines(chain(_dump_chunks(converted), [b"\n"]))
    return line.getvalue()


def write_lines(column: Column) -> list[bytes] | None:
    """Encode each row as `write_line` would, but faster.

    Returns None unless the column's types show that no value needs a tag or a check. The caller then uses `write_line`.
    """
    size = 0
    for path, leaf in iter_leaves(column):
        if not all(step is None or (type(step) is str and step not in _TAGS) for step in path):
            return None
        if type(leaf) is Strings and leaf.cls is str:
            size += leaf.spans.size
        elif isinstance(leaf, Numbers | Arrays) and leaf.values.dtype.kind in "biuf" and leaf.values.itemsize <= 8:
            has_shapes = getattr(leaf, "shapes", None) is not None
            if not leaf.values.size or not np.isfinite(leaf.values).all() or has_shapes:
                return None
            size += leaf.values.size
        elif type(leaf) is not Nones:
            return None
    if size > _LARGE_RECORD_SIZE:
        return None
    try:
        records = map_leaves(column, _to_python_leaf).to_list()
        return [orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records]
    except TypeError:
        return None


def _to_python_leaf(_: object, leaf: Column) -> Column:
    """Return a leaf whose rows are Python numbers and lists instead of NumPy scalars and arrays."""
    if type(leaf) is Numbers:
        return Numbers(leaf.values, is_python=True)
    if type(leaf) is not Arrays:
        return leaf
    rows = Objects(leaf.values.tolist())
    return rows if leaf.offsets is None else Lists(len(leaf), rows, leaf.offsets)


def _dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:  # orjson rejects huge integers and lone surrogates.
        return json.dumps(value, separators=(",", ":")).encode()


def _dump_chunks(value: Any) -> Iterator[bytes]:
    """Yield the JSON text of a converted value in chunks, so that orjson never gets much data at once."""
    if type(value) is str and len(value) > _CHUNK_SIZE:
        yield b'"'
        yield from (_dumps(value[start : start + _CHUNK_SIZE])[1:-1] for start in range(0, len(value), _CHUNK_SIZE))
        yield b'"'
    elif type(value) is dict and value:
        for position, (key, item) in enumerate(value.items()):
            yield (b"," if position else b"{") + _dumps(key) + b":"
            yield from _dump_chunks(item)
        yield b"}"
    elif type(value) is np.ndarray and value.size <= _CHUNK_SIZE * len(value):
        step = _CHUNK_SIZE * len(value) // value.size
        for start in range(0, len(value), step):
            yield b"," if start else b"["
            yield _dumps(_JsonConverter(False).convert_array(value[start : start + step], 0))[1:-1]
        yield b"]"
    elif type(value) is np.ndarray or (type(value) is list and not set(map(type, value)) <= {int, float}):
        for position, item in enumerate(value):
            yield b"," if position else b"["
            yield from _dump_chunks(item)
        yield b"]"
    else:
        yield _dumps(value)


class _JsonConverter:
    """Converts values to ones that JSON can hold, and estimates their total `size`.

    Once `size` is large, arrays are left unconverted, so that `_dump_chunks` can convert them a slice at a time.
    """

    def __init__(self, is_exact: bool) -> None:
        self._is_exact = is_exact
        self.size = 0

    def convert(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls is str:
            self.size += len(value)
            return value
        if value is None or cls in (int, bool):
            return value
        if cls is float:
            return value if math.isfinite(value) else {"$float": str(value)}
        if depth >= MAX_DEPTH:
            raise LimitError(f"the record nests more than {MAX_DEPTH} levels deep, or contains itself")
        if cls in _BINARY_TAGS.values():
            return self._make_tag(f"${cls.__name__.lower()}", value if cls is bytes else value._file_bytes())
        # A dict that looks like a tag cannot be a JSON object, because it would be read back as that tag.
        is_object = (
            cls is dict and all(type(key) is str for key in value) and not (len(value) == 1 and value.keys() & _TAGS)
        )
        if is_object or cls is list or (cls is tuple and not self._is_exact):
            items = {}
            for key, item in value.items() if is_object else enumerate(value):
                try:
                    items[key] = self.convert(item, depth + 1)
                except SchemaError as error:
                    raise error._within(key) from None
            return items if is_object else list(items.values())
        if self._is_exact:
            return self._make_tag("$message", _core.dumps(value))
        equivalent = plain_equivalent(value)
        if equivalent is not None:
            return self.convert(equivalent, depth)
        text = iso_text(value)
        if text is not None:
            return self.convert(text.tolist(), depth)
        value = tensor_to_array(value) if is_tensor(value) else value
        if (type(value) is np.ndarray or isinstance(value, np.generic)) and _has_json_form(value.dtype):
            check_tolist_size(value)
            self.size += value.size
            if self.size > _LARGE_RECORD_SIZE and value.ndim and value.size:
                return value
            return self.convert_array(value, depth)
        description = "a dict whose keys are not plain text" if cls is dict else f"a value of type {cls.__name__}"
        raise SchemaError(f"JSON cannot hold {description}. Write a .bale or Parquet file, or drop the field")

    def convert_array(self, array: Any, depth: int) -> Any:
        is_finite = array.dtype.kind in "biu" or (array.dtype.kind == "f" and np.isfinite(array).all())
        return array.tolist() if is_finite else self.convert(array.tolist(), depth)

    def _make_tag(self, tag: str, data: bytes) -> dict[str, str]:
        self.size += len(data)
        return {tag: base64.b64encode(data).decode()}


def _has_json_form(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "US" or (is_number_dtype(dtype) and dtype.kind != "c" and dtype.itemsize <= 8)
