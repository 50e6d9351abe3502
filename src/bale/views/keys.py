"""The keys that `by=` names, for `sort`, `unique`, `group` and `split`.

Keys are equal if their values are, whichever types a format gives them: 1, 1.0 and [1] are one key, and so are a text
and its UTF-8 bytes. Each key is encoded as a kind and bytes, and the core's `KeyTable` compares those exactly.
"""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Lists, Numbers, Objects, Strings, Struct
from bale.columns.paths import find_at_path, require_field
from bale.columns.shapes import with_offsets
from bale.columns.typed_columns import to_typed_column
from bale.errors import SchemaError
from bale.formats.base.block import decode
from bale.io.scratch import naming_the_temporary_folder
from bale.values.media import Media
from bale.values.tensors import is_tensor
from bale.views.fields import paths_of
from bale.views.filter import results_of
from bale.views.view import Context, View

Result = TypeVar("Result")
# One field, several, or a function of the record.
By = str | Sequence[str] | Callable[[Any], Any]

_RESULTS_AT_ONCE = 1024
# With the table's 10 bytes for each record, and the result, this keeps `unique` within 32.
_KEY_BYTES_PER_RECORD, _MIN_KEY_BYTES = 16, 1 << 20
_NONE, _TEXT, _INTEGERS, _LARGE, _FLOATS, _TIME, _LIST, _DICT, _OTHER = (bytes([kind]) for kind in range(9))


def key_paths(by: By) -> tuple[str, ...]:
    """The fields that `by` names. There are none if it is a function."""
    if callable(by):
        return ()
    if not (paths := paths_of(by, "by")):
        raise ValueError("by must name at least one field")
    return paths


def scan_keys(
    view: View, context: Context, by: By, convert: Callable[[list[Column]], Result], *, allows_gaps: bool
) -> Iterator[Result]:
    """Call `convert` on the keys of successive records, which it gets as a column for each field.

    With `allows_gaps`, a record that lacks a field has None there, provided that some record has it.
    """
    if callable(by):
        results = results_of(by, context.records(view))
        while keys := list(islice(results, _RESULTS_AT_ONCE)):
            yield convert([Objects(keys)])
        return
    paths = key_paths(by)
    unseen = set(paths)

    def field_of(records: Column, path: str) -> Column:
        try:
            field = require_field(replace(records, gaps_are_empty=False) if type(records) is Struct else records, path)
        except SchemaError:
            if not allows_gaps:
                raise
            found = [list(find_at_path(record, path)) for record in records.to_list()]
            if any(found):
                unseen.discard(path)
            return Objects([values[0] if len(values) == 1 else values or None for values in found])
        unseen.discard(path)
        return field

    def convert_fields(column: Column) -> Result:
        records = to_typed_column(column)
        return convert([field_of(records, path) for path in paths])

    yield from context.map_blocks(view.project(paths), partial(decode, build=convert_fields))
    if unseen and len(view):
        raise SchemaError("no record has the field", field=min(unseen))


def as_scalars(column: Column) -> Column:
    """The typed column, where lists of one item are replaced by that item, since TFRecord stores scalars so."""
    column = to_typed_column(column)
    if type(column) is Lists and (np.diff(column.bounds()) == 1).all():
        return as_scalars(column.items)
    if type(column) is Arrays and column.shapes is None and column.values.size == len(column):
        is_single = column.offsets is None or (np.diff(column.offsets) == 1).all()
        return Numbers(column.values.reshape(-1), is_python=False) if is_single else column
    return column


