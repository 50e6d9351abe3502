"""`unique` and `sort` of ten million records beside datasets. Both read the same uncompressed Arrow data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import bale
from benchmarks.harness import Results, chosen, memory_backed_folder, race

COUNT = 10_000_000
RNG = np.random.default_rng(0)


def names(distinct: int) -> Any:
    numbers = pa.array(RNG.integers(0, 2**60, distinct)).cast(pa.string())
    return pc.binary_join_element_wise("user", numbers, "-").take(RNG.integers(0, distinct, COUNT))


CASES: dict[str, Callable[[], Any]] = {
    "integers": lambda: RNG.integers(0, COUNT // 2, COUNT),
    "floats": lambda: RNG.random(COUNT),
    "texts": lambda: names(COUNT // 5),
    "labels": lambda: RNG.integers(0, 1000, COUNT),
}


def measure(case: str, folder: Path, results: Results) -> None:
    path = str(folder / "data.arrow")
    table = pa.table({"row": np.arange(COUNT), "key": CASES[case]()})
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 65_536)
    del table
    jobs = {
        "bale": lambda: bale.open(path).unique("key"),
        "datasets": lambda: datasets.Dataset.from_file(path).unique("key"),
    }
    results.ratio("Preparing, unique", case, race(jobs, seconds=1), "datasets")
    jobs = {
        "bale": lambda: bale.open(path).sort("key"),
        "datasets": lambda: datasets.Dataset.from_file(path).sort("key"),
    }
    results.ratio("Preparing, sort", case, race(jobs, seconds=1), "datasets")


if __name__ == "__main__":
    datasets.disable_caching()
    results = Results()
    for case in chosen(CASES):
        with memory_backed_folder() as folder:
            measure(case, folder, results)
