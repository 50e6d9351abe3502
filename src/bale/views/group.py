"""`group`: a record for each key, which holds the records with that key as the steps of an episode."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.columns.batches import column_to_batch
from bale.columns.model import Column, Objects
from bale.columns.paths import require_field, without_fields
from bale.columns.ragged import Ragged, lengths_to_offsets
from bale.columns.take import item_indices, take_rows
from bale.columns.typed_columns import to_typed_column
from bale.formats.base.block import Block, decode
from bale.schema.classes import renamed_classes
from bale.views.computed import ComputedBlock
from bale.views.info import computed_info
from bale.views.keys import By, group_numbers, key_paths
from bale.views.order import Blocks
from bale.views.select import Select
from bale.views.sort import stable_order
from bale.views.view import Context, Input, SizedView, View


class Group(SizedView):
    keeps_all_rows = True

    def __init__(self, parent: View, context: Context, by: By) -> None:
        self._paths = paths = key_paths(by)
        if "steps" in paths:
            raise ValueError('The key cannot be named "steps", since that field gets the records. Rename it first')
        metadata = renamed_classes(parent.info.metadata, lambda path: path if path in paths else f"steps/{path}")
        super().__init__([parent], computed_info([parent.info], metadata=metadata))
        numbers = group_numbers(parent, context, by)
        self._members, self._bounds = stable_order(numbers), lengths_to_offsets(np.bincount(numbers))
        self.length = len(self._bounds) - 1
        firsts = Select(parent, self._members[self._bounds[:-1]])
        self._function_keys = list(map(by, context.records(firsts))) if callable(by) else None

    def describe(self) -> str:
        checksum = _core.crc32c(self._members.view("u1"), _core.crc32c(self._bounds.view("u1")))
        return f"{self.parents[0].describe()}.group({list(self._paths)}, {self.length}:{checksum:08x})"

    def record_size(self, decoded: bool = False) -> float:
        return self.parents[0].record_size(decoded) * len(self._members) / max(self.length, 1)

    def blocks(self) -> Blocks:
        blocks = self.parents[0].blocks()
        return blocks.moved(self._members[self._bounds[:-1]].searchsorted(blocks.bounds), self.length)

    def inputs(self, rows: Int64s) -> list[Input]:
        items, offsets = item_indices(self._bounds, rows)
        return [Input(self.parents[0], self._members[items], np.arange(len(rows)).repeat(np.diff(offsets)))]

    def project(self, paths: Sequence[str]) -> View:
        inner = [*self._paths, *(path.removeprefix("steps/") for path in paths if path.startswith("steps/"))]
        return self if "steps" in paths or not inner else self.with_parents([self.parents[0].project(inner)])

    def read(self, rows: Int64s, context: Context) -> Block:
        source = Input(self.parents[0], np.unique(self.inputs(rows)[0].rows))
        block = context.for_input(source, is_computed=True).read(source.view, source.rows)
        records = decode(block, to_typed_column)

        def episode(row: int) -> dict[str, Any]:
            members = take_rows(records, source.rows.searchsorted(self._members[slice(*self._bounds[row : row + 2])]))
            return self._keys_of(row, members) | {
                "steps": _sequences(column_to_batch(without_fields(members, self._paths)))
            }

        return ComputedBlock(lambda own: Objects(list(map(episode, own.tolist()))), rows, self.record_size(True))

    def _keys_of(self, row: int, members: Column) -> dict[str, Any]:
        if self._function_keys is not None:
            return {"key": self._function_keys[row]}
        first = take_rows(members, np.zeros(1, np.int64))
        return {path: require_field(first, path).to_list()[0] for path in self._paths}


def _sequences(batch: Any) -> Any:
    """A record may hold no `Ragged`, so steps of different lengths become a list."""
    if isinstance(batch, dict):
        return {name: _sequences(column) for name, column in batch.items()}
    return list(map(_sequences, batch)) if isinstance(batch, Ragged) else batch
