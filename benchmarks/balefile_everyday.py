"""Batches of everyday records from a .bale file, beside the same from Lance and Parquet."""

from pathlib import Path
from typing import Any

import lance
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
        results.ratio(".bale, everyday batches", name, times, peer, 1)


if __name__ == "__main__":
    results = Results("balefile_everyday")
    for name in chosen(CASES):
        with memory_backed_folder() as folder:
            measure(name, folder, results)
