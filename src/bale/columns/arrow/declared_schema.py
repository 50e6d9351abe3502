"""The Arrow schema that a source table declared.

Reading a table loses some type information: an int8 becomes a Python int, and a dictionary-encoded string becomes a
str. So the source's schema is carried in the dataset's metadata, and writing another table restores its types (see
`declared_types.py`).
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pyarrow as pa

from bale.columns.arrow import array_encodings, bale_metadata, hf_features, types
from bale.columns.arrow.extensions import list_extensions
from bale.columns.arrow.pickled_shapes import with_json_shapes
from bale.columns.arrow.tensors import common_tensor_field
from bale.errors import CorruptError

# Larger dictionaries, in bytes, are not kept. They are unlikely to be categories whose order matters.
_MAX_DICTIONARY_SIZE = 1 << 20


@dataclass(frozen=True)
class DeclaredSchema:
    """An Arrow schema, and the dictionaries of its dictionary-encoded columns."""

    schema: Any
    # By column name, from the table's first rows. They preserve the order of categories, and unused categories.
    dictionaries: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_schemas(cls, schemas: list[Any], first_rows: Any) -> Self:
        """Merge the schemas of several tables, leaving out columns that have no common type.

        `first_rows` is a record batch that supplies the dictionaries, or None.
        """
        first, *others = schemas
        different = [schema for schema in others if not schema.equals(first, check_metadata=True)]
        variants: dict[str, list[Any]] = {}
        for schema in [first, *different]:
            for column in schema:
                known = variants.setdefault(column.name, [])
                if not known or not column.equals(known[0], check_metadata=True):
                    known.append(column)
        columns = [column for column in map(_common_field, variants.values()) if column is not None]
        metadata = {key: value for key, value in (first.metadata or {}).items() if key != bale_metadata.KEY}
        dictionaries = {}
        for column in columns:
            if isinstance(column.type, pa.DictionaryType) and first_rows is not None and column in first_rows.schema:
                dictionary = first_rows.column(column.name).dictionary
                if dictionary.nbytes <= _MAX_DICTIONARY_SIZE:
                    dictionaries[column.name] = dictionary.drop_null() if dictionary.null_count else dictionary
        return cls(pa.schema(columns, metadata), dictionaries)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Parse the result of `to_bytes`. Raises `CorruptError` if it is damaged."""
        try:
            schema_end = 8 + int.from_bytes(data[4:8], "little")
            data = with_json_shapes(data[:schema_end]) + data[schema_end:]
            [batch] = pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False))
            batch.validate(full=True)
        except (pa.ArrowException, ValueError, TypeError, OSError) as error:
            raise CorruptError(f"the Arrow schema in the dataset's metadata is damaged: {error}") from None
        return cls.from_schemas([batch.schema], batch)

    def to_bytes(self) -> bytes:
        """Serialize as an Arrow IPC stream with one empty record batch, which carries the dictionaries."""
        arrays = []
        for column in self.schema:
            if column.name in self.dictionaries:
                indices = pa.array([], column.type.index_type)
                dictionary = self.dictionaries[column.name]
                arrays.append(pa.DictionaryArray.from_arrays(indices, dictionary, ordered=column.type.ordered))
            else:
                arrays.append(_empty_array(column.type))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.schema) as writer:
            writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=self.schema))
        return sink.getvalue().to_pybytes()  # type: ignore[no-any-return]

    def select_and_rename(self, is_kept: Callable[[str], bool], renames: Mapping[str, str]) -> Self:
        """Keep the columns for whose names `is_kept` is true, and apply `renames` to them."""
        names = {name: renames.get(name, name) for name in self.schema.names if is_kept(name)}
        # A renamed column replaces any column that already had its new name.
        names = {old: new for old, new in names.items() if old in renames or new not in renames.values()}
        columns = [self.schema.field(old).with_name(new) for old, new in names.items()]
        dictionaries = {names[old]: values for old, values in self.dictionaries.items() if old in names}
        schema = pa.schema(columns, hf_features.select_features(self.schema.metadata or {}, names))
        return replace(self, schema=schema, dictionaries=dictionaries)

    def paths_with_type(self, is_wanted: Callable[[Any], bool]) -> set[tuple[Any, ...]]:
        """Return the paths, as `iter_leaves` gives them, of the leaves whose Arrow type satisfies `is_wanted`."""
        return {path for path, leaf in _leaves_of_fields(self.schema, ()) if is_wanted(leaf)}


def _empty_array(arrow_type: Any) -> Any:
    """Return an array with no rows. `pa.nulls` alone gives an invalid array if a run-end encoded type is nested."""
    return array_encodings.recode_array(pa.nulls(0, array_encodings.without_run_ends(arrow_type)), arrow_type)


def _common_field(columns: list[Any]) -> Any:
    """Return a field that can hold the values of all `columns`, or None if there is none."""
    if len(columns) == 1:
        return columns[0]
    # The result gets the first column's metadata, which may be all that marks an extension. So null columns go last.
    columns = sorted(columns, key=lambda column: column.type == pa.null())
    non_null = [column for column in columns if column.type != pa.null()]
    if any(list_extensions(column) != list_extensions(non_null[0]) for column in non_null):
        return common_tensor_field(columns)
    try:
        return pa.unify_schemas([pa.schema([column]) for column in columns], promote_options="permissive").field(0)
    except pa.ArrowException:
        return None


def _leaves_of_fields(columns: Iterable[Any], path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for column in columns:
        yield from _leaves_of_type(column.type, (*path, column.name))


def _leaves_of_type(arrow_type: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(arrow_type, pa.StructType):
        yield from _leaves_of_fields(arrow_type, path)
    elif isinstance(arrow_type, pa.MapType):
        for position, child_type in enumerate((arrow_type.key_type, arrow_type.item_type)):
            yield from _leaves_of_type(child_type, (*path, None, position))
    elif isinstance(arrow_type, pa.RunEndEncodedType):
        yield from _leaves_of_type(arrow_type.value_type, path)
    elif types.is_list(arrow_type):
        yield from _leaves_of_type(arrow_type.value_type, (*path, None))
    else:
        yield path, arrow_type.value_type if isinstance(arrow_type, pa.DictionaryType) else arrow_type
