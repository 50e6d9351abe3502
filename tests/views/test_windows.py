import numpy as np
import pytest
from support import GOLDEN, assert_same

import bale

OFFSETS = {"observation/image": [-1, 0], "action": range(3), "reward": [0], "observation": [1]}


def episode(number, length):
    steps = [
        {
            "observation": {"image": bale.Image(b"%d-%d" % (number, at)), "state": np.full(2, at, np.float32)},
            "action": np.full(3, 10 * number + at, np.int16),
            "reward": at / 2,
        }
        for at in range(length)
    ]
    return {"steps": steps, "task": f"task {number}"}


def as_columns(record):
    steps = bale.collate(record["steps"]) if record["steps"] else {"action": [], "reward": []}
    return record | {"steps": {"observation": {"image": [], "state": []}} | steps}


def expected_windows(episodes, stride):
    for record in episodes:
        steps = record["steps"]
        for at in range(0, len(steps), stride):
            window = {}
            for name, offsets in OFFSETS.items():
                chosen = [steps[min(max(at + offset, 0), len(steps) - 1)] for offset in offsets]
                for key in name.split("/"):
                    chosen = [step[key] for step in chosen]
                window[name] = bale.collate(chosen)
                window[f"{name}_is_pad"] = np.array([not 0 <= at + offset < len(steps) for offset in offsets])
            yield window | {"task": record["task"]}


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("layout", [dict, as_columns])
@pytest.mark.parametrize("name", ["x.bale", "x.parquet"])
def test_windows_follow_their_definition(name, layout, stride):
    episodes = [episode(number, length) for number, length in enumerate([3, 1, 0, 5, 3, 3, 8])]
    bale.write(
        name, map(layout, episodes if name == "x.bale" else [one for one in episodes if one["steps"]]), shard_size=2
    )
    view, expected = (
        bale.open(name).windows("steps", OFFSETS, stride=stride, keep=["task"]),
        list(expected_windows(episodes, stride)),
    )
    assert_same(
        [list(view), view.take([9, 0, 4]), view[-1]], [expected, [expected[i] for i in (9, 0, 4)], expected[-1]]
    )
    assert_same(list(view.batches(4)), [bale.collate(expected[at : at + 4]) for at in range(0, len(expected), 4)])
    shuffled = np.concatenate([batch["action"][:, 0, 0] for batch in bale.Loader(view, 4, shuffle=True)])
    assert sorted(shuffled) == sorted(window["action"][0, 0] for window in expected) != list(shuffled)


@pytest.mark.parametrize("schema", [None, "stored"])
def test_a_tfds_dataset_of_episodes(schema):
    dataset = bale.open(GOLDEN / "tfds" / "robot", split="train", schema=schema)
    view = dataset.windows("steps", {"image": [0], "force": [0, 1], "contacts": [0]}, keep=["label"])
    steps = [(record["steps"], at) for record in dataset for at in range(len(record["steps"]["image"]))]
    assert [window["image"] for window in view] == [[own["image"][at]] for own, at in steps]
    assert [window["contacts"][0].tolist() for window in view] == [own["contacts"][at].tolist() for own, at in steps]
    assert_same(next(view.batches(99))["force"][:, 0], np.array([own["force"][at] for own, at in steps]))
    assert view.metadata == {"classes": {"label": ["cat", "dog"]}}


def test_an_episode_is_not_decoded_for_each_step():
    bale.write("x.tfrecord", [{"steps": {"action": np.arange(50)}}] * 30, shard_size=2)
    calls = []
    view = bale.open("x.tfrecord").map(lambda record: calls.append(1) or record).windows("steps", {"action": [0, 1]})
    for read in (list, lambda v: [v[i] for i in range(len(v))], lambda v: list(bale.Loader(v, 8, shuffle=True))):
        calls.clear()
        read(view)
        assert len(calls) <= 30


def test_episodes_that_do_not_fit_are_named():
    good = {"steps": {"a": [1, 2], "b": [1, 2]}, "k": 1}
    cases = {
        "steps/b: the field has another number of steps": {"steps": {"a": [1], "b": [1, 2]}, "k": 1},
        "steps/b: the record lacks": {"steps": {"a": [1]}, "k": 1},
        "steps/a: the field has no value for each step": {"steps": {"a": 1, "b": [1]}, "k": 1},
        "field k: the record lacks": {"steps": good["steps"]},
    }
    for cause, bad in cases.items():
        bale.write("x.bale", [good, bad], overwrite=True)
        with pytest.raises(bale.SchemaError, match=f"record 1.*{cause}"):
            bale.open("x.bale").windows("steps", {"a": [0], "b": [0]}, keep=["k"])


def test_a_window_has_the_type_of_its_own_episode_however_it_is_read():
    bale.write("arrays.bale", [{"steps": {"x": np.arange(3, dtype=np.int16)}}])
    bale.write("lists.jsonl", [{"steps": {"x": [7, 8, 9]}}])
    windows = bale.concat([bale.open("arrays.bale"), bale.open("lists.jsonl")]).windows("steps", {"x": [0, 1]})
    assert [(row["x"].dtype.name, row["x"].tolist()) for row in windows.take([3, 1])] == [
        ("int64", [7, 8]),
        ("int16", [1, 2]),
    ]
