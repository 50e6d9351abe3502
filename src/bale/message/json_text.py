"""Records to and from lines of JSON. What JSON lacks is a dict of one `$` key."""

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
from bale.aliases import MAX_DEPTH, Buffer, ByteArray, Extents, Int64s
from bale.columns.leaves import leaves, with_leaves
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Objects, Strings
from bale.errors import NOT_UTF8, CorruptError, LimitError, SchemaError
from bale.values.casting import check_can_be_listed
from bale.values.image import Image
from bale.values.recordings import Audio, Video
from bale.values.registered import plain_equivalent
from bale.values.tensors import is_number_dtype, is_tensor, tensor_to_array
from bale.values.times import iso_text

_BINARY: dict[str, Any] = {"$bytes": bytes, "$image": Image, "$video": Video, "$audio": Audio}
_TAGS = {*_BINARY, "$float", "$message"}
# orjson reserves about ten times the room that a value takes, and crashes if it cannot have it. So it gets a large
# record in pieces.
_LARGE, _PIECE = 8 << 20, 1 << 20


def check_nesting(value: Any) -> Any:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if type(item) in (list, dict)]
        if not containers:
            return value
        level = [inner for item in containers for inner in (item.values() if type(item) is dict else item)]
    raise LimitError(f"the JSON nests more than {MAX_DEPTH} levels deep")


class JsonDecoder:
    def __init__(self, has_tags: bool = True) -> None:
        """Only in JSON that may be bale's own does a `$` key mean anything."""
        self._has_tags = has_tags
        self._core = _core.JsonDecoder(partial(_parse_any, has_tags=has_tags))
        self.record = self._core.record  # type: ignore[method-assign, assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return JsonDecoder, (self._has_tags,)

    def record(self, data: Buffer, start: int, end: int) -> Any:
        return self._core.record(data, start, end)

    def plain_columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column | None:
        """None if a value is malformed, or needs Python."""
        return self._core.columns(parts, order)  # type: ignore[no-any-return]

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column:
        column = self.plain_columns(parts, order)
        if column is not None:
            return column
        records = [self.record(data.data, start, end) for data, extents in parts for start, end in extents.tolist()]
        return Objects(records if order is None else [records[row] for row in order.tolist()])

    def unselected(self) -> "JsonDecoder":
        return self


def _parse_any(text: bytes, has_tags: bool) -> Any:
    """For what the core leaves: tags, huge integers, lone surrogates, and whatever is malformed."""
    try:
        value = json.loads(text.decode(), object_hook=_untagged if has_tags else None)
    except RecursionError:
        raise LimitError("the JSON nests too deeply") from None
    except json.JSONDecodeError as error:
        if has_tags and text.strip() == b"[":
            raise CorruptError('the line begins a JSON array. If that is the whole file, pass format="json"') from None
        place = f"column {error.colno}" + (f" of its line {error.lineno}" if error.lineno > 1 else "")
        raise CorruptError(f"the record is not JSON: {error.msg} at {place}") from None
    except UnicodeError:
        raise CorruptError(f"the record {NOT_UTF8}") from None
    except (ValueError, TypeError) as error:
        raise CorruptError(f"the record holds a malformed value: {error}") from None
    return check_nesting(value) if text.count(b"[") + text.count(b"{") > MAX_DEPTH else value


def read_line(line: bytes) -> Any:
    return _DECODER.record(line, 0, len(line))


_DECODER = JsonDecoder()


def _untagged(pairs: dict[str, Any]) -> Any:
    if len(pairs) != 1 or not pairs.keys() & _TAGS:
        return pairs
    [(tag, text)] = pairs.items()
    if tag == "$float":
        return float(text)
    data = base64.b64decode(text, validate=True)
    return _core.load_message(data, True, False, False) if tag == "$message" else _BINARY[tag](data)


def write_line(record: Any, *, is_exact: bool = False) -> bytes:
    """Arrays and tuples become lists, unless `is_exact`. Then whatever JSON would change is a message."""
    simplifier = _Simplifier(is_exact)
    plain = simplifier.plain(record, 0)
    if simplifier.size <= _LARGE:
        return _dumps(plain) + b"\n"
    line = io.BytesIO()
    line.writelines(chain(_pieces(plain), [b"\n"]))
    return line.getvalue()


