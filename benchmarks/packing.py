"""Mixing and packing token documents, beside Grain, and the time that planning takes."""

import time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import grain
import numpy as np

import bale
from benchmarks.harness import Results, drain, memory_backed_folder, race

WEIGHTS, LENGTH, ROWS = [0.6, 0.3, 0.1], 2048, 3000


def lengths_of(count: int, seed: int) -> np.ndarray:
    """As on the web: about 600 tokens, with a long tail."""
    return np.random.default_rng(seed).lognormal(5.9, 1.0, count).astype(int) + 2


def with_bale(paths: list[Path], method: Any) -> None:
    packed = [bale.open(path).shuffle(1).pack("tokens", LENGTH, method=method) for path in paths]
    drain(bale.Loader(bale.mix(packed, WEIGHTS, length=ROWS), 8))


def with_grain(corpora: list[list[Any]], method: str) -> None:
    """Its packer refuses long documents, so they are cut short."""
    sources = [grain.MapDataset.source(corpus).shuffle(1).repeat() for corpus in corpora]
    mixed = grain.MapDataset.mix(sources, WEIGHTS).map(lambda record: {"tokens": record["tokens"][:LENGTH]})
    documents, lengths = mixed.to_iter_dataset(grain.ReadOptions(0, 0)), {"tokens": LENGTH}
    if method == "concat":
        rows = grain.experimental.ConcatThenSplitIterDataset(documents, length_struct=lengths)
    else:
        rows = grain.experimental.FirstFitPackIterDataset(documents, length_struct=lengths, num_packing_bins=64)
    drain(islice(rows.batch(8), ROWS // 8))


def measure(folder: Path, results: Results) -> None:
    rng, paths = np.random.default_rng(0), [folder / f"{number}.bale" for number in range(3)]
    corpora = [[{"tokens": rng.integers(0, 50_000, n, np.uint16)} for n in lengths_of(8000, seed)] for seed in range(3)]
    drain(map(bale.write, paths, corpora))
    for method in ("concat", "fit"):
        jobs = {"bale": partial(with_bale, paths, method), "Grain": partial(with_grain, corpora, method)}
        results.ratio("Mixing and packing", method, race(jobs), "Grain")

    packed = bale.open(paths[0]).pack("tokens", LENGTH, method="fit")
    waste = 100 * (1 - lengths_of(8000, 0).sum() / (len(packed) * LENGTH))
    results.amount("Packing, padding", "fit", waste, "%", 2)

    # Ten million documents would take 12 GB, so the planner gets their lengths alone.
    lengths, began = lengths_of(10**7, 0), time.perf_counter()
    bale.dataset.dataset.view_of(packed)._plan(lengths)
    results.amount("Packing, planning", "10M documents", time.perf_counter() - began, "s", 5)


if __name__ == "__main__":
    with memory_backed_folder() as folder:
        measure(folder, Results())
