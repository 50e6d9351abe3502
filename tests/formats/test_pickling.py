"""A dataset is pickled for every worker process, so its pickle must not grow with the number of records."""

import gzip
import json
import pickle
from pathlib import Path

import pytest

import bale

COUNT = 20_000
TEXTS = {
    "a.csv": lambda: "id\n" + "".join(f"{number}\n" for number in range(COUNT)),
    "a.json": lambda: json.dumps([{"id": number} for number in range(COUNT)]),
    "indented.json": lambda: "".join(json.dumps({"id": number}, indent=1) + "\n" for number in range(COUNT)),
    "a.txt": lambda: "".join(f"{number}\n" for number in range(COUNT)),
}


def write_dataset(name):
    records = ({"id": number} for number in range(COUNT))
    if name in TEXTS:
        Path(name).write_text(TEXTS[name]())
    elif name == "a.csv.gz":
        Path(name).write_bytes(gzip.compress(TEXTS["a.csv"]().encode()))
    elif name == "tfds":
        Path(name).mkdir()
        bale.write("a.array_record", records)
        Path("a.array_record").rename("tfds/a-train.array_record-00000-of-00001")
        info = {"name": "a", "fileFormat": "array_record", "splits": [{"name": "train", "shardLengths": [COUNT]}]}
        Path("tfds/dataset_info.json").write_text(json.dumps(info))
    else:
        bale.write(name, records)


@pytest.mark.parametrize("on_damage", ["raise", "skip"])
@pytest.mark.parametrize(
    "name", [*TEXTS, "a.csv.gz", "a.array_record", "tfds", "a.tfrecord.gz", "a.bale", "a.mds", "a.litdata"]
)
def test_a_used_dataset_pickles_without_its_index(name, on_damage):
    write_dataset(name)
    dataset = bale.open(name, on_damage=on_damage)
    last = dataset.take(range(0, COUNT, 100))[-1]
    pickled = pickle.dumps(dataset)
    assert len(pickled) < COUNT
    copy = pickle.loads(pickled)
    assert (len(copy), repr(copy[COUNT - 100])) == (COUNT, repr(last))
