"""The time to the first shuffled batch of many shards in an object store, beside Mosaic's `StreamingDataset`.

Each round is a new process with an empty cache, and its imports are not timed.
"""

import os
import sys
import tempfile

import bale
from benchmarks.harness import Results, in_new_process, memory_backed_folder
from benchmarks.manifests import write_dataset
from benchmarks.storage import slow_store

SHARDS, ROUNDS = 5000, 3
# bale runs in the project's environment, because Mosaic's has no s3fs.
OWN_PYTHON = ".venv/bin/python"
WITH_BALE = """
import time, bale, s3fs
bale.open, bale.Loader
start = time.perf_counter()
dataset = bale.open({source!r}, storage_options=dict(endpoint_url={url!r}))
next(iter(bale.Loader(dataset, 64, shuffle=True)))
print(time.perf_counter() - start)
"""
WITH_MOSAIC = """
import itertools, os, time, boto3, streaming
os.environ["S3_ENDPOINT_URL"] = {url!r}
start = time.perf_counter()
dataset = streaming.StreamingDataset(remote={source!r}, local={cache!r}, shuffle=True, batch_size=64)
list(itertools.islice(dataset, 64))
print(time.perf_counter() - start, flush=True)
streaming.base.util.clean_stale_shared_memory()
os._exit(0)  # Its threads would go on downloading.
"""


def seconds(python: str, code: str, source: str, url: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return float(in_new_process(code.format(source=f"s3://{source}", url=url, cache=cache), python))


if __name__ == "__main__":
    # The local server checks no signatures. Without keys, the clients would search the machine for some.
    os.environ |= {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    with memory_backed_folder() as folder:
        records = ({"id": n, "text": f"record {n}"} for n in range(100 * SHARDS))
        bale.write(folder / "mds", records, format="mds", shard_size=100)
        write_dataset(folder / "tfrecord", "tfrecord", SHARDS)
        jobs = {
            "Mosaic": (sys.executable, WITH_MOSAIC, "mds"),
            "MDS": (OWN_PYTHON, WITH_BALE, "mds"),
            "TFRecord with a manifest": (OWN_PYTHON, WITH_BALE, "tfrecord/a.manifest"),
        }
        times: dict[str, list[float]] = {name: [] for name in jobs}
        with slow_store(folder) as url:
            for _ in range(ROUNDS):
                for name, job in jobs.items():
                    times[name].append(seconds(*job, url))
    for case in list(jobs)[1:]:
        Results().ratio("Remote start-up", case, times, "Mosaic", ours=case)
