"""WebDataset, MDS and ArrayRecord, beside their own libraries."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import webdataset
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter
from streaming import LocalDataset, MDSWriter

import bale
from benchmarks import everyday, workloads
from benchmarks.harness import Results, chosen, drain, memory_backed_folder, race


def tar(folder: Path, results: Results) -> None:
    rng, path = np.random.default_rng(0), str(folder / "a.tar")
    with webdataset.TarWriter(path) as writer:
        for row, document in enumerate(everyday.documents(10_000)):
            blob = rng.bytes(int(rng.integers(5_000, 35_000)))
            writer.write({"__key__": f"{row:08}", "bin": blob, "cls": row % 1000, "json": document["meta"]})
    jobs = {
        "bale": lambda: drain(bale.open(path)),
        "webdataset": lambda: drain(webdataset.WebDataset(path, shardshuffle=False).decode()),
    }
    results.ratio("WebDataset, record by record", "blobs with labels", race(jobs), "webdataset")


def array_record(folder: Path, results: Results) -> None:
    writer = ArrayRecordWriter(path := str(folder / "a.array_record"), "group_size:1")
    for document in (documents := everyday.documents()):
        writer.write(document["text"].encode())
    writer.close()
    picks = np.random.default_rng(0).integers(0, len(documents), 20_000).tolist()
    theirs, ours = ArrayRecordReader(path, "readahead_buffer_size:0"), bale.open(path, raw=True)
    assert ours.take(picks) == theirs.read(picks)
    times = race({"bale": lambda: ours.take(picks), "array-record": lambda: theirs.read(picks)})
    results.ratio("ArrayRecord, at random", "documents", times, "array-record")


def mds(case: str, records: list[dict[str, Any]], columns: dict[str, str], folder: Path, results: Results) -> None:
    def clear() -> None:
        shutil.rmtree(folder / "out", ignore_errors=True)

    def write_theirs() -> None:
        with MDSWriter(out=str(folder / "out"), columns=columns, hashes=["xxh3_64"]) as writer:
            drain(map(writer.write, records))

    writers = {"bale": lambda: bale.write(folder / "out", records, format="mds", columns=columns)}
    results.ratio("MDS, writing", case, race(writers | {"Mosaic": write_theirs}, before=clear), "Mosaic")
    clear(), write_theirs()

    # LocalDataset is their quickest reader, having no downloads to coordinate.
    def read_theirs() -> None:
        dataset = LocalDataset(str(folder / "out"))
        drain(map(dataset.get_item, range(len(dataset))))

    times = race({"bale": lambda: drain(bale.open(folder / "out")), "Mosaic": read_theirs})
    results.ratio("MDS, record by record", case, times, "Mosaic")


def clicks(folder: Path, results: Results) -> None:
    """MDS has no absent fields, so they get their defaults."""
    workload = everyday.clicks(workloads.FEW_RECORDS)
    defaults = {name: "" if "site" in name else 0.0 for name in workload.schema}
    columns = {name: "str" if "site" in name else "float64" for name in defaults}
    records = [defaults | record for record in workload.records]
    mds("clicks", records, columns | {"clicked": "int", "seen": "ndarray:int64"}, folder, results)


def tokens(folder: Path, results: Results) -> None:
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(6, 1, 40_000).astype(int) + 1
    records = [{"id": row, "tokens": rng.integers(0, 10**5, size, np.int32)} for row, size in enumerate(lengths)]
    mds("token documents", records, {"id": "int", "tokens": "ndarray:int32"}, folder, results)


CASES = {measure.__name__: measure for measure in (tar, array_record, clicks, tokens)}

if __name__ == "__main__":
    results = Results()
    for name in chosen(CASES):
        with memory_backed_folder() as folder:
            CASES[name](folder, results)
