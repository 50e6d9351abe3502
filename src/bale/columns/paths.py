"""Finding, selecting and renaming fields by path, in records and in columns.

The path `a/b` means the field `b` inside the dict `a`. It also matches a field whose name is literally "a/b", which is
how flat formats such as TFRecord store nested dicts.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

from bale import _core
from bale.columns.model import Column, Deferred, Lists, Objects, Struct, Union
from bale.columns.shapes import fill_gaps_with_empty
from bale.columns.typed_columns import to_typed_column, typed_parts
from bale.errors import SchemaError
from bale.limits import MAX_DEPTH

# The results of `_core.Selection.wants`. A partly selected field has selected fields inside it.
_UNSELECTED, _PARTLY_SELECTED, _SELECTED = range(3)

_MISSING = object()


class Selection:
    """A projection: the fields that `fields=` selects."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self._wants = functools.lru_cache(4096)(_core.Selection(paths).wants)

    def __reduce__(self) -> tuple[Any, ...]:
        return Selection, (self.paths,)

    def includes(self, path: str) -> bool:
        """Return whether the whole field at `path` is selected."""
        return self._wants(path) == _SELECTED

    def touches(self, path: str) -> bool:
        """Return whether the field at `path`, or any field inside it, is selected."""
        return self._wants(path) != _UNSELECTED

    def apply_to_record(self, record: Any, prefix: str = "") -> dict[Any, Any]:
        """Return a new dict with only the selected fields. `prefix` is the path of `record` if it is nested."""
        if not isinstance(record, dict):
            raise SchemaError(f"fields= needs records that are dicts, but this is a {type(record).__name__}")
        selected = {}
        for name, value in record.items():
            extent = self._wants(f"{prefix}{name}")
            if extent == _SELECTED:
                selected[name] = value
            elif extent == _PARTLY_SELECTED and isinstance(value, dict):
                selected[name] = self.apply_to_record(value, f"{prefix}{name}/")
        return selected

    def apply_to_column(self, column: Column, prefix: str = "") -> Column:
        """Return a column with only the selected fields. `prefix` is the path of `column` if it is nested."""
        if type(column) is Deferred:
            column = column.columns()
        if is_dict_column(column):
            touched = {name: field for name, field in column.fields.items() if self.touches(f"{prefix}{name}")}
            partly_selected = [name for name in touched if not self.includes(f"{prefix}{name}")]
            if all(is_dict_column(touched[name]) for name in partly_selected):
                projected = {name: self.apply_to_column(touched[name], f"{prefix}{name}/") for name in partly_selected}
                return Struct(column.count, touched | projected)
            column = Struct(column.count, touched)
        return Objects([self.apply_to_record(record, prefix) for record in column.to_list()])


def is_dict_column(column: Column | None) -> TypeGuard[Struct]:
    return type(column) is Struct and not column.is_tuple


def find_parent_dict(
    fields: dict[Any, Any], path: str, get_child: Callable[[dict[Any, Any], str], Any]
) -> tuple[dict[Any, Any], str]:
    """Return the dict that holds the field at `path`, or would hold it, and the field's key in that dict.

    `get_child(fields, key)` must return the nested dict under `key`, if there is one.
    """
    while path not in fields:
        head, _, rest = path.partition("/")
        child = get_child(fields, head) if rest else None
        if not isinstance(child, dict):
            break
        fields, path = child, rest
    return fields, path


def flat_children(fields: dict[Any, Any], key: str) -> dict[str, str]:
    """Map each flat name in `fields` that starts with `key/` to the rest of that name."""
    return {name: name[len(key) + 1 :] for name in fields if isinstance(name, str) and name.startswith(f"{key}/")}


def _field_dicts(value: Any, through_lists: bool) -> Iterator[Mapping[Any, Any]]:
    """Yield the field dicts of a value or a column. With `through_lists`, also enter list and tuple columns."""
    if isinstance(value, Column):
        for _, part in typed_parts(value):
            if type(part) is Struct and (through_lists or not part.is_tuple):
                yield part.fields
            elif type(part) is Lists and through_lists:
                yield from _field_dicts(part.items, through_lists)
    elif isinstance(value, dict):
        yield value


def find_at_path(value: Any, path: str, *, through_lists: bool = False) -> Iterator[Any]:
    """Yield the values or columns at `path` in a record or a column, and those with flat names below `path`."""
    for fields in _field_dicts(value, through_lists):
        if path in fields:
            yield fields[path]
            continue
        for key, child in fields.items():
            if f"{key}/".startswith(f"{path}/"):
                yield child
            elif path.startswith(f"{key}/"):
                yield from find_at_path(child, path[len(f"{key}/") :], through_lists=through_lists)


