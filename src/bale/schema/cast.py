"""Applying a whole schema to records and columns."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

from bale.aliases import Int64s
from bale.columns.model import Column, Nones, Objects, Struct, Union
from bale.columns.paths import Selection, find_parent_dict, flat_children, is_dict_column
from bale.columns.typed_columns import to_typed_column, typed_parts
from bale.errors import BaleError, SchemaError
from bale.schema.column_converter import ColumnConverter
from bale.schema.field import Field, Schema
from bale.values.numbers import PrecisionLog

# A schema with a converter in place of each `Field`.
_Tree = dict[str, "ColumnConverter | _Tree"]


class SchemaCast:
    """Converts the fields that a schema names, and leaves all other fields unchanged.

    A nested schema also gathers flat names such as "a/b" into dicts. Fields that `selection` excludes are skipped.
    Records and columns are modified in place.
    """

    def __init__(self, schema: Schema, selection: Selection | None, float_dtype: str, max_size: int) -> None:
        warn_of_rounding = PrecisionLog("as the schema requires")

        def build(branch: Schema, prefix: str) -> Iterator[tuple[str, "ColumnConverter | _Tree"]]:
            for name, spec in branch.items():
                path = prefix + name
                if not isinstance(spec, Field):
                    if subtree := dict(build(spec, f"{path}/")):
                        yield name, subtree
                elif selection is None or selection.includes(path):
                    yield name, ColumnConverter(spec, float_dtype, max_size, partial(warn_of_rounding, path))

        self._tree: _Tree = dict(build(schema, ""))

    def record(self, record: Any) -> Any:
        """Convert one record. Errors name the field that failed."""
        if not isinstance(record, dict):
            raise SchemaError(f"a schema needs records that are dicts, but this is a {type(record).__name__}")
        return _cast_record(self._tree, record, ColumnConverter.value)

    def column(self, column: Column) -> Column:
        """Convert a column of records. To locate an error, the caller must retry the rows with `record`."""
        struct = to_typed_column(column)
        if not is_dict_column(struct):
            raise SchemaError("a schema needs records that are dicts")
        return _cast_struct(self._tree, struct)


def _cast_record(tree: _Tree, record: dict[Any, Any], convert: Callable[[Any, Any], Any]) -> dict[Any, Any]:
    for name, branch in tree.items():
        parent, key = (record, name) if name in record else find_parent_dict(record, name, dict.get)
        try:
            if isinstance(branch, ColumnConverter):
                parent[key] = convert(branch, parent.get(key))
                continue
            child = parent.get(key)
            if child is None:
                child = {rest: parent.pop(flat_name) for flat_name, rest in flat_children(parent, key).items()}
            if not isinstance(child, dict):
                raise SchemaError(f"expected a dict of fields, got {type(child).__name__}")
            parent[key] = _cast_record(branch, child, convert)
        except BaleError as error:
            raise error._within(name) from None
    return record


def _cast_struct(tree: _Tree, struct: Struct) -> Struct:
    # Converting may add fields, which would invalidate the recorded key order.
    struct.key_order = None
    fields = struct.fields
    for name, branch in tree.items():
        parent, key = (fields, name) if name in fields else find_parent_dict(fields, name, _child_fields)
        if isinstance(branch, ColumnConverter):
            parent[key] = branch.column(parent[key] if key in parent else Nones(struct.count))
            continue
        flat_keys = flat_children(parent, key)
        if flat_keys and key in parent and not is_dict_column(parent[key]):
            # Some records may have a nested dict and others flat names, so they are gathered one record at a time.
            columns = {field_name: parent.pop(field_name) for field_name in [key, *flat_keys]}
            records = Struct(struct.count, columns).to_list()
            gathered = [_cast_record({key: {}}, record, ColumnConverter.value) for record in records]
            parent.update(cast(Struct, to_typed_column(Objects(gathered))).fields)
        if key in parent:
            child = _as_dict_column(parent[key])
        else:
            gathered_fields = {rest: parent.pop(flat_name) for flat_name, rest in flat_keys.items()}
            child = Struct(struct.count, gathered_fields, gaps_are_empty=struct.gaps_are_empty)
        if child is None:
            raise SchemaError("expected a dict of fields", field=name)
        parent[key] = _cast_struct(branch, child)
    return struct


def _child_fields(fields: dict[Any, Column], key: str) -> dict[Any, Column] | None:
    """Return the fields of the dict column at `fields[key]` so that they can be modified, or None if it is not one."""
    has_values = key in fields and any(type(part) is not Nones for _, part in typed_parts(fields[key]))
    child = _as_dict_column(fields[key]) if has_values else None
    if child is None:
        return None
    child.key_order = None
    fields[key] = child
    return child.fields


def _as_dict_column(column: Column) -> Struct | None:
    """Return `column` with an empty dict for each None and gap, or None if its other rows are not all dicts."""
    parts = [(rows, part) for rows, part in typed_parts(column) if type(part) is not Nones]
    if not all(is_dict_column(part) for _, part in parts):
        return None
    if len(parts) != 1:
        return cast(Struct, to_typed_column(Objects([{} if value is None else value for value in column.to_list()])))
    rows, struct = cast(tuple[Int64s | None, Struct], parts[0])
    if rows is None:
        return struct
    return Struct(len(column), {name: _with_gaps(field, rows, len(column)) for name, field in struct.fields.items()})


def _with_gaps(field: Column, rows: Int64s, count: int) -> Union:
    """Return a column of `count` rows, with the rows of `field` at the positions `rows` and gaps elsewhere."""
    if type(field) is Union:
        return Union(count, [(rows[part_rows], part) for part_rows, part in field.parts])
    return Union(count, [(rows, field)])
