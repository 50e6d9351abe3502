"""A column that has appeared in one batch stays in the later ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bale.columns.paths import Selection, find_parent_dict, flat_children
from bale.columns.ragged import Ragged
from bale.values.tensors import dtype_from_name

# How to fill a column that a batch lacks. Any other value is the dtype of a `Ragged` with empty rows.
_NONES, _LISTS = "none", "list"


class KnownColumns:
    def __init__(self, wanted: Sequence[str] = (), state: Any = None) -> None:
        """The paths in `wanted` get a column even before any record has them. `state` is what `state()` returned."""
        self._wanted = wanted
        self._blanks: dict[Any, str] = {name: blank for name, blank, _ in state or ()}
        self._inner = {name: KnownColumns((), inner) for name, _, inner in state or () if inner}
        self._state: list[Any] | None = None

    def state(self) -> list[Any]:
        """What a resumed Loader needs to give its batches the same keys, in a form that JSON can hold."""
        if self._state is None or self._inner:
            self._state = [
                [name, blank, self._inner[name].state() if name in self._inner else []]
                for name, blank in self._blanks.items()
                if isinstance(name, str | int)
            ]
        return self._state

    def complete(self, batch: dict[Any, Any], count: int, gaps_are_empty: bool) -> None:
        for path in self._wanted:
            if not any(map(Selection([path]).touches, map(str, batch))):
                self._blanks[path] = _NONES
        self._wanted = ()
        if batch.keys() != self._blanks.keys() or (gaps_are_empty and _NONES in self._blanks.values()):
            self._respell(batch)
            self._state = None
            for name, column in batch.items():
                if self._blanks.get(name, _NONES) == _NONES:
                    self._blanks[name] = _empty_rows_like(column) if gaps_are_empty else _NONES
            batch.update(
                {name: _blank_column(blank, count) for name, blank in self._blanks.items() if name not in batch}
            )
        if dict in map(type, batch.values()):
            for name, column in batch.items():
                if type(column) is dict:
                    self._inner.setdefault(name, KnownColumns()).complete(column, count, gaps_are_empty)

    def _respell(self, batch: dict[Any, Any]) -> None:
        """A schema's `a/b` lies in the dict `a` only in batches that have one. It stays where it first was."""
        for name in [name for name in self._blanks if isinstance(name, str) and name not in batch]:
            holder, key = find_parent_dict(batch, name, dict.get)
            if key in holder:
                batch[name] = holder.pop(key)
            elif name in self._inner and (flat := flat_children(batch, name)):
                batch[name] = {rest: batch.pop(other) for other, rest in flat.items()}


def _blank_column(blank: str, count: int) -> Any:
    if blank in (_NONES, _LISTS):
        return [None if blank == _NONES else [] for _ in range(count)]
    return Ragged(np.empty(0, dtype_from_name(blank)), np.zeros(count + 1, np.int64))


def _empty_rows_like(column: Any) -> str:
    values = column.values if type(column) is Ragged else column
    if type(values) is np.ndarray:
        return values.dtype.name
    return _LISTS if type(column) is list and all(type(row) is list for row in column) else _NONES
