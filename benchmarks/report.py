"""Writes the table in docs/benchmarks.md and the chart docs/speed.svg from the last run."""

import html
import json
import math
import platform
import re
from pathlib import Path
from typing import Any

from bale.runtime.cores import core_count
from benchmarks.harness import RESULTS

DOCS = Path(__file__).parent.parent / "docs"
ORDER = ["tfrecord", "tfrecord_everyday", "tfrecord_package", "balefile", "balefile_everyday", "litdata"]
ORDER += ["litdata_arrow", "docarray", "messages", "dam", "tables", "inspection", "archives"]
ORDER += ["conversion", "storage", "training", "packing", "ray", "ray_serve", "ray_serve_shared", "scale"]
CHARTED = {
    ("TFRecord, batches", "tf.data"),
    ("TFRecord, everyday batches", "tf.data"),
    ("TFRecord, writing", "TFRecordWriter"),
    ("LitData, record by record", "litdata"),
    ("DocArray, reading", "docarray"),
    ("Message", "pickle 5"),
    ("Shuffled epoch, .bale", "litdata"),
    ("Shuffled epoch, .bale", "ImageFolder"),
}


def table_row(row: dict[str, Any]) -> str:
    is_ratio, bound = "ratio" in row, row["bound"]
    figure = f"{row['ratio']:.3g}x {row['peer']}" if is_ratio else f"{row['value']:.1f} {row['unit']}"
    is_missed = bound is not None and (row["ratio"] < bound if is_ratio else row["value"] > bound)
    target = "" if bound is None else f"{bound}{', **missed**' * is_missed}"
    return f"| {row['task']} | {row['case']} | {figure} | {row['detail']} | {target} |"


def chart(rows: list[dict[str, Any]]) -> str:
    """Bars on a logarithmic axis that grow from 1, so a loss points left."""

    def x(ratio: float) -> float:
        return 470 + 60 * math.log2(ratio)

    bottom = 34 + 20 * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 {bottom + 28}" font-size="12">',
        "<style>text { font-family: sans-serif }</style>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="10" y="20" font-weight="bold">Times faster than the original (logarithmic)</text>',
    ]
    for tick in (0.5, 1, 2, 5, 10, 20):
        parts.append(f'<path d="M{x(tick):.0f} 30V{bottom}" stroke="{"#444" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick):.0f}" y="{bottom + 16}" text-anchor="middle">{tick}</text>')
    for line, row in enumerate(rows):
        y, (left, right) = 34 + 20 * line, sorted((x(1), x(row["ratio"])))
        colour = "#2166ac" if row["ratio"] >= 1 else "#b2182b"
        label = html.escape(f"{row['task']}: {row['case']}, against {row['peer']}")
        parts.append(f'<text x="10" y="{y + 11}">{label}</text>')
        parts.append(f'<rect x="{left:.0f}" y="{y}" width="{right - left:.0f}" height="14" fill="{colour}"/>')
        parts.append(f'<text x="{right + 5:.0f}" y="{y + 11}">{row["ratio"]:.1f}</text>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    rows = [row for name in ORDER for row in json.loads((RESULTS / f"{name}.json").read_text())]
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    machine = (
        f"Machine: {core_count()} cores of {processor[0]}, {platform.system()}, Python {platform.python_version()}."
    )
    table = ["| Task | Case | Result | Times | Target |", "|---|---|---|---|---|", *map(table_row, rows)]
    method = (DOCS / "benchmarks.md").read_text().partition("## Results")[0]
    (DOCS / "benchmarks.md").write_text("\n".join([f"{method}## Results\n", f"{machine}\n", *table, ""]))
    (DOCS / "speed.svg").write_text(chart([row for row in rows if (row["task"], row.get("peer")) in CHARTED]))


if __name__ == "__main__":
    main()
