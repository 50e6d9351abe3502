"""LitData beside litdata's newest release. Each job is run with and without its use of pyarrow, and its best counts."""

import shutil
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import litdata.constants
import numpy as np
from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming.writer import BinaryWriter
from torch.utils.data import default_collate

import bale
from benchmarks import workloads
from benchmarks.harness import Results, Times, chosen, drain, memory_backed_folder, race


def litdata_write(path: Path, records: list[Any]) -> None:
    path.mkdir()
    writer = BinaryWriter(str(path), chunk_bytes="64MB")
    for number, record in enumerate(records):
        writer[number] = record
    writer.done()
    writer.merge()


def collate(records: list[Any]) -> dict[str, Any]:
    """litdata gives blobs as views, which torch takes for sequences of numbers, and which a worker cannot send."""
    batch = {}
    for name, first in records[0].items():
        values = [record[name] for record in records]
        batch[name] = list(map(bytes, values)) if isinstance(first, bytes | memoryview) else default_collate(values)
    return batch


def race_every_job(records: list[Any], batch_size: int, folder: Path) -> dict[str, Times]:
    path, scratch = folder / "data", folder / "out.litdata"
    writers = {"bale": partial(bale.write, scratch, records), "litdata": partial(litdata_write, scratch, records)}
    times = {"writing": race(writers, before=lambda: shutil.rmtree(scratch, True))}

    litdata_write(path, records)
    open_ours, open_theirs = partial(bale.open, path), partial(StreamingDataset, str(path))
    times["record by record"] = race({"bale": lambda: drain(open_ours()), "litdata": lambda: drain(open_theirs())})
    if "image" in records[0]:  # litdata gives a view of its mapped file, and has not yet read any of it.
        times["records with their blobs read"] = race(
            {
                "bale": lambda: drain(bytes(record["image"]) for record in open_ours()),
                "litdata": lambda: drain(bytes(record["image"]) for record in open_theirs()),
            }
        )

    jobs: dict[str, Callable[[], None]] = {"bale": lambda: drain(open_ours().batches(batch_size))}
    for workers in (0, 2):
        loader = StreamingDataLoader(open_theirs(), batch_size=batch_size, num_workers=workers, collate_fn=collate)
        jobs[f"litdata: {workers}"] = partial(drain, loader)
    times["batches"] = race(jobs)

    order = np.random.default_rng(0).integers(0, len(records), 300).tolist()
    ours, theirs = open_ours(), open_theirs()
    jobs = {"bale": lambda: drain(ours[i] for i in order), "litdata": lambda: drain(theirs[i] for i in order)}
    times["random access"] = race(jobs)
    return times


def measure(name: str, results: Results) -> None:
    records, runs = workloads.records(workloads.columns(name))[: workloads.FEW_RECORDS], []
    # litdata uses pyarrow only for records without arrays.
    for has_arrow in (False, True) if name in ("tabular", "images") else (False,):
        litdata.constants._PYARROW_AVAILABLE.available = has_arrow
        with memory_backed_folder() as folder:
            runs.append(race_every_job(records, workloads.BATCH_SIZE[name], folder))
    for job in runs[0]:
        times = min((run[job] for run in runs), key=lambda times: statistics.median(times["litdata"]))
        results.ratio(f"LitData, {job}", name, times, "litdata")


if __name__ == "__main__":
    results = Results()
    for name in chosen(workloads.NAMES):
        measure(name, results)
