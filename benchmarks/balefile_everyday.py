"""Batches of everyday records from a .bale file: beside Lance and Parquet, and a few fields beside all of them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import bale
from benchmarks import everyday
from benchmarks.harness import Results, chosen, drain, memory_backed_folder, race

CASES = {"clicks": everyday.clicks, "words": everyday.words}


def for_training(batch: Any) -> list[Any]:
    """NumPy arrays and Python strings, as in bale's batches. A list stays flat, with its offsets."""
    return [
        (column.flatten().to_numpy(zero_copy_only=False), column.offsets.to_numpy())
        if pa.types.is_list(column.type)
        else column.to_numpy(zero_copy_only=False)
        for column in batch.columns
    ]


def measure(name: str, folder: Path, results: Results) -> None:
    workload = CASES[name]()
    table = pa.table({field: [record.get(field) for record in workload.records] for field in workload.schema})
    bale.write(folder / "data.bale", workload.records)
    pq.write_table(table, folder / "data.parquet", row_group_size=10_000)
    theirs, size = lance.write_dataset(table, folder / "data.lance"), workload.batch_size
    times = race(
        {
            "bale": lambda: drain(bale.open(folder / "data.bale", schema=workload.schema).batches(size)),
            "Lance": lambda: drain(map(for_training, theirs.to_batches(batch_size=size))),
            "Parquet": lambda: drain(map(for_training, pq.ParquetFile(folder / "data.parquet").iter_batches(size))),
        }
    )
    for peer in ("Lance", "Parquet"):
        results.ratio(".bale, everyday batches", name, times, peer)


def float_table() -> pa.Table:
    rng = np.random.default_rng(0)
    return pa.table({f"field_{i}": rng.random(100_000, np.float32) for i in range(200)})


def mixed_records() -> list[dict[str, Any]]:
    """The fields of five clicks in each record: numbers, text and arrays, of which an eighth are absent."""
    clicks = everyday.clicks().records
    return [
        {f"{name}_{i}": value for i, click in enumerate(clicks[row : row + 5]) for name, value in click.items()}
        for row in range(0, len(clicks), 2)
    ]


# What makes the records, and ten of their 200 or so fields.
SELECTIONS: dict[str, tuple[Callable[[], Any], list[str]]] = {
    "floats": (float_table, [f"field_{i}" for i in range(0, 200, 20)]),
    "mixed, with gaps": (mixed_records, [f"{name}_{i}" for i in range(5) for name in ("count_3", "site_9")]),
}


def measure_selection(name: str, path: Path, results: Results) -> None:
    make, fields = SELECTIONS[name]
    bale.write(path, make())
    jobs = {
        "bale": lambda: drain(bale.open(path, fields=fields).batches(8192)),
        "all fields": lambda: drain(bale.open(path).batches(8192)),
    }
    results.ratio(".bale, 10 of 200 fields", name, race(jobs), "all fields")


if __name__ == "__main__":
    results = Results()
    for name in chosen(CASES):
        with memory_backed_folder() as folder:
            measure(name, folder, results)
    for name in chosen(SELECTIONS):
        with memory_backed_folder() as folder:
            measure_selection(name, folder / "data.bale", results)
