"""The time and the memory to open a manifest and get a first shuffled batch, for 50 shards and for 50,000."""

import statistics
import sys
from pathlib import Path

import bale
from benchmarks.harness import PEAK_MEGABYTES, Results, chosen, in_new_process, memory_backed_folder

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from servers import web_server

# The first round imports what is needed, so that the times are those of the data alone.
START = """
import time, bale
for source in {warm_up!r}, {source!r}:
    start = time.perf_counter()
    next(iter(bale.Loader(bale.open(source), 64, shuffle=True)))
print(time.perf_counter() - start)
"""


def write_dataset(folder: Path, suffix: str, shards: int) -> None:
    """Copies of one shard of 100 records, which are quicker to write than different ones."""
    bale.write(model := folder / f"model.{suffix}", ({"id": n, "text": f"record {n}"} for n in range(100)))
    data = model.read_bytes()
    model.unlink()
    for number in range(shards):
        (folder / f"a-{number:05}-of-{shards:05}.{suffix}").write_bytes(data)
    bale.manifest(folder / f"a.{suffix}", folder / "a.manifest")


def measure(base: str, shards: int) -> tuple[float, float]:
    """The median of five times, and the most memory."""
    code = START.format(warm_up=f"{base}/2/a.manifest", source=f"{base}/{shards}/a.manifest") + PEAK_MEGABYTES
    seconds, megabytes = zip(*(map(float, in_new_process(code).split()) for _ in range(5)), strict=True)
    return statistics.median(seconds), max(megabytes)


if __name__ == "__main__":
    results = Results()
    for suffix in chosen(("tfrecord", "jsonl.gz")):
        with memory_backed_folder() as folder, web_server(folder) as server:
            for count in (2, 50, 50_000):
                write_dataset(folder / str(count), suffix, count)
            for where, base in (("local", str(folder)), ("HTTP", server.url)):
                few, many, case = measure(base, 50), measure(base, 50_000), f".{suffix}, {where}"
                results.amount("Manifest, first batch of 50,000 shards", case, many[0] * 1e3, "ms")
                results.amount("Manifest, 50,000 shards against 50", case, many[0] / few[0], "times as long", 20)
                results.amount("Manifest, peak memory with 50,000 shards", case, many[1], "MB", 200)
