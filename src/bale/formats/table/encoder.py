"""Encoding columns as the Arrow batches of one table.

The table's layout (see `columns/arrow/specs.py`) is inferred from the values, and widens whenever new records do not
fit it. Batches that were encoded under a narrower layout are re-encoded before they are written.
"""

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

# A wide table may have this many columns for each field of an average record. Further fields share one column.
_COLUMNS_PER_FIELD = 100
# A null takes memory too, so sparse records are encoded at most this many cells at a time.
_MAX_CELLS = 1 << 21
_NOT_A_ROW = "a table's record must be a dict whose keys are printable text. Write a .bale file instead"


def declared_schema(options: WriteOptions) -> DeclaredSchema:
    """Return the Arrow types that the data had in its source. The schema is empty if that was not a table."""
    data = (options.metadata or {}).get(DECLARED_TYPES)
    return DeclaredSchema.from_bytes(data) if data else DeclaredSchema(pa.schema([]))


def _present_count(field: Column) -> int:
    """Return the number of rows in which the field is present."""
    return sum(len(rows) for rows, _ in field.parts) if type(field) is Union else len(field)


class ArrowEncoder(TableEncoder):
    """`schema` is the layout that fits all records so far, or None before the first record."""

    def __init__(self, options: WriteOptions) -> None:
        self.schema: Layout | None = options.schema
        self._options, self._allow_pickle = options, options.allow_pickle
        self._declared_schema = declared_schema(options)
        self._declared_specs = {column.name: types.declared_spec(column) for column in self._declared_schema.schema}
        self._siblings = list(self._declared_specs)
        self._checked_names: set[str] = set()
        self._cached_arrow_schema: tuple[Layout | None, Any] = None, None

    def empty_layout(self) -> Layout:
        """Return the layout of a table without rows, which has only the declared columns."""
        return {name: [spec, None] for name, spec in self._declared_specs.items()}

    def record(self, record: Any) -> bytes:
        payload = _core.dumps(record, allow_pickle=self._allow_pickle)
        fields = record if type(record) is dict else _core.load_message(payload, False, True, self._allow_pickle)
        if type(fields) is not dict:
            raise SchemaError(_NOT_A_ROW)
        if not self._checked_names.issuperset(fields):
            self._check_names(fields)
        if len(payload) >= 2**30:
            raise SchemaError("a table's record cannot take 1 GiB or more. Write a .bale file")
        return payload

    def _check_names(self, names: Iterable[Any]) -> None:
        if not all(isinstance(name, str) and name.isprintable() for name in names):
            raise SchemaError(_NOT_A_ROW)
        # The cache is bounded, because every record may bring new names.
        is_full = len(self._checked_names) >= specs.MAX_SPARSE_COLUMNS
        self._checked_names = set(names) if is_full else self._checked_names.union(names)

    def batches_from_messages(self, payloads: list[bytes]) -> Iterable[EncodedBatch]:
        return self._encode(messages_to_column(payloads, self._allow_pickle))

    def batches_from_column(self, column: Column) -> Iterable[EncodedBatch]:
        if not len(column):
            return []
        if type(column) is Deferred and column.table:
            unchanged = self._pass_through(column.table())
            if unchanged:
                return [unchanged]
        try:
            return self._encode(normalize_column(column, self._allow_pickle))
        except BaleError as error:
            # Encode the records one by one, to find the one at fault.
            for row, record in enumerate(column.to_list() if error.path is None else ()):
                try:
                    self.record(record)
                except BaleError as located:
                    raise located._with_location(record=row) from None
            raise

    def _pass_through(self, batch: EncodedBatch | None) -> EncodedBatch | None:
        """Return another table's batch if it can be written without being decoded, and otherwise None."""
        if batch is None:
            return None
        if any(
            spec[0] == "arrow" and self._declared_specs.get(name, spec) != spec
            for name, (spec, _) in batch.layout.items()
        ):
            return None
        wider = specs.unify_layouts([self.schema, batch.layout])
        if (
            wider is None
            or not specs.layouts_match(wider, batch.layout)
            or not batch.rows.schema.equals(self._arrow_schema_of(wider))
        ):
            return None
        self._widen(wider)
        return batch._replace(layout=self.schema)

    def _widen(self, layout: Layout) -> None:
        if self.schema is None or list(layout.items()) != list(self.schema.items()):
            self.schema = layout

    def _arrow_schema_of(self, layout: Layout) -> Any:
        known = self._cached_arrow_schema
        if known[0] is None or list(known[0].items()) != list(layout.items()):
            known = self._cached_arrow_schema = layout, types.layout_to_schema(layout)
        return known[1]

    def _encode(self, column: Column) -> Iterable[EncodedBatch]:
        records = to_typed_column(column)
        if not is_dict_column(records):
            raise SchemaError(_NOT_A_ROW)
        if not self._checked_names.issuperset(records.fields):
            self._check_names(records.fields)
        try:
            layout, arrays = self._layout_for(records)
            width = sum(1 for _ in specs.iter_entries(layout))
            if len(records) * width <= _MAX_CELLS + 4 * _count_values(records):
                batch = self._build_batch(records, layout, arrays)
                self._widen(layout)
                return [batch._replace(layout=self.schema)]
        except OverflowError:  # Arrow's offsets have 32 bits.
            if len(records) == 1:
                raise SchemaError("a table's record cannot take 1 GiB or more. Write a .bale file") from None
            return [batch for part in self._slices(records, len(records) // 2) for batch in self._encode(part)]
        self._widen(layout)
        layout = self.schema or {}
        return (self._build_batch(part, layout, {}) for part in self._slices(records, max(1, _MAX_CELLS // width)))

    def _slices(self, records: Struct, size: int) -> Iterator[Any]:
        """Yield the records as typed columns of `size` rows each."""
        rows = records.to_list()
        return (
            to_typed_column(normalize_column(Objects(rows[start : start + size]), self._allow_pickle))
            for start in range(0, len(rows), size)
        )

    def _layout_for(self, records: Struct) -> tuple[Layout, dict[str, Any]]:
        """Return a layout that fits both `records` and the earlier ones, and the arrays of the declared columns.

        Building those arrays is the only way to find out whether the values still fit their declared types.
        """
        known, arrays = self.schema or {}, {}
        found: Layout = {}
        average_width = sum(map(_present_count, records.fields.values())) // len(records)
        max_columns = max(specs.MAX_SPARSE_COLUMNS, _COLUMNS_PER_FIELD * average_width)
        free_columns = 0 if OVERFLOW_COLUMN in known else max_columns - len(known)
        paths = self._path_fields(known | self.empty_layout())
        for name, field in records.fields.items():
            if paths.get(name) in arrays:
                continue
            if name in RESERVED_COLUMNS or (name not in known and free_columns <= 0):
                found[OVERFLOW_COLUMN] = OVERFLOW_ENTRY
                continue
            free_columns -= name not in known
            before = known.get(name, ABSENT_ENTRY)[0]
            spec = self._declared_specs.get(name, NULL_SPEC) if before == NULL_SPEC else before
            if spec[0] == "arrow":
                with contextlib.suppress(TypeMismatchError):
                    arrays[name] = self._declared_array(records, name, types.declared_field(spec[1]))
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
        """Map each `NAME_path` field to the declared column of media files that stores it."""
        declared = (name for name, (spec, _) in layout.items() if spec[0] == "arrow")
        with_files = (name for name in declared if holds_files(types.spec_to_type(layout[name][0])))
        return {types.path_field_name(name, self._siblings): name for name in with_files}

    def _declared_array(self, records: Struct, name: str, field: Any) -> Any:
        is_declared = (
            name in self._declared_schema.dictionaries and self._declared_schema.schema.field(name).type == field.type
        )
        return build_declared_array(
            records, name, field, self._siblings, self._declared_schema.dictionaries[name] if is_declared else None
        )

    def _build_batch(self, records: Struct, layout: Layout, arrays: dict[str, Any]) -> EncodedBatch:
        fields = records.fields
        if OVERFLOW_COLUMN in layout:
            paths = self._path_fields(layout)
            overflow = {
                name: fields[name]
                for name in fields
                if name in RESERVED_COLUMNS or not (name in layout or name in paths)
            }
            dicts = Struct(len(records), overflow).to_list()
            rows = np.flatnonzero(list(map(len, dicts)))
            filled = Objects([dicts[row] for row in rows], is_final=True)
            fields = fields | {OVERFLOW_COLUMN: Union(len(dicts), [(rows, filled)])}

        def declared(name: str, field: Any) -> Any:
            return arrays[name] if name in arrays else self._declared_array(records, name, field)

        builder = RecordBatchBuilder(self._allow_pickle, declared)
        return EncodedBatch(builder.batch(Struct(len(records), fields), layout, self._arrow_schema_of(layout)), layout)

    def refitted(self, batch: EncodedBatch, layout: Layout) -> Any:
        """Return the rows of `batch` as an Arrow batch with the wider `layout`."""
        if batch.layout is layout or specs.layouts_match(batch.layout, layout):
            return batch.rows
        arrays = dict(zip(batch.rows.schema.names, batch.rows.columns, strict=True))
        reader = ArrowReader(
            True, self._allow_pickle, extension_fields=fields_with_extensions(types.layout_to_schema(batch.layout))
        )
        column = reader.records(len(batch.rows), arrays, batch.layout)
        records = to_typed_column(normalize_column(column, self._allow_pickle))
        assert type(records) is Struct
        without_column = records.fields.keys() - layout.keys() - self._path_fields(layout).keys()
        if without_column and OVERFLOW_COLUMN not in layout:
            cause = "the files that these paths belong to are mixed with other values"
            raise SchemaError(cause, field=without_column.pop())
        return self._build_batch(records, layout, {}).rows

    def copy_batch(self, batch: EncodedBatch) -> EncodedBatch:
        arrays = [pa.concat_arrays([array]) for array in batch.rows.columns]
        return batch._replace(rows=pa.RecordBatch.from_arrays(arrays, schema=batch.rows.schema))


def _count_values(records: Struct) -> int:
    return sum(len(leaf) for _, leaf in iter_leaves(records))
