"""Everyday records become batches without a Python object for each record. These tests fail if they do not."""

import random
import threading

import numpy as np
import pytest
from support import GOLDEN, assert_same, delimited, floats, ints

import bale
from bale import Field, Ragged
from bale.engine import batches as engine_batches
from bale.engine import scan
from bale.formats.base.payloads import PayloadBlock, RecordDecoder
from bale.formats.example.tfds import columns as tfds_columns
from bale.schema.value_converter import ValueConverter


@pytest.fixture
def only_columns(monkeypatch):
    """Call it once the dataset is open: checking a default converts one value."""

    def refuse(*arguments):
        pytest.fail("a record or a value was handled alone")

    def forbid():
        monkeypatch.setattr(PayloadBlock, "_decode", refuse)
        monkeypatch.setattr(RecordDecoder, "columns", refuse)
        monkeypatch.setattr(ValueConverter, "value", refuse)
        monkeypatch.setattr(bale._core, "group_by_key", refuse)

    return forbid


def everyday(row):
    record = {
        "price": row / 4,
        "city": f"c{row % 7}",
        "ids": np.arange(row % 5),
        "words": ["a", "é" * 9, ""][: row % 4],
        "box": np.full((row % 3, 2), row, np.float32),
        "raw": np.int16([row % 99, 1]).tobytes(),
    }
    kept = [(name, value) for place, (name, value) in enumerate(record.items()) if (row + place) % 8]
    return {"id": row, "meta": {"n": row}, **dict(kept if row % 3 else kept[::-1])}


SCHEMA = {
    "id": "int32",
    "meta": {"n": int},
    "price": Field("float32", default=-1),
    "city": Field(str, default=""),
    "ids": Field("uint8", (None,), default=[9]),
    "words": Field(str, (None,)),
    "box": Field("float32", (None, 2)),
    "raw": Field("int16", (2,), default=0, encoding="raw"),
}


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz", "a.bale"])
def test_gaps_defaults_casts_and_text_on_several_threads(name, only_columns, monkeypatch):
    bale.write(name, map(everyday, range(40_000)), shard_size=20_000)
    dataset = bale.open(name, schema=SCHEMA)
    expected = [bale.collate(dataset.take(range(start, start + 1000))) for start in (0, 21_000, 39_000)]
    threads, both, build = set(), threading.Event(), engine_batches.column_to_batch

    def batch_of(column):
        threads.add(threading.get_ident())
        if len(threads) > 1:
            both.set()
        assert both.wait(30)
        return build(column)

    monkeypatch.setattr(engine_batches, "column_to_batch", batch_of)
    monkeypatch.setattr(scan, "core_count", lambda: 2)
    monkeypatch.setattr(scan, "reading_threads", lambda: 2)
    only_columns()
    batches = list(dataset.batches(1000))
    assert_same([batches[at] for at in (0, 21, 39)], expected)


@pytest.mark.parametrize("name", ["a.tfrecord", "a.bale"])
def test_inferring_and_converting(name, only_columns):
    bale.write(name, map(everyday, range(500)))
    expected = list(bale.open(name, schema="infer"))
    only_columns()
    bale.convert(name, "b.bale", schema="infer")
    [batch] = bale.open("b.bale").batches(500)
    assert_same(batch["city"], [record["city"] for record in expected])


def test_sequence_examples(only_columns):
    steps = [{"x": [[1, 2], [3, 4]], "y": [[1], [2, 3]], "w": ["a", "b"]}, {"x": [[5, 6]]}]
    bale.write("a.tfrecord", [{"context": {"id": 1}, "feature_lists": lists} for lists in steps])
    lists = {"x": Field(int, (None, 2)), "y": Field(int, (None, None)), "w": Field(str, (None,))}
    dataset = bale.open("a.tfrecord", schema={"context": {"id": int}, "feature_lists": lists})
    only_columns()
    expected = {
        "x": Ragged([[1, 2], [3, 4], [5, 6]], [0, 2, 3]),
        "y": Ragged(Ragged([1, 2, 3], [0, 1, 3]), [0, 2, 2]),
        "w": [["a", "b"], []],
    }
    assert_same(next(dataset.batches(2)), {"context": {"id": ints(1, 1)}, "feature_lists": expected})


def test_serialized_tensors(only_columns):
    path = GOLDEN / "tfrecord" / "tensors.tfrecord"
    names = [name for name in bale.open(path)[0] if name != "string"]
    schema = {name: Field(name.removeprefix("filled_"), (None, None), encoding="tensor") for name in names}
    dataset = bale.open([path] * 3, schema=schema, fields=names)
    record = dataset[0]
    only_columns()
    assert_same({name: column[2] for name, column in next(dataset.batches(3)).items()}, record)


