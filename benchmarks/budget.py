"""Batches under a `Budget`: how long planning delays the first one, the memory that it takes, and the padding."""

import statistics
import time
import tracemalloc
from typing import Any
from unittest.mock import patch

import numpy as np

import bale
from benchmarks.harness import Results

COUNT = 100_000_000


def first_batch(lengths: np.ndarray, total: float, **options: Any) -> float:
    """The seconds from making a Loader to its length, its first batch and its state."""
    # So many records would take 100 GB, so the Loader gets row numbers, and the result of its scan for lengths.
    with patch("bale.loader.budget_plan.record_lengths", return_value=lengths):
        began = time.perf_counter()
        loader = bale.Loader(range(len(lengths)), bale.Budget(total, "n"), shuffle=True, **options)
        len(loader), next(iter(loader)), loader.state_dict()
        return time.perf_counter() - began


def padding(lengths: np.ndarray, total: float) -> float:
    loader = bale.Loader([{"n": n} for n in lengths.tolist()], bale.Budget(total, "n"), shuffle=True)
    return 100 * (sum(len(batch["n"]) * batch["n"].max() for batch in loader) / lengths.sum() - 1)


def measure(results: Results) -> None:
    rng = np.random.default_rng(0)
    tokens = rng.lognormal(5.9, 1.0, 10**6).clip(1, 8192).astype(np.uint16)
    seconds = rng.gamma(4, 2.5, 10**6).clip(0.5, 40)
    for name, sample, total in (("text", tokens, 16_384), ("speech", seconds, 600)):
        lengths = np.tile(sample, COUNT // len(sample))
        delay = statistics.median(first_batch(lengths, total) for _ in range(3))
        results.amount("Budget, first batch of 100M records", name, delay, "s", 1)
        tracemalloc.start()
        first_batch(lengths, total)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        results.amount("Budget, memory besides 100M lengths", name, peak, "MB", 200)
        for count in (500, 50_000):
            results.amount("Budget, padding", f"{name}, {count:,} records", padding(sample[:count], total), "%", 10)


if __name__ == "__main__":
    measure(Results())
