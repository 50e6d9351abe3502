"""TFRecord beside the `tfrecord` package, which verifies no checksums and cannot be imported beside TensorFlow."""

from pathlib import Path

from tfrecord.reader import tfrecord_loader

import bale
from benchmarks import workloads
from benchmarks.harness import Results, chosen, drain, memory_backed_folder, race


def measure(name: str, path: Path, results: Results) -> None:
    bale.write(path, workloads.records(workloads.columns(name))[: workloads.FEW_RECORDS])
    times = race({"bale": lambda: drain(bale.open(path)), "tfrecord": lambda: drain(tfrecord_loader(str(path), None))})
    results.ratio("TFRecord, record by record", name, times, "tfrecord")


if __name__ == "__main__":
    results = Results()
    for name in chosen(workloads.NAMES):
        with memory_backed_folder() as folder:
            measure(name, folder / "data.tfrecord", results)
