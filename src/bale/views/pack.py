"""`pack`: documents into rows of one length."""

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Lists, Numbers, Struct
from bale.columns.paths import require_field
from bale.columns.ragged import lengths_to_offsets
from bale.columns.shapes import with_offsets
from bale.columns.typed_columns import to_typed_column
from bale.errors import CorruptError, LimitError, SchemaError
from bale.formats.base.block import Block, decode
from bale.values.tensors import dtype_from_name, is_number_dtype, is_tensor, tensor_to_array
from bale.views.computed import ComputedBlock
from bale.views.fields import paths_of
from bale.views.info import computed_info
from bale.views.lengths import scan_lengths
from bale.views.order import Blocks
from bale.views.view import Context, Input, SizedView, View

_MARKS = ("segment_ids", "positions")
# The columns of the core's segments.
_SLOT, _DOCUMENT = 0, 1


class _Tokens(NamedTuple):
    """One field of some documents."""

    values: Array
    offsets: Int64s


def _common_dtype(dtypes: set[np.dtype[Any]], path: str) -> np.dtype[Any]:
    common: np.dtype[Any] = np.result_type(*dtypes)
    if common.kind == "f" and not any(dtype.kind == "f" for dtype in dtypes):
        raise SchemaError("no dtype holds the integers of all documents. Give them one with schema=", field=path)
    return common


def _tokens_in(records: Column, path: str) -> _Tokens:
    field = to_typed_column(require_field(records, path))
    if type(field) is Lists and type(items := to_typed_column(field.items)) is Numbers:
        return _Tokens(items.values, field.bounds())
    if type(field) is Arrays and field.shapes is None and field.shape and is_number_dtype(field.values.dtype):
        joined = with_offsets(field)
        assert joined.offsets is not None
        return _Tokens(joined.values, joined.offsets)
    # Empty lists, or documents of several types.
    try:
        arrays = [tensor_to_array(one) if is_tensor(one) else np.asarray(one) for one in field.to_list()]
        if all(one.ndim and is_number_dtype(one.dtype) for one in arrays):
            filled = [one for one in arrays if len(one)] or [np.empty(0, bool)]
            dtype = _common_dtype({one.dtype for one in filled}, path)
            return _Tokens(np.concatenate(filled, dtype=dtype), lengths_to_offsets(list(map(len, arrays))))
    except ValueError:
        pass
    raise SchemaError("only arrays or lists of numbers can be packed", field=path)


def _documents_in(paths: Sequence[str], records: Column) -> list[_Tokens]:
    records = to_typed_column(records)
    first, *others = fields = [_tokens_in(records, path) for path in paths]
    for path, other in zip(paths[1:], others, strict=True):
        if not np.array_equal(first.offsets, other.offsets):
            raise SchemaError(f"the field's length is not that of {paths[0]}", field=path)
    return fields


def _measure(paths: Sequence[str], records: Column) -> tuple[Int64s, Any]:
    fields = _documents_in(paths, records)
    types = [[values.dtype.name, *values.shape[1:]] for values, _ in fields]
    return np.diff(fields[0].offsets), types if fields[0].offsets[-1] else None


class _Field:
    """The type of one packed field, and the bytes of its added tokens."""

    def __init__(self, path: str, types: list[list[Any]], eos: Any, pad: Any) -> None:
        self.path, types = path, types or [["int64"]]
        self.dtype = _common_dtype({dtype_from_name(name) for name, *_ in types}, path)
        self.shape, *others = {tuple(shape) for _, *shape in types}
        if others or 0 in self.shape:
            raise SchemaError("the documents' tokens differ in shape, or are empty", field=path)
        pad = pad.get(path, 0) if isinstance(pad, Mapping) else pad
        eos = eos.get(path) if isinstance(eos, Mapping) else eos
        self.arguments = {"eos": np.asarray(eos).tolist(), "pad": np.asarray(pad).tolist()}
        self.pad, self.eos = self._token("pad", pad), self._token("eos", pad if eos is None else eos)

    def _token(self, argument: str, value: Any) -> bytes:
        given = np.asarray(value)
        if not is_number_dtype(given.dtype):
            raise TypeError(f"{argument} must be a number, or a dict of numbers by field, not {value!r}")
        with np.errstate(all="ignore"):
            token = given.astype(self.dtype)
        if self.dtype.kind in "biu" and token.tolist() != given.tolist():
            raise ValueError(
                f"{argument}={value!r} does not fit {self.path}, which is {self.dtype}. "
                f"Give {argument} for each field in a dict, or a wider type with schema="
            )
        return np.broadcast_to(token, self.shape).tobytes()


