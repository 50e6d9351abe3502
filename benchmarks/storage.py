"""Remote storage beside one connection, and a cold disk beside parallel reads."""

import multiprocessing
import os
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import bale
from benchmarks import workloads
from benchmarks.harness import Results, drain, memory_backed_folder, race

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from servers import Server, files_in


@contextmanager
def slow_store(folder: Path) -> Iterator[str]:
    """In a process of its own, so that it takes none of the reader's turns at the interpreter."""
    with Server(files_in(folder), delay=0.03, rate=80e6) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        yield server.url
        process.terminate()


def in_order(source: str, **options: Any) -> None:
    drain(bale.open(source, storage_options=options).batches(1024))


def shuffled(source: str, **options: Any) -> None:
    drain(bale.Loader(bale.open(source, storage_options=options), 256, shuffle=True))


def remote(records: list[Any], folder: Path, results: Results) -> None:
    bale.write(folder / "bucket/one.tfrecord", records)
    bale.write(folder / "bucket/many.tfrecord", records, shard_size=len(records) // 100)
    bale.write(folder / "bucket/own.bale", records, shard_size=len(records) // 10)
    cases = {
        "one file": (in_order, "one.tfrecord"),
        "100 shards": (in_order, "many@100.tfrecord"),
        "shuffled epoch": (shuffled, "own@10.bale"),
    }
    with slow_store(folder) as url:

        def download() -> None:
            with urllib.request.urlopen(f"{url}/bucket/one.tfrecord") as reply:
                drain(iter(partial(reply.read, 1 << 20), b""))

        for case, (read, name) in cases.items():
            over_s3 = partial(read, f"s3://bucket/{name}", anon=True, endpoint_url=url)
            times = race({"bale": partial(read, f"{url}/bucket/{name}"), "S3": over_s3, "one connection": download})
            results.ratio("Remote, HTTP", case, times, "one connection")
            results.ratio("Remote, s3://", case, {"bale": times["S3"], "bale on HTTP": times["bale"]}, "bale on HTTP")


def cold(records: list[Any], folder: Path, shards: int, results: Results) -> None:
    bale.write(folder / "cold.bale", records, shard_size=len(records) // shards)
    descriptors = [os.open(path, os.O_RDONLY) for path in folder.iterdir()]
    each = len(records) // shards
    size = os.fstat(descriptors[0]).st_size // each
    shares = np.array_split(np.random.default_rng(0).permutation(len(records))[: 80 * 256], 32)

    def read_share(rows: Any) -> None:
        drain(os.pread(descriptors[row // each], size, row % each * size) for row in rows.tolist())

    def parallel_reads() -> None:
        with ThreadPoolExecutor(len(shares)) as pool:
            drain(pool.map(read_share, shares))

    def evict() -> None:
        for descriptor in descriptors:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    peer = "32 threads of pread"
    jobs = {"bale": lambda: drain(islice(bale.Loader(bale.open(folder), 256, shuffle=True), 80)), peer: parallel_reads}
    results.ratio(
        "Cold disk, shuffled", f"{shards} shards" if shards > 1 else "one file", race(jobs, before=evict), peer
    )
    drain(map(os.close, descriptors))


if __name__ == "__main__":
    results, records = Results(), list(workloads.records(workloads.columns("embeddings", 2)))
    with memory_backed_folder() as folder:
        remote(records, folder, results)
    for shards in (1, 20):
        with tempfile.TemporaryDirectory(dir="build") as disk:
            cold(records, Path(disk), shards, results)
