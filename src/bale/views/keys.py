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
_NONE, _TEXT, _INTEGERS, _FLOATS, _TIME, _LIST, _DICT, _OTHER = (bytes([kind]) for kind in range(8))
_INT64_RANGE = range(-(2**63), 2**63)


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
        if type(column) is Numbers and np.can_cast(column.values.dtype, np.int64):
            return _integer_rows(column.values, np.arange(len(column) + 1))
        is_flat = type(column) is Arrays and column.shapes is None and len(column.shape) == 1
        if is_flat and isinstance(column, Arrays) and np.can_cast(column.values.dtype, np.int64):
            joined = with_offsets(column)
            assert joined.offsets is not None
            return _integer_rows(joined.values, joined.offsets)
        encoded = list(map(self._value, column.to_list()))
        return b"".join(kind for kind, _ in encoded), _core.Spans([data for _, data in encoded])

    def _value(self, value: Any) -> tuple[bytes, bytes]:
        if isinstance(value, str):
            return _TEXT, value.encode(errors="surrogatepass")
        if isinstance(value, bytes | bytearray | Media):
            return _TEXT, value._file_bytes() if isinstance(value, Media) else bytes(value)
        if value is None:
            return _NONE, b""
        if isinstance(value, np.datetime64):
            return _TIME, str(np.datetime_as_string(value, "auto")).encode()
        if isinstance(value, np.ndarray | np.generic) or is_tensor(value):
            return self._value(value.tolist())
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, int) and int(value) in _INT64_RANGE:
            return _INTEGERS, value.to_bytes(8, "little", signed=True)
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


def _integer_rows(values: Array, offsets: Int64s) -> tuple[bytes, _core.Spans]:
    data = np.ascontiguousarray(values, "<i8").view(np.uint8)
    return _INTEGERS * (len(offsets) - 1), _core.Spans.over(data, 8 * offsets[:-1], 8 * offsets[1:])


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
