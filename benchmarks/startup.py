"""The time that a new process takes to import bale and to read its first record, beside importing NumPy."""

import bale
from benchmarks.harness import Results, in_new_process, memory_backed_folder

CODE = """
from time import perf_counter
start = perf_counter()
import numpy
between = perf_counter()
import bale
imported = perf_counter()
next(iter(bale.open({path!r})))
print(between - start, imported - between, perf_counter() - between)
"""

if __name__ == "__main__":
    with memory_backed_folder() as folder:
        bale.write(path := folder / "data.tfrecord", [{"id": 1}])
        rounds = [map(float, in_new_process(CODE.format(path=str(path))).split()) for _ in range(9)]
    numpy, *own = map(list, zip(*rounds, strict=True))
    for case, times in zip(("import", "import and first record"), own, strict=True):
        Results().ratio("Start-up", case, {"bale": times, "importing NumPy": numpy}, "importing NumPy")
