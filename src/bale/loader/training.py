"""`Loader`."""

import operator
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, Literal

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.dataset.sequence import Dataset, view_of
from bale.errors import DataWarning, add_context
from bale.loader import order
from bale.loader.fetching import DirectFetcher, Fetcher, WindowFetcher, block_bounds
from bale.runtime.cores import core_count, reading_threads
from bale.runtime.executor import ordered_map
from bale.schema.field import schema_of
from bale.shards.blocks import unchanged
from bale.storage.remote import concurrently
from bale.storage.source import Source
from bale.views.pipeline import Batch
from bale.views.view import View


def _place_in_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        found = distributed.get_rank(), distributed.get_world_size()
    else:
        found = os.environ.get("RANK"), int(os.environ.get("WORLD_SIZE") or 1)
    world_size = found[1] if world_size is None else world_size
    if rank is None and world_size > 1 and found[0] is None:
        raise ValueError(f"world_size is {world_size}, but nothing tells the rank. Pass rank=")
    rank = rank if rank is not None else int(found[0]) if world_size > 1 else 0
    if not 0 <= rank < world_size:
        raise ValueError(f"rank {rank} does not lie within a world_size of {world_size}")
    return rank, world_size


def _ends_of(source: Source) -> bytes:
    return source.peek(4096) + source.read(max(0, source.size - 4096), source.size).tobytes()


