"""Write a sharded TFRecord dataset, read it back in batches, and inspect and convert it from the command line."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import bale

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "train.tfrecord"
    rng = np.random.default_rng(0)
    records = (
        {"label": i % 3, "text": f"passage {i}", "embedding": rng.random(256, dtype=np.float32)} for i in range(100_000)
    )
    print(f"Wrote {bale.write(path, records, shard_size='40MB'):,} records.")

    schema = {"label": int, "text": str, "embedding": bale.Field("float32", (256,))}
    start = time.perf_counter()
    count = sum(len(batch["label"]) for batch in bale.open(path, schema=schema).batches(1024))
    print(
        f"Read them into NumPy batches, checksums verified, at {count / (time.perf_counter() - start):,.0f} a second."
    )

    for command in (["info", "--count", "label"], ["show", "--limit", "1"], ["verify"], ["convert", "train.bale"]):
        print(f"\n$ bale {command[0]} {' '.join([path.name, *command[1:]])}", flush=True)
        subprocess.run([sys.executable, "-m", "bale", command[0], path.name, *command[1:]], cwd=folder, check=True)
