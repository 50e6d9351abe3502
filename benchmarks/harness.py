"""Timing side by side, and the table of results."""

import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent.parent / "build" / "bench"

# Code that prints its process's peak. getrusage would report the parent's, which a child inherits.
PEAK_MEGABYTES = "print(next(int(line.split()[1]) * 1024e-6 for line in open('/proc/self/status') if 'VmHWM' in line))"

Job = Callable[[], object]


def drain(items: Iterable[Any]) -> None:
    deque(items, maxlen=0)


def race(
    jobs: Mapping[str, Job], *, rounds: int = 7, patience: float = 5, before: Job | None = None
) -> dict[str, float]:
    """The best time of each job. They take turns, so that a busy moment hurts all alike.

    A job sits out once it has run twice and for `patience` seconds, or once for ten.
    Jobs named `peer: setting` count as one peer, at its best setting.
    """
    # Once glibc has seen a large block freed, it reuses memory instead of faulting in fresh pages. All jobs get that.
    bytes(30 << 20)
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            if sum(times[name]) < (10 if len(times[name]) < 2 else patience):
                if before:
                    before()
                gc.collect()
                start = time.perf_counter()
                job()
                times[name].append(time.perf_counter() - start)
    best: dict[str, float] = {}
    for name, seconds in times.items():
        peer = name.partition(":")[0]
        best[peer] = min(*seconds, best.get(peer, float("inf")))
    return best


@contextmanager
def memory_backed_folder() -> Iterator[Path]:
    place = "/dev/shm" if os.path.isdir("/dev/shm") else None
    with tempfile.TemporaryFile(dir=place) as ballast, tempfile.TemporaryDirectory(dir=place) as folder:
        # The kernel hands out its scattered pages first, and a file on those takes up to 2.5 times as long to read.
        # This takes them, so that results do not depend on what ran before or on which file was written first.
        for _ in range(min(shutil.disk_usage(folder).free // 4, 2 << 30) >> 20):
            ballast.write(bytes(1 << 20))
        yield Path(folder)


def read_bytes_only(path: Path) -> None:
    """The limit for any reader on one thread."""
    buffer = bytearray(512 << 10)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def in_new_process(code: str) -> str:
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def peak_megabytes(code: str) -> float:
    return float(in_new_process(f"{code}\n{PEAK_MEGABYTES}"))


def chosen(names: Iterable[str]) -> list[str]:
    """The workloads named on the command line, or all."""
    return [name for name in names if name in sys.argv[1:] or len(sys.argv) == 1]


class Results:
    """Prints each figure as it comes, and keeps them all for the report."""

    def __init__(self, name: str) -> None:
        self._path = RESULTS / f"{name}.json"
        self._rows: list[dict[str, Any]] = []

    def ratio(self, task: str, case: str, times: Mapping[str, float], peer: str, floor: float | None = None) -> None:
        """How many times faster than `peer` bale is."""
        ratio = times[peer] / times["bale"]
        detail = f"{_duration(times['bale'])} against {_duration(times[peer])}"
        self._add({"task": task, "case": case, "peer": peer, "ratio": ratio}, f"{ratio:.2f}x {peer}", detail, floor)
        if floor is not None and ratio < floor:
            print(f"    BELOW THE FLOOR OF {floor}")

    def amount(self, task: str, case: str, value: float, unit: str, ceiling: float | None = None) -> None:
        self._add({"task": task, "case": case, "value": value, "unit": unit}, f"{value:.1f} {unit}", "", ceiling)
        if ceiling is not None and value > ceiling:
            print(f"    ABOVE THE CEILING OF {ceiling}")

    def _add(self, row: dict[str, Any], figure: str, detail: str, bound: float | None) -> None:
        print(
            f"{row['task']:<42}{row['case']:<24}{figure:<36}{'' if bound is None else f'[{bound}]':<7}{detail}",
            flush=True,
        )
        self._rows.append({**row, "bound": bound, "detail": detail})
        RESULTS.mkdir(parents=True, exist_ok=True)
        self._path.write_text(json.dumps(self._rows, indent=1))


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"
