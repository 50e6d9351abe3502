"""Changes good files, messages and pickles at random. Reading them may raise nothing but a BaleError.

Usage: readers.py SECONDS, or readers.py --seeds FOLDER to write libFuzzer's first inputs.
"""

import contextlib
import decimal
import faulthandler
import gzip
import io
import itertools
import json
import pickle
import random
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq

import bale
from bale.message.unpickle.standard import read_pickle

GOLDEN = Path(__file__).absolute().parent.parent / "tests" / "golden"
RECORD = {"id": 7, "x": 0.5, "text": "é", "m": {"tokens": np.arange(20), "one": np.float32(1), "list": [b"a", b"b"]}}
TABLE_ROW = {f"{name}_{i}": value for i in range(3) for name, value in [("n", 300), ("x", 0.5), ("text", "abc")]}
DOCUMENTS = [
    {"id": "a", "text": "é", "embedding": np.ones((2, 3), np.float32), "tags": {"n": 1, "l": [None, True, {"k": "v"}]}},
    {"id": "b", "blob": b"\0\1", "uri": "u", "mime_type": "m"},
]
TABLES = ("parquet", "arrow", "jsonl", "json", "csv", "text")
ARCHIVES = {"tar": "webdataset", "riegeli": "arrayrecord"}
CSV = 'id,x,ok,text\n1,0.5,true,"a, ""b""\nc"\n2,,false,é\n3,1e-3,true,\n'


def written(records: object, format: str, **options: object) -> bytes:
    file = io.BytesIO()
    bale.write(file, records, format=format, **options)
    return file.getvalue()


def as_saved(text: str) -> list[bytes]:
    return [text.encode(), text.replace("\n", "\r\n").encode("utf-16"), gzip.compress(text.encode(), mtime=0)]


def foreign_table() -> pa.Table:
    columns = {
        "number": pa.array([1, None], pa.int16()),
        "time": pa.array([0, 10**9], pa.timestamp("ms", "UTC")),
        "money": pa.array([decimal.Decimal("1.50"), None]),
        "label": pa.array(["a", "a"]).dictionary_encode(),
        "nested": [{"values": [0.5], "file": {"bytes": b"x", "path": "p"}}, None],
        "pairs": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int32())),
    }
    return pa.table(columns)


def foreign_parquet() -> Iterator[bytes]:
    for options in ({"compression": "none", "store_schema": False}, {"data_page_version": "2.0", "row_group_size": 1}):
        pq.write_table(foreign_table(), file := io.BytesIO(), **options)
        yield file.getvalue()


def jpeg_seeds() -> list[bytes]:
    """Small files of each layout. The eight bytes after each choose a crop and a size."""
    rng, files = np.random.default_rng(0), []
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    variants = [{}, {"restart_marker_blocks": 2}, {"optimize": True, "quality": 100}, {"quality": 5, "exif": exif}]
    for (mode, subsampling), options in itertools.product([("L", 0), ("RGB", 0), ("RGB", 1), ("RGB", 2)], variants):
        coarse = PIL.Image.fromarray(rng.integers(0, 256, (5, 7, 3), np.uint8))
        image = coarse.resize(tuple(rng.integers(1, 70, 2).tolist())).convert(mode)
        image.save(file := io.BytesIO(), "JPEG", subsampling=subsampling, **options)
        files.append(file.getvalue() + bytes([0, 9, 9, 250, 250]) + rng.bytes(3))
    return files


def seeds() -> dict[str, list[bytes]]:
    files = [path.read_bytes() for path in sorted(GOLDEN.glob("*/*.*")) if path.is_file()]
    return {
        "example": [
            *(payload for path in sorted(GOLDEN.glob("tfrecord/*.tfrecord")) for payload in bale.open(path, raw=True)),
            *bale.open(io.BytesIO(written([TABLE_ROW], "tfrecord")), raw=True),
        ],
        "message": [
            bale.dumps(RECORD),
            bale.dumps({**TABLE_ROW, "none": None, "pair": (1, {}), "image": bale.Image(b"x")}),
            *bale.open(io.BytesIO(written([RECORD], "bale")), raw=True),
            bale.dumps(list(bale.open(GOLDEN / "bale/version-1-none.bale")[7:])),
        ],
        "jpeg": jpeg_seeds(),
        "pickle": [pickle.dumps(RECORD, protocol) for protocol in range(6)],
        "file": [data for data in files if len(data) < 20_000],
        "parquet": [written([RECORD, TABLE_ROW], "parquet", compression="none"), *foreign_parquet()],
        "footer": [data[-8 - int.from_bytes(data[-8:-4], "little") : -8] for data in foreign_parquet()],
        "arrow": [
            written(records, "arrow", row_group_size=1, **options)
            for records in ([RECORD, TABLE_ROW, {"m": None}], foreign_table())
            for options in ({}, {"stream": True}, {"compression": "lz4"})
        ],
        "json": as_saved(json.dumps([TABLE_ROW, {"a": [1, -2.5e3, None, {"b": "é\n"}], "c": True}], indent=1)),
        "text": as_saved(CSV),
        "jsonl": [*as_saved(written([RECORD, {"x": float("nan"), "n": 2**70}], "jsonl").decode())],
        "csv": [*as_saved(CSV), *as_saved(CSV.replace(",", "\t")), *as_saved("sep=;\n" + CSV.replace(",", ";"))],
        "frames": [written([RECORD], "bale")[16:], written([RECORD], "tfrecord")],
        "tar": [
            gzip.decompress((GOLDEN / "webdataset/kinds.tar.gz").read_bytes()),
            written([RECORD] * 2, "webdataset"),
        ],
        "riegeli": [gzip.decompress(path.read_bytes()) for path in sorted(GOLDEN.glob("arrayrecord/*"))],
        "docarray": [
            *bale.open(io.BytesIO(written(DOCUMENTS, "docarray", protocol="protobuf")), raw=True),
            written(DOCUMENTS, "docarray", protocol="protobuf")[9:],
            written(DOCUMENTS, "docarray", protocol="protobuf-array"),
        ],
        "litdata": [b"\2\0\0\0\1\0\0\0\1\0\0\0ab\1c"],
        "tensor": [value for [value] in bale.open(GOLDEN / "tfrecord/tensors.tfrecord")[0].values()],
    }


