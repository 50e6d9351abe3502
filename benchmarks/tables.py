"""Text and Parquet, beside DuckDB, polars and pyarrow."""

import csv
import json
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import orjson
import polars
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

import bale
from benchmarks import everyday, workloads
from benchmarks.harness import Results, chosen, drain, memory_backed_folder, peak_megabytes, race


def text_to_parquet(task: str, name: str, source: Path, results: Results) -> None:
    dest, is_csv = source.with_name("out.parquet"), source.suffix == ".csv"
    scan = polars.scan_csv if is_csv else polars.scan_ndjson
    read = pyarrow.csv.read_csv if is_csv else pyarrow.json.read_json
    jobs = {
        "bale": lambda: bale.convert(source, dest),
        "DuckDB": lambda: duckdb.sql(f"copy (from '{source}') to '{dest}'"),
        "polars": lambda: scan(source).sink_parquet(dest, compression="snappy"),
        "pyarrow": lambda: pq.write_table(read(source), dest),
    }
    times = race(jobs, before=lambda: dest.unlink(missing_ok=True))
    results.ratio(task, name, times)

    header, _, rows = source.read_bytes().partition(b"\n") if is_csv else (b"", b"", source.read_bytes())
    for copies in (1, 10):
        with open(source, "wb") as file:
            file.writelines([header + b"\n" * is_csv, *[rows] * copies])
        code = f"import bale; bale.convert({str(source)!r}, {str(dest)!r}, overwrite=True)"
        results.amount(f"{task}, peak memory at {copies}x", name, peak_megabytes(code), "MB")


def json_lines(name: str, folder: Path, results: Results) -> None:
    source = folder / "data.jsonl"
    with open(source, "w", encoding="utf-8") as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in getattr(everyday, name)())

    def with_orjson() -> None:
        with open(source, "rb") as file:
            drain(map(orjson.loads, file))

    times = race({"bale": lambda: drain(bale.open(source)), "orjson": with_orjson})
    results.ratio("JSON Lines, record by record", name, times, "orjson")
    text_to_parquet("JSON Lines to Parquet", name, source, results)


def delimited(name: str, folder: Path, results: Results) -> None:
    source, workload = folder / "data.csv", everyday.clicks(100_000)
    with open(source, "w", newline="") as file:
        writer = csv.DictWriter(file, [field for field in workload.schema if field != "seen"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(workload.records)
    text_to_parquet("CSV to Parquet", name, source, results)


def _numpy_columns(batch: Any) -> list[Any]:
    return [
        column.flatten().to_numpy().reshape(len(column), -1)
        if pa.types.is_fixed_size_list(column.type)
        else column.to_numpy(zero_copy_only=False)
        for column in batch.columns
    ]


def parquet(name: str, folder: Path, results: Results) -> None:
    columns, size = workloads.columns(name), workloads.BATCH_SIZE[name]
    table, records, out = folder / "data.parquet", folder / "data.tfrecord", folder / "out"
    arrays = {
        field: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        if isinstance(values, np.ndarray) and values.ndim > 1
        else values
        for field, values in columns.items()
    }
    pq.write_table(pa.table(arrays), table, row_group_size=10_000)
    bale.write(records, workloads.records(columns))
    jobs = {
        "bale": lambda: drain(bale.open(table).batches(size)),
        "pyarrow": lambda: drain(map(_numpy_columns, pq.ParquetFile(table).iter_batches(size))),
    }
    results.ratio("Parquet, batches", name, race(jobs), "pyarrow")

    def against_rewriting(task: str, source: Path, format: str) -> None:
        jobs = {
            "bale": lambda: bale.convert(source, out, format=format),
            "pyarrow rewriting": lambda: pq.write_table(pq.read_table(table), out),
        }
        results.ratio(task, name, race(jobs, before=lambda: out.unlink(missing_ok=True)), "pyarrow rewriting")

    against_rewriting("Parquet to TFRecord", table, "tfrecord")
    against_rewriting("TFRecord to Parquet", records, "parquet")


CASES = {"documents": json_lines, "chats": json_lines, "clicks": delimited, "tabular": parquet, "embeddings": parquet}

if __name__ == "__main__":
    results = Results()
    for name in chosen(CASES):
        with memory_backed_folder() as folder:
            CASES[name](name, folder, results)
