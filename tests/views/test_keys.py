"""`sort`, `unique`, `group`, stratified splits and masks."""

import datetime
import math
import tempfile

import numpy as np
import pytest
from support import assert_same, measure_memory

import bale
from bale import _core

RNG = np.random.default_rng(0)
KEYS = {
    "small integers": RNG.integers(-5, 5, 300).tolist(),
    "large integers": RNG.choice(RNG.integers(-(2**63), 2**63, 40), 300).tolist(),
    "floats": RNG.choice([0.5, -0.0, 0.0, 1e300, -math.inf, 3.0], 300).tolist(),
    "text": RNG.choice(
        ["", "a", "ab", "b", "é", "😀", "\uffff", "x" * 49 + "y", *("x" * n for n in (6, 7, 8, 14, 50))], 300
    ).tolist(),
    "lists": [RNG.integers(0, 2, RNG.integers(1, 4)).tolist() for _ in range(300)],
}


@pytest.fixture(params=["a.bale", "a.parquet", "a.jsonl"])
def store(request):
    def stored(keys):
        bale.write(request.param, [{"i": i, "key": key} for i, key in enumerate(keys)], overwrite=True)
        return bale.open(request.param)

    return stored


def rows(view):
    return list(view.column("i"))


@pytest.mark.parametrize("kind", KEYS)
def test_keys_are_ordered_and_compared_as_in_python(store, kind):
    keys = KEYS[kind]
    dataset = store(keys)
    for by in ("key", lambda record: record["key"]):
        for reverse in (False, True):
            assert rows(dataset.sort(by, reverse=reverse)) == sorted(range(300), key=keys.__getitem__, reverse=reverse)
        firsts = [row for row, key in enumerate(keys) if keys.index(key) == row]
        assert rows(dataset.unique(by)) == firsts
        groups = [group["steps"]["i"].tolist() for group in dataset.group(by)]
        assert groups == [[row for row, key in enumerate(keys) if key == keys[first]] for first in firsts]


def test_several_fields_are_one_key():
    pairs = [("ab", "c"), ("a", "bc"), ("ab", "c"), ("a", "b"), ("", "abc")]
    dataset = bale.as_dataset([{"i": i, "x": x, "y": y} for i, (x, y) in enumerate(pairs)])
    for by in (["x", "y"], lambda record: (record["x"], record["y"])):
        assert (rows(dataset.unique(by)), rows(dataset.sort(by))) == ([0, 1, 3, 4], [4, 3, 1, 0, 2])
        assert rows(dataset.sort(by, reverse=True)) == [0, 2, 1, 3, 4]
    assert_same(dataset.group(["x", "y"])[0], {"x": "ab", "y": "c", "steps": {"i": np.array([0, 2])}})


def test_equal_values_are_one_key_in_any_format():
    names = ["a.bale", "a.tfrecord", "a.jsonl"]
    for name, number in zip(names, (np.uint8, int, float), strict=True):
        bale.write(name, [{"i": i, "text": "é" * i, "n": number(i)} for i in (3, 1, 2)])
    joined = bale.concat([bale.open(name) for name in names])
    assert [len(joined.unique(by)) for by in ("text", "n", ["text", "n"])] == [3, 3, 3]
    for by in ("text", "n"):
        assert [int(np.ravel(record["i"])[0]) for record in joined.sort(by)] == [1] * 3 + [2] * 3 + [3] * 3


def test_values_that_only_look_alike_stay_apart():
    day = datetime.date(2020, 1, 1)
    keys = [2**53 + 1, float(2**53), "1", 1, b"\1" + bytes(7), None, "", [], [1, 2], [[1, 2], 3], [1, 2, 3], 2**70, day]
    keys += [{"a": 1}, {"a": 2}, math.nan, np.datetime64("2020-01-01T00:00:01")]
    dataset = bale.as_dataset([{"i": i, "key": key} for i, key in enumerate(keys * 2)])
    assert rows(dataset.unique("key")) == list(range(len(keys)))


def test_missing_keys_sort_last_and_cannot_be_deduplicated(store):
    dataset = store([2.5, None, 1.5, math.nan, 2.5])
    assert (rows(dataset.sort("key")), rows(dataset.sort("key", reverse=True))) == ([2, 0, 4, 1, 3], [0, 4, 2, 1, 3])
    times = bale.as_dataset({"i": np.arange(3), "key": np.array(["NaT", "2021", "2020"], "M8[D]")})
    assert (rows(times.sort("key")), rows(times.sort("key", reverse=True))) == ([2, 1, 0], [1, 2, 0])
    bale.write("gaps.jsonl", [{"i": 0, "key": 1}, {"i": 1}, {"i": 2, "key": 0}])
    assert rows(bale.open("gaps.jsonl").sort("key")) == [2, 0, 1]
    with pytest.raises(bale.SchemaError, match=r"record 1.*lacks"):
        bale.open("gaps.jsonl").unique("key")
    with pytest.raises(bale.SchemaError, match="other"):
        dataset.sort("other")
    with pytest.raises(TypeError, match="cannot be sorted"):
        bale.as_dataset({"key": [1, "a"]}).sort("key")
    with pytest.raises(ZeroDivisionError, match="record 3"):
        dataset.unique(lambda record: 1 / (record["i"] - 3))
    assert [len(getattr(dataset[:0], view)("key")) for view in ("sort", "unique", "group")] == [0, 0, 0]