def changed(data: bytes, chance: random.Random) -> bytes:
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        new = chance.choice(
            [chance.randbytes(1), chance.randbytes(1), b"\xff" * 4, b"\0", b"", data[other : other + 9]]
        )
        data = data[:at] + new + data[at + chance.choice([len(new), len(new), 0, 1]) :]
    return data


def read_dataset(make: Callable[[], object], **options: object) -> None:
    for on_damage in ("raise", "skip"):
        for read in (
            lambda dataset: [*iter(dataset)],
            lambda dataset: [*dataset.batches(3)],
            lambda dataset: dataset.take(range(len(dataset))[-2:]),
        ):
            with contextlib.suppress(bale.BaleError):
                read(bale.open(make(), on_damage=on_damage, max_record_size=1 << 24, **options))


def read_folder(chance: random.Random) -> bytes:
    source = chance.choice(
        [*sorted(GOLDEN.glob("litdata/*")), *sorted(GOLDEN.glob("mds/*")), GOLDEN / "tfds/robot/1.0.0"]
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(source, Path(scratch, "copy"))
        file = chance.choice(sorted(folder.iterdir()))
        file.write_bytes(data := changed(file.read_bytes(), chance))
        read_dataset(lambda: folder, **{"split": "all"} if "tfds" in source.parts else {})
        if "mds" in source.parts:  # Without the index, no hash keeps a change from the decoders.
            read_dataset(lambda: file)
    return data


def attempt(number: int, inputs: dict[str, list[bytes]]) -> None:
    """The same number always makes the same attempt."""
    chance = random.Random(number)
    kind = chance.choice(["example", "message", "message", "pickle", "file", "file", "folder", *TABLES, *ARCHIVES])
    if kind == "folder":
        read_folder(chance)
        return
    good = chance.choice(inputs[kind])
    data = changed(good, chance)
    if kind == "pickle":
        with contextlib.suppress(bale.BaleError):
            read_pickle(data)
        return
    if kind in ARCHIVES:
        read_dataset(lambda: io.BytesIO(data), format=ARCHIVES[kind], raw=kind == "riegeli")
        return
    if kind in TABLES:
        read_dataset(lambda: io.BytesIO(data), format=kind, schema=chance.choice([None, "stored", "infer"]))
        with contextlib.suppress(bale.BaleError):
            bale.verify(io.BytesIO(data))
        return
    if kind != "file":  # Framed anew, so that the checksums are right.
        data = written([good, data, data], "tfrecord" if kind == "example" else "bale", raw=True)
    read_dataset(lambda: io.BytesIO(data), schema=chance.choice([None, "infer"]) if kind != "file" else None)


def failures(numbers: Iterator[int]) -> Iterator[str]:
    inputs, seen = seeds(), set()
    for number in numbers:
        try:
            with warnings.catch_warnings(action="ignore"):
                attempt(number, inputs)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (place.filename, place.lineno) not in seen:
                seen.add((place.filename, place.lineno))
                yield f"attempt {number}: {place.filename}:{place.lineno}: {error!r:.200}"


def main() -> None:
    if sys.argv[1] == "--seeds":
        for name, inputs in seeds().items():
            Path(sys.argv[2], name).mkdir(parents=True, exist_ok=True)
            for number, data in enumerate(inputs):
                Path(sys.argv[2], name, str(number)).write_bytes(data)
        return
    deadline, first = time.monotonic() + float(sys.argv[1]), random.randrange(10**9)
    faulthandler.enable()
    print(f"Attempts begin at {first}", flush=True)  # A crash leaves no chance to name its attempt.
    found = [
        print(failure, flush=True)
        for failure in failures(itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first)))
    ]
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
