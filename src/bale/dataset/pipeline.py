"""From blocks to the records and batches that the caller asked for."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from bale.aliases import Int64s
from bale.batch.collation import column_of
from bale.batch.trees import select, to_tensors
from bale.errors import BaleError
from bale.formats.base import Format, ReadOptions
from bale.formats.blocks import Block, Finish
from bale.schema.conformer import Conformer
from bale.schema.field import Schema


def _chain(steps: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def _joined(steps: list[Callable[[Any], Any]]) -> Finish:
    return partial(_chain, steps) if len(steps) > 1 else next(iter(steps), None)


class Pipeline:
    """Applies `fields=`, the schema and `arrays=`. `finish` does so for one decoded record."""

    def __init__(self, format: Format, options: ReadOptions, schema: Schema | None) -> None:
        self._fields = options.fields
        self._wants_tensors = options.arrays == "torch"
        self._is_selecting = options.fields is not None and not format.selects_fields
        self._conformer = (
            Conformer(schema, options.fields, format.float_dtype, options.max_record_size) if schema else None
        )
        steps: list[Callable[[Any], Any]] = [partial(select, paths=options.fields or ())] if self._is_selecting else []
        steps += [self._conformer.record] if self._conformer else []
        self._conform = _joined(steps)
        self.finish = _joined([*steps, to_tensors] if self._wants_tensors else steps)

    def records(self, blocks: Iterable[Block], order: Int64s) -> list[Any]:
        records = [record for block in blocks for record in block.records(self.finish)]
        return [records[row] for row in order.tolist()]

    def collate(self, records: list[Any]) -> Any:
        batch = self._conformer.collate(records) if self._conformer else column_of(records)
        return self.as_asked(batch)

    def as_asked(self, batch: Any) -> Any:
        return to_tensors(batch) if self._wants_tensors else batch

    def batch(self, blocks: Sequence[Block], order: Int64s | None = None) -> Any:
        count = sum(map(len, blocks))
        # After an error, going record by record finds the one to name.
        with contextlib.suppress(BaleError):
            is_uniform = all(type(block) is type(blocks[0]) for block in blocks)
            if is_uniform and (batch := blocks[0].columns(blocks, order)) is not None:
                batch = select(batch, self._fields or ()) if self._is_selecting else batch
                return self.as_asked(self._conformer.batch(batch, count) if self._conformer else batch)
        records = [record for block in blocks for record in block.records(self._conform)]
        return self.collate(records if order is None else [records[row] for row in order.tolist()])

    def keep_columns(self, batches: Iterable[tuple[Any, int]]) -> Iterator[Any]:
        """Give each batch the columns that earlier ones had, and those that `fields=` names."""
        known: dict[Any, None] = {}
        for batch, count in batches:
            if isinstance(batch, dict):
                if not known:
                    names = [f"{name}/" for name in batch]
                    for path in self._fields or ():
                        if not any(name.startswith(f"{path}/") or path.startswith(name) for name in names):
                            known[path] = None
                if batch.keys() != known.keys():
                    known.update(dict.fromkeys(batch))
                    batch.update({name: [None] * count for name in known if name not in batch})
            yield batch
