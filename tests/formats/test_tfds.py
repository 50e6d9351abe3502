import os
import shutil

import numpy as np
import pytest
from support import GOLDEN, assert_same

import bale

ROBOT = GOLDEN / "tfds" / "robot"


def test_features_are_nested_and_typed_and_pictures_stay_encoded():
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


def test_a_split_must_be_chosen_and_be_whole():
    with pytest.raises(ValueError, match="train, test"):
        bale.open(ROBOT)
    shutil.copytree(ROBOT, "robot")
    os.truncate("robot/1.0.0/robot-train.tfrecord-00001-of-00002", 0)
    with pytest.raises(bale.CorruptError, match="says 5"):
        list(bale.open("robot", split="train"))