def test_litdata_items(only_columns):
    picture = bale.Image(b"\xff\xd8\xff")
    records = [
        {"n": i, "m": {"t": "é", "pair": (i / 2, True)}, "ids": np.arange(i), "image": picture} for i in range(9)
    ]
    bale.write("a.litdata", records)
    bale.write("tokens.litdata", [np.arange(i + 1, dtype=np.uint16) for i in range(3)], tokens=True)
    expected = bale.collate(records)
    only_columns()
    assert_same(next(bale.open("a.litdata").batches(9)), expected)
    assert_same(next(bale.open("tokens.litdata").batches(3)), Ragged(np.uint16([0, 0, 1, 0, 1, 2]), [0, 1, 3, 6]))


def test_tfds_episodes(only_columns, monkeypatch):
    dataset = bale.open(GOLDEN / "tfds" / "robot", split="train", fields=["label", "text", "steps"])
    expected = bale.collate(dataset)
    only_columns()
    monkeypatch.setattr(tfds_columns, "decode_feature", None)
    assert_same(next(dataset.batches(10)), expected)


USUAL = {"a": 1, "b" * 30: 300, "c": 0.5, "text": b"x", "d": 70_000, "vector": np.arange(3), "e" * 9: 2**40, "f": 1.5}


def records_with_odd_ones(chance):
    def usual():
        return {
            key: chance.randrange(8 ** chance.randrange(12)) if type(value) is int else value
            for key, value in USUAL.items()
        }

    records = [usual() for _ in range(150)]
    for row in chance.sample(range(150), chance.randrange(6)):
        items, at = list(records[row].items()), chance.randrange(len(USUAL))
        name, value = items.pop(at)
        odd = [[], [("new", 5), (name, value)], [(name[:-1] + "z", value)]]
        odd += [[(name, other)] for other in (-1, 2**62, 0.25, b"y", np.arange(2))]
        records[row] = dict(items[:at] + chance.choice(odd) + items[at:])
    return records


def cells(batch):
    """An absent feature may be None or an empty row."""
    return {
        name: [None if cell is None or np.size(cell) == 0 else cell for cell in column]
        for name, column in batch.items()
    }


@pytest.mark.parametrize("name", ["data.tfrecord", "data.bale"])
@pytest.mark.parametrize("fields", [None, ["a", "text", "f"]])
def test_a_record_that_is_unlike_those_before_may_fall_anywhere(name, fields):
    for seed in range(200):
        bale.write(name, records_with_odd_ones(random.Random(seed)), overwrite=True)
        dataset = bale.open(name, fields=fields)
        [batch] = dataset.batches(150)
        assert_same(cells(batch), cells(bale.collate(list(dataset))))


def test_of_a_repeated_key_the_last_value_counts():
    def entry(key, number):
        return delimited(1, delimited(1, key), delimited(2, delimited(3, delimited(1, bytes([number])))))

    usual, repeating = (
        delimited(1, entry(b"a", 1), entry(b"b", 2)),
        delimited(1, entry(b"a", 3), entry(b"b", 4), entry(b"a", 5)),
    )
    for row in (0, 1, 20, 69):
        bale.write("a.tfrecord", [repeating if i == row else usual for i in range(70)], raw=True, overwrite=True)
        dataset = bale.open("a.tfrecord")
        assert_same(next(dataset.batches(70)), bale.collate(dataset))


def test_values_that_the_core_leaves_to_python_join_the_others():
    grid = np.arange(4.0).reshape(2, 2)
    records = [{"grid": grid, "map": {"a": 1}, "n": 1}, {"grid": np.asfortranarray(grid), "map": {2: 1}, "n": 2**63}]
    for chosen in (records, [{**record, "map": 0} for record in records]):
        bale.write("a.bale", chosen, overwrite=True)
        assert_same(next(bale.open("a.bale").batches(2)), bale.collate(chosen))


def test_nested_dicts_keep_the_order_of_their_keys():
    turns = [{"role": "a", "text": "b"}, {"text": "c", "tool": floats(1), "role": "d"}]
    bale.write("a.bale", [{"turns": turns}])
    [[found]] = next(bale.open("a.bale").batches(1)).values()
    assert [list(turn) for turn in found] == [list(turn) for turn in turns]


def test_strings_of_every_short_length_stay_apart():
    texts = [text for size in range(20) for text in ("a" * size, "a" * size + "\0", "\0" * size, "é" * size)] * 30
    bale.write("a.bale", [{text: 1, "text": text, "bytes": text.encode(), "after": "x" * 40} for text in texts])
    dataset = bale.open("a.bale")
    assert_same(next(dataset.batches(len(texts))), bale.collate(dataset))
