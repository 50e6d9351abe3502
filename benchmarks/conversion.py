"""Conversion beside copying the file, and reading over HTTP beside a plain download."""

import shutil
import sys
import urllib.request
from pathlib import Path

import bale
from benchmarks import workloads
from benchmarks.harness import Results, chosen, drain, memory_backed_folder, peak_megabytes, race

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from servers import web_server


def download(url: str, path: Path) -> None:
    with urllib.request.urlopen(url) as response, open(path, "wb") as file:
        shutil.copyfileobj(response, file, 1 << 20)


def measure(name: str, folder: Path, results: Results) -> None:
    source, dest = folder / "data.tfrecord", folder / "out.bale"
    bale.write(source, workloads.records(workloads.columns(name)))
    jobs = {"bale": lambda: bale.convert(source, dest), "copying": lambda: shutil.copyfile(source, dest)}
    results.ratio("TFRecord to .bale", name, race(jobs, before=lambda: dest.unlink(missing_ok=True)), "copying", 0.33)

    for times in (1, 10):
        code = f"import bale; bale.convert([{str(source)!r}] * {times}, {str(dest)!r}, overwrite=True, workers=1)"
        results.amount(f"Converting, peak memory at {times}x", name, peak_megabytes(code), "MB")
    dest.unlink()

    with web_server(folder, delay=0.03) as server:
        url, size = f"{server.url}/{source.name}", workloads.BATCH_SIZE[name]
        jobs = {"bale": lambda: drain(bale.open(url).batches(size)), "a download": lambda: download(url, dest)}
        results.ratio(
            "HTTP with 30 ms a request",
            name,
            race(jobs, before=lambda: dest.unlink(missing_ok=True)),
            "a download",
            0.8,
        )


if __name__ == "__main__":
    results = Results("conversion")
    for name in chosen(["embeddings", "images"]):
        with memory_backed_folder() as folder:
            measure(name, folder, results)
