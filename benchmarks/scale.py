"""Time and memory at ten times the `embeddings` workload, in each format."""

from pathlib import Path

from benchmarks.harness import PEAK_MEGABYTES, Results, chosen, in_new_process, memory_backed_folder

FILES = ("data.tfrecord", "data.bale", "data.litdata", "data.protobuf", "data.parquet")

WRITE_AND_READ = """
import time, bale
from benchmarks import workloads
from benchmarks.harness import drain
rows = workloads.records(workloads.columns("embeddings", 0.01))
rows = [{{**row, "id": str(row["id"]), "text": row["text"].decode()}} for row in rows]
start = time.perf_counter()
bale.write({path!r}, (row for _ in range(100 * {times}) for row in rows), overwrite=True)
drain(iter(bale.open({path!r})))
drain(bale.open({path!r}).batches(1024))
print(time.perf_counter() - start)
"""


def measure(path: Path, times: int) -> tuple[float, float]:
    """The median of three times, and the most memory."""
    code = WRITE_AND_READ.format(path=str(path), times=times) + PEAK_MEGABYTES
    seconds, megabytes = zip(*(map(float, in_new_process(code).split()) for _ in range(3)), strict=True)
    return sorted(seconds)[1], max(megabytes)


if __name__ == "__main__":
    results = Results()
    for name in chosen(FILES):
        with memory_backed_folder() as folder:
            small, large = measure(folder / name, 1), measure(folder / name, 10)
        case = name.removeprefix("data")
        results.amount("Writing and reading 10x the data", case, large[0] / small[0], "times as long")
        results.amount("Writing and reading, peak memory at 1x", case, small[1], "MB")
        results.amount("Writing and reading, peak memory at 10x", case, large[1], "MB")