class _Encoder:
    """Encodes keys. Values of classes that it does not know are compared by Python, and so stay in memory."""

    def __init__(self) -> None:
        self._others: dict[Any, object] = {}

    def columns(self, fields: list[Column]) -> tuple[list[bytes], list[_core.Spans]]:
        encoded = [self._column(as_scalars(field)) for field in fields]
        return [kinds for kinds, _ in encoded], [values for _, values in encoded]

    def _column(self, column: Column) -> tuple[bytes, _core.Spans]:
        if type(column) is Strings:
            return _TEXT * len(column), column.spans
        if type(column) is Numbers and (found := _number_rows(column.values)):
            return found
        if type(column) is Lists and type(items := to_typed_column(column.items)) is Numbers:
            column = Arrays(items.values, column.bounds())
        is_flat = type(column) is Arrays and column.shapes is None and len(column.shape) == 1
        if is_flat and isinstance(column, Arrays) and np.can_cast(column.values.dtype, np.int64):
            joined = with_offsets(column)
            assert joined.offsets is not None
            return _INTEGERS * len(joined), _spans(joined.values, joined.offsets)
        encoded = list(map(self._value, column.to_list()))
        return b"".join(kind for kind, _ in encoded), _core.Spans([data for _, data in encoded])

    def _value(self, value: Any) -> tuple[bytes, bytes]:
        if isinstance(value, str):
            return _TEXT, value.encode(errors="surrogatepass")
        if isinstance(value, bytes | bytearray | Media):
            return _TEXT, value._file_bytes() if isinstance(value, Media) else bytes(value)
        if value is None:
            return _NONE, b""
        if isinstance(value, np.datetime64) and (found := _number_rows(np.array([value]))):
            return found[0], found[1].to_list(is_text=False)[0]
        if isinstance(value, np.ndarray | np.generic) or is_tensor(value):
            return self._value(value.tolist())
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
            value = int(value)
        if isinstance(value, int) and -(2**63) <= value < 2**63:
            return _INTEGERS, value.to_bytes(8, "little", signed=True)
        if isinstance(value, int):
            size = (value.bit_length() + 7) // 8
            return _LARGE, abs(value).to_bytes(size, "little") + b"-\0" * (value < 0)
        if isinstance(value, float):
            return _FLOATS, np.float64(math.nan if value != value else value).tobytes()
        if isinstance(value, dict):
            return _DICT, b"".join(sorted(_framed(self._value(name), self._value(own)) for name, own in value.items()))
        if isinstance(value, list | tuple):
            items = list(map(self._value, value))
            if len(items) == 1:
                return items[0]
            if all(kind == _INTEGERS and len(data) == 8 for kind, data in items):
                return _INTEGERS, b"".join(data for _, data in items)
            return _LIST, _framed(*items)
        return _OTHER, id(self._others.setdefault(value, object())).to_bytes(8)


def _spans(words: Array, offsets: Int64s) -> _core.Spans:
    data = np.ascontiguousarray(words, "<i8").reshape(-1).view(np.uint8)
    return _core.Spans.over(data, 8 * offsets[:-1], 8 * offsets[1:])


def _number_rows(values: Array) -> tuple[bytes, _core.Spans] | None:
    """Encode numbers or times all at once, as `_Encoder` would one by one. Return None for an unusual dtype."""
    kind, offsets = values.dtype.kind, np.arange(len(values) + 1)
    if np.can_cast(values.dtype, np.int64):
        return _INTEGERS * len(values), _spans(values, offsets)
    if kind == "u":
        kinds = np.where(values >> 63, ord(_LARGE), ord(_INTEGERS))
        return kinds.astype(np.uint8).tobytes(), _spans(values.astype(np.int64), offsets)
    if kind == "f" and values.dtype.itemsize <= 8:
        floats = np.where(values != values, math.nan, values.astype(np.float64))
        is_whole = (np.floor(floats) == floats) & (np.abs(floats) < 2**63)
        words = floats.view(np.int64)
        words[is_whole] = floats[is_whole]
        return np.where(is_whole, ord(_INTEGERS), ord(_FLOATS)).astype(np.uint8).tobytes(), _spans(words, offsets)
    if kind == "M" and np.datetime_data(values.dtype)[0] not in ("ps", "fs", "as"):
        seconds = values.astype("M8[s]")
        words = np.stack([seconds.view(np.int64), (values - seconds).astype("m8[ns]").view(np.int64)], 1)
        return _TIME * len(values), _spans(words, 2 * offsets)
    return None


def _framed(*items: tuple[bytes, bytes]) -> bytes:
    return b"".join(kind + len(data).to_bytes(8) + data for kind, data in items)


def first_rows(view: View, context: Context, by: By, *, allows_gaps: bool = False) -> Iterator[tuple[int, Int64s]]:
    """For successive records, yield the row of the first, and the row in which each one's key first appears."""
    count, done = len(view), 0
    # Keys that do not fit in memory go to the file.
    with tempfile.TemporaryFile() as file:
        table = _core.KeyTable(count, max(_KEY_BYTES_PER_RECORD * count, _MIN_KEY_BYTES), file.fileno())
        for kinds, values in scan_keys(view, context, by, _Encoder().columns, allows_gaps=allows_gaps):
            with naming_the_temporary_folder():
                found = table.first_rows(kinds, values, done)
            yield done, found
            done += len(found)


def group_numbers(view: View, context: Context, by: By, *, allows_gaps: bool = False) -> Int64s:
    """For each record, a number for its key. They count in the order in which keys first appear."""
    firsts = _joined(found for _, found in first_rows(view, context, by, allows_gaps=allows_gaps))
    numbers: Int64s = np.cumsum(firsts == np.arange(len(firsts))) - 1
    return numbers[firsts]


def _joined(parts: Iterable[Int64s]) -> Int64s:
    return np.concatenate([np.empty(0, np.int64), *parts])
