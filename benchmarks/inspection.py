"""`stats` beside DuckDB's SUMMARIZE, and `diff` beside only reading both sides."""

from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import bale
from benchmarks import everyday, workloads
from benchmarks.harness import Results, chosen, drain, memory_backed_folder, race

CASES = {
    "clicks": (lambda: everyday.clicks(200_000).records, "tfrecord"),
    "chats": (everyday.chats, "jsonl"),
    "embeddings": (lambda: workloads.records(workloads.columns("embeddings")), "bale"),
}


def summarize(records: list[dict[str, Any]], path: Path, results: Results) -> None:
    names = dict.fromkeys(name for record in records[:100] for name in record)
    pq.write_table(pa.table({name: [record.get(name) for record in records] for name in names}), path, 20_000)
    times = race({"bale": lambda: bale.stats(path), "DuckDB": lambda: duckdb.sql(f"summarize '{path}'").fetchall()})
    results.ratio("stats of Parquet", "clicks", times, "DuckDB")


def read_both(paths: tuple[Path, Path], schema: Any) -> None:
    for path in paths:
        drain(bale.open(path, schema=schema).batches(1024))


def measure(name: str, folder: Path, results: Results) -> None:
    make, suffix = CASES[name]
    records, paths = make(), (folder / "a.parquet", folder / f"b.{suffix}")
    if name == "clicks":
        summarize(records, folder / "clicks.parquet", results)
    for path in paths:
        bale.write(path, records)
    del records
    assert bale.diff(*paths).same
    jobs = {
        "bale": lambda: bale.diff(*paths),
        "reading both": partial(read_both, paths, None),
        "reading both: with defaults": partial(
            read_both, paths, everyday.clicks(1).schema if name == "clicks" else None
        ),
    }
    results.ratio("diff", f"{name}, Parquet and .{suffix}", race(jobs), "reading both")


if __name__ == "__main__":
    results = Results()
    for name in chosen(CASES):
        with memory_backed_folder() as folder:
            measure(name, folder, results)
