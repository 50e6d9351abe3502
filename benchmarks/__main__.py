"""Runs the benchmarks, each in its peer's environment, and rewrites the results in the docs.

It fails if a ratio is under its floor in floors.json, or an amount is over its ceiling. A single run is noisy, so a
benchmark that misses a limit is run three times, and the median counts.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks import report
from benchmarks.harness import RESULTS_FILE, Row

ROOT = Path(__file__).parent.parent
FLOORS = ROOT / "benchmarks" / "floors.json"
RESULTS = ROOT / "build" / "bench"
RUNS, FLOOR_SHARE = 3, 0.8

# The environment of each benchmark, as scripts/peer names it. None is the project's own.
ENVIRONMENTS = {
    "images": "images",
    "packing": "training",
    "training": "litdata",
    "video": "lerobot",
    "lerobot": "lerobot",
    "speech": None,
    "tokenizing": "tables",
    "storage": None,
    "remote_start": "archives",
    "manifests": None,
    "startup": None,
    "tables": "tables",
    "preparing": "tables",
    "inspection": "tables",
    "tfrecord_everyday": "tensorflow",
    "tfrecord": "tensorflow",
    "tfrecord_package": "tensorflow",
    "conversion": None,
    "balefile_everyday": "lance",
    "balefile": "bagz",
    "litdata_sets": "litdata",
    "archives": "archives",
    "megatron": "training",
    "docarray_files": "docarray",
    "messages": "ray",
    "dam": "nvflare",
    "ray_data": "ray",
    "ray_serve": "ray",
    "ray_serve_read_only": "ray",
    "scale": None,
    "budget": None,
}


def run(benchmark: str, number: int) -> None:
    """Run a benchmark, unless the results of this run are there from an attempt that was interrupted later."""
    path = RESULTS / f"{benchmark}.{number}.jsonl"
    if path.exists():
        return
    unfinished, peer = path.with_suffix(".partial"), ENVIRONMENTS[benchmark]
    unfinished.unlink(missing_ok=True)
    python = ["scripts/peer", peer] if peer else ["scripts/offline", sys.executable]
    variables = os.environ | {RESULTS_FILE: str(unfinished)}
    subprocess.run([*python, "-m", f"benchmarks.{benchmark}"], cwd=ROOT, env=variables, check=True)
    unfinished.rename(path)


def median_rows(benchmark: str, floors: dict[str, float]) -> list[Row]:
    """Return each row from the run in which it had its median value, with its limit."""
    measured = defaultdict(list)
    for path in sorted(RESULTS.glob(f"{benchmark}.*.jsonl")):
        for row in map(json.loads, path.read_text().splitlines()):
            measured[row["name"]].append(row)
    rows = [sorted(runs, key=lambda row: row["value"])[(len(runs) - 1) // 2] for runs in measured.values()]
    for row in rows:
        floor, ceiling = floors.get(row["name"]), row.get("ceiling")
        row["limit"] = floor or ceiling
        row["is_missed"] = bool((floor and row["value"] < floor) or (ceiling and row["value"] > ceiling))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set-floors", action="store_true", help="set each floor from the median of three runs")
    sets_floors, floors = parser.parse_args().set_floors, json.loads(FLOORS.read_text())
    RESULTS.mkdir(parents=True, exist_ok=True)
    for benchmark in ENVIRONMENTS:
        run(benchmark, 0)
    for benchmark in ENVIRONMENTS:
        rows = median_rows(benchmark, floors)
        if any(row["is_missed"] or (sets_floors and row["name"] in floors) for row in rows):
            for number in range(1, RUNS):
                run(benchmark, number)

    def all_rows() -> list[Row]:
        return [row for benchmark in ENVIRONMENTS for row in median_rows(benchmark, floors)]

    values = {row["name"]: row["value"] for row in all_rows()}
    if unmeasured := floors.keys() - values.keys():
        sys.exit(f"No benchmark measures these rows of {FLOORS.name}: {'; '.join(sorted(unmeasured))}")
    if sets_floors:
        floors = {name: float(f"{FLOOR_SHARE * values[name]:.2g}") for name in floors}
        FLOORS.write_text(json.dumps(floors, indent=1, sort_keys=True) + "\n")
    report.write(rows := all_rows())
    if missed := [row["name"] for row in rows if row["is_missed"]]:
        sys.exit(f"These missed their limits: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
