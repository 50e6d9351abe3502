"""Times jobs side by side, and records the results."""

import gc
import json
import operator
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# The environment variable that names the file to which a benchmark appends its results.
RESULTS_FILE = "BALE_BENCH_RESULTS"

# Code that prints its process's peak. getrusage would report the parent's, which a child inherits.
PEAK_MEGABYTES = "print(next(int(line.split()[1]) * 1024e-6 for line in open('/proc/self/status') if 'VmHWM' in line))"

Job = Callable[[], object]
Times = dict[str, list[float]]
Row = dict[str, Any]

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 21


def drain(items: Iterable[Any]) -> None:
    deque(items, maxlen=0)


def race(jobs: Mapping[str, Job], *, seconds: float = 3, before: Job | None = None) -> Times:
    """Each job's time in each round. They take turns, so that a busy moment hurts all alike.

    Jobs named `peer: setting` count as one, at its best setting. A first round warms up, drops the settings that are
    far behind, and tells how many rounds fit into `seconds`.
    """

    def timed(job: Job) -> float:
        if before:
            before()
        gc.collect()
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    def best_of(peer: str, times: Times) -> list[float]:
        return min((own for name, own in times.items() if name.partition(":")[0] == peer), key=statistics.median)

    # Short jobs get a second chance, since their first run may be mostly setting up.
    trials = {name: [min(first, timed(job)) if (first := timed(job)) < 1 else first] for name, job in jobs.items()}
    times: Times = {name: [] for name in jobs if trials[name][0] <= 2 * best_of(name.partition(":")[0], trials)[0]}
    rounds = round(seconds / sum(trials[name][0] for name in times))
    for _ in range(min(max(rounds, _FEWEST_ROUNDS), _MOST_ROUNDS)):
        for name, own in times.items():
            own.append(timed(jobs[name]))
    return {peer: best_of(peer, times) for peer in (name.partition(":")[0] for name in times)}


@contextmanager
def memory_backed_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as folder:
        yield Path(folder)


def read_bytes_only(path: Path) -> None:
    """The limit for any reader on one thread."""
    buffer = bytearray(512 << 10)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def in_new_process(code: str, python: str = sys.executable) -> str:
    return subprocess.run([python, "-c", code], check=True, capture_output=True, text=True).stdout


def peak_megabytes(code: str) -> float:
    return float(in_new_process(f"{code}\n{PEAK_MEGABYTES}"))


def chosen(names: Iterable[str]) -> list[str]:
    """The workloads named on the command line, or all."""
    return [name for name in names if name in sys.argv[1:] or len(sys.argv) == 1]


class Results:
    """Prints each figure when it is measured, and saves it if `python -m benchmarks` started this process."""

    def ratio(self, task: str, case: str, times: Times, peer: str | None = None, *, ours: str = "bale") -> None:
        """Record how many times faster bale is than `peer`, or than the fastest peer if none is named."""
        name = f"{task}: {case}, against {peer or 'the fastest peer'}"
        peer = peer or min(times.keys() - {ours}, key=lambda peer: statistics.median(times[peer]))
        own, theirs = statistics.median(times[ours]), statistics.median(times[peer])
        low, _, high = statistics.quantiles(map(operator.truediv, times[peer], times[ours]), method="inclusive")
        ratio, spread = theirs / own, f"{rounded(low)} to {rounded(high)}"
        durations = f"{_duration(own)}, {_duration(theirs)}"
        row = {"name": name, "task": task, "case": case, "peer": peer, "value": ratio}
        self._add(row | {"spread": spread, "times": durations}, f"{rounded(ratio)}x {peer} ({spread}; {durations})")

    def amount(self, task: str, case: str, value: float, unit: str, ceiling: float | None = None) -> None:
        row = {"name": f"{task}: {case}", "task": task, "case": case, "value": value}
        self._add(row | {"unit": unit, "ceiling": ceiling}, f"{value:.1f} {unit}")

    def _add(self, row: Row, figure: str) -> None:
        print(f"{row['task']:<40} {row['case']:<22} {figure}", flush=True)
        if path := os.environ.get(RESULTS_FILE):
            with open(path, "a") as file:
                print(json.dumps(row), file=file)


def rounded(number: float) -> str:
    """To three digits, without an exponent."""
    return f"{float(f'{number:.3g}'):g}"


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{rounded(seconds * scale)} {unit}"
