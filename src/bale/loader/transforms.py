"""The caller's functions on each record of a batch, with random numbers that depend only on its position."""

import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.engine.processes import Pool, installed
from bale.errors import add_context
from bale.loader.global_generators import seed_global_generators
from bale.runtime.locks import Lock
from bale.views.pipeline import Pipeline

Transform = Callable[[Any, "np.random.Generator"], Any]


class _Seed:
    """Stands for `SeedSequence([key, position])`, which takes ten times as long to make as a generator does."""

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


class Transforms:
    """The functions of a pipeline, and then `transform`."""

    def __init__(self, pipeline: Pipeline, transform: Transform | None) -> None:
        self._pipeline, self._transform = pipeline, transform

    def results(
        self, records: list[Any], rows: Int64s, positions: Int64s, key: int, before_each: Callable[[Array], None]
    ) -> Iterator[Any]:
        """`rows` name the records in errors. `before_each` gets a record's seed."""
        results, transform, (generator, bits) = self._pipeline.results(records), self._transform, _generator_classes()
        for row, position, words in zip(
            rows.tolist(), positions.tolist(), _core.seed_words(key, positions), strict=True
        ):
            before_each(words)
            try:
                record = next(results)
                yield transform(record, generator(bits(_Seed(key, position, words)))) if transform else record
            except Exception as error:
                add_context(error, f"record {row}")
                raise


def _begin_worker(transforms: Transforms, uses_torch: bool) -> Transforms:
    if uses_torch:  # It must be there before the first record, to be seeded for it.
        import torch

        torch.set_num_threads(1)
    return transforms


def _in_worker(*arguments: Any) -> list[Any]:
    return list(installed().results(*arguments, before_each=seed_global_generators))


class Workers:
    """Processes that have the transforms. They start with the first batch, and stay for the next epochs."""

    def __init__(self, transforms: Transforms, count: int) -> None:
        self._transforms, self._count = transforms, count
        self._lock = Lock()
        self._started: tuple[int, Pool] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self._transforms, self._count)

    def results(self, records: list[Any], rows: Int64s, positions: Int64s, key: int) -> list[Any]:
        with self._lock:
            if self._started is None or self._started[0] != os.getpid() or self._started[1].is_broken:
                pool = Pool(self._count, partial(_begin_worker, self._transforms, "torch" in sys.modules))
                self._started = os.getpid(), pool
                weakref.finalize(self, pool.close)
            pool = self._started[1]
        return pool.result_of(pool.submit(partial(_in_worker, records, rows, positions, key)))  # type: ignore[no-any-return]
