"""`Loader`."""

import math
import operator
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, Literal

import numpy as np

from bale.aliases import Array, Int64s
from bale.columns.ragged import to_tensors
from bale.dataset.sequence import Dataset, view_of
from bale.errors import BaleError, DataWarning
from bale.loader.fingerprints import check_fingerprint, fingerprint
from bale.loader.schedule import Schedule
from bale.loader.sequences import view_of_sequence
from bale.loader.transforming import Transform, Transforms, Workers
from bale.loader.world import World
from bale.runtime.cores import core_count, reading_threads
from bale.runtime.executor import ordered_map
from bale.schema.field import schema_of
from bale.shards.blocks import picked, unchanged
from bale.views import order
from bale.views.backing import Taken
from bale.views.mixing import Mixed
from bale.views.pipeline import Batch
from bale.views.planning import Pass

_RECORDS_IN_TASK, _TASK_SIZE = 256, 256 << 10


class Loader:
    """Batches for training, in an order that depends only on `seed` and the epoch.

    `ds` is a `Dataset` or any other sequence. Each step, the ranks share the next `batch_size * world_size` records of
    that order. `rank` and `world_size` come from torch.distributed or its environment variables if not given. With
    `lanes`, a multiple of every `world_size` that the run may have, each rank reads only its own part of the data.

    `threads` read ahead, and make a batch in these steps: `transform(record, rng)`, in `workers` processes if there are
    any; `schema` or `collate(records)`; `mask`, which pads the last step and names a column that marks the real
    records; `batch_transform(batch, rng)`; and `arrays`. A loop that is left early goes on from there next time.
    """

    # Frameworks look for a sampler in here too.
    batch_sampler = None

    def __init__(
        self,
        ds: Dataset | Sequence[Any],
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        transform: Transform | None = None,
        threads: int | None = None,
        arrays: Literal["numpy", "torch"] = "numpy",
        schema: Mapping[str, Any] | None = None,
        lanes: int | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
        batch_transform: Transform | None = None,
        workers: int = 0,
        mask: str | None = None,
    ) -> None:
        view = view_of(ds) if isinstance(ds, Dataset) else view_of_sequence(ds)
        if operator.index(batch_size) < 1 or (threads or 0) < 0 or arrays not in ("numpy", "torch"):
            raise ValueError('batch_size must be positive, threads not negative, and arrays "numpy" or "torch"')
        if (lanes is not None and operator.index(lanes) < 1) or operator.index(workers or 0) < 0:
            raise ValueError("lanes must be positive, and workers not negative")
        if mask is not None and (drop_last or not isinstance(mask, str)):
            raise ValueError("mask= names a column, and keeps the last step, which drop_last=True would drop")
        if collate and schema is not None:
            raise ValueError("collate= makes the whole batch, so it takes no schema=")
        if shuffle and isinstance(view.backing, Mixed):
            cause = "a mix is shuffled already. With shuffle=True its weights hold only over a whole epoch"
            warnings.warn(f"{cause}, and counts() does not describe the order", DataWarning, stacklevel=2)
        self._count, self._batch_size, self._drop_last = len(view), int(batch_size), drop_last
        self._wants_tensors = arrays == "torch" or (view.pipeline.wants_tensors and not transform)
        if transform or schema is not None:
            # The transform is not among the pipeline's functions, since it takes more than the record.
            view = view.mapped(unchanged if transform else None, None if schema is None else schema_of(schema))
        self._view, self._collate, self._mask, self._batch_transform = view, collate, mask, batch_transform
        self._transforms = Transforms(view.pipeline, transform)
        self._workers = Workers(self._transforms, workers) if workers and view.pipeline.is_mapped else None
        if threads is None:
            has_work = transform or collate or batch_transform or not isinstance(ds, Dataset)
            threads = 2 * workers if self._workers else min(core_count(), 16) if has_work else reading_threads()
        self._threads, self._seed, self._lanes = threads, operator.index(seed), None if lanes is None else int(lanes)
        is_sequential = view.backing.is_sequential or (lanes is not None and view.backing.is_remote)
        self._kind = "none" if not shuffle else "blocks" if is_sequential else "global"
        self._epoch = self._consumed = 0
        self._is_epoch_chosen = self._is_just_loaded = self._has_advised_lanes = False
        self._fingerprint: dict[str, str] = {}
        self._world = World(rank, world_size)
        self._advise_lanes()

    def _advise_lanes(self) -> None:
        is_wasteful = self._kind == "blocks" and self._lanes is None and not self._has_advised_lanes
        if is_wasteful and (ranks := self._world.size) >= 4:
            self._has_advised_lanes = True
            advice = f"Pass lanes={ranks}, or a multiple of it, so that each reads only its share"
            warnings.warn(f"each of the {ranks} ranks will read all the data. {advice}", DataWarning, stacklevel=3)

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        return len(self._schedule(0))

    def _schedule(self, consumed: int) -> Schedule:
        options = {"drops_last": self._drop_last, "pads": self._mask is not None, "deals": self._lanes is not None}
        return Schedule(self._count, consumed, self._batch_size, self._world.size, **options)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, unless the loader is in it already."""
        if operator.index(epoch) != self._epoch:
            self._epoch, self._consumed = int(epoch), 0
        self._is_epoch_chosen = True

    @property
    def sampler(self) -> "_Sampler":
        """Frameworks call its `set_epoch(n)`, which starts epoch n anew unless a state in it was just loaded."""
        return _Sampler(self)

    def state_dict(self) -> dict[str, Any]:
        """What has been handed out so far. JSON can hold it, and it is the same on every rank."""
        self._fingerprint = self._fingerprint or fingerprint(self._view)
        state = {"seed": self._seed, "epoch": self._epoch, "consumed": self._consumed}
        state |= {"lanes": self._lanes} if self._lanes else {}
        return {**state, "shuffle": self._kind, "version": order.VERSION, **self._fingerprint}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume exactly, with any batch size and number of ranks."""
        if {"seed", "epoch", "consumed", "shuffle", "version", "dataset"} - state.keys():
            raise ValueError("this is not the state of a bale.Loader")
        check_fingerprint(state, self.state_dict())
        if state.get("lanes") != self._lanes:
            raise ValueError(f"the state is from a Loader with lanes={state.get('lanes')}. Pass the same")
        if state["version"] != order.VERSION:
            raise ValueError("the state is from a newer shuffle. Upgrade bale")
        kinds = ("none",) if self._kind == "none" else ("global", "blocks")
        if state["shuffle"] not in kinds or not 0 <= state["consumed"] <= self._count:
            raise ValueError(
                f"the state has the shuffle {state['shuffle']!r} at {state['consumed']}, which does not fit"
            )
        self._seed, self._epoch, self._consumed = int(state["seed"]), int(state["epoch"]), int(state["consumed"])
        self._kind, self._is_epoch_chosen, self._is_just_loaded = state["shuffle"], False, True

    def _order(self, key: int) -> Callable[[Int64s], Int64s]:
        """From the epoch's positions to the view's."""
        lanes = order.Lanes(self._count, self._lanes or 1)
        if self._kind == "none":
            return lanes.places
        is_global = self._kind == "global"
        shuffle = order.Shuffle(self._count, key) if is_global else order.BlockShuffle(self._view.runs(), key)
        return lambda positions: shuffle(lanes.places(positions))

    def _steps_in_task(self) -> int:
        """Small batches are read several at a time, unless the caller's functions have work to share."""
        if self._view.is_mapped or self._collate or self._batch_transform:
            return 1
        records = min(_RECORDS_IN_TASK, _TASK_SIZE / max(self._view.backing.record_size, 1))
        return max(1, int(records // self._batch_size))

    def _loaded(self, schedule: Schedule, rank: int, key: int) -> Generator[Batch, None, None]:
        view, stop, rows_at = self._view, threading.Event(), self._order(key)
        steps, each = range(len(schedule)), self._steps_in_task()
        tasks, is_planned = range(-(-len(steps) // each)), view.backing.is_sequential and self._kind != "global"

        def numbers_in(stage: range) -> tuple[Int64s, Int64s]:
            positions, own = schedule.all_positions(steps[each * stage.start : each * stage.stop], rank)
            return view.numbers_at(rows_at(positions)), own // each

        def batches(task: int, own: range) -> Iterator[Batch]:
            shares = [schedule.positions(step, rank) for step in own]
            rows = rows_at(np.concatenate([positions for positions, _ in shares]))
            blocks, places = view.fetch(rows, plan.step(task) if is_planned else None)
            for first, (positions, real) in zip(range(0, len(rows), self._batch_size), shares, strict=True):
                cut = slice(first, first + self._batch_size)
                taken = picked(blocks, places[cut]) if shares[1:] else (blocks, places)
                yield self._batch(taken, rows[cut], positions, real, key, stop)

        def load(task: int) -> Iterable[Batch]:
            own = steps[each * task :][:each]
            try:
                return list(batches(task, own))
            except BaleError:
                if len(own) == 1:
                    raise
                # The batches ahead of the fault still come.
                return chain.from_iterable(batches(task, own[at : at + 1]) for at in range(len(own)))

        own_lanes = (self._lanes or 1) // math.gcd(self._lanes or 1, self._world.size)
        plan = Pass(view.backing, len(tasks), each * self._batch_size, numbers_in, own_lanes)
        loaded = ordered_map(load, tasks, self._threads, caller_works=not view.is_mapped)
        try:
            with closing(plan), closing(loaded):
                for task, own in enumerate(loaded):
                    yield from own
                    plan.release(task)
        finally:
            stop.set()

    def __iter__(self) -> Iterator[Any]:
        rank, _ = self._world.place()
        self._advise_lanes()
        if self._consumed and not self._schedule(self._consumed) and not self._is_epoch_chosen:
            self._epoch, self._consumed = self._epoch + 1, 0
        self._is_epoch_chosen = self._is_just_loaded = False
        schedule, is_whole_pass = self._schedule(self._consumed), not self._consumed
        known = None if self._collate or self._batch_transform else self._view.pipeline.known_columns()
        with closing(self._loaded(schedule, rank, order.key_of(self._seed, self._epoch))) as loaded:
            for step, batch in enumerate(loaded):
                self._consumed = schedule.consumed_after(step)
                columns = batch.completed(known) if known else batch.columns
                yield to_tensors(columns) if self._wants_tensors else columns
        self._epoch, self._consumed = self._epoch + 1, 0
        if is_whole_pass:
            self._view.end_pass()

    def _batch(
        self, taken: Taken, rows: Int64s, positions: Int64s, real: int, key: int, stop: threading.Event
    ) -> Batch:
        """Of the records at `rows`, of which the first `real` are no repeats."""

        def check_wanted(_: Array) -> None:
            if stop.is_set():
                raise InterruptedError("no one is waiting for this batch")

        pipeline, (blocks, places) = self._view.pipeline, taken
        results = (
            self._workers.results if self._workers else partial(self._transforms.results, before_each=check_wanted)
        )
        work = partial(results, rows=rows, positions=positions, key=key) if pipeline.is_mapped else None
        if self._collate:
            records = pipeline.gathered(blocks, places)
            batch = Batch(self._collate(list(pipeline.conformed(work(records) if work else records))), len(rows), False)
        else:
            batch = pipeline.batch(blocks, places, work)
        if self._mask is not None:
            _add_mask(batch.columns, self._mask, np.arange(len(rows)) < real)
        if self._batch_transform:
            columns = batch.columns if self._collate else batch.completed(pipeline.known_columns())
            rng = np.random.default_rng([key, int(positions[0]), 0, 1])
            batch = batch._replace(columns=self._batch_transform(columns, rng))
        return batch


def _add_mask(batch: Any, name: str, is_real: Array) -> None:
    if not isinstance(batch, MutableMapping):
        raise TypeError(f"mask= adds a column, so a batch must be a dict, not a {type(batch).__name__}")
    if name in batch:
        raise ValueError(f"the records have a field {name!r} already. Give mask= another name")
    batch[name] = is_real


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        loader = self._loader
        loader.set_epoch(epoch)
        loader._consumed = loader._consumed if loader._is_just_loaded else 0
