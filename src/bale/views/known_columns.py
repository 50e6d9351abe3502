"""A column that has appeared in one batch stays in the later ones."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bale.columns.paths import Selection, flat_names, holder_of
from bale.columns.ragged import Ragged


class KnownColumns:
    def __init__(self, wanted: Sequence[str] = ()) -> None:
        """The paths in `wanted` get a column even before any record has them."""
        self._wanted = wanted
        # What makes each column for a batch that lacks it.
        self._blanks: dict[Any, Callable[[int], Any]] = {}
        self._inner: dict[Any, KnownColumns] = {}

    def complete(self, batch: dict[Any, Any], count: int, gaps_are_empty: bool) -> None:
        for path in self._wanted:
            if not any(map(Selection([path]).touches, map(str, batch))):
                self._blanks[path] = _nones
        self._wanted = ()
        if batch.keys() != self._blanks.keys() or (gaps_are_empty and _nones in self._blanks.values()):
            self._respell(batch)
            for name, column in batch.items():
                if self._blanks.get(name, _nones) is _nones:
                    self._blanks[name] = _empty_rows_like(column) if gaps_are_empty else _nones
            batch.update({name: blank(count) for name, blank in self._blanks.items() if name not in batch})
        if dict in map(type, batch.values()):
            for name, column in batch.items():
                if type(column) is dict:
                    self._inner.setdefault(name, KnownColumns()).complete(column, count, gaps_are_empty)

    def _respell(self, batch: dict[Any, Any]) -> None:
        """A schema's `a/b` lies in the dict `a` only in batches that have one. It stays where it first was."""
        for name in [name for name in self._blanks if isinstance(name, str) and name not in batch]:
            holder, key = holder_of(batch, name, dict.get)
            if key in holder:
                batch[name] = holder.pop(key)
            elif name in self._inner and (flat := flat_names(batch, name)):
                batch[name] = {rest: batch.pop(other) for other, rest in flat.items()}


def _nones(count: int) -> list[None]:
    return [None] * count


def _empty_rows_like(column: Any) -> Callable[[int], Any]:
    values = column.values if type(column) is Ragged else column
    if type(values) is np.ndarray:
        dtype = values.dtype
        return lambda count: Ragged(np.empty(0, dtype), np.zeros(count + 1, np.int64))
    if type(column) is list and all(type(row) is list for row in column):
        return lambda count: [[] for _ in range(count)]
    return _nones
