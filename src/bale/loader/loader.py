"""`Loader`."""

import math
import operator
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.ragged import to_tensors
from bale.dataset.sequence import Dataset, view_of
from bale.errors import BaleError, DataWarning
from bale.formats.base.blocks import picked, unchanged
from bale.loader.fingerprints import check_fingerprint, fingerprint
from bale.loader.global_generators import GeneratorRaceError, GlobalGenerators
from bale.loader.schedule import Schedule
from bale.loader.sequences import view_of_sequence
from bale.loader.transforms import Transform, Transforms, Workers
from bale.loader.world import World, refuse_data_loader_worker
from bale.runtime.cores import core_count, reading_threads
from bale.runtime.executor import ordered_map
from bale.schema.field import schema_of
from bale.views import order
from bale.views.backing import Taken
from bale.views.mixing import Mixed
from bale.views.pipeline import Batch
from bale.views.planning import Pass

_RECORDS_IN_TASK, _TASK_SIZE = 256, 256 << 10
_STATE_VERSION = 2


class _Position(NamedTuple):
    epoch: int
    consumed: int = 0
    # The columns that the epoch's batches have had so far, as `KnownColumns.state` gives them.
    columns: Any = None


class _Ordering(NamedTuple):
    """With the seed and the epoch, all that decides the order. Version 1 mixed blocks before it dealt them to lanes."""

    kind: str
    lanes: int | None
    version: int = _STATE_VERSION


