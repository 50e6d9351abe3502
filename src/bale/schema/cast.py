"""A whole schema, applied to records and columns."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

from bale.aliases import Int64s
from bale.columns.model import Column, Nones, Objects, Struct, Union
from bale.columns.paths import Selection, flat_names, holder_of, is_dicts
from bale.columns.sorting import typed, typed_parts
from bale.errors import BaleError, SchemaError
from bale.schema.column_converter import ColumnConverter
from bale.schema.field import Field, Schema
from bale.values.casting import PrecisionLog

_Tree = dict[str, "ColumnConverter | _Tree"]


class SchemaCast:
    """Fields that the schema does not name pass unchanged. A nested schema gathers flat `a/b` names into dicts."""

    def __init__(self, schema: Schema, selection: Selection | None, float_dtype: str, max_size: int) -> None:
        narrowed = PrecisionLog("as the schema asks")

        def build(branch: Schema, prefix: str) -> Iterator[tuple[str, "ColumnConverter | _Tree"]]:
            for name, spec in branch.items():
                path = prefix + name
                if not isinstance(spec, Field):
                    if inner := dict(build(spec, f"{path}/")):
                        yield name, inner
                elif selection is None or selection.includes(path):
                    yield name, ColumnConverter(spec, float_dtype, max_size, partial(narrowed, path))

        self._tree: _Tree = dict(build(schema, ""))

    def record(self, record: Any) -> Any:
        if not isinstance(record, dict):
            raise SchemaError(f"a schema needs records that are dicts, but this is a {type(record).__name__}")
        return _conform_record(self._tree, record, ColumnConverter.value)

    def column(self, column: Column) -> Column:
        """Errors name no place. `record` finds it."""
        struct = typed(column)
        if not is_dicts(struct):
            raise SchemaError("a schema needs records that are dicts")
        return _conform_struct(self._tree, struct)


def _conform_record(tree: _Tree, record: dict[Any, Any], convert: Callable[[Any, Any], Any]) -> dict[Any, Any]:
    for name, branch in tree.items():
        holder, key = (record, name) if name in record else holder_of(record, name, dict.get)
        try:
            if isinstance(branch, ColumnConverter):
                holder[key] = convert(branch, holder.get(key))
                continue
            inner = holder.get(key)
            if inner is None:
                inner = {rest: holder.pop(flat) for flat, rest in flat_names(holder, key).items()}
            if not isinstance(inner, dict):
                raise SchemaError(f"expected a dict of fields, got {type(inner).__name__}")
            holder[key] = _conform_record(branch, inner, convert)
        except BaleError as error:
            raise error._within(name) from None
    return record


def _conform_struct(tree: _Tree, struct: Struct) -> Struct:
    fields, struct.key_order = struct.fields, None
    for name, branch in tree.items():
        holder, key = (fields, name) if name in fields else holder_of(fields, name, _enter)
        if isinstance(branch, ColumnConverter):
            holder[key] = branch.column(holder[key] if key in holder else Nones(struct.count))
            continue
        flat = flat_names(holder, key)
        if flat and key in holder and not is_dicts(holder[key]):  # Some records may be nested and others flat.
            records = Struct(struct.count, {other: holder.pop(other) for other in [key, *flat]}).to_list()
            gathered = [_conform_record({key: {}}, record, ColumnConverter.value) for record in records]
            holder.update(cast(Struct, typed(Objects(gathered))).fields)
        if key in holder:
            inner = _as_dicts(holder[key])
        else:
            gathered_fields = {rest: holder.pop(other) for other, rest in flat.items()}
            inner = Struct(struct.count, gathered_fields, gaps_are_empty=struct.gaps_are_empty)
        if inner is None:
            raise SchemaError("expected a dict of fields", field=name)
        holder[key] = _conform_struct(branch, inner)
    return struct


def _enter(fields: dict[Any, Column], key: str) -> dict[Any, Column] | None:
    has_values = key in fields and any(type(part) is not Nones for _, part in typed_parts(fields[key]))
    inner = _as_dicts(fields[key]) if has_values else None
    if inner is None:
        return None
    fields[key], inner.key_order = inner, None
    return inner.fields


def _as_dicts(column: Column) -> Struct | None:
    """The column with an empty dict where it is None or absent, if the rest are dicts."""
    parts = [(rows, part) for rows, part in typed_parts(column) if type(part) is not Nones]
    if not all(is_dicts(part) for _, part in parts):
        return None
    if len(parts) != 1:
        return cast(Struct, typed(Objects([{} if value is None else value for value in column.to_list()])))
    rows, struct = cast(tuple[Int64s | None, Struct], parts[0])
    if rows is None:
        return struct
    return Struct(len(column), {name: _spread(field, rows, len(column)) for name, field in struct.fields.items()})


def _spread(field: Column, rows: Int64s, count: int) -> Union:
    return Union(count, [(rows[own], part) for own, part in field.parts] if type(field) is Union else [(rows, field)])
