"""Hugging Face's datasets writes what bale reads, and reads what it writes."""

import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from support import assert_same

import bale

os.environ["HF_HUB_OFFLINE"] = "1"
import datasets


def picture(shade):
    PIL.Image.new("L", (3, 2), shade).save(file := io.BytesIO(), "png")
    return file.getvalue()


FEATURES = datasets.Features(
    {
        "image": datasets.Image(),
        "views": datasets.List(datasets.Image()),
        "label": datasets.ClassLabel(names=["cat", "dog"]),
        "tags": datasets.List(datasets.ClassLabel(names=["O", "B"])),
        "grid": datasets.Array2D((2, 2), "int8"),
        "text": datasets.Value("string"),
    }
)


def theirs(count):
    rows = [
        {
            "image": {"bytes": picture(row), "path": f"{row}.png"},
            "views": [{"bytes": picture(9), "path": "view.png"}],
            "label": row % 2,
            "tags": [0, 1][:row],
            "grid": [[row, 1], [2, 3]],
            "text": f"row {row}",
        }
        for row in range(count)
    ]
    return datasets.Dataset.from_list(rows, FEATURES)


def loaded(*arguments, **options):
    return datasets.load_dataset(*arguments, cache_dir="cache", **options)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_saved_dataset_opens_in_order_without_its_caches():
    theirs(5).save_to_disk("saved", num_shards=3)
    datasets.load_from_disk("saved").map(lambda row: {"text": "changed"})
    dataset = bale.open("saved")
    assert [record["text"] for record in dataset] == [f"row {row}" for row in range(5)]
    assert (dataset[3]["image"], dataset[3]["image_path"], dataset[3]["grid"][0][0]) == (
        bale.Image(picture(3)),
        "3.png",
        3,
    )
    assert dataset.metadata == {"classes": {"label": ["cat", "dog"], "tags": ["O", "B"]}}


def test_a_dataset_dict_needs_its_split():
    datasets.DatasetDict(train=theirs(3), test=theirs(1)).save_to_disk("saved")
    assert [len(bale.open("saved", split=split)) for split in ("train", "test", "all")] == [3, 1, 4]
    with pytest.raises(ValueError, match="train, test"):
        bale.open("saved")


@pytest.mark.parametrize("between", ["b.bale", "b.parquet", "b.arrows"])
def test_features_and_rows_come_back(between):
    theirs(4).to_parquet("a.parquet")
    bale.convert("a.parquet", between)
    bale.convert(between, "c.parquet")
    found = loaded("parquet", data_files="c.parquet", split="train")
    assert found.features == FEATURES
    assert found.data.table.to_pylist() == theirs(4).data.table.to_pylist()


DECODED_FEATURES = datasets.Features(
    {
        "meta": datasets.Json(),
        "turns": datasets.List({"role": datasets.Value("string"), "content": datasets.Json()}),
        "grid": datasets.Array2D((2, 2), "int8"),
        "clip": datasets.Array3D((None, 1, 2), "float32"),
        "inner": {"masks": datasets.List(datasets.Array4D((1, 1, 1, 2), "bool"))},
        "deep": datasets.Array5D((1, 2, 1, 1, 1), "uint16"),
    }
)
DECODED = [
    {
        "meta": [{"a": 1, "b": [2.5, None]}, "plain text", None][row],
        "turns": [{"role": "user", "content": "é/"}, {"role": "tool", "content": [{"n": row}]}],
        "grid": None if row == 1 else np.full((2, 2), row, "i1"),
        "clip": np.ones((row + 1, 1, 2), "f4"),
        "inner": {"masks": [np.ones((1, 1, 1, 2), bool)] * (row + 1)},
        "deep": np.full((1, 2, 1, 1, 1), row, "u2"),
    }
    for row in range(3)
]


