"""`Loader`: its options, its epochs and its checkpoints."""

import operator
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal, NamedTuple

from bale.columns.known_columns import KnownColumns
from bale.columns.ragged import to_tensors
from bale.dataset.as_dataset import as_dataset, is_columnar
from bale.dataset.dataset import Dataset, seekable_view_of
from bale.engine.engine import context_for
from bale.engine.pacer import Pacer
from bale.errors import DataWarning
from bale.loader.batch_maker import BatchMaker, Stages
from bale.loader.batch_plan import BatchPlan, step_count
from bale.loader.budget import Budget
from bale.loader.budget_plan import Budgeted, BudgetPlan
from bale.loader.device import checked_device, on_device
from bale.loader.fingerprints import check_fingerprint, fingerprint
from bale.loader.global_generators import GeneratorRaceError, GlobalGenerators
from bale.loader.ordering import STATE_VERSION, Ordering, as_released, has_other_records, window_for
from bale.loader.transforms import Transform, Workers
from bale.runtime.cores import core_count, reading_threads
from bale.runtime.world import World, refuse_data_loader_worker
from bale.schema.field import parse_schema
from bale.views.files import leaves_of
from bale.views.map import Function, Map, with_result_schema
from bale.views.mix import Mix
from bale.views.order import key_of
from bale.views.sequence import is_sequence, view_of_sequence
from bale.views.shuffle import checked_blocks
from bale.views.slice import without_slice
from bale.views.view import View


class _Position(NamedTuple):
    epoch: int
    # Records, or with a `Budget` whole batches, and `offset` records of the next one.
    consumed: int = 0
    offset: int = 0
    # The columns that the epoch's batches have had so far, as `KnownColumns.state` gives them.
    columns: Any = None


