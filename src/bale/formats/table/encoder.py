"""Columns into pieces of one table, whose layout widens to fit them."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from bale import _core
from bale.columns.arrow import specs, types
from bale.columns.arrow.builder import RecordBatchBuilder
from bale.columns.arrow.declared_schema import DeclaredSchema
from bale.columns.arrow.declared_types import TypeMismatchError, build_declared_array, holds_files
from bale.columns.arrow.extensions import fields_with_extensions
from bale.columns.arrow.normalize import messages_to_column, normalize_column
from bale.columns.arrow.reader import ArrowReader
from bale.columns.arrow.specs import ABSENT_ENTRY, NULL_SPEC, OVERFLOW_COLUMN, OVERFLOW_ENTRY, RESERVED_COLUMNS, Layout
from bale.columns.leaves import iter_leaves
from bale.columns.model import Column, Deferred, Objects, Struct, Union
from bale.columns.paths import is_dict_column
from bale.columns.typed_columns import to_typed_column
from bale.errors import BaleError, SchemaError
from bale.formats.base.writer import DECLARED_TYPES, EncodedBatch, TableEncoder, WriteOptions

_CELLS_FOR_EACH_VALUE = 100
# A null takes room too, so records with few of many fields are encoded this many cells at a time.
_MOST_CELLS = 1 << 21
_NOT_A_ROW = "a table's record is a dict whose keys are printable text. Write a .bale file"


def declaration_in(options: WriteOptions) -> DeclaredSchema:
    data = (options.metadata or {}).get(DECLARED_TYPES)
    return DeclaredSchema.from_bytes(data) if data else DeclaredSchema(pa.schema([]))


def _present(field: Column) -> int:
    return sum(len(rows) for rows, _ in field.parts) if type(field) is Union else len(field)


class ArrowEncoder(TableEncoder):
    def __init__(self, options: WriteOptions) -> None:
        self.schema: Layout | None = options.schema
        self._options, self._allow_pickle = options, options.allow_pickle
        self._declaration = declaration_in(options)
        self._declared = {column.name: types.declared_spec(column) for column in self._declaration.schema}
        self._siblings = list(self._declared)
        self._good_names: set[str] = set()
        self._arrow_schema: tuple[Layout | None, Any] = None, None

    def empty_layout(self) -> Layout:
        return {name: [spec, None] for name, spec in self._declared.items()}

    def record(self, record: Any) -> bytes:
        payload = _core.dumps(record, allow_pickle=self._allow_pickle)
        fields = record if type(record) is dict else _core.load_message(payload, False, True, self._allow_pickle)
        if type(fields) is not dict:
            raise SchemaError(_NOT_A_ROW)
        if not self._good_names.issuperset(fields):
            self._check_names(fields)
        if len(payload) >= 2**30:
            raise SchemaError("a table's record cannot take 1 GiB or more. Write a .bale file")
        return payload

    def _check_names(self, names: Iterable[Any]) -> None:
        if not all(isinstance(name, str) and name.isprintable() for name in names):
            raise SchemaError(_NOT_A_ROW)
        self._good_names = set(names) | (
            self._good_names if len(self._good_names) < specs.MAX_SPARSE_COLUMNS else set()
        )

    def batches_from_messages(self, payloads: list[bytes]) -> Iterable[EncodedBatch]:
        return self._pieces(messages_to_column(payloads, self._allow_pickle))

    def batches_from_column(self, column: Column) -> Iterable[EncodedBatch]:
        if not len(column):
            return []
        if type(column) is Deferred and column.table and (piece := self._as_it_is(column.table())):
            return [piece]
        try:
            return self._pieces(normalize_column(column, self._allow_pickle))
        except BaleError as error:
            for row, record in enumerate(column.to_list() if error.path is None else ()):
                try:
                    self.record(record)
                except BaleError as placed:
                    raise placed._with_location(record=row) from None
            raise

    def _as_it_is(self, piece: EncodedBatch | None) -> EncodedBatch | None:
        if piece is None:
            return None
        if any(
            spec[0] == "arrow" and self._declared.get(name, spec) != spec for name, (spec, _) in piece.layout.items()
        ):
            return None
        wider = specs.unify_layouts([self.schema, piece.layout])
        if (
            wider is None
            or not specs.layouts_match(wider, piece.layout)
            or not piece.rows.schema.equals(self._schema_of(wider))
        ):
            return None
        self._widen(wider)
        return piece._replace(layout=self.schema)

    def _widen(self, layout: Layout) -> None:
        if self.schema is None or list(layout.items()) != list(self.schema.items()):
            self.schema = layout

    def _schema_of(self, layout: Layout) -> Any:
        known = self._arrow_schema
        if known[0] is None or list(known[0].items()) != list(layout.items()):
            known = self._arrow_schema = layout, types.layout_to_schema(layout)
        return known[1]

    def _pieces(self, column: Column) -> Iterable[EncodedBatch]:
        records = to_typed_column(column)
        if not is_dict_column(records):
            raise SchemaError(_NOT_A_ROW)
        if not self._good_names.issuperset(records.fields):
            self._check_names(records.fields)
        try:
            layout, arrays = self._layout_for(records)
            width = sum(1 for _ in specs.iter_entries(layout))
            if len(records) * width <= _MOST_CELLS + 4 * _values_in(records):
                piece = self._piece(records, layout, arrays)
                self._widen(layout)
                return [piece._replace(layout=self.schema)]
        except OverflowError:
            if len(records) == 1:
                raise SchemaError("a table's record cannot take 1 GiB or more. Write a .bale file") from None
            return [piece for part in self._runs(records, len(records) // 2) for piece in self._pieces(part)]
        self._widen(layout)
        layout = self.schema or {}
        return (self._piece(part, layout, {}) for part in self._runs(records, max(1, _MOST_CELLS // width)))

    def _runs(self, records: Struct, size: int) -> Iterator[Any]:
        rows = records.to_list()
        return (
            to_typed_column(normalize_column(Objects(rows[at : at + size]), self._allow_pickle))
            for at in range(0, len(rows), size)
        )

    def _layout_for(self, records: Struct) -> tuple[Layout, dict[str, Any]]:
        """Also gives the arrays of declared types, since only making them tells that the values fit."""
        known, arrays = self.schema or {}, {}
        found: Layout = {}
        usual_width = sum(map(_present, records.fields.values())) // len(records)
        room = (
            0
            if OVERFLOW_COLUMN in known
            else max(specs.MAX_SPARSE_COLUMNS, _CELLS_FOR_EACH_VALUE * usual_width) - len(known)
        )
        paths = self._path_fields(known | self.empty_layout())
        for name, field in records.fields.items():
            if paths.get(name) in arrays:
                continue
            if name in RESERVED_COLUMNS or (name not in known and room <= 0):
                found[OVERFLOW_COLUMN] = OVERFLOW_ENTRY
                continue
            room -= name not in known
            before = known.get(name, ABSENT_ENTRY)[0]
            spec = self._declared.get(name, NULL_SPEC) if before == NULL_SPEC else before
            if spec[0] == "arrow":
                with contextlib.suppress(TypeMismatchError):
                    arrays[name] = self._restored(records, name, types.declared_field(spec[1]))
                    found[name] = [spec, specs.null_meaning(field)]
            found[name] = found.get(name) or specs.infer_entry(field, self._options.merges_numbers)
        if self.schema is None:
            return found, arrays
        layout = {
            name: specs.unify_entries(known.get(name, ABSENT_ENTRY), found.get(name, ABSENT_ENTRY))
            for name in known | found
        }
        return layout, arrays

    def _path_fields(self, layout: Layout) -> dict[str, str]:
        """The fields that a declared column of files takes in, each with that column."""
        declared = (name for name, (spec, _) in layout.items() if spec[0] == "arrow")
        with_files = (name for name in declared if holds_files(types.spec_to_type(layout[name][0])))
        return {types.path_field_name(name, self._siblings): name for name in with_files}

    def _restored(self, records: Struct, name: str, field: Any) -> Any:
        is_declared = name in self._declaration.dictionaries and self._declaration.schema.field(name).type == field.type
        return build_declared_array(
            records, name, field, self._siblings, self._declaration.dictionaries[name] if is_declared else None
        )

    def _piece(self, records: Struct, layout: Layout, arrays: dict[str, Any]) -> EncodedBatch:
        fields = records.fields
        if OVERFLOW_COLUMN in layout:
            paths = self._path_fields(layout)
            rest = {
                name: fields[name]
                for name in fields
                if name in RESERVED_COLUMNS or not (name in layout or name in paths)
            }
            dicts = Struct(len(records), rest).to_list()
            rows = np.flatnonzero(list(map(len, dicts)))
            filled = Objects([dicts[row] for row in rows], is_final=True)
            fields = fields | {OVERFLOW_COLUMN: Union(len(dicts), [(rows, filled)])}

        def declared(name: str, field: Any) -> Any:
            return arrays[name] if name in arrays else self._restored(records, name, field)

        maker = RecordBatchBuilder(self._allow_pickle, declared)
        return EncodedBatch(maker.batch(Struct(len(records), fields), layout, self._schema_of(layout)), layout)

    def refitted(self, piece: EncodedBatch, layout: Layout) -> Any:
        """The rows of a piece under a wider layout."""
        if piece.layout is layout or specs.layouts_match(piece.layout, layout):
            return piece.rows
        arrays = dict(zip(piece.rows.schema.names, piece.rows.columns, strict=True))
        reader = ArrowReader(
            True, self._allow_pickle, extension_fields=fields_with_extensions(types.layout_to_schema(piece.layout))
        )
        column = reader.records(len(piece.rows), arrays, piece.layout)
        records = to_typed_column(normalize_column(column, self._allow_pickle))
        assert type(records) is Struct
        for name in (
            records.fields.keys() - layout.keys() - self._path_fields(layout).keys()
            if OVERFLOW_COLUMN not in layout
            else ()
        ):
            raise SchemaError("the files that these paths belong to are mixed with other values", field=name)
        return self._piece(records, layout, {}).rows

    def copy_batch(self, piece: EncodedBatch) -> EncodedBatch:
        arrays = [pa.concat_arrays([array]) for array in piece.rows.columns]
        return piece._replace(rows=pa.RecordBatch.from_arrays(arrays, schema=piece.rows.schema))


def _values_in(records: Struct) -> int:
    return sum(len(leaf) for _, leaf in iter_leaves(records))