def iter_field_paths(value: Any, depth: int = 0) -> Iterator[str]:
    """Yield the path of every field of a record or a column, at every level."""
    if depth >= MAX_DEPTH:
        return
    for fields in _field_dicts(value, through_lists=False):
        for key, child in fields.items():
            yield str(key)
            yield from (f"{key}/{path}" for path in iter_field_paths(child, depth + 1))


def with_renamed_fields(column: Column, names: Mapping[str, str]) -> Column:
    """Move fields to the top level under new names. `names` maps each old path to its new name.

    Raises `SchemaError` if that would overwrite a field in some record.
    """
    if is_dict_column(column) and not any("/" in old for old in names):
        # Two columns with the same name may never occur in the same record, so a clash is retried record by record.
        with contextlib.suppress(SchemaError):
            fields = _rename_in_place(dict(column.fields), names)
            return Struct(column.count, fields, gaps_are_empty=column.gaps_are_empty)
    records = column.to_list()
    for row, record in enumerate(records):
        try:
            records[row] = rename_in_record(record, names)
        except SchemaError as error:
            raise error._with_location(record=row) from None
    return Objects(records)


def rename_in_record(record: Any, names: Mapping[str, str]) -> Any:
    """Like `with_renamed_fields`, for one record, which is left as it is."""
    return _rename_in_place(_with_own_parents(record, list(names)), names)


def without_fields_in(record: Any, paths: Sequence[str]) -> Any:
    """Return a copy of the record without these fields."""
    if not isinstance(record, Mapping):
        raise SchemaError(f"only dicts have fields, but this record is a {type(record).__name__}")
    kept = {name: value for name, value in record.items() if not _is_named(name, paths)}
    for name, value in kept.items():
        if isinstance(value, dict) and (inner := _paths_inside(name, paths)):
            kept[name] = without_fields_in(value, inner)
    return kept


def without_fields(column: Column, paths: Sequence[str]) -> Column:
    """Return a column without these fields."""
    if not paths:
        return column
    struct = to_typed_column(column)
    if is_dict_column(struct) and struct.key_order is None:
        kept = {name: field for name, field in struct.fields.items() if not _is_named(name, paths)}
        if not any(_paths_inside(name, paths) for name in kept):
            return Struct(struct.count, kept, gaps_are_empty=struct.gaps_are_empty)
    return Objects([without_fields_in(record, paths) for record in struct.to_list()])


def _is_named(name: Any, paths: Sequence[str]) -> bool:
    return any(f"{name}/".startswith(f"{path}/") for path in paths)


def _paths_inside(name: Any, paths: Sequence[str]) -> list[str]:
    return [path[len(f"{name}/") :] for path in paths if path.startswith(f"{name}/")]


def _with_own_parents(record: Any, paths: Sequence[str]) -> Any:
    """Copy the dicts on the way to these fields."""
    if not isinstance(record, Mapping) or not paths:
        return record
    return {name: _with_own_parents(value, _paths_inside(name, paths)) for name, value in record.items()}


def _rename_in_place(fields: Any, names: Mapping[str, str]) -> Any:
    # All fields are removed before any is added, so that two fields can swap names.
    moves = [(new, _pop_path(fields, old)) for old, new in names.items()]
    for new, value in moves:
        if value is _MISSING:
            continue
        if new in fields:
            raise SchemaError("renaming would replace this field", field=new)
        fields[new] = value
    return fields


def _pop_path(fields: Any, path: str) -> Any:
    """Remove and return the value at `path`, or return `_MISSING`. Dicts that become empty are removed too."""
    if not isinstance(fields, dict):
        return _MISSING
    if path in fields:
        return fields.pop(path)
    head, _, rest = path.partition("/")
    value = _pop_path(fields.get(head), rest) if rest else _MISSING
    if value is not _MISSING and not fields[head]:
        del fields[head]
    return value


def require_field(column: Column, path: str) -> Column:
    """Return the column of the field at `path`.

    Raises `SchemaError` if any record lacks the field, unless the format treats an absent field as an empty one.
    """
    struct = to_typed_column(column)
    if not is_dict_column(struct):
        raise SchemaError("the record is not a dict, or lacks the field", field=path)
    if path in struct.fields:
        field = struct.fields[path]
        if struct.gaps_are_empty and type(field) is Union:
            field = fill_gaps_with_empty(field)
        if type(field) is Union and field.has_gaps:
            raise SchemaError("the record lacks the field", field=path)
        return field
    if children := flat_children(struct.fields, path):
        return Struct(struct.count, {rest: require_field(struct, name) for name, rest in children.items()})
    for name in struct.fields:
        if path.startswith(f"{name}/"):
            try:
                return require_field(require_field(struct, name), path[len(f"{name}/") :])
            except SchemaError as error:
                raise SchemaError(error.cause, field=path) from None
    raise SchemaError("the record lacks the field", field=path)