class Loader:
    """Iterates over training batches, in a reproducible order that ranks share and that resumes exactly.

    In each step, the ranks share the next `batch_size * world_size` records of one order. With a `Budget`, the ranks
    take whole batches in turn. Each loop starts a new epoch, unless a state was just loaded.

    Threads prefetch the batches. They apply these options in order: `transform`, `schema` or `collate`, `mask`,
    `batch_transform`, and `arrays` or `device`.

    Args:
        ds: A `Dataset`, any other sequence, or anything that `as_dataset` accepts.
        batch_size: The number of records in each rank's batch, or a `Budget`.
        shuffle: Use a new random order in each epoch. If random access is slow, records are shuffled within a window of
            stored blocks.
        seed: Together with the epoch, determines the order and the `rng` that the transforms receive.
        rank: This process's data-parallel rank. By default, it comes from torch.distributed, JAX or the environment.
        world_size: The number of data-parallel ranks. By default, it is found in the same way as `rank`.
        drop_last: Leave out the last step if it is incomplete.
        transform: A function `transform(record, rng)` that returns the new record. `rng` is a NumPy generator.
        threads: The number of threads that prefetch batches. By default, the Loader uses threads only while they make
            it faster.
        arrays: `"numpy"` for NumPy arrays or `"torch"` for tensors.
        schema: The types of the transformed records. With a schema, each column has the same type in every batch.
        lanes: The number of parts that a block shuffle is divided into, so that each rank reads only its own blocks.
            The default is one lane for each rank. A fixed number gives the same order for any number of ranks.
        collate: A function that makes a batch from a list of records, in place of `bale.collate`.
        batch_transform: A function `batch_transform(batch, rng)` that returns the new batch.
        workers: The number of processes that run `transform` and the dataset's `map` functions. Use them for functions
            that hold the GIL.
        mask: The name of a bool column to add. The last step is then padded to full batches with repeated records, and
            the column is true for the real records.
        blocks: The kind of shuffle, as in `Dataset.shuffle`.
        device: A torch device such as `"cuda"`. The batches then hold tensors on that device.

    Examples:
        >>> loader = bale.Loader(bale.open("train.bale"), 32, shuffle=True, seed=1)
        >>> [len(batch["label"]) for batch in loader]
        [32, 32, 32, 4]
    """

    __module__ = "bale"

    # Frameworks look for a sampler in here too.
    batch_sampler = None

    def __init__(
        self,
        ds: Dataset | Sequence[Any],
        batch_size: int | Budget,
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
        blocks: bool | int | None = None,
        device: Any = None,
    ) -> None:
        # A sequence is indexed record by record, so that its own random draws can be seeded for each.
        is_indexed = is_sequence(ds) and not isinstance(ds, Dataset) and not is_columnar(ds)
        view = view_of_sequence(ds) if is_indexed else seekable_view_of(as_dataset(ds))
        size = None if isinstance(batch_size, Budget) else operator.index(batch_size)
        if (size is not None and size < 1) or (threads or 0) < 0 or arrays not in ("numpy", "torch"):
            raise ValueError('batch_size must be positive, threads not negative, and arrays "numpy" or "torch"')
        if (lanes is not None and operator.index(lanes) < 1) or operator.index(workers or 0) < 0:
            raise ValueError("lanes must be positive, and workers not negative")
        if mask is not None and (drop_last or not isinstance(mask, str)):
            raise ValueError("mask= names a column, and keeps the last step, which drop_last=True would drop")
        if collate and schema is not None:
            raise ValueError("collate= makes the whole batch, so it takes no schema=")
        self._window = self._chosen_window = checked_blocks(blocks)
        if blocks is not None and not shuffle:
            raise ValueError("blocks= chooses how to shuffle, so it needs shuffle=True")
        if shuffle and isinstance(without_slice(view)[0], Mix):
            cause = "A mix is shuffled already. With shuffle=True its weights hold only over a whole epoch"
            warnings.warn(f"{cause}, and counts() does not describe the order", DataWarning, stacklevel=2)
        for files in leaves_of(view):
            files.advise_manifest(world_size or 1)
        self._count, self.batch_size, self._drop_last = len(view), size, drop_last
        self._wants_tensors = arrays == "torch" or (view.info.wants_tensors and not transform)
        self._device = None if device is None else checked_device(device)
        self._budgeted = Budgeted(view, batch_size) if isinstance(batch_size, Budget) else None
        if transform:
            view = Map(view, Function(transform, takes_rng=True))
        # `_view` differs from the given one only after a state of an earlier release was loaded.
        self._view = self._given_view = with_result_schema(view, None if schema is None else parse_schema(schema))

        processes = Workers(view, workers) if workers and view.info.is_mapped else None
        pacer = Pacer() if threads is None and not processes else None
        if threads is None:
            has_work = transform or collate or batch_transform or is_indexed
            threads = 2 * workers if processes else core_count() if has_work else reading_threads()
        # Workers seed their own generators, so only the functions that run in this process count.
        has_functions = collate or batch_transform or (view.info.is_mapped and not processes)
        generators = GlobalGenerators() if has_functions else None
        self._stages = Stages(threads, pacer, processes, generators, collate, mask, batch_transform)

        self._seed, self._lanes = operator.index(seed), None if lanes is None else int(lanes)
        is_sequential = view.is_sequential or (lanes is not None and view.is_remote)
        has_blocks = is_sequential if blocks is None else bool(blocks)
        self._kind = "none" if not shuffle else "blocks" if has_blocks else "global"
        self._loaded_ordering: tuple[int, Ordering] | None = None
        # Where the next loop starts, and how far the latest one has come.
        self._start = self._position = _Position(0)
        self._is_resuming = self._is_epoch_chosen = False
        self._fingerprint: dict[str, str] = {}
        self._world = World(rank, world_size)

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        if self._budgeted:
            layout = self._budgeted.layout(self._ordering(self._position.epoch).window)
            return step_count(layout.batch_count, self._world.size, self._drop_last)
        assert self.batch_size
        return step_count(self._count, self.batch_size * self._world.size, self._drop_last)

    def _ordering(self, epoch: int) -> Ordering:
        version = STATE_VERSION
        if self._loaded_ordering:
            loaded_epoch, loaded = self._loaded_ordering
            # Lanes and blocks that the caller chose take over once the interrupted epoch is finished.
            is_as_chosen = self._lanes in (None, loaded.lanes) and repr(self._chosen_window) in (
                "None",
                repr(loaded.window),
            )
            if epoch == loaded_epoch or is_as_chosen:
                return loaded
            version = loaded.version
        if self._budgeted:
            # Batches are formed in windows even without a shuffle, and must not depend on the number of ranks.
            if self._kind == "blocks" or (self._kind == "none" and self._view.is_sequential):
                self._window = self._window or window_for(self._view, self._lanes)
            return Ordering(self._kind, self._lanes, self._window or False, version)
        if self._kind != "blocks":
            return Ordering(self._kind, self._lanes, False, version)
        ranks = self._world.known_size or 1
        self._window = self._window or window_for(self._view, self._lanes)
        return Ordering(self._kind, self._lanes or (ranks if ranks > 1 else None), self._window, version)

    def _plan(self, start: _Position) -> BatchPlan | BudgetPlan:
        ordering, ranks, pads = self._ordering(start.epoch), self._world.size, self._stages.mask is not None
        if self._budgeted:
            order = self._budgeted.order(ordering, key_of(self._seed, start.epoch))
            return BudgetPlan(order, start.consumed, start.offset, ranks, drops_last=self._drop_last, pads=pads)
        assert self.batch_size
        return BatchPlan(
            self._count,
            start.consumed,
            self.batch_size,
            ranks,
            drops_last=self._drop_last,
            pads=pads,
            round_robin=ordering.lanes is not None,
        )

    def _fingerprint_of(self, view: View) -> dict[str, str]:
        return fingerprint(view) | (self._budgeted.fingerprint if self._budgeted else {})

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop.

        The loop starts at the beginning of the epoch. If a state from the same epoch was just loaded, the loop resumes
        from that state instead.

        Args:
            epoch: The number of the epoch, counted from 0.

        Examples:
            >>> loader = bale.Loader(bale.open("train.bale"), 32, shuffle=True)
            >>> loader.set_epoch(3)
            >>> loader.state_dict()["epoch"]
            3
        """
        if not (self._is_resuming and operator.index(epoch) == self._start.epoch):
            self._start = self._position = _Position(operator.index(epoch))
            self._is_resuming = False
        self._is_epoch_chosen = True

    @property
    def sampler(self) -> "_Sampler":
        """An object with a `set_epoch` method, for frameworks that call `loader.sampler.set_epoch(n)`."""
        return _Sampler(self.set_epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the Loader's position, for a checkpoint.

        The state counts the batches that the loop has received, not those that were prefetched. It can be stored as
        JSON, and the state of any one rank resumes all ranks.

        Examples:
            >>> loader = bale.Loader(bale.open("train.bale"), 32, shuffle=True)
            >>> batch = next(iter(loader))
            >>> loader.state_dict()["consumed"]
            32
        """
        self._fingerprint = self._fingerprint or self._fingerprint_of(self._view)
        epoch, consumed, offset, columns = self._position
        kind, lanes, window, version = self._ordering(epoch)
        state = {"seed": self._seed, "epoch": epoch, "consumed": consumed, "shuffle": kind, "version": version}
        state |= {"offset": offset} if offset else {}
        state |= {"lanes": lanes} if lanes else {}
        # A state without a window, such as all of bale 0.1, mixes eight blocks.
        state |= {} if isinstance(window, bool) else {"window": window}
        state |= {"columns": columns} if columns else {}
        return state | self._fingerprint

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop resume exactly where a checkpoint was saved.

        The number of ranks and the batch size may differ from those of the saved run. A `Budget` must be the same.

        Args:
            state: A result of `state_dict`.

        Raises:
            ValueError: The state belongs to other data, or was saved with another value of `shuffle`.

        Examples:
            >>> loader = bale.Loader(bale.open("train.bale"), 32, shuffle=True)
            >>> batch = next(iter(loader))
            >>> resumed = bale.Loader(bale.open("train.bale"), 32, shuffle=True)
            >>> resumed.load_state_dict(loader.state_dict())
            >>> [len(batch["label"]) for batch in resumed]
            [32, 32, 4]
        """
        if {"seed", "epoch", "consumed", "shuffle", "version", "dataset"} - state.keys():
            raise ValueError("This is not the state of a bale.Loader")
        if state["version"] not in (1, STATE_VERSION):
            raise ValueError("This state was saved by a newer version of bale. Upgrade bale")
        view = self._given_view
        if state["version"] == 1:
            view = as_released(view, context_for(view))
        own = self._fingerprint if view is self._view and self._fingerprint else self._fingerprint_of(view)
        check_fingerprint(state, own)
        if (state["shuffle"] == "none") != (self._kind == "none"):
            saved, given = state["shuffle"] != "none", self._kind != "none"
            raise ValueError(f"This state was saved with shuffle={saved}, but the Loader has shuffle={given}")
        kind, lanes = state["shuffle"], state.get("lanes")
        window = state.get("window", kind == "blocks") if kind == "blocks" or self._budgeted else False
        are_counts_sound = all(isinstance(count, int) and count > 0 for count in (lanes or 1, state.get("window", 1)))
        is_sound = kind in ("none", "global", "blocks") and lanes != 0 and are_counts_sound
        end = self._budgeted.layout(window).batch_count if self._budgeted and is_sound else len(view)
        if not is_sound or not 0 <= state["consumed"] <= end or state.get("offset", 0) < 0:
            raise ValueError("This state is damaged: its shuffle, lanes or position are impossible")
        if has_other_records(self._given_view, view):
            warnings.warn(
                "This state is from bale 0.1, whose default shuffle had another order. This Loader keeps that order, "
                "but other slices or splits of the same shuffle do not, so they may share records with it. "
                "Pass blocks=True to that shuffle or mix",
                DataWarning,
                stacklevel=2,
            )
        self._view, self._count, self._fingerprint = view, len(view), own
        self._seed, epoch = int(state["seed"]), int(state["epoch"])
        self._loaded_ordering = epoch, Ordering(kind, lanes, window, state["version"])
        self._start = _Position(epoch, int(state["consumed"]), int(state.get("offset", 0)), state.get("columns"))
        self._position = self._start
        self._is_resuming, self._is_epoch_chosen = True, False

    def __iter__(self) -> Iterator[Any]:
        refuse_data_loader_worker()
        view, stages, start = self._view, self._stages, self._start
        rank, _ = self._world.rank_and_size()
        plan = self._plan(start)
        if start.consumed and not plan and not self._is_epoch_chosen:
            start = self._start = _Position(start.epoch + 1)
            plan = self._plan(start)
        ordering, key = self._ordering(start.epoch), key_of(self._seed, start.epoch)
        known = (
            None if stages.collate or stages.batch_transform else KnownColumns(view.info.fields or (), start.columns)
        )
        next_start = _Position(start.epoch + 1)

        def use_up_epoch() -> None:
            # The caller may have chosen another start since this loop began.
            if self._start is start:
                self._start, self._is_resuming, self._is_epoch_chosen = next_start, False, False

        def completed_batches() -> Generator[tuple[Any, _Position], None, None]:
            step = 0
            while step < len(plan):
                maker = BatchMaker(view, stages, plan, ordering, key, rank, range(step, len(plan)))
                try:
                    with closing(maker.batches()) as batches:
                        for batch in batches:
                            columns = batch.completed(known) if known else batch.columns
                            position = _Position(start.epoch, *plan.consumed_after(step), known and known.state())
                            step += 1
                            yield to_tensors(columns) if self._wants_tensors else columns, position
                except GeneratorRaceError as race:
                    assert stages.generators
                    stages.generators.probe_again(race, 2 * stages.threads + 1)

        with closing(completed_batches()) as completed:
            for step, (columns, position) in enumerate(
                on_device(completed, self._device) if self._device else completed
            ):
                if step == 1:
                    use_up_epoch()
                self._position = position
                yield columns
        use_up_epoch()
        self._position = self._start
        if not (start.consumed or start.offset):
            view.finish_scan()


class _Sampler(NamedTuple):
    set_epoch: Callable[[int], None]
