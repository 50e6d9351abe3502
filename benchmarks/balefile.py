"""The .bale file beside Bagz (which has no checksums) and ArrayRecord, both holding pickled records."""

import os
import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bagz
import numpy as np
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

import bale
from benchmarks import workloads
from benchmarks.harness import Results, chosen, drain, in_new_process, memory_backed_folder, race


def write_peers(folder: Path, records: list[Any]) -> None:
    array_record = ArrayRecordWriter(str(folder / "data.array_record"), "group_size:1,uncompressed")
    with bagz.Writer(str(folder / "data.bag"), bagz.Writer.Options(compression=bagz.CompressionNone())) as writer:
        for record in records:
            writer.write(payload := pickle.dumps(record, 5))
            array_record.write(payload)
    array_record.close()


def measure(name: str, folder: Path, results: Results) -> None:
    records, size = workloads.records(workloads.columns(name)), workloads.BATCH_SIZE[name]
    for file in ("data.bale", "data.bale.zst", "data.tfrecord"):
        bale.write(folder / file, records)
    write_peers(folder, records)
    for file in ("data.bale", "data.bale.zst", "data.tfrecord"):
        results.amount(f"Size of {file.removeprefix('data')}", name, (folder / file).stat().st_size / 1e6, "MB")

    order = np.random.default_rng(0).integers(0, len(records), min(len(records), 20_000)).tolist()
    dataset = bale.open(folder / "data.bale")
    options = bagz.Reader.Options(compression=bagz.CompressionNone(), limits_storage=bagz.LimitsStorage.IN_MEMORY)
    bag = bagz.Reader(str(folder / "data.bag"), options)
    array_record = ArrayRecordReader(str(folder / "data.array_record"), "readahead_buffer_size:0")
    groups = [order[start : start + 256] for start in range(0, len(order), 256)]

    def unpickled(read: Callable[[list[int]], Any]) -> None:
        drain(list(map(pickle.loads, read(group))) for group in groups)

    jobs = {
        "bale": lambda: drain(dataset[i] for i in order),
        "Bagz": lambda: drain(pickle.loads(bag[i]) for i in order),
    }
    results.ratio(".bale, one at random", name, race(jobs), "Bagz")
    jobs = {
        "bale": lambda: drain(map(dataset.take, groups)),
        "Bagz: batched": lambda: unpickled(bag.read_indices),
        "Bagz: one by one": lambda: unpickled(lambda group: map(bag.__getitem__, group)),
        "ArrayRecord": lambda: unpickled(array_record.read),
    }
    times = race(jobs)
    results.ratio(".bale, 256 at random", name, times, "Bagz")
    results.ratio(".bale, 256 at random", name, times, "ArrayRecord")

    schema = {key: bytes for key, value in records[0].items() if isinstance(value, bytes)}
    del records
    jobs = {
        "bale": lambda: drain(bale.open(folder / "data.bale").batches(size)),
        "bale's TFRecord": lambda: drain(bale.open(folder / "data.tfrecord", schema=schema).batches(size)),
    }
    results.ratio(".bale, batches", name, race(jobs), "bale's TFRecord")


def measure_scale(folder: Path, results: Results) -> None:
    path = folder / "many.bale"
    bale.write(path, range(10_000_000))
    seconds = np.median(race({"bale": lambda: (len(dataset := bale.open(path)), dataset[5_000_000])})["bale"])
    results.amount(".bale, open and read one", "10M records", seconds * 1e3, "ms", 50)
    code = f"""
import bale
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * {os.sysconf("SC_PAGE_SIZE")}
before, dataset = resident(), bale.open({str(path)!r})
for i in range(0, len(dataset), 1000): dataset[i]
print((resident() - before) / len(dataset))"""
    results.amount(".bale, whole index in memory", "10M records", float(in_new_process(code)), "bytes a record", 16)

    times = []
    for i in range(1000):
        start = time.perf_counter()
        bale.write(folder / "log.bale", [{"step": i}], append=True)
        times.append(time.perf_counter() - start)
    for case, part in (("first 100", times[:100]), ("last 100", times[-100:])):
        results.amount(".bale, median of 1000 appends", case, float(np.median(part)) * 1e6, "us")


def main() -> None:
    results = Results()
    for name in chosen([*workloads.NAMES, "scale"]):
        with memory_backed_folder() as folder:
            measure_scale(folder, results) if name == "scale" else measure(name, folder, results)


if __name__ == "__main__":
    main()