class Pack(SizedView):
    keeps_all_rows = True

    def __init__(
        self, parent: View, context: Context, fields: str | Sequence[str], length: int, method: str, eos: Any, pad: Any
    ) -> None:
        self._arguments = fields, length, method, eos, pad
        self._paths, self._row_length, self._method = paths_of(fields, "fields"), operator.index(length), method
        if not 0 < self._row_length < 2**31 or method not in ("concat", "fit"):
            raise ValueError('length must be positive, and method "concat" or "fit"')
        if not self._paths or len({*self._paths, *_MARKS}) != len(self._paths) + len(_MARKS):
            raise ValueError(f"pack needs distinct fields, and makes {' and '.join(_MARKS)} itself")
        for given in (eos, pad):
            if isinstance(given, Mapping) and (unknown := given.keys() - self._paths):
                raise ValueError(f"eos or pad names {min(unknown)!r}, which is not among the packed fields")
        if eos is not None and not isinstance(eos, Mapping) and len(self._paths) > 1:
            raise ValueError(
                f"With several fields, eos must say what ends each one, as in eos={{{self._paths[0]!r}: {eos!r}}}. "
                "A field that the dict leaves out ends with its pad value"
            )
        lengths, types = scan_lengths(
            parent, context, self._paths, partial(_measure, self._paths), f"pack {self._paths}"
        )
        self._fields = [
            _Field(path, [found[index] for found in types if found], eos, pad) for index, path in enumerate(self._paths)
        ]
        dtypes = {field.path: field.dtype for field in self._fields}
        super().__init__([parent], computed_info([parent.info], token_dtypes=dtypes))
        self._added = int(any(one is not None for one in eos.values()) if isinstance(eos, Mapping) else eos is not None)
        self._plan(lengths + self._added)

    def _plan(self, lengths: Int64s) -> None:
        if self._method == "concat":
            self._offsets = lengths_to_offsets(lengths)
            self.length = -(-int(self._offsets[-1]) // self._row_length)
            return
        if lengths.max(initial=0) >> 32:
            raise LimitError('a document of 2**32 tokens or more can only be packed with method="concat"')
        self._lengths, self._nexts = lengths.astype(np.uint32), np.empty(len(lengths), np.uint16)
        self._first_rows = np.empty(len(lengths) + 1, np.int64)
        self._groups = _core.plan_fit(self._lengths, self._first_rows, self._nexts, self._row_length)
        self.length = int(self._first_rows[-1])

    def describe(self) -> str:
        tokens = {field.path: field.arguments for field in self._fields}
        return f"{self.parents[0].describe()}.pack({tokens}, {self._row_length}, {self._method!r})"

    def record_size(self, decoded: bool = False) -> float:
        return self.parents[0].record_size(decoded) * len(self.parents[0]) / max(self.length, 1)

    def blocks(self) -> Blocks:
        blocks = self.parents[0].blocks()
        if self._method == "concat":
            return blocks.moved(-(-self._offsets[blocks.bounds] // self._row_length), self.length)
        return blocks.moved(self._first_rows[self._groups[self._groups.searchsorted(blocks.bounds)]], self.length)

    def as_released(self, parents: Sequence[View], context: Context) -> View:
        if parents[0].describe() == self.parents[0].describe():
            return self.with_parents(parents)
        return Pack(parents[0], context, *self._arguments)

    def _segments(self, rows: Int64s) -> Int64s:
        if self._method == "concat":
            return _core.joined_segments(rows, self._offsets, self._row_length)
        return _core.fitted_segments(rows, self._lengths, self._first_rows, self._nexts, self._row_length)

    def inputs(self, rows: Int64s) -> list[Input]:
        segments = self._segments(rows)
        return [Input(self.parents[0], segments[:, _DOCUMENT].copy(), segments[:, _SLOT])]

    def read(self, rows: Int64s, context: Context) -> Block:
        segments = self._segments(rows)
        needed = np.sort(segments[:, _DOCUMENT])
        documents = needed[np.append(True, needed[1:] != needed[:-1])]  # Several times faster than np.unique.
        source = Input(self.parents[0], documents)
        block = context.for_input(source, is_computed=True).read(source.view, documents)
        fields = decode(block, partial(_documents_in, self._paths))
        is_joined, offsets = self._method == "concat", fields[0].offsets
        planned = self._offsets[documents + 1] - self._offsets[documents] if is_joined else self._lengths[documents]
        if (offsets[1:] - offsets[:-1] + self._added != planned).any():
            raise CorruptError("a document has another length than when it was packed. A map must always give the same")
        row_size = self._row_length * (8 + sum(len(field.pad) for field in self._fields))

        def assemble(wanted: Int64s) -> Column:
            return self._assemble(segments.copy() if wanted is rows else self._segments(wanted), documents, fields)

        return ComputedBlock(assemble, rows, row_size)

    def _assemble(self, segments: Int64s, documents: Int64s, fields: list[_Tokens]) -> Struct:
        count, length = segments.item(-1, _SLOT) + 1, self._row_length
        segments[:, _DOCUMENT] = documents.searchsorted(segments[:, _DOCUMENT])
        columns: dict[Any, Column] = {}
        for field, (values, offsets) in zip(self._fields, fields, strict=True):
            values = np.require(values, field.dtype, ["C", "A"])
            cells = _core.packed_values(segments, count, length, values, offsets, field.eos, field.pad)
            columns[field.path] = Arrays(cells.view(field.dtype).reshape(count, length, *field.shape))
        columns.update(zip(_MARKS, map(Arrays, _core.packed_marks(segments, count, length)), strict=True))
        return Struct(count, columns)
