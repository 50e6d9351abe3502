"""LitData beside litdata's newest release, in one process. A second process repeats it with pyarrow installed."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from litdata import StreamingDataset
from litdata.streaming.writer import BinaryWriter

import bale
from benchmarks import workloads
from benchmarks.harness import Results, chosen, drain, memory_backed_folder, race

HAS_ARROW = importlib.util.find_spec("pyarrow") is not None
PEER = "litdata with pyarrow" if HAS_ARROW else "litdata"
FLOORS = {} if HAS_ARROW else {"tabular": 3, "tokens": 2, "embeddings": 3}


def litdata_write(path: Path, records: list[Any]) -> None:
    path.mkdir()
    writer = BinaryWriter(str(path), chunk_bytes="64MB")
    for number, record in enumerate(records):
        writer[number] = record
    writer.done()
    writer.merge()


def measure(name: str, folder: Path, results: Results) -> None:
    records, floor = workloads.records(workloads.columns(name)), FLOORS.get(name)
    path, scratch, size = folder / "data", folder / "out.litdata", workloads.BATCH_SIZE[name]
    jobs = {"bale": lambda: bale.write(scratch, records), PEER: lambda: litdata_write(scratch, records)}
    results.ratio("LitData, writing", name, race(jobs, before=lambda: shutil.rmtree(scratch, True)), PEER, floor)

    litdata_write(path, records)
    order = np.random.default_rng(0).integers(0, len(records), 1000).tolist()
    del records[:]
    jobs = {"bale": lambda: drain(bale.open(path)), PEER: lambda: drain(StreamingDataset(str(path)))}
    times = race({**jobs, "batches": lambda: drain(bale.open(path).batches(size))})
    results.ratio("LitData, record by record", name, times, PEER, floor)
    results.ratio("LitData, batches", name, times, PEER, ours="batches")

    ours, theirs = bale.open(path), StreamingDataset(str(path))
    times = race({"bale": lambda: drain(ours[i] for i in order), PEER: lambda: drain(theirs[i] for i in order)})
    results.ratio("LitData, random access", name, times, PEER, floor and 50)


def main() -> None:
    results = Results("litdata_arrow" if HAS_ARROW else "litdata")
    # litdata uses pyarrow only for records without arrays.
    for name in chosen(["tabular", "images"] if HAS_ARROW else workloads.NAMES):
        with memory_backed_folder() as folder:
            measure(name, folder, results)
    if not HAS_ARROW:
        environment = {**os.environ, "PYTHONPATH": str(Path(sys.prefix, "overlays", "arrow"))}
        subprocess.run([sys.executable, "-m", "benchmarks.litdata_sets", *sys.argv[1:]], env=environment, check=True)


if __name__ == "__main__":
    main()