class Loader:
    """Batches for training, in an order that depends only on `seed` and the epoch.

    `ds` is a `Dataset` or any other sequence. Each step, the ranks share the next `batch_size * world_size` records of
    that order. `rank` and `world_size` come from torch.distributed, JAX or the environment if they are not given.
    A shuffle of blocks is cut into `lanes`, by default one for each rank, so that each rank reads only its own blocks.

    `threads` read ahead, and make a batch in these steps: `transform(record, rng)`, in `workers` processes if there are
    any; `schema` or `collate(records)`; `mask`, which pads the last step and names a column that marks the real
    records; `batch_transform(batch, rng)`; and `arrays`. Each loop starts a new epoch, unless a state was just loaded.
    """

    __module__ = "bale"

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
        self._count, self.batch_size, self._drop_last = len(view), int(batch_size), drop_last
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
        # Workers seed their own generators, so only the functions that run in this process count.
        has_functions = view.backing.is_mapped or collate or batch_transform or (view.is_mapped and not self._workers)
        self._generators = GlobalGenerators() if has_functions else None
        self._loaded_ordering: tuple[int, _Ordering] | None = None
        # Where the next loop starts, and how far the latest one has come.
        self._start = self._position = _Position(0)
        self._is_resuming = self._is_epoch_chosen = False
        self._fingerprint: dict[str, str] = {}
        self._world = World(rank, world_size)

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        return len(self._schedule(0, None))

    def _ordering(self, epoch: int) -> _Ordering:
        if self._loaded_ordering:
            loaded_epoch, loaded = self._loaded_ordering
            # Lanes that the caller chose take over once the interrupted epoch is finished.
            if epoch == loaded_epoch or self._lanes in (None, loaded.lanes):
                return loaded
        ranks = self._world.known_size or 1
        return _Ordering(self._kind, self._lanes or (ranks if self._kind == "blocks" and ranks > 1 else None))

    def _schedule(self, consumed: int, lanes: int | None) -> Schedule:
        options = {"drops_last": self._drop_last, "pads": self._mask is not None, "round_robin": lanes is not None}
        return Schedule(self._count, consumed, self.batch_size, self._world.size, **options)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop start `epoch` from its beginning, or from a state in that epoch which was just loaded."""
        if not (self._is_resuming and operator.index(epoch) == self._start.epoch):
            self._start = self._position = _Position(operator.index(epoch))
            self._is_resuming = False
        self._is_epoch_chosen = True

    @property
    def sampler(self) -> "_Sampler":
        """For frameworks, which call `loader.sampler.set_epoch(n)`."""
        return _Sampler(self.set_epoch)

    def state_dict(self) -> dict[str, Any]:
        """What has been handed out so far. JSON can hold it, and the state of any rank resumes all of them."""
        self._fingerprint = self._fingerprint or fingerprint(self._view)
        epoch, consumed, columns = self._position
        kind, lanes, version = self._ordering(epoch)
        state = {"seed": self._seed, "epoch": epoch, "consumed": consumed, "shuffle": kind, "version": version}
        state |= {"lanes": lanes} if lanes else {}
        state |= {"columns": columns} if columns else {}
        return state | self._fingerprint

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume exactly, with any batch size and number of ranks."""
        if {"seed", "epoch", "consumed", "shuffle", "version", "dataset"} - state.keys():
            raise ValueError("this is not the state of a bale.Loader")
        if state["version"] not in (1, _STATE_VERSION):
            raise ValueError("This state was saved by a newer version of bale. Upgrade bale")
        check_fingerprint(state, self.state_dict())
        if (state["shuffle"] == "none") != (self._kind == "none"):
            saved, own = state["shuffle"] != "none", self._kind != "none"
            raise ValueError(f"This state was saved with shuffle={saved}, but the Loader has shuffle={own}")
        lanes = state.get("lanes")
        is_sound = state["shuffle"] in ("none", "global", "blocks") and (lanes is None or lanes > 0)
        if not is_sound or not 0 <= state["consumed"] <= self._count:
            raise ValueError("This state is damaged: its shuffle, lanes or position are impossible")
        self._seed, epoch = int(state["seed"]), int(state["epoch"])
        self._loaded_ordering = epoch, _Ordering(state["shuffle"], lanes, state["version"])
        self._start = self._position = _Position(epoch, int(state["consumed"]), state.get("columns"))
        self._is_resuming, self._is_epoch_chosen = True, False

    def _order(self, key: int, ordering: _Ordering) -> Callable[[Int64s], Int64s]:
        """From the epoch's positions to the view's."""
        lanes = order.Lanes(self._count, ordering.lanes or 1)
        shuffle: Callable[[Int64s], Int64s]
        if ordering.kind == "none":
            return lanes.places
        if ordering.kind == "global":
            shuffle = order.Shuffle(self._count, key)
        elif ordering.version == 1 or lanes.number == 1:
            shuffle = order.BlockShuffle(self._view.runs(), key)
        else:
            shuffle = order.DealtShuffle(self._view.runs(), key, lanes)
        return lambda positions: shuffle(lanes.places(positions))

    def _steps_in_task(self) -> int:
        """Small batches are read several at a time, unless the caller's functions have work to share."""
        if self._view.is_mapped or self._collate or self._batch_transform:
            return 1
        records = min(_RECORDS_IN_TASK, _TASK_SIZE / max(self._view.backing.record_size, 1))
        return max(1, int(records // self.batch_size))

    def _loaded(
        self, schedule: Schedule, steps: range, rank: int, key: int, ordering: _Ordering
    ) -> Generator[Batch, None, None]:
        view, stop, rows_at = self._view, threading.Event(), self._order(key, ordering)
        each, generators = self._steps_in_task(), self._generators
        tasks, is_planned = range(-(-len(steps) // each)), view.backing.is_sequential and ordering.kind != "global"

        def numbers_in(stage: range) -> tuple[Int64s, Int64s]:
            positions, own = schedule.all_positions(steps[each * stage.start : each * stage.stop], rank)
            return view.numbers_at(rows_at(positions)), (own - steps.start) // each

        def check_wanted(_: Array) -> None:
            if stop.is_set():
                raise InterruptedError("no one is waiting for this batch")

        def batches(task: int, own: range, before_each: Callable[[Array], None]) -> Iterator[Batch]:
            shares = [schedule.positions(step, rank) for step in own]
            rows = rows_at(np.concatenate([positions for positions, _ in shares]))
            if generators:
                before_each(_core.seed_words(order.key_of(key, 1), shares[0][0][:1])[0])
            blocks, places = view.fetch(rows, plan.step(task) if is_planned else None)
            first = 0
            for positions, real in shares:
                cut, first = slice(first, first + len(positions)), first + len(positions)
                taken = picked(blocks, places[cut]) if shares[1:] else (blocks, places)
                yield self._batch(taken, rows[cut], positions, real, key, before_each)

        def load(task: int) -> Iterable[Batch]:
            own = steps[each * task :][:each]
            try:
                with generators.watched() if generators else nullcontext():
                    return list(batches(task, own, check_wanted))
            except BaleError:
                if len(own) == 1:
                    raise
                # The batches ahead of the fault still come.
                return chain.from_iterable(batches(task, own[at : at + 1], check_wanted) for at in range(len(own)))

        def all_loaded() -> Generator[Iterable[Batch], None, None]:
            done = 0
            while generators and generators.need_seeding and done < len(tasks):
                with generators.seeded():
                    own = list(batches(done, steps[done : done + 1], generators.seed))
                yield own
                done += 1
            yield from ordered_map(load, tasks[done:], self._threads, caller_works=not view.is_mapped)

        lanes = ordering.lanes or 1
        plan = Pass(
            view.backing, len(tasks), each * self.batch_size, numbers_in, lanes // math.gcd(lanes, self._world.size)
        )
        try:
            with closing(plan), closing(all_loaded()) as loaded:
                for task, own in enumerate(loaded):
                    yield from own
                    plan.release(task)
        finally:
            stop.set()

    def __iter__(self) -> Iterator[Any]:
        refuse_data_loader_worker()
        rank, _ = self._world.place()
        start = self._start
        if start.consumed and not self._schedule(start.consumed, None) and not self._is_epoch_chosen:
            start = self._start = _Position(start.epoch + 1)
        ordering, key = self._ordering(start.epoch), order.key_of(self._seed, start.epoch)
        schedule = self._schedule(start.consumed, ordering.lanes)
        known = None if self._collate or self._batch_transform else self._view.pipeline.known_columns(start.columns)
        next_start = _Position(start.epoch + 1)

        def use_up_epoch() -> None:
            # The caller may have chosen another start since this loop began.
            if self._start is start:
                self._start, self._is_resuming, self._is_epoch_chosen = next_start, False, False

        step = 0
        while step < len(schedule):
            try:
                with closing(self._loaded(schedule, range(step, len(schedule)), rank, key, ordering)) as loaded:
                    for batch in loaded:
                        if step == 1:
                            use_up_epoch()
                        columns = batch.completed(known) if known else batch.columns
                        self._position = _Position(start.epoch, schedule.consumed_after(step), known and known.state())
                        step += 1
                        yield to_tensors(columns) if self._wants_tensors else columns
            except GeneratorRaceError as race:
                assert self._generators
                self._generators.probe_again(race, 2 * self._threads + 1)
        use_up_epoch()
        self._position = self._start
        if not start.consumed:
            self._view.end_pass()

    def _batch(
        self, taken: Taken, rows: Int64s, positions: Int64s, real: int, key: int, before_each: Callable[[Array], None]
    ) -> Batch:
        """Of the records at `rows`, of which the first `real` are no repeats."""
        pipeline, (blocks, places) = self._view.pipeline, taken
        results = self._workers.results if self._workers else partial(self._transforms.results, before_each=before_each)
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


class _Sampler(NamedTuple):
    set_epoch: Callable[[int], None]
