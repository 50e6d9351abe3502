"""Reading TFRecord into Ray Data, beside its own reader."""

import ray

import bale
from bale.integrations.ray import read
from benchmarks import workloads
from benchmarks.harness import Results, memory_backed_folder, race

if __name__ == "__main__":
    ray.init(_node_ip_address="127.0.0.1", include_dashboard=False, logging_level="error")
    with memory_backed_folder() as folder:
        bale.write(folder / "data.tfrecord", workloads.records(workloads.columns("embeddings", 0.2)), shard_size=2500)
        files = sorted(map(str, folder.iterdir()))
        jobs = {
            "bale": lambda: read(files).materialize(),
            "read_tfrecords": lambda: ray.data.read_tfrecords(files).materialize(),
        }
        Results().ratio("Ray Data, reading TFRecord", "embeddings / 5", race(jobs), "read_tfrecords")
