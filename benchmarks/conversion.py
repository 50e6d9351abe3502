"""Conversion beside copying the file."""

import shutil
from pathlib import Path

import bale
from benchmarks import workloads
from benchmarks.harness import Results, chosen, memory_backed_folder, peak_megabytes, race


def measure(name: str, folder: Path, results: Results) -> None:
    source, dest = folder / "data.tfrecord", folder / "out.bale"
    bale.write(source, workloads.records(workloads.columns(name)))
    jobs = {"bale": lambda: bale.convert(source, dest), "copying": lambda: shutil.copyfile(source, dest)}
    results.ratio("TFRecord to .bale", name, race(jobs, before=lambda: dest.unlink(missing_ok=True)), "copying")

    for times in (1, 10):
        code = f"import bale; bale.convert([{str(source)!r}] * {times}, {str(dest)!r}, overwrite=True, workers=1)"
        results.amount(f"Converting, peak memory at {times}x", name, peak_megabytes(code), "MB")
    dest.unlink()


if __name__ == "__main__":
    results = Results()
    for name in chosen(["embeddings", "images"]):
        with memory_backed_folder() as folder:
            measure(name, folder, results)
