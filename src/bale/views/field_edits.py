"""`select_fields`, `drop_fields`, `rename_fields` and `column`. What is known about a field follows it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bale.columns.batches import column_to_batch
from bale.columns.concat import concat_columns
from bale.columns.model import Column, Objects, Strings
from bale.columns.paths import Selection, rename_in_record, with_renamed_fields, without_fields, without_fields_in
from bale.columns.ragged import to_tensors
from bale.columns.typed_columns import to_typed_column
from bale.columns.widening import with_common_integers
from bale.schema.classes import renamed_classes
from bale.schema.field import Schema
from bale.views.declared_types import dropping_types, renaming_types
from bale.views.edit import Edit, Edited
from bale.views.fields import expecting, keep_fields
from bale.views.files import Files
from bale.views.info import ViewInfo
from bale.views.keys import scan_keys
from bale.views.view import Context, View


def _is_within(path: str, outer: str) -> bool:
    return f"{path}/".startswith(f"{outer}/")


def _overlap(paths: Sequence[str], others: Sequence[str]) -> bool:
    return any(_is_within(path, other) or _is_within(other, path) for path in paths for other in others)


def _with_new_paths(
    info: ViewInfo, new_path: Callable[[str], str | None], schema: Schema | None, **changes: Any
) -> ViewInfo:
    """`new_path` gives None for a field that is gone."""
    return replace(
        info,
        metadata=renamed_classes(info.metadata, new_path),
        schema=schema,
        fields=info.fields and tuple(filter(None, map(new_path, info.fields))),
        token_dtypes={new: dtype for path, dtype in info.token_dtypes.items() if (new := new_path(path))},
        is_unchanged=False,
        **changes,
    )


def select_fields(view: View, paths: Sequence[str]) -> View:
    if not paths:
        raise ValueError("select_fields needs at least one field")
    selection, kept, schema = Selection(paths), keep_fields(view, paths), view.info.schema
    schema = schema and selection.apply_to_record(schema)
    kept.info = _with_new_paths(kept.info, lambda path: path if selection.touches(path) else None, schema)
    return kept


class _DropFields(Edit):
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths

    def record(self, record: Any) -> Any:
        return without_fields_in(record, self._paths)

    def column(self, column: Column) -> Column:
        return without_fields(column, self._paths)

    def keeps_fields(self, paths: Sequence[str]) -> bool:
        return not _overlap(paths, self._paths)


def _leaving_out(view: View, paths: Sequence[str]) -> View:
    """The view, with its files told not to read these fields, where nothing in between needs them."""
    if isinstance(view, Files):
        return view.leaving_out(paths)
    if view.parents and view.keeps_fields(paths):
        return view.with_parents([_leaving_out(parent, paths) for parent in view.parents])
    return view


def drop_fields(view: View, paths: Sequence[str]) -> View:
    info, is_dropped = view.info, Selection(paths).includes
    schema, declared = info.schema and without_fields_in(info.schema, paths), dropping_types(info.declared_types, paths)
    info = _with_new_paths(info, lambda path: None if is_dropped(path) else path, schema, declared_types=declared)
    return Edited(expecting(_leaving_out(view, paths), paths), _DropFields(paths), info)


def _moved(path: str, names: Mapping[str, str]) -> str:
    return next((new + path[len(old) :] for old, new in names.items() if _is_within(path, old)), path)


class _RenameFields(Edit):
    def __init__(self, names: Mapping[str, str]) -> None:
        self.names = names

    def record(self, record: Any) -> Any:
        return rename_in_record(record, self.names)

    def column(self, column: Column) -> Column:
        return with_renamed_fields(to_typed_column(column), self.names)

    def keeps_fields(self, paths: Sequence[str]) -> bool:
        return not _overlap(paths, [*self.names, *self.names.values()])


class _Renamed(Edited):
    edit: _RenameFields

    def describe(self) -> str:
        # Cached lengths go by this, and two fields may have swapped names.
        return f"{self.parents[0].describe()}.rename({self.edit.names})"

    def project(self, paths: Sequence[str]) -> View:
        old_names = {new: old for old, new in self.edit.names.items()}
        inside = [old for new, old in old_names.items() if any(_is_within(new, path) for path in paths)]
        # A field that has a new name already is read too, so that the clash is noticed.
        wanted = dict.fromkeys([*(_moved(path, old_names) for path in paths), *inside, *paths])
        return self.with_parents([self.parents[0].project(list(wanted))])


def rename_fields(view: View, names: Mapping[str, str]) -> View:
    if not isinstance(names, Mapping) or not all(isinstance(name, str) for pair in names.items() for name in pair):
        raise TypeError('rename_fields takes the new name of each field by its old one, as in {"y": "label"}')
    names, info = dict(names), view.info
    if len(set(names.values())) < len(names):
        raise ValueError(f"Two fields would have the name {max(names.values(), key=list(names.values()).count)!r}")
    schema, declared = info.schema and rename_in_record(info.schema, names), renaming_types(info.declared_types, names)
    info = _with_new_paths(info, lambda path: _moved(path, names), schema, declared_types=declared)
    return _Renamed(expecting(view, list(names)), _RenameFields(names), info)


def read_column(view: View, context: Context, path: str) -> Any:
    def detached(fields: list[Column]) -> Column:
        """Strings lie in the buffers that were read, and would keep all of those in memory."""
        return Objects(fields[0].to_list()) if type(fields[0]) is Strings else fields[0]

    parts = list(scan_keys(view, context, path, detached, allows_gaps=True))
    if not parts:
        return []
    column = column_to_batch(with_common_integers(concat_columns(parts)), depth=1)
    return to_tensors(column) if view.info.wants_tensors else column
