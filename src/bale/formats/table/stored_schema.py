"""The types that tables declare, as a schema."""

from collections import Counter
from typing import Any

import pyarrow as pa

from bale.columns.arrow.array_encodings import without_run_ends
from bale.columns.arrow.specs import MEDIA_CLASSES, RESERVED_COLUMNS, Spec
from bale.columns.arrow.tensors import tensor_type
from bale.columns.arrow.types import BINARY_TYPES, TEXT_TYPES, is_file, is_list, is_number, numpy_dtype
from bale.formats.table.shard import TableShard, read_outlines
from bale.schema.field import Field, Schema

_PYTHON_TYPES: dict[str, type] = {"bool": bool, "int64": int, "double": float}


def stored_schema(shards: list[TableShard]) -> Schema:
    """Columns that no `Field` describes, or on which the files disagree, are left out."""
    read_outlines(shards)
    nulls: Counter[str] = Counter()
    for shard in shards:
        nulls.update(shard.null_counts())
    first, *others = (_schema_of(shard, nulls) for shard in shards)
    return {name: spec for name, spec in first.items() if all(other.get(name) == spec for other in others)}


def _schema_of(shard: TableShard, nulls: Counter[str]) -> Schema:
    schema: Schema = {}
    for column in shard.heading.schema:
        spec, _ = shard.heading.layout.get(column.name, (["arrow"], None))
        found = _spec_of(column, column.name, None if spec[0] == "arrow" else spec, nulls)
        if found and column.name not in RESERVED_COLUMNS:
            schema[column.name] = found
    return schema


def _spec_of(column: Any, path: str, noted: Spec | None, nulls: Counter[str]) -> Field | Schema | None:
    """`noted` is what bale wrote of the column."""
    shape: list[int | None] = []
    items, types = column.with_type(without_run_ends(column.type)), pa.types
    try:
        while not (tensor := tensor_type(items)) and is_list(items.type):
            shape.append(getattr(items.type, "list_size", None))
            items, noted = items.type.value_field, noted[1] if noted and noted[0] == "list" else noted
    except ValueError:  # Reading the column reports it.
        return None
    arrow_type = items.type
    if tensor:
        # A schema would make an empty array of a null, and does not describe text of a fixed width.
        if None in tensor.shape or not is_number(tensor.value_type):
            return None
        shape, arrow_type = shape + list(tensor.shape), tensor.value_type
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        shape, arrow_type = shape + list(arrow_type.shape), arrow_type.value_type
    arrow_type = arrow_type.value_type if types.is_dictionary(arrow_type) else arrow_type
    if types.is_struct(arrow_type) and not (noted and noted[0] in MEDIA_CLASSES):
        # A struct is never null if one of its members never is.
        is_whole = not column.nullable or any(nulls.get(f"{path}.{member.name}") == 0 for member in arrow_type)
        if shape or not is_whole or (noted[0] == "tuple" if noted else is_file(arrow_type)):
            return None
        inner = {
            member.name: _spec_of(member, f"{path}.{member.name}", noted and noted[1].get(member.name), nulls)
            for member in arrow_type
        }
        return {name: spec for name, spec in inner.items() if spec}
    dtype = _type_of(arrow_type, noted, is_single=not shape)
    if dtype is None:
        return None
    leaves = [
        count for leaf, count in nulls.items() if leaf in (path, f"{path}.bytes") or leaf.startswith(f"{path}.list.")
    ]
    is_nullable = None not in shape and any(leaves) and column.nullable
    return Field(dtype, shape, default=None) if is_nullable else Field(dtype, shape)


def _type_of(arrow_type: Any, noted: Spec | None, is_single: bool) -> Any:
    types = pa.types
    if noted and noted[0] in (*MEDIA_CLASSES, "message"):
        return MEDIA_CLASSES.get(noted[0])
    if arrow_type in TEXT_TYPES:
        return str
    if arrow_type in BINARY_TYPES or types.is_fixed_size_binary(arrow_type):
        return bytes
    if is_number(arrow_type):
        return (_PYTHON_TYPES.get(str(arrow_type)) if is_single else None) or numpy_dtype(arrow_type)
    return None