def without_datasets(expression):
    """Evaluate it in a process in which pyarrow does not know datasets' types."""
    code = f"import bale, pickle, sys; value = {expression}; assert 'datasets' not in sys.modules"
    code += "; sys.stdout.buffer.write(pickle.dumps(value))"
    return pickle.loads(subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("name", ["a.parquet", "saved"])
def test_json_and_arrays_are_read_as_their_values(name):
    dataset = datasets.Dataset.from_list(DECODED, DECODED_FEATURES)
    dataset.save_to_disk(name, num_shards=2) if name == "saved" else dataset.to_parquet(name)
    assert_same(list(bale.open(name)), DECODED)
    assert_same(next(bale.open(name).batches(3)), bale.collate(DECODED))
    assert_same(without_datasets(f"list(bale.open({name!r}))"), DECODED)
    bale.write("table.bale", dataset.data.table)
    assert_same(list(bale.open("table.bale")), DECODED)


@pytest.mark.parametrize("is_imported", [True, False])
@pytest.mark.parametrize("between", ["b.bale", "b.parquet", "b.arrows"])
def test_json_and_arrays_come_back_as_features(between, is_imported):
    dataset = datasets.Dataset.from_list(DECODED, DECODED_FEATURES)
    dataset.save_to_disk("saved", num_shards=2)
    for source, dest in [("saved", between), (between, "c.parquet")]:
        if is_imported:
            bale.convert(source, dest, check=True)
        else:
            without_datasets(f"bale.convert({source!r}, {dest!r}, check=True)")
    found = loaded("parquet", data_files="c.parquet", split="train")
    assert (found.features, list(found)) == (DECODED_FEATURES, list(dataset))


def test_it_reads_an_arrow_stream():
    bale.write("a.arrows", [{"text": "a", "image": bale.Image(picture(1))}])
    assert datasets.Dataset.from_file("a.arrows")[0]["image"].size == (3, 2)


def test_a_folder_of_pictures_has_the_same_splits_and_labels():
    for shade, path in enumerate(["train/cat", "train/dog", "train/emu", "test/cat", "test/emu"]):
        Path("photos", path).mkdir(parents=True)
        Path("photos", path, "1.png").write_bytes(picture(shade))
    expected = loaded("imagefolder", data_dir="photos", split="test")
    bale.convert("photos", "test.parquet", split="test")
    found = loaded("parquet", data_files="test.parquet", split="train")
    assert (found.features["label"], list(found["label"])) == (expected.features["label"], list(expected["label"]))
    assert [row["image"].tobytes() for row in found] == [row["image"].tobytes() for row in expected]


def test_nested_media_and_classes_are_features():
    record = {"boxes": [{"kind": 1, "crop": bale.Image(picture(1)), "score": 0.5}]}
    bale.write("a.parquet", [record], metadata={"classes": {"boxes/kind": ["a", "b"]}})
    found = loaded("parquet", data_files="a.parquet", split="train")
    assert found.features["boxes"].feature["kind"].names == ["a", "b"]
    assert found[0]["boxes"][0]["crop"].size == (3, 2)


README = """---
configs:
- config_name: en
  default: true
  data_files:
  - split: train
    path: en/part-*
  - split: holdout
    path: [en/rest/*.parquet]
- config_name: de
  data_dir: de
---
"""


@pytest.mark.parametrize(
    ("config", "split"), [("en", "train"), ("en", "holdout"), ("de", "train"), ("de", "validation")]
)
def test_a_repository_has_the_same_rows(config, split):
    for number, path in enumerate(["en/part-0", "en/part-1", "en/rest/a", "de/train-0", "de/dev.1"]):
        bale.write(f"repository/{path}.parquet", [{"id": number}])
    Path("repository/README.md").write_text(README)
    assert list(bale.open("repository", config=config, split=split)) == list(loaded("repository", config, split=split))


def test_as_dataset_keeps_the_rows_classes_and_media_of_a_dataset():
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])})
    rows = [{"image": picture(shade), "label": shade % 2} for shade in range(9)]
    theirs = datasets.Dataset.from_list(rows, features).shuffle(0).select(range(1, 8)).rename_column("label", "y")
    ours = bale.as_dataset(theirs)
    assert ours.metadata["classes"] == {"y": ["cat", "dog"]}
    assert [(record["image"].decode().item(0), record["y"]) for record in ours] == [
        (record["image"].getpixel((0, 0)), record["y"]) for record in theirs
    ]
    transformed = theirs.with_transform(lambda batch: {"twice": [2 * label for label in batch["y"]]})
    assert bale.as_dataset(transformed).column("twice").tolist() == [2 * label for label in theirs["y"]]
    assert bale.convert(theirs, "a.parquet", check=True) == 7
