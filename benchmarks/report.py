"""Writes the tables in docs/benchmarks.md and the chart docs/speed.svg."""

import html
import math
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bale.runtime.cores import core_count
from benchmarks.harness import Row, rounded

DOCS = Path(__file__).parent.parent / "docs"
# Each table's title, and what the names of its tasks begin with. Whole jobs come first, and then single formats.
TABLES = {
    "Images": ("Image batches",),
    "Training": ("Mixing and packing", "Shuffled epoch"),
    "Video and LeRobot": ("Video clips", "LeRobot windows"),
    "Audio": ("Audio",),
    "Tokenizing": ("Tokenizing",),
    "Remote and cold storage": ("Remote", "Cold disk"),
    "Start-up": ("Start-up",),
    "Tables and text": ("JSON Lines", "CSV", "Parquet", "TFRecord to Parquet"),
    "Sorting and deduplicating": ("Preparing",),
    "Statistics and differences": ("stats", "diff"),
    "Reading TFRecord": ("TFRecord, everyday", "TFRecord, batches", "TFRecord, record"),
    "Writing and converting TFRecord": ("TFRecord, writing", "TFRecord to .bale"),
    "Reading .bale": (".bale, everyday", ".bale, batches", ".bale, one", ".bale, 256", ".bale, 10 of"),
    "LitData": ("LitData",),
    "WebDataset, MDS and ArrayRecord": ("WebDataset", "MDS", "ArrayRecord"),
    "Megatron": ("Megatron",),
    "DocArray": ("DocArray",),
    "Messages": ("Message", "DAM"),
    "Ray": ("Ray",),
}
CHARTED = {
    ("Image batches", "DALI"): ("500 x 375",),
    ("Image batches", "torchvision"): ("500 x 375",),
    ("Mixing and packing", "Grain"): ("fit",),
    ("Video clips", "torchcodec"): ("340 x 256, stride 4", "1280 x 720, stride 4"),
    ("LeRobot windows", "LeRobotDataset"): ("640 x 480, 2 frames",),
    ("Audio, 7 s to 16 kHz", None): ("WAV", "FLAC"),
    ("Tokenizing", "datasets"): (".jsonl",),
    ("Remote start-up", "Mosaic"): (),
    ("Remote, HTTP", "one connection"): ("shuffled epoch",),
    ("JSON Lines to Parquet", None): ("documents",),
    ("CSV to Parquet", None): (),
    ("stats of Parquet", "DuckDB"): (),
    ("Shuffled epoch, .bale", "litdata"): (),
    ("TFRecord, everyday batches", "tf.data"): ("clicks", "words"),
    ("WebDataset, record by record", "webdataset"): (),
    ("MDS, record by record", "Mosaic"): ("clicks",),
    ("Megatron, shuffled batches", "Megatron"): ("web pages",),
    (".bale, everyday batches", "Lance"): ("clicks",),
    (".bale, one at random", "Bagz"): ("images",),
}


def limit_of(row: Row) -> str:
    return "" if row["limit"] is None else f"{row['limit']:g}{', **missed**' * row['is_missed']}"


def table(title: str, heading: list[str], rows: list[list[Any]]) -> list[str]:
    lines = ("| " + " | ".join(map(str, cells)) + " |" for cells in [heading, ["---"] * len(heading), *rows])
    return [f"### {title}", "", *lines, ""]


def tables(rows: list[Row]) -> Iterator[str]:
    ratios, amounts = [row for row in rows if "peer" in row], [row for row in rows if "peer" not in row]
    for title, starts in TABLES.items():
        own = [row for start in starts for row in ratios if row["task"].startswith(start)]
        ratios = [row for row in ratios if row not in own]
        cells = [
            [
                *map(row.get, ("task", "case", "peer")),
                f"**{rounded(row['value'])}**",
                *map(row.get, ("spread", "times")),
                limit_of(row),
            ]
            for row in own
        ]
        yield from table(title, ["Task", "Case", "Peer", "Times faster", "Spread", "bale, peer", "Floor"], cells)
    assert not ratios, f"no table takes {ratios[0]}"
    sizes = [row for row in amounts if row["task"].startswith("Size of")]
    by_case = {row["case"]: [f"{own['value']:.0f}" for own in sizes if own["case"] == row["case"]] for row in sizes}
    heading = ["Case", *dict.fromkeys(row["task"].removeprefix("Size of ") for row in sizes)]
    yield from table("Sizes in MB", heading, [[case, *own] for case, own in by_case.items()])
    for title, is_memory in (("Memory", True), ("Other measures", False)):
        own = [row for row in amounts if row not in sizes and ("memory" in row["task"]) == is_memory]
        cells = [[row["task"], row["case"], f"{row['value']:.1f} {row['unit']}", limit_of(row)] for row in own]
        yield from table(title, ["Task", "Case", "Result", "Ceiling"], cells)


def charted(rows: list[Row]) -> list[Row]:
    """No cases means all, and no peer whichever was the fastest."""
    return [
        row
        for (task, peer), cases in CHARTED.items()
        for row in rows
        if row["task"] == task and peer in (None, row.get("peer")) and row["case"] in (cases or [row["case"]])
    ]


def chart(rows: list[Row]) -> str:
    """Bars on a logarithmic axis that grow from 1, so a loss points left."""

    def x(ratio: float) -> float:
        return 470 + 60 * math.log2(ratio)

    bottom = 34 + 20 * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 {bottom + 28}" font-size="12">',
        "<style>text { font-family: sans-serif }</style>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="10" y="20" font-weight="bold">Times faster than the peer (logarithmic)</text>',
    ]
    for tick in (0.5, 1, 2, 5, 10, 20):
        parts.append(f'<path d="M{x(tick):.0f} 30V{bottom}" stroke="{"#444" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick):.0f}" y="{bottom + 16}" text-anchor="middle">{tick}</text>')
    for line, row in enumerate(rows):
        y, (left, right) = 34 + 20 * line, sorted((x(1), x(row["value"])))
        colour = "#2166ac" if row["value"] >= 1 else "#b2182b"
        label = html.escape(f"{row['task']}: {row['case']}, against {row['peer']}")
        parts.append(f'<text x="10" y="{y + 11}">{label}</text>')
        parts.append(f'<rect x="{left:.0f}" y="{y}" width="{right - left:.0f}" height="14" fill="{colour}"/>')
        parts.append(f'<text x="{right + 5:.0f}" y="{y + 11}">{row["value"]:.2g}</text>')
    return "\n".join([*parts, "</svg>\n"])


def write(rows: list[Row]) -> None:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    machine = (
        f"Machine: {core_count()} cores of {processor[0]}, {platform.system()}, Python {platform.python_version()}."
    )
    method = (DOCS / "benchmarks.md").read_text().partition("## Results")[0]
    (DOCS / "benchmarks.md").write_text("\n".join([f"{method}## Results\n", f"{machine}\n", *tables(rows)]))
    (DOCS / "speed.svg").write_text(chart(charted(rows)))
