"""Running the user's functions for the Loader, with random numbers that depend only on a record's position."""

import copy
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.engine.engine import EngineContext
from bale.engine.processes import Pool, setup_result
from bale.engine.run import Task
from bale.loader.global_generators import seed_global_generators
from bale.runtime.locks import Lock
from bale.views.map import Function, Map, apply_functions
from bale.views.order import key_of
from bale.views.view import Context, Input, View

Transform = Callable[[Any, "np.random.Generator"], Any]
# Called with the seed of each record just before its functions run.
SeedHook = Callable[[Array], None]


class _Seed:
    """A lazy `SeedSequence([key, position])`. The real one takes ten times as long to make as a generator does."""

    __slots__ = ("_key", "_position", "_real", "_words")

    def __init__(self, key: int, position: int, words: Array) -> None:
        self._key, self._position, self._words = key, position, words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return self._words if n_words == 4 and dtype is np.uint64 else self._real.generate_state(n_words, dtype)

    def __getattr__(self, name: str) -> Any:
        if name != "_real":
            return getattr(self._real, name)
        self._real: Any = np.random.SeedSequence([self._key, self._position])
        return self._real

    def __reduce__(self) -> Any:
        return self._real.__reduce__()


@functools.cache
def _generator_classes() -> tuple[Any, Any]:
    from numpy.random import PCG64, Generator, bit_generator  # Slow to import.

    bit_generator.ISpawnableSeedSequence.register(_Seed)
    return Generator, PCG64


def _generators(functions: Sequence[Function], key: int, positions: Int64s, hook: SeedHook) -> Iterator[Any]:
    generator, bits = _generator_classes()
    is_wanted = any(function.takes_rng for function in functions)
    for position, words in zip(positions.tolist(), _core.seed_words(key, positions), strict=True):
        hook(words)
        yield generator(bits(_Seed(key, position, words))) if is_wanted else None


def _start_worker(all_functions: list[Sequence[Function]], uses_torch: bool) -> list[Sequence[Function]]:
    if uses_torch:  # It must be imported before the first record, to be seeded for it.
        import torch

        torch.set_num_threads(1)
    return all_functions


def _apply_in_worker(index: int, records: list[Any], rows: Int64s, key: int, positions: Int64s) -> list[Any]:
    functions = setup_result()[index]
    generators = _generators(functions, key, positions, seed_global_generators)
    return list(apply_functions(functions, records, rows, generators))


class Workers:
    """Processes that have the functions of every `map` in a view. They start with the first batch, and then stay."""

    def __init__(self, view: View, count: int) -> None:
        self._functions: list[Sequence[Function]] = [own.functions for own in view.walk() if isinstance(own, Map)]
        self._count, self._lock = count, Lock()
        self._started: tuple[int, Pool] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_started": None}

    def apply(self, view: Map, records: list[Any], rows: Int64s, key: int, positions: Int64s) -> list[Any]:
        with self._lock:
            if self._started is None or self._started[0] != os.getpid() or self._started[1].is_broken:
                pool = Pool(self._count, partial(_start_worker, self._functions, "torch" in sys.modules))
                self._started = os.getpid(), pool
                weakref.finalize(self, pool.close)
            pool = self._started[1]
        index = next(index for index, functions in enumerate(self._functions) if functions is view.functions)
        task = partial(_apply_in_worker, index, records, rows, key, positions)
        return pool.result_of(pool.submit(task))  # type: ignore[no-any-return]


class TransformContext(EngineContext):
    """Carries each record's position in the epoch down the view tree, so that any `map` in it can be seeded."""

    def __init__(self, task: Task, key: int, positions: Int64s, hook: SeedHook, workers: Workers | None) -> None:
        super().__init__(task.view.info.options.memory, is_parallel=True)
        self.task, self._key, self._hook, self._workers = task, key, hook, workers
        # None beneath a view that makes several rows of one record. There a record's row stands for its position.
        self._positions: Int64s | None = positions

    def for_input(self, source: Input, *, is_beneath_map: bool = False, is_computed: bool = False) -> Context:
        if not source.view.info.is_mapped:
            return self
        other = copy.copy(self)
        if is_computed or self._positions is None:
            other._positions = None
        elif source.places is not None:
            other._positions = self._positions[source.places]
        if is_beneath_map:  # Two functions on one record must not draw the same numbers.
            other._key = key_of(self._key, 2)
        return other

    def apply(self, view: Map, records: Iterator[Any], rows: Int64s, places: Int64s) -> Iterable[Any]:
        positions = np.ascontiguousarray(rows if self._positions is None else self._positions[places])
        if self._workers:
            return self._workers.apply(view, list(records), rows, self._key, positions)
        return view.results(records, rows, _generators(view.functions, self._key, positions, self._hook))
