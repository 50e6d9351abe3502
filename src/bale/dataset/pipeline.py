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
from bale.threads import core_count, ordered_map

# Handing a thread less than this costs more than it saves.
_TASK_SIZE = 1 << 20
_READ_AHEAD = 12 << 20
_MAX_THREADS = 8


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

    def decode(self, groups: Iterator[list[Block]], is_pipe: bool) -> Iterator[tuple[Any, int]]:
        """Each group's batch and its number of records. The caller's thread reads, and others decode."""
        # Reading ahead on a pipe would hold back batches that are ready.
        threads = 0 if is_pipe or core_count() == 1 else min(core_count(), _MAX_THREADS)
        tasks = _tasks(groups, _TASK_SIZE if threads else 0)
        for results in ordered_map(self._run, tasks, threads, weigh=lambda task: task[1], budget=_READ_AHEAD):
            while results:
                result = results.pop(0)
                if isinstance(result, BaleError):
                    raise result
                yield result

    def _run(self, task: tuple[list[list[Block]], int]) -> list[Any]:
        results: list[Any] = []
        try:
            for group in task[0]:
                results.append((self.batch(group), sum(map(len, group))))
        except BaleError as error:
            results.append(error)
        return results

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


def groups_of(blocks: Iterable[Block], size: int, drop_last: bool) -> Iterator[list[Block]]:
    """The blocks of each batch. The records ahead of an error still make a short one."""
    group: list[Block] = []
    room = size
    try:
        for block in blocks:
            start = 0
            while len(block) - start >= room:
                yield [*group, block.pick(slice(start, start + room))]
                group, start, room = [], start + room, size
            if start < len(block):
                group.append(block.pick(slice(start, None)) if start else block)
                room -= len(block) - start
    except BaleError:
        if group and not drop_last:
            yield group
        raise
    if group and not drop_last:
        yield group


def _tasks(groups: Iterator[list[Block]], least_size: int) -> Iterator[tuple[list[list[Block]], int]]:
    task: list[list[Block]] = []
    size = 0
    try:
        for group in groups:
            task.append(group)
            size += sum(abs(block.size) for block in group) + 1024
            if size >= least_size:
                yield task, size
                task, size = [], 0
    except Exception:
        yield task, size
        raise
    if task:
        yield task, size
