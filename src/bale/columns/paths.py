"""Fields by their paths. `a/b` is the field `b` of the dict `a`, or a field of that very name."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

from bale import _core
from bale.aliases import MAX_DEPTH
from bale.columns.model import Column, Deferred, Lists, Objects, Struct, Union
from bale.columns.shaping import with_empty_gaps
from bale.columns.sorting import typed, typed_parts
from bale.errors import SchemaError

_NO, _PARTLY, _WHOLLY = range(3)


class Selection:
    """The fields that `fields=` names."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self._wants = functools.lru_cache(4096)(_core.Selection(paths).wants)

    def __reduce__(self) -> tuple[Any, ...]:
        return Selection, (self.paths,)

    def includes(self, path: str) -> bool:
        return self._wants(path) == _WHOLLY

    def touches(self, path: str) -> bool:
        """Whether `path` or anything under it is included."""
        return self._wants(path) != _NO

    def of_record(self, record: Any, prefix: str = "") -> dict[Any, Any]:
        if not isinstance(record, dict):
            raise SchemaError(f"fields= needs records that are dicts, but this is a {type(record).__name__}")
        chosen = {}
        for name, value in record.items():
            wanted = self._wants(f"{prefix}{name}")
            if wanted == _WHOLLY:
                chosen[name] = value
            elif wanted == _PARTLY and isinstance(value, dict):
                chosen[name] = self.of_record(value, f"{prefix}{name}/")
        return chosen

    def of_column(self, column: Column, prefix: str = "") -> Column:
        column = column.columns() if type(column) is Deferred else column
        if is_dicts(column):
            touched = {name: field for name, field in column.fields.items() if self.touches(f"{prefix}{name}")}
            entered = [name for name in touched if not self.includes(f"{prefix}{name}")]
            if all(is_dicts(touched[name]) for name in entered):
                inner = {name: self.of_column(touched[name], f"{prefix}{name}/") for name in entered}
                return Struct(column.count, touched | inner)
            column = Struct(column.count, touched)
        return Objects([self.of_record(record, prefix) for record in column.to_list()])


def is_dicts(column: Column | None) -> TypeGuard[Struct]:
    return type(column) is Struct and not column.is_tuple


def holder_of(
    fields: dict[Any, Any], path: str, enter: Callable[[dict[Any, Any], str], Any]
) -> tuple[dict[Any, Any], str]:
    """The dict in which `path` is or would be, and its key there. `enter(fields, key)` gives an inner dict, if any."""
    while path not in fields:
        head, _, rest = path.partition("/")
        inner = enter(fields, head) if rest else None
        if not isinstance(inner, dict):
            break
        fields, path = inner, rest
    return fields, path


def flat_names(fields: dict[Any, Any], key: str) -> dict[str, str]:
    """The names that lie under `key`, each with its rest."""
    return {name: name[len(key) + 1 :] for name in fields if isinstance(name, str) and name.startswith(f"{key}/")}


def _fields_in(value: Any, through_lists: bool) -> Iterator[Mapping[Any, Any]]:
    """The dicts of values or of columns that a value or a column consists of."""
    if isinstance(value, Column):
        for _, part in typed_parts(value):
            if type(part) is Struct and (through_lists or not part.is_tuple):
                yield part.fields
            elif type(part) is Lists and through_lists:
                yield from _fields_in(part.items, through_lists)
    elif isinstance(value, dict):
        yield value


def find(value: Any, path: str, *, through_lists: bool = False) -> Iterator[Any]:
    """What lies at or under `path` in a record or a column."""
    for fields in _fields_in(value, through_lists):
        if path in fields:
            yield fields[path]
            continue
        for key, inner in fields.items():
            if f"{key}/".startswith(f"{path}/"):
                yield inner
            elif path.startswith(f"{key}/"):
                yield from find(inner, path[len(f"{key}/") :], through_lists=through_lists)


def paths_in(value: Any, depth: int = 0) -> Iterator[str]:
    """Of all fields of a record or a column, at any level."""
    for fields in _fields_in(value, through_lists=False) if depth < MAX_DEPTH else ():
        for key, inner in fields.items():
            yield str(key)
            yield from (f"{key}/{path}" for path in paths_in(inner, depth + 1))


def renamed(column: Column, names: Mapping[str, str]) -> Column:
    """`names` maps paths to new names at the top level."""
    if is_dicts(column) and not any("/" in old for old in names):
        with contextlib.suppress(SchemaError):  # Fields of one name may yet be in different records.
            return Struct(column.count, _renamed_fields(dict(column.fields), names))
    records = column.to_list()
    for row, record in enumerate(records):
        try:
            records[row] = _renamed_fields(record, names)
        except SchemaError as error:
            raise error._at(record=row) from None
    return Objects(records)


def _renamed_fields(fields: Any, names: Mapping[str, str]) -> Any:
    for new, found in [(new, _take_out(fields, old)) for old, new in names.items()]:
        if found and new in fields:
            raise SchemaError("renaming would replace this field", field=new)
        if found:
            fields[new] = found[0]
    return fields


def _take_out(fields: Any, path: str) -> list[Any]:
    """Remove what is at `path`, and the dicts that this empties."""
    if not isinstance(fields, dict):
        return []
    if path in fields:
        return [fields.pop(path)]
    head, _, rest = path.partition("/")
    found = _take_out(fields.get(head), rest) if rest else []
    if found and not fields[head]:
        del fields[head]
    return found


def field_at(column: Column, path: str) -> Column:
    """The field of each record. Raises `SchemaError` if some lack it, unless its format says that means empty."""
    found = typed(column)
    if not is_dicts(found):
        raise SchemaError("the record is not a dict, or lacks the field", field=path)
    if path in found.fields:
        field = found.fields[path]
        field = with_empty_gaps(field) if found.gaps_are_empty and type(field) is Union else field
        if type(field) is Union and field.has_gaps:
            raise SchemaError("the record lacks the field", field=path)
        return field
    if inner := flat_names(found.fields, path):
        return Struct(found.count, {rest: field_at(found, name) for name, rest in inner.items()})
    for name in found.fields:
        if path.startswith(f"{name}/"):
            try:
                return field_at(field_at(found, name), path[len(f"{name}/") :])
            except SchemaError as error:
                raise SchemaError(error.cause, field=path) from None
    raise SchemaError("the record lacks the field", field=path)
