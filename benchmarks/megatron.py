"""Megatron's token files, beside megatron-core's own `IndexedDataset`."""

import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import bale
from benchmarks.harness import Results, drain, memory_backed_folder, race

sys.path.append(f"{sys.prefix}/overlays/megatron")
with warnings.catch_warnings(action="ignore"):  # It remarks on the GPU libraries that are missing.
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

BATCH_SIZE = 256
# The number of documents, and the mean of the logarithm of their lengths.
CASES = {"web pages": (60_000, 5.9), "sentences": (200_000, 3.0)}


def batches_with_bale(prefix: Path) -> None:
    with bale.open(prefix) as dataset:
        drain(bale.Loader(dataset, BATCH_SIZE, shuffle=True))


def batches_with_megatron(prefix: Path) -> None:
    """The same batches: all tokens in one array, and their offsets. Without `mmap`, it opens the file for each read."""
    dataset = IndexedDataset(str(prefix), mmap=True)
    order = np.random.default_rng(0).permutation(len(dataset))
    for start in range(0, len(order), BATCH_SIZE):
        rows = order[start : start + BATCH_SIZE]
        np.concatenate([dataset[row] for row in rows.tolist()])
        dataset.sequence_lengths[rows].cumsum()


def write_with_megatron(prefix: Path, tensors: list[Any]) -> None:
    builder = IndexedDatasetBuilder(f"{prefix}.bin", np.uint16)
    for tokens in tensors:
        builder.add_document(tokens, [len(tokens)])
    builder.finalize(f"{prefix}.idx")


def measure(folder: Path, results: Results) -> None:
    rng, prefix = np.random.default_rng(0), folder / "tokens"
    for case, (count, mean) in CASES.items():
        ends = (rng.lognormal(mean, 1.0, count).astype(int) + 2).cumsum()
        documents = np.split(rng.integers(0, 50_000, ends[-1], np.uint16), ends[:-1])
        records = [{"tokens": tokens} for tokens in documents]
        writers = {
            "bale": partial(bale.write, folder / "ours.idx", records, overwrite=True),
            "Megatron": partial(write_with_megatron, prefix, list(map(torch.from_numpy, documents))),
        }
        results.ratio("Megatron, writing", case, race(writers, seconds=2), "Megatron")
        readers = {"bale": partial(batches_with_bale, prefix), "Megatron": partial(batches_with_megatron, prefix)}
        results.ratio("Megatron, shuffled batches", case, race(readers), "Megatron")


if __name__ == "__main__":
    with memory_backed_folder() as folder:
        measure(folder, Results())