def _fingerprint(view: View) -> str:
    """Equal for a copy of the data in another place."""
    shards, crc = view.shards.shards, _core.crc32c(repr(view.span[: len(view)]).encode())
    sample = [shard.source for shard in shards[:: len(shards) // 32 + 1]]
    for ends in concurrently(_ends_of, sample) if view.shards.is_remote else map(_ends_of, sample):
        crc = _core.crc32c(ends, crc)
    return f"{len(view)}:{view.shards.size}:{crc:08x}"


class Loader:
    """Batches for training, in an order that depends only on `seed` and the epoch.

    Each step, the ranks share the next `batch_size * world_size` records of that order. `rank` and `world_size` come
    from torch.distributed or its environment variables if not given. `threads` read ahead and call
    `transform(record, rng)`, whose results follow `schema`. A loop that is left early goes on from there next time.
    With `lanes`, a multiple of every `world_size` that the run may have, each rank reads only its own part of the data.
    """

    def __init__(
        self,
        ds: Dataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        transform: Callable[[Any, "np.random.Generator"], Any] | None = None,
        threads: int | None = None,
        arrays: Literal["numpy", "torch"] = "numpy",
        schema: Mapping[str, Any] | None = None,
        lanes: int | None = None,
    ) -> None:
        if not isinstance(ds, Dataset):
            raise TypeError(f"a Loader takes what bale.open returns, not {type(ds).__name__}")
        if operator.index(batch_size) < 1 or (threads or 0) < 0 or arrays not in ("numpy", "torch"):
            raise ValueError('batch_size must be positive, threads not negative, and arrays "numpy" or "torch"')
        if lanes is not None and operator.index(lanes) < 1:
            raise ValueError("lanes must be positive")
        self._lanes = None if lanes is None else int(lanes)
        self._view, self._count, self._transform = view_of(ds), len(ds), transform
        self._wants_tensors = arrays == "torch" or (self._view.pipeline.wants_tensors and not transform)
        if transform or schema is not None:
            # `_work` adds the transform to the functions, since it takes more than the record.
            self._view = self._view.mapped(
                unchanged if transform else None, None if schema is None else schema_of(schema)
            )
        self._rank, self._world_size = _place_in_world(rank, world_size)
        self._step_size, self._drop_last = batch_size * self._world_size, drop_last
        self._threads = (min(core_count(), 16) if transform else reading_threads()) if threads is None else threads
        self._seed = operator.index(seed)
        self._is_sequential = any(shard.is_sequential for shard in self._view.shards.shards[:32])
        self._is_sequential |= lanes is not None and self._view.shards.is_remote
        self._kind = "none" if not shuffle else "blocks" if self._is_sequential else "global"
        if self._kind == "blocks" and self._world_size >= 4 and lanes is None:
            advice = f"Pass lanes={self._world_size}, or a multiple of it, so that each reads only its share"
            warnings.warn(f"each of the {self._world_size} ranks will read all the data. {advice}", DataWarning, 2)
        self._epoch = self._consumed = 0
        self._is_epoch_chosen = False
        self._fingerprint: str | None = None

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        return len(self._steps(0))

    def _steps(self, consumed: int) -> range:
        return range(consumed, self._count - (self._step_size - 1 if self._drop_last else 0), self._step_size)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, unless the loader is in it already."""
        if operator.index(epoch) != self._epoch:
            self._epoch, self._consumed = int(epoch), 0
        self._is_epoch_chosen = True

    def state_dict(self) -> dict[str, Any]:
        """What has been handed out so far. JSON can hold it, and it is the same on every rank."""
        self._fingerprint = self._fingerprint or _fingerprint(self._view)
        state = {"seed": self._seed, "epoch": self._epoch, "consumed": self._consumed}
        state |= {"lanes": self._lanes} if self._lanes else {}
        return {**state, "shuffle": self._kind, "version": order.VERSION, "dataset": self._fingerprint}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume exactly, with any batch size and number of ranks."""
        own = self.state_dict()
        if own.keys() - state.keys() - {"lanes"}:
            raise ValueError("this is not the state of a bale.Loader")
        if state.get("lanes") != self._lanes:
            raise ValueError(f"the state is from a Loader with lanes={state.get('lanes')}. Pass the same")
        if state["dataset"] != own["dataset"]:
            raise ValueError("the state is from another dataset")
        if state["version"] != order.VERSION:
            raise ValueError("the state is from a newer shuffle. Upgrade bale")
        kinds = ("none",) if self._kind == "none" else ("global", "blocks")
        if state["shuffle"] not in kinds or not 0 <= state["consumed"] <= self._count:
            raise ValueError(
                f"the state has the shuffle {state['shuffle']!r} at {state['consumed']}, which does not fit"
            )
        self._seed, self._epoch, self._consumed = int(state["seed"]), int(state["epoch"]), int(state["consumed"])
        self._kind, self._is_epoch_chosen = state["shuffle"], False

    def _share(self, start: int) -> range:
        """This rank's positions in the step that begins at `start`."""
        size = min(self._step_size, self._count - start)
        if size < self._world_size:
            return range(start + self._rank % size, start + self._rank % size + 1)
        if self._lanes:
            return range(start + self._rank, start + size, self._world_size)
        each, left_over = divmod(size, self._world_size)
        first = start + self._rank * each + min(self._rank, left_over)
        return range(first, first + each + (self._rank < left_over))

    def _fetcher(self, key: int | None) -> Fetcher:
        view, lanes = self._view, order.Lanes(self._count, self._lanes or 1)
        if self._kind == "blocks" or (self._kind == "none" and self._is_sequential):
            return WindowFetcher(view, order.Windows(block_bounds(view), key), lanes, self._consumed, self._world_size)
        return DirectFetcher(view, key, lanes)

    def __iter__(self) -> Iterator[Any]:
        if self._consumed and not self._steps(self._consumed) and not self._is_epoch_chosen:
            self._epoch, self._consumed = self._epoch + 1, 0
        self._is_epoch_chosen = False
        key, view, stop = order.key_of(self._seed, self._epoch), self._view, threading.Event()
        fetcher = self._fetcher(None if self._kind == "none" else key)
        pipeline, is_whole_pass = view.pipeline, view.is_whole and not self._consumed

        def load(start: int) -> tuple[Batch, int]:
            positions = self._share(start)
            rows, blocks, places = fetcher.fetch(positions)
            work = partial(self._work, rows, positions, key, stop) if pipeline.is_mapped else None
            return pipeline.batch(blocks, places, work), start

        def counted(loaded: Iterator[tuple[Batch, int]]) -> Iterator[Batch]:
            for batch, start in loaded:
                self._consumed = min(start + self._step_size, self._count)
                fetcher.release(self._consumed)
                yield batch

        loaded = ordered_map(load, self._steps(self._consumed), self._threads, caller_works=not pipeline.is_mapped)
        try:
            with closing(fetcher), closing(loaded):
                yield from pipeline.delivered(counted(loaded), self._wants_tensors)
        finally:
            stop.set()
        self._epoch, self._consumed = self._epoch + 1, 0
        if is_whole_pass:
            pipeline.warn_of_unseen_fields()

    def _work(
        self, rows: Int64s, positions: range, key: int, stop: threading.Event, records: list[Any]
    ) -> Iterator[Any]:
        """The dataset's functions and the transform, for the records at `positions`."""
        results, transform = self._view.pipeline.results(records), self._transform
        for position, row in zip(positions, rows.tolist(), strict=True):
            if stop.is_set():
                raise InterruptedError("no one is waiting for this batch")
            try:
                record = next(results)
                yield transform(record, np.random.default_rng([key, position])) if transform else record
            except Exception as error:
                add_context(error, f"record {row}")
                raise
