"""Reading a directory written by TensorFlow Datasets: its features, splits and slices."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import GOLDEN, assert_same, run_bale

import bale

ROBOT = GOLDEN / "tfds" / "robot"


def test_features_are_nested_and_typed_and_images_stay_encoded():
    dataset = bale.open(ROBOT, split="train")
    record = dataset[3]
    assert_same([image.decode() for image in record["steps"].pop("image")], [np.full((2, 2, 3), 3, np.uint8)] * 2)
    steps = {"force": np.array([[0.1, 0], [0.1, 1]]), "contacts": [np.int32([]), np.int32([7])]}
    assert_same(record, {"label": 1, "text": "é3", "grid": np.int16([[3, 3]]), "steps": steps})
    assert dataset.metadata["classes"] == {"label": ["cat", "dog"]}


@pytest.mark.parametrize("on_damage", ["raise", "skip"])
@pytest.mark.parametrize(
    ("split", "numbers"), [("test", [0, 1]), ("train[:30%]", [0, 1, 2]), ("train[4:7]+test[-1:]", [4, 5, 6, 1])]
)
def test_splits_and_slices(split, numbers, on_damage):
    dataset = bale.open(ROBOT / "1.0.0", split=split, fields=["text"], on_damage=on_damage)
    assert list(dataset) == dataset.take(range(len(dataset))) == [{"text": f"é{i}"} for i in numbers]


def test_a_split_must_be_chosen_and_its_shards_must_be_complete():
    with pytest.raises(ValueError, match="train, test"):
        bale.open(ROBOT)
    shutil.copytree(ROBOT, "robot")
    os.truncate("robot/1.0.0/robot-train.tfrecord-00001-of-00002", 0)
    with pytest.raises(bale.CorruptError, match="says 5"):
        list(bale.open("robot", split="train"))


@pytest.mark.parametrize(
    ("split", "numbers"),
    [("train[:1shard]", range(5)), ("train[1shard]", range(5, 10)), ("train[0_8:]", [8, 9]), ("train[10:30%]", [1, 2])],
)
def test_slices_in_shards_and_with_underscores(split, numbers):
    assert [record["text"] for record in bale.open(ROBOT, split=split)] == [f"é{i}" for i in numbers]


@pytest.mark.parametrize("split", ["train[3]", "train[]", "train[1%:2shard]", "train[1.5:]", "valid"])
def test_an_invalid_split_expression_is_refused(split):
    with pytest.raises(ValueError, match="has the splits train, test"):
        bale.open(ROBOT, split=split)


def test_batches_equal_the_records():
    dataset = bale.open(ROBOT, split="train")
    assert_same(list(dataset.batches(4)), [bale.collate(dataset[start : start + 4]) for start in range(0, 10, 4)])


@pytest.mark.parametrize("has_lengths", [True, False])
def test_without_features_json_there_are_still_splits(has_lengths):
    folder = shutil.copytree(ROBOT / "1.0.0", Path("robot"))
    (folder / "features.json").unlink()
    info = json.loads((folder / "dataset_info.json").read_text())
    for split in () if has_lengths else info["splits"]:
        split["numShards"] = len(split.pop("shardLengths"))
    (folder / "dataset_info.json").write_text(json.dumps(info))
    assert [record["text"] for record in bale.open(folder, split="test")] == [["é0".encode()], ["é1".encode()]]
    with pytest.raises(ValueError, match=r"has the splits train, test.*split="):
        bale.open(folder)
    assert len(bale.open(folder, split="all")) == 12


def test_inspecting_reads_every_split_and_names_them():
    assert bale.verify(ROBOT).records == 12
    assert "train, test" in run_bale("info", ROBOT).stdout


def test_an_implausible_shard_length_is_checked_against_the_shard():
    info = shutil.copytree(ROBOT / "1.0.0", Path("robot")) / "dataset_info.json"
    info.write_text(info.read_text().replace('"5"', f'"{2**39}"'))
    with pytest.raises(bale.CorruptError, match="has 5 records"):
        len(bale.open("robot", split="train"))
