"""Programs whose results a release fixed. tests/golden/release has what they gave there.

To pin a later release, add programs and files under new names, and run this file with that release installed.
"""

import hashlib
import json
import os
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

import bale

FOLDER = Path(__file__).absolute().parent / "golden" / "release"


def _dataset(name, count, padding=0, **options):
    records = ({"id": i, "padding": bytes(padding)} for i in range(count))
    bale.write(name, records, overwrite=True, **options)
    return bale.open(name, schema={"id": int}, fields=["id"])


def _order(batches):
    batches = [batch["id"].tolist() for batch in batches]
    return {"first": batches[:2], "all": hashlib.sha256(repr(batches).encode()).hexdigest()}


def _epochs(dataset, **options):
    loader = bale.Loader(dataset, 7, seed=3, **options)
    return [_order(loader), _order(loader)]


def _state(dataset):
    loader = bale.Loader(dataset, 7, shuffle=True, seed=11, rank=1, world_size=2)
    loader.set_epoch(4)
    list(islice(loader, 5))
    # Later releases have more keys, and a state without them still loads.
    return {key: value for key, value in loader.state_dict().items() if key not in ("sample", "columns")} | {
        "version": 1
    }


def _resumed(dataset, **changes):
    loader = bale.Loader(dataset, 9, shuffle=True, rank=2, world_size=3)
    loader.load_state_dict({**_state(dataset), **changes})
    return _order(loader)


def _random_numbers(**options):
    def draw(record, rng):
        return record["id"], rng.random(), int(rng.integers(2**62)), rng.normal(), rng.spawn(1)[0].random()

    loader = bale.Loader(_dataset("a.bale", 12), 5, transform=draw, **options)
    return [[column.tolist() for column in batch] for _ in range(2) for batch in loader]


PROGRAMS = {
    "in order": lambda: _epochs(_dataset("a.bale", 200), rank=1, world_size=3),
    "global shuffle": lambda: _epochs(_dataset("a.bale", 5000), shuffle=True),
    "global shuffle of a slice": lambda: _epochs(_dataset("a.bale", 500)[400:20:-3], shuffle=True),
    "last step dropped": lambda: _epochs(_dataset("a.bale", 99), shuffle=True, rank=3, world_size=4, drop_last=True),
    "blocks that are shards": lambda: _epochs(_dataset("a.tfrecord.gz", 600, shard_size=17), shuffle=True, blocks=True),
    "blocks of a slice": lambda: _epochs(_dataset("a.parquet", 600, shard_size=29)[50::2], shuffle=True, blocks=True),
    "blocks by size": lambda: _resumed(_dataset("a.tfrecord", 2000, 20_000), shuffle="blocks"),
    "state of .bale": lambda: _state(_dataset("a.bale", 5000, shard_size=100)),
    "state of a slice of TFRecord": lambda: _state(_dataset("a.tfrecord", 500)[10:]),
    "resumed": lambda: _resumed(_dataset("a.bale", 5000)),
    "random numbers": _random_numbers,
    "random numbers of a rank": lambda: _random_numbers(shuffle=True, seed=2**40, rank=1, world_size=2),
}

_PICTURE = bale.Image(b"\xff\xd8\xff picture")
METADATA = {"origin": ("a", 1)}
PARQUET = [
    {
        "int": i,
        "float": i / 4,
        "bool": i == 1,
        "text": f"é{i}",
        "bytes": b"\0" * i,
        "narrow": np.int16(i),
        "time": np.datetime64(i, "ms"),
        "array": np.ones((i, 2), np.float32),
        "words": ["a"] * i,
        "nested": {"a": [i], "b": None if i else "x"},
        "image": _PICTURE,
        "sound": bale.Audio(b"sound"),
        "none": None if i else 1,
        "irregular": [1, "a", (2, 3)][i],
        **({"absent": i} if i else {}),
        **[{}, {"none or absent": None}, {"none or absent": 1}][i],
    }
    for i in range(3)
]
JSON_LINES = [
    {"bytes": b"\0\xff", "image": _PICTURE, "video": bale.Video(b"v"), "audio": bale.Audio(b"a")},
    {"floats": [float("nan"), float("inf"), -float("inf"), 0.1, 1.0], "big": 2**80, "text": "é\n\ud800", "none": None},
    [1, {"nested": [True]}],
]

SHARDED = [{"id": i, "text": f"record {i}"} for i in range(25)]


def _record():
    results = FOLDER / "results.json"
    known = json.loads(results.read_text()) if results.exists() else {}
    known |= {name: program() for name, program in PROGRAMS.items() if name not in known}
    lines = (f"{json.dumps(name)}: {json.dumps(result)}" for name, result in known.items())
    results.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name, records, options in [
        ("notes-1.parquet", PARQUET, {"metadata": METADATA}),
        ("notes-1-no-fields.parquet", [{}, {}], {}),
        ("tags-1.jsonl", JSON_LINES, {}),
    ]:
        if not (FOLDER / name).exists():
            bale.write(FOLDER / name, records, **options)
    for suffix in ("tfrecord", "jsonl"):
        manifest = FOLDER / "manifest-1" / f"{suffix}.manifest"
        if not manifest.exists():
            bale.write(manifest.with_name(f"a.{suffix}"), SHARDED, shard_size=10)
            bale.manifest(manifest.with_name(f"a.{suffix}"), manifest, schema="infer")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        _record()
