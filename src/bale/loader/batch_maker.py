"""Making the batches of one epoch: reading on threads, and then the user's functions, the mask and the collation."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, MutableMapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.known_columns import KnownColumns
from bale.engine.batches import Batch, decode_batch, split_batch
from bale.engine.engine import context_for
from bale.engine.pacer import Pacer
from bale.engine.run import Requests, Run, Task
from bale.errors import BaleError, add_context
from bale.formats.base.block import Block
from bale.loader.batch_plan import BatchPlan
from bale.loader.budget_plan import BudgetPlan
from bale.loader.global_generators import GlobalGenerators
from bale.loader.ordering import Ordering
from bale.loader.transforms import SeedHook, Transform, TransformContext, Workers
from bale.views.order import key_of
from bale.views.view import View


@dataclass
class Stages:
    """How a Loader makes its batches. It is the same in every epoch."""

    threads: int
    # Set if the user left the number of threads open.
    pacer: Pacer | None
    workers: Workers | None
    # Set if any of the user's functions run in this process.
    generators: GlobalGenerators | None
    collate: Callable[[list[Any]], Any] | None
    mask: str | None
    batch_transform: Transform | None


class _Unfinished(NamedTuple):
    """A batch before the functions that take all of it. With `collate`, its columns are still a list of records."""

    batch: Batch
    step: int
    first_position: int
    # The task's records, and their rows in the view. A task with functions has only this batch.
    block: Block
    rows: Int64s


class BatchMaker:
    """The batches that one rank gets in some `steps` of an epoch."""

    def __init__(
        self,
        view: View,
        stages: Stages,
        plan: BatchPlan | BudgetPlan,
        ordering: Ordering,
        key: int,
        rank: int,
        steps: range,
    ) -> None:
        self._view, self._stages, self._plan, self._ordering = view, stages, plan, ordering
        self._key, self._rank, self._steps = key, rank, steps
        self._rows_at = np.asarray if isinstance(plan, BudgetPlan) else ordering.rows_at(view, key)
        self._context = context_for(view, is_parallel=stages.threads > 1)
        self._has_functions = bool(view.info.is_mapped or stages.collate or stages.batch_transform)
        # Whether decoding a whole task at once still gives the same batches. Joining may widen a dtype.
        self._decodes_together = not self._has_functions and not view.info.is_joined

    def _positions_of(self, steps: range) -> tuple[Int64s, Int64s]:
        positions, own_steps = self._plan.all_positions(self._steps[steps.start : steps.stop], self._rank)
        return positions, own_steps - self._steps.start

    def _rows_of(self, steps: range) -> tuple[Int64s, Int64s]:
        positions, own_steps = self._positions_of(steps)
        return self._rows_at(positions), own_steps

    def batches(self) -> Generator[Batch, None, None]:
        stages, lanes = self._stages, self._ordering.lanes or 1
        own_lanes = lanes // math.gcd(lanes, self._plan.world_size)
        requests = Requests(len(self._steps), self._plan.batch_size, self._rows_of, own_lanes)
        with Run(
            self._view,
            requests,
            self._context,
            joins_steps=not self._has_functions,
            is_planned=self._ordering.kind != "global",
            uses_threads=stages.threads > 0,
        ) as run:
            if stages.generators:
                yield from self._seeded_batches(run, stages.generators)
            map_tasks = partial(stages.pacer.map, run) if stages.pacer else run.map
            yield from map_tasks(self._make, stages.threads, caller_works=not self._view.info.is_mapped)

    def _seeded_batches(self, run: Run, generators: GlobalGenerators) -> Iterator[Batch]:
        """Batches whose functions run in the caller's thread, for as long as they may use the global generators."""

        def seed_batch(position: int) -> None:
            generators.seed(_core.seed_words(key_of(self._key, 1), np.array([position]))[0])

        def make_all(task: Task) -> Iterable[Batch]:
            with generators.seeded():
                seed_batch(int(self._positions_of(task.steps)[0][0]))
                return list(map(self._finish, self._read(task, generators.seed)))

        if not self._stages.workers:
            yield from run.map(make_all, 0, lambda: generators.need_seeding)
            return
        # Workers have their own generators, so they can stay busy.
        read = partial(self._read, hook=lambda _: None)
        for unfinished in run.map(read, self._stages.threads, lambda: generators.need_seeding):
            with generators.seeded():
                seed_batch(unfinished.first_position)
                batch = self._finish(unfinished)
            yield batch

    def _make(self, task: Task) -> list[Batch]:
        def stop_if_cancelled(_: Array) -> None:
            if task.is_cancelled:
                raise InterruptedError("No one is waiting for this batch")

        if not self._has_functions and self._stages.mask is None:
            block, _, _, bounds = self._read_block(task, stop_if_cancelled)
            return self._decode(block, bounds)
        generators = self._stages.generators
        with generators.watched() if generators else nullcontext():
            return list(map(self._finish, self._read(task, stop_if_cancelled)))

    def _read(self, task: Task, hook: SeedHook) -> list[_Unfinished]:
        block, rows, positions, bounds = self._read_block(task, hook)
        batches = zip(self._decode(block, bounds), task.steps, positions[bounds[:-1]].tolist(), strict=True)
        return [_Unfinished(batch, step, first_position, block, rows) for batch, step, first_position in batches]

    def _read_block(self, task: Task, hook: SeedHook) -> tuple[Block, Int64s, Int64s, list[int]]:
        """The task's records, their rows and positions, and where each batch begins and the last one ends."""
        positions, steps = self._positions_of(task.steps)
        rows, context = self._rows_at(positions), self._context.for_task(task)
        if self._view.info.is_mapped:
            context = TransformContext(task, self._key, positions, hook, self._stages.workers)
        bounds = steps.searchsorted(np.arange(task.steps.start, task.steps.stop + 1))
        return task.read(rows, context), rows, positions, bounds.tolist()

    def _decode(self, block: Block, bounds: list[int]) -> list[Batch]:
        info = self._view.info
        if self._stages.collate:
            return [Batch(list(block.records()), len(block))]
        if len(bounds) == 2:
            return [decode_batch(block, info)]
        if self._decodes_together:
            if batches := split_batch(decode_batch(block, info), bounds):
                return batches
            self._decodes_together = False
        return [decode_batch(block.take(slice(start, stop)), info) for start, stop in pairwise(bounds)]

    def _finish(self, unfinished: _Unfinished) -> Batch:
        columns = unfinished.batch.columns
        # The function may replace the columns in the dict that it gets.
        given = dict(columns) if type(columns) is dict else columns
        try:
            return self._apply_batch_functions(unfinished.batch, unfinished.step, unfinished.first_position)
        except BaleError as error:
            index = None if error._value is None else _index_holding(given, error._value)
            if index is not None:
                unfinished.block.locate(error, index)
                add_context(error, f"record {unfinished.rows[index]}")
            raise

    def _apply_batch_functions(self, batch: Batch, step: int, first_position: int) -> Batch:
        stages = self._stages
        if stages.collate:
            batch = batch._replace(columns=stages.collate(batch.columns))
        if stages.mask is not None:
            real_count = self._plan.real_count(self._steps[step], self._rank, batch.size)
            _add_mask(batch.columns, stages.mask, np.arange(batch.size) < real_count)
        if stages.batch_transform:
            columns = batch.columns if stages.collate else batch.completed(KnownColumns(self._view.info.fields or ()))
            rng = np.random.default_rng([self._key, first_position, 0, 1])
            batch = batch._replace(columns=stages.batch_transform(columns, rng))
        return batch


def _index_holding(column: Any, value: object) -> int | None:
    """Find the row of a batch, or the record in a list, that holds this very object."""
    if isinstance(column, list):
        return next((index for index, item in enumerate(column) if _holds(item, value)), None)
    fields = column.values() if isinstance(column, dict) else column if isinstance(column, tuple) else ()
    return next((index for field in fields if (index := _index_holding(field, value)) is not None), None)


def _holds(item: Any, value: object) -> bool:
    inner = item.values() if isinstance(item, dict) else item if isinstance(item, list | tuple) else ()
    return item is value or any(_holds(own, value) for own in inner)


def _add_mask(batch: Any, name: str, is_real: Array) -> None:
    if not isinstance(batch, MutableMapping):
        raise TypeError(f"mask= adds a column, so a batch must be a dict, not a {type(batch).__name__}")
    if name in batch:
        raise ValueError(f"The records already have a field {name!r}. Give mask= another name")
    batch[name] = is_real
