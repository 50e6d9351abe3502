"""`fields=`: leaving fields out, and warning of names that no record has."""

import contextlib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bale.columns.model import Column
from bale.columns.paths import Selection, find_at_path, iter_field_paths
from bale.columns.typed_columns import to_typed_column
from bale.errors import BaleError, DataWarning
from bale.formats.base.block import Block
from bale.views.declared_types import keeping_types
from bale.views.edit import Edit, Edited
from bale.views.view import View


def paths_of(fields: str | Iterable[str], argument: str) -> tuple[str, ...]:
    paths = (fields,) if isinstance(fields, str) else tuple(fields)
    if not all(isinstance(path, str) for path in paths):
        raise TypeError(f'{argument} must be a field\'s name or several, with nested ones written as "a/b"')
    return paths


class DropOtherFields(Edit):
    def __init__(self, paths: Sequence[str]) -> None:
        self._selection = Selection(paths)

    def record(self, record: Any) -> Any:
        return self._selection.apply_to_record(record)

    def column(self, column: Column) -> Column:
        return self._selection.apply_to_column(column)

    def keeps_fields(self, paths: Sequence[str]) -> bool:
        return all(map(self._selection.includes, paths))


class ExpectedFields(Edit):
    """Names that the user gave, and that no record has had so far. Threads share it, and it warns of each name once."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.unseen = dict.fromkeys(paths)
        # The fields of one record, and a block that can list them with those that `fields=` leaves out.
        self._sample_paths: list[str] | None = None
        self._sample_block: Block | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ExpectedFields, (list(self.unseen),)

    @property
    def is_needed(self) -> bool:
        return bool(self.unseen)

    @property
    def keeps_values(self) -> bool:  # type: ignore[override]
        return not self.unseen

    def inspect(self, block: Block) -> None:
        if self.unseen and self._sample_block is None and len(block):
            self._sample_block = block

    def record(self, record: Any) -> Any:
        if self.unseen:
            self.see(record)
        return record

    def column(self, column: Column) -> Column:
        if self.unseen:
            self.see(column)
        return column

    def see(self, records: Any) -> None:
        """Take note of the fields of a record or a column."""
        records = to_typed_column(records) if isinstance(records, Column) else records
        for path in list(self.unseen):
            if any(True for _ in find_at_path(records, path)):
                self.unseen.pop(path, None)
        if not self.unseen:
            self._sample_block = None
        elif self._sample_paths is None:
            self._sample_paths = list(iter_field_paths(records))

    def keeps_fields(self, paths: Sequence[str]) -> bool:
        return True

    def project(self, paths: Sequence[str]) -> None:
        return None

    def nearest(self) -> dict[str, str | None]:
        """Each unseen path, with the real one that is most like it. Empty if no record was read."""
        if self._sample_paths is None or not self.unseen:
            return {}
        from difflib import get_close_matches  # Slow to import.

        paths = self._sample_paths
        with contextlib.suppress(BaleError):  # The fields that were left out may be unreadable.
            paths = [*paths, *self._sample_block.field_paths()] if self._sample_block else paths
        real = {path.lower(): path for path in paths if path not in self.unseen}
        # A table lists the columns that it has skipped because they will be dropped.
        missing = [path for path in list(self.unseen) if path not in paths]
        matches = {path: get_close_matches(path.lower(), real, 1, cutoff=0) for path in missing}
        return {path: real[found[0]] if found else None for path, found in matches.items()}

    def finish_scan(self) -> None:
        if nearest := self.nearest():
            self.unseen, self._sample_block = {}, None
            warn_of_unseen(nearest)


def warn_of_unseen(nearest: Mapping[str, str | None]) -> None:
    for path, real in nearest.items():
        advice = "" if real is None else f". The nearest name is {real!r:.200}"
        warnings.warn(f"no record that was read has the field {path!r}{advice}", DataWarning, stacklevel=3)


def warn_of_fields_missing_from_all(missing_by_part: Sequence[Mapping[str, str | None] | None]) -> None:
    """Warn about the fields that were requested, but that no record of any part had."""
    nonempty = [missing for missing in missing_by_part if missing is not None]
    if nonempty:
        warn_of_unseen(
            {path: similar for path, similar in nonempty[0].items() if all(path in other for other in nonempty)}
        )


def expecting(view: View, paths: Sequence[str]) -> View:
    return Edited(view, ExpectedFields(paths)) if paths else view


def unseen_fields(view: View) -> dict[str, str | None]:
    """The expected fields that no record has had so far, each with the nearest real name."""
    edits = (own.edit for own in view.walk() if isinstance(own, Edited))
    return {path: real for edit in edits if isinstance(edit, ExpectedFields) for path, real in edit.nearest().items()}


def warn_of_unseen_fields(view: View) -> None:
    """For a command that has read all that it will, even if that was only a part of the records."""
    for own in view.walk():
        if isinstance(own, Edited):
            own.edit.finish_scan()


def keep_fields(view: View, paths: Sequence[str]) -> View:
    """Only these fields. The others are not read, where the format allows that."""
    info, selection = view.info, Selection(paths)
    info = replace(
        info, fields=tuple(paths), is_unchanged=False, declared_types=keeping_types(info.declared_types, selection)
    )
    return Edited(expecting(view.project(paths), paths), DropOtherFields(paths), info)
