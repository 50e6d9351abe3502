"""The Arrow schema that a source declared. It travels in a dataset's metadata, so that a table gets its types back."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pyarrow as pa

from bale.columns.arrow import features, notes, recoding, types
from bale.columns.arrow.extensions import extensions_in
from bale.columns.arrow.pickled_shapes import with_json_shapes
from bale.columns.arrow.tensors import common_tensor_field
from bale.errors import CorruptError

# The order of a larger one's values is of no interest.
_LARGEST_DICTIONARY = 1 << 20


@dataclass(frozen=True)
class Declaration:
    schema: Any
    # Those of the first rows, by column. They hold the order of categories, and those that are not used.
    dictionaries: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_tables(cls, schemas: list[Any], first_rows: Any) -> Self:
        """A column on whose type the tables cannot agree is left out."""
        variants: dict[str, list[Any]] = {}
        for schema in schemas[:1] + [
            other for other in schemas[1:] if not other.equals(schemas[0], check_metadata=True)
        ]:
            for column in schema:
                known = variants.setdefault(column.name, [])
                if not known or not column.equals(known[0], check_metadata=True):
                    known.append(column)
        columns = [column for column in map(_common_field, variants.values()) if column is not None]
        metadata = {key: value for key, value in (schemas[0].metadata or {}).items() if key != notes.KEY}
        dictionaries = {
            column.name: array.dictionary.drop_null() if array.dictionary.null_count else array.dictionary
            for column in columns
            if isinstance(column.type, pa.DictionaryType) and first_rows is not None and column in first_rows.schema
            if (array := first_rows.column(column.name)).dictionary.nbytes <= _LARGEST_DICTIONARY
        }
        return cls(pa.schema(columns, metadata), dictionaries)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            schema_end = 8 + int.from_bytes(data[4:8], "little")
            data = with_json_shapes(data[:schema_end]) + data[schema_end:]
            [batch] = pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False))
            batch.validate(full=True)
        except (pa.ArrowException, ValueError, TypeError, OSError) as error:
            raise CorruptError(f"the Arrow schema in the dataset's metadata is damaged: {error}") from None
        return cls.of_tables([batch.schema], batch)

    def to_bytes(self) -> bytes:
        arrays = [
            pa.DictionaryArray.from_arrays(
                pa.array([], column.type.index_type), self.dictionaries[column.name], ordered=column.type.ordered
            )
            if column.name in self.dictionaries
            else _empty_array(column.type)
            for column in self.schema
        ]
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.schema) as writer:
            writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=self.schema))
        return sink.getvalue().to_pybytes()  # type: ignore[no-any-return]

    def changed(self, is_kept: Callable[[str], bool], renames: Mapping[str, str]) -> Self:
        names = {name: renames.get(name, name) for name in self.schema.names if is_kept(name)}
        names = {old: new for old, new in names.items() if old in renames or new not in renames.values()}
        columns = [self.schema.field(old).with_name(new) for old, new in names.items()]
        dictionaries = {names[old]: values for old, values in self.dictionaries.items() if old in names}
        schema = pa.schema(columns, features.with_names(self.schema.metadata or {}, names))
        return replace(self, schema=schema, dictionaries=dictionaries)

    def paths_of(self, is_wanted: Callable[[Any], bool]) -> set[tuple[Any, ...]]:
        """Of the values of such types, as `columns.leaves` gives them."""
        return {path for path, leaf in _leaves(self.schema, ()) if is_wanted(leaf)}


def _empty_array(arrow_type: Any) -> Any:
    """`pa.nulls` makes an invalid array if there is a run-end encoded one inside."""
    return recoding.as_type(pa.nulls(0, recoding.without_run_ends(arrow_type)), arrow_type)


def _common_field(columns: list[Any]) -> Any:
    if len(columns) == 1:
        return columns[0]
    # The first column gives the result its metadata, which may be all that marks an extension.
    columns = sorted(columns, key=lambda column: column.type == pa.null())
    typed = [column for column in columns if column.type != pa.null()]
    if any(extensions_in(column) != extensions_in(typed[0]) for column in typed):
        return common_tensor_field(columns)
    try:
        return pa.unify_schemas([pa.schema([column]) for column in columns], promote_options="permissive").field(0)
    except pa.ArrowException:
        return None


def _leaves(columns: Iterable[Any], path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for column in columns:
        yield from _leaves_of(column.type, (*path, column.name))


def _leaves_of(arrow_type: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(arrow_type, pa.StructType):
        yield from _leaves(arrow_type, path)
    elif isinstance(arrow_type, pa.MapType):
        for position, side in enumerate((arrow_type.key_type, arrow_type.item_type)):
            yield from _leaves_of(side, (*path, None, position))
    elif isinstance(arrow_type, pa.RunEndEncodedType):
        yield from _leaves_of(arrow_type.value_type, path)
    elif types.is_list(arrow_type):
        yield from _leaves_of(arrow_type.value_type, (*path, None))
    else:
        yield path, arrow_type.value_type if isinstance(arrow_type, pa.DictionaryType) else arrow_type