@pytest.mark.parametrize("memory", [0, 5000, 10**8])
def test_keys_with_equal_hashes_are_compared_wherever_they_are_kept(memory):
    # The table keeps 16 bits of a hash, so among this many keys some neighbours agree in those.
    keys = [b"%012d" % number for number in RNG.integers(0, 10**6, 300_000)]
    with tempfile.TemporaryFile() as file:
        table = _core.KeyTable(len(set(keys)), memory, file.fileno())
        found = table.first_rows([bytes(len(keys))], [_core.Spans(keys)], 0)
    firsts = {}
    assert found.tolist() == [firsts.setdefault(key, row) for row, key in enumerate(keys)]


def test_unique_does_not_keep_long_texts_in_memory():
    code = """
        import bale
        class Texts:
            __len__ = lambda self: 4000
            __getitem__ = lambda self, row: {"text": f"{row % 2000:50000}"}
        bale.write("a.bale", bale.as_dataset(Texts()))
        len(bale.open("a.bale")[:200].unique("text"))
        before = peak_memory()
        assert len(bale.open("a.bale").unique("text")) == 2000
        print(peak_memory() - before)
    """
    assert measure_memory(code) < 70 << 20


def test_a_group_is_an_episode():
    steps = [{"episode": i % 2, "obs": {"x": np.full(2, i), "words": ["w"] * i}, "t": np.arange(i)} for i in range(4)]
    bale.write("a.bale", steps)
    episodes = bale.open("a.bale").group("episode")
    expected = {
        "obs": {"x": np.array([[1, 1], [3, 3]]), "words": [["w"], ["w"] * 3]},
        "t": [np.arange(1), np.arange(3)],
    }
    assert_same(episodes[1], {"episode": 1, "steps": expected})
    assert episodes.windows("steps", {"obs/x": [0, 1]})[0]["obs/x"].tolist() == [[0, 0], [2, 2]]
    bale.convert(episodes, "b.bale", check=True)


def test_a_stratified_split_gives_each_class_its_share():
    labels = RNG.permutation(np.repeat(np.arange(5), [900, 70, 20, 7, 3]))
    dataset = bale.as_dataset({"i": np.arange(1000), "y": labels})
    found = set()
    for seed in range(5):
        parts = dataset.split({"train": 0.7, "validation": 0.2, "test": 0.1}, stratify="y", seed=seed)
        assert sorted(row for part in parts.values() for row in rows(part)) == list(range(1000))
        for part, share in zip(parts.values(), (0.7, 0.2, 0.1), strict=True):
            assert len(part) == 1000 * share
            assert np.abs(np.bincount(part.column("y"), minlength=5) - share * np.bincount(labels)).max() < 2
        found.add(tuple(rows(parts["test"])))
    assert len(found) == 5


def test_rare_classes_and_groups_are_stratified_too():
    rare = bale.as_dataset({"y": np.r_[np.zeros(500, int), 1:501]}).split({"a": 4, "b": 1}, stratify="y")
    assert abs((rare["b"].column("y") == 0).sum() - 100) <= 1
    speakers = np.arange(1000) // 10
    dataset = bale.as_dataset({"speaker": speakers, "y": speakers >= 80})
    parts = dataset.split({"train": 0.9, "test": 0.1}, by="speaker", stratify="y")
    assert np.bincount(parts["test"].column("y")).tolist() == [80, 20]
    assert not set(parts["train"].column("speaker")) & set(parts["test"].column("speaker"))


def test_select_takes_a_mask():
    dataset = bale.as_dataset({"i": np.arange(4)})
    assert rows(dataset.select(dataset.column("i") > 1)) == rows(dataset.select([False, False, True, True])) == [2, 3]
    with pytest.raises(ValueError, match="each of the 4 records"):
        dataset.select(np.ones(3, bool))


@pytest.mark.parametrize(
    "keys",
    [
        np.array([0, 5, 2**63, 2**64 - 1], np.uint64),
        np.array([0.0, 0.5, -3, 2.0**63, math.inf, math.nan], np.float32),
        np.array(["NaT", "1960-01-01T00:00:00.25", "2020-01-01"], "M8[ms]"),
    ],
)
def test_a_column_and_single_values_give_the_same_keys(keys):
    wider = keys.astype("M8[ns]") if keys.dtype.kind == "M" else keys.tolist()
    singles = [{"key": key} for key in ["so that the types are mixed", *wider]]
    assert len(bale.as_dataset({"key": np.tile(keys, 2)}).unique("key")) == len(keys)
    assert len(bale.concat([{"key": keys}, singles]).unique("key")) == len(keys) + 1