def write_lines(column: Column) -> list[bytes] | None:
    """What `write_line` makes of each row, if the column shows that no value needs a look."""
    size = 0
    for path, leaf in leaves(column):
        if not all(step is None or (type(step) is str and step not in _TAGS) for step in path):
            return None
        if type(leaf) is Strings and leaf.cls is str:
            size += leaf.spans.size
        elif isinstance(leaf, Numbers | Arrays) and leaf.values.dtype.kind in "biuf" and leaf.values.itemsize <= 8:
            if not leaf.values.size or not np.isfinite(leaf.values).all() or getattr(leaf, "shapes", None) is not None:
                return None
            size += leaf.values.size
        elif type(leaf) is not Nones:
            return None
    if size > _LARGE:
        return None
    try:
        return [
            orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in with_leaves(column, _listed).to_list()
        ]
    except TypeError:
        return None


def _listed(_: object, leaf: Column) -> Column:
    if type(leaf) is Numbers:
        return Numbers(leaf.values, is_python=True)
    if type(leaf) is not Arrays:
        return leaf
    rows = Objects(leaf.values.tolist())
    return rows if leaf.offsets is None else Lists(len(leaf), rows, leaf.offsets)


def _dumps(plain: Any) -> bytes:
    try:
        return orjson.dumps(plain)
    except TypeError:  # Huge integers and lone surrogates.
        return json.dumps(plain, separators=(",", ":")).encode()


def _pieces(plain: Any) -> Iterator[bytes]:
    if type(plain) is str and len(plain) > _PIECE:
        yield b'"'
        yield from (_dumps(plain[at : at + _PIECE])[1:-1] for at in range(0, len(plain), _PIECE))
        yield b'"'
    elif type(plain) is dict and plain:
        for position, (key, item) in enumerate(plain.items()):
            yield (b"," if position else b"{") + _dumps(key) + b":"
            yield from _pieces(item)
        yield b"}"
    elif type(plain) is np.ndarray and plain.size <= _PIECE * len(plain):
        step = _PIECE * len(plain) // plain.size
        for at in range(0, len(plain), step):
            yield b"," if at else b"["
            yield _dumps(_Simplifier(False).listed(plain[at : at + step], 0))[1:-1]
        yield b"]"
    elif type(plain) is np.ndarray or (type(plain) is list and not set(map(type, plain)) <= {int, float}):
        for position, item in enumerate(plain):
            yield b"," if position else b"["
            yield from _pieces(item)
        yield b"]"
    else:
        yield _dumps(plain)


class _Simplifier:
    """Makes values that JSON can hold, and adds up their `size`. Once that is large, arrays stay for `_pieces`."""

    def __init__(self, is_exact: bool) -> None:
        self._is_exact, self.size = is_exact, 0

    def plain(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self.size += len(value)
            return value
        if value is None or kind in (int, bool):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"$float": str(value)}
        if depth >= MAX_DEPTH:
            raise LimitError(f"the record nests more than {MAX_DEPTH} levels deep, or contains itself")
        if kind in _BINARY.values():
            return self._tagged(f"${kind.__name__.lower()}", value if kind is bytes else value._as_file())
        is_object = (
            kind is dict and all(type(key) is str for key in value) and not (len(value) == 1 and value.keys() & _TAGS)
        )
        if is_object or kind is list or (kind is tuple and not self._is_exact):
            items = {}
            for key, item in value.items() if is_object else enumerate(value):
                try:
                    items[key] = self.plain(item, depth + 1)
                except SchemaError as error:
                    raise error._within(key) from None
            return items if is_object else list(items.values())
        if self._is_exact:
            return self._tagged("$message", _core.dumps(value))
        if (equivalent := plain_equivalent(value)) is not None:
            return self.plain(equivalent, depth)
        if (text := iso_text(value)) is not None:
            return self.plain(text.tolist(), depth)
        value = tensor_to_array(value) if is_tensor(value) else value
        if (type(value) is np.ndarray or isinstance(value, np.generic)) and _has_json_form(value.dtype):
            check_can_be_listed(value)
            self.size += value.size
            return value if self.size > _LARGE and value.ndim and value.size else self.listed(value, depth)
        held = "a dict whose keys are not plain text" if kind is dict else f"a value of type {kind.__name__}"
        raise SchemaError(f"JSON cannot hold {held}. Write a .bale or Parquet file, or drop the field")

    def listed(self, array: Any, depth: int) -> Any:
        is_finite = array.dtype.kind in "biu" or (array.dtype.kind == "f" and np.isfinite(array).all())
        return array.tolist() if is_finite else self.plain(array.tolist(), depth)

    def _tagged(self, tag: str, data: bytes) -> dict[str, str]:
        self.size += len(data)
        return {tag: base64.b64encode(data).decode()}


def _has_json_form(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "US" or (is_number_dtype(dtype) and dtype.kind != "c" and dtype.itemsize <= 8)
