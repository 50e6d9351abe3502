"""A shuffled epoch in torch batches, beside litdata and torch's DataLoader at their best numbers of workers."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from litdata import StreamingDataLoader, StreamingDataset

import bale
from benchmarks import workloads
from benchmarks.harness import Results, drain, memory_backed_folder, race

WORKERS = (0, 1, 2)


def measure_embeddings(folder: Path, results: Results) -> None:
    records = [{**row, "text": row["text"].decode()} for row in workloads.records(workloads.columns("embeddings"))]
    jobs = {}
    for name, file in {"bale": "data.bale", "same files": "data.litdata"}.items():
        bale.write(folder / file, records)
        jobs[name] = partial(drain, bale.Loader(bale.open(folder / file), 256, shuffle=True, arrays="torch"))
    for workers in WORKERS:
        dataset = StreamingDataset(str(folder / "data.litdata"), shuffle=True)
        jobs[f"litdata: {workers}"] = partial(drain, StreamingDataLoader(dataset, batch_size=256, num_workers=workers))
    times = race(jobs)
    results.ratio("Shuffled epoch, .bale", "embeddings", times, "litdata")
    results.ratio("Shuffled epoch, LitData", "embeddings", times, "litdata", ours="same files")


def double(record: dict[str, Any], rng: np.random.Generator | None = None) -> tuple[np.ndarray, Any]:
    return record["x"] * 2, record["y"]


def epochs_in_torch(dataset: bale.Dataset, size: int) -> dict[str, Any]:
    loader = partial(torch.utils.data.DataLoader, dataset, size, shuffle=True)
    return {f"DataLoader: {n}": partial(drain, loader(num_workers=n, persistent_workers=n > 0)) for n in WORKERS}


def measure_transforms(folder: Path, results: Results) -> None:
    bale.write(folder / "small.bale", ({"x": np.full(64, i, np.float32), "y": i} for i in range(60_000)))
    dataset = bale.open(folder / "small.bale")
    for option in ("transform", "batch_transform"):
        loader = bale.Loader(dataset, 256, shuffle=True, arrays="torch", **{option: double})
        times = race({"bale": partial(drain, loader), **epochs_in_torch(dataset.map(double), 256)})
        results.ratio("Shuffled epoch, .bale", f"a {option}", times, "DataLoader")


if __name__ == "__main__":
    results = Results()
    for measure in (measure_embeddings, measure_transforms):
        with memory_backed_folder() as folder:
            measure(folder, results)
