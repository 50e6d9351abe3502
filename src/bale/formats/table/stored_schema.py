"""Deriving the schema for `schema="stored"` from the types of a table's columns."""

from collections import Counter
from typing import Any

import pyarrow as pa

from bale.columns.arrow.array_encodings import without_run_ends
from bale.columns.arrow.specs import MEDIA_CLASSES, RESERVED_COLUMNS, Spec
from bale.columns.arrow.tensors import tensor_type
from bale.columns.arrow.types import BINARY_TYPES, TEXT_TYPES, is_file, is_list, is_number, numpy_dtype
from bale.formats.table.shard import TableShard, prefetch_metadata
from bale.schema.field import Field, Schema

_PYTHON_TYPES: dict[int, type] = {pa.bool_().id: bool, pa.int64().id: int, pa.float64().id: float}
_NUMBER_IDS = {pa.type_for_alias(name).id for name in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")}


def stored_schema(shards: list[TableShard]) -> Schema:
    """Return the schema that the files declare, and tell the shards that it will be applied to their records.

    A column is left out if no `Field` describes it, or if the files disagree about it.
    """
    prefetch_metadata(shards)
    nulls = _NullCounts(shards)
    first, *others = (_schema_of(shard, nulls) for shard in shards)
    schema = first
    for other in others:
        schema = {name: field for name, field in schema.items() if other.get(name) == field}
    for shard in shards:
        shard.expect_schema(schema)
    return schema


class _NullCounts:
    """Which columns have nulls in any of the files. Paths are dotted, as in Parquet."""

    def __init__(self, shards: list[TableShard]) -> None:
        self._counts: Counter[str] = Counter()
        for shard in shards:
            self._counts.update(shard.null_counts())
        # The leaves that have nulls, and the lists and media files that contain those leaves.
        self._nullable: set[str] = set()
        for path in +self._counts:
            self._nullable.update((path, path.removesuffix(".bytes")))
            parts = path.split(".")
            self._nullable.update(".".join(parts[:end]) for end in range(1, len(parts) - 1) if parts[end] == "list")

    def is_never_null(self, leaf_path: str) -> bool:
        return self._counts.get(leaf_path) == 0

    def may_have_nulls(self, path: str) -> bool:
        return path in self._nullable


def _schema_of(shard: TableShard, nulls: _NullCounts) -> Schema:
    schema: Schema = {}
    table = shard.table_schema
    # A wide table has few different types of numbers, and making a `Field` is slow.
    number_fields: dict[int, Field | Schema | None] = {}
    for name, column in zip(table.names, table.arrow, strict=True):
        spec, _ = table.layout.get(name, (["arrow"], None))
        is_plain = spec[0] == "arrow" and column.type.id in _NUMBER_IDS and not nulls.may_have_nulls(name)
        field = number_fields.get(column.type.id) if is_plain else None
        field = field or _describe(column, name, None if spec[0] == "arrow" else spec, nulls)
        if is_plain:
            number_fields[column.type.id] = field
        if field and name not in RESERVED_COLUMNS:
            schema[name] = field
    return schema


def _describe(column: Any, path: str, spec: Spec | None, nulls: _NullCounts) -> Field | Schema | None:
    """Describe an Arrow field, or return None if that is impossible. `spec` is its layout, if bale wrote it."""
    arrow_type = column.type
    shape: list[int | None] = []
    # Most columns of a wide table are plain, and have nothing to unwrap.
    if type(arrow_type) is not pa.DataType or column.metadata:
        unwrapped = _unwrap(column, spec)
        if unwrapped is None:
            return None
        arrow_type, shape, spec = unwrapped
    if isinstance(arrow_type, pa.StructType) and not (spec and spec[0] in MEDIA_CLASSES):
        # A struct is never null if one of its members never is.
        is_never_null = not column.nullable or any(nulls.is_never_null(f"{path}.{name}") for name in arrow_type.names)
        is_dict = spec[0] != "tuple" if spec else not is_file(arrow_type)
        if shape or not is_never_null or not is_dict:
            return None
        members = {
            member.name: _describe(member, f"{path}.{member.name}", spec and spec[1].get(member.name), nulls)
            for member in arrow_type
        }
        return {name: member for name, member in members.items() if member}
    dtype = _dtype_of(arrow_type, spec, is_scalar=not shape)
    if dtype is None:
        return None
    is_nullable = None not in shape and nulls.may_have_nulls(path) and column.nullable
    return Field(dtype, shape or None, default=None) if is_nullable else Field(dtype, shape or None)


def _unwrap(column: Any, spec: Spec | None) -> tuple[Any, list[int | None], Spec | None] | None:
    """Look inside lists, tensors and encodings. Return the type of the elements, their shape and their spec."""
    shape: list[int | None] = []
    items = column.with_type(without_run_ends(column.type))
    try:
        while not (tensor := tensor_type(items)) and is_list(items.type):
            shape.append(getattr(items.type, "list_size", None))
            items = items.type.value_field
            spec = spec[1] if spec and spec[0] == "list" else spec
    except ValueError:  # The tensor's type is malformed, which reading the column reports.
        return None
    arrow_type = items.type
    if tensor:
        # A schema would turn a null into an empty array, and cannot describe text of a fixed width.
        if None in tensor.shape or not is_number(tensor.value_type):
            return None
        shape, arrow_type = shape + list(tensor.shape), tensor.value_type
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        shape, arrow_type = shape + list(arrow_type.shape), arrow_type.value_type
    if isinstance(arrow_type, pa.DictionaryType):
        arrow_type = arrow_type.value_type
    return arrow_type, shape, spec


def _dtype_of(arrow_type: Any, spec: Spec | None, is_scalar: bool) -> Any:
    """Return the `Field` dtype for elements of this type, or None if there is none."""
    if spec and spec[0] in (*MEDIA_CLASSES, "message"):
        return MEDIA_CLASSES.get(spec[0])
    if is_number(arrow_type):
        return (_PYTHON_TYPES.get(arrow_type.id) if is_scalar else None) or numpy_dtype(arrow_type)
    if arrow_type in TEXT_TYPES:
        return str
    if arrow_type in BINARY_TYPES or pa.types.is_fixed_size_binary(arrow_type):
        return bytes
    return None
