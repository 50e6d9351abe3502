"""Columns keep their form from batch to batch, and misspelt names are noticed."""

import pickle

import numpy as np
import pytest
import torch
from support import GOLDEN, assert_same, floats, ints

import bale
from bale import Field, Ragged


def stored(name, records, **options):
    bale.write(name, records, shard_size=options.pop("shard_size", None))
    return bale.open(name, **options)


def test_a_column_stays_at_any_depth_and_in_its_form():
    dataset = stored("a.bale", [{"m": {"a": 1, "n": {"b": 2}}}, {"m": {"n": {"c": 3}}}])
    for batches in (dataset.batches(1), dataset.map(dict).batches(1), bale.Loader(dataset, 1)):
        assert_same(list(batches)[1], {"m": {"a": [None], "n": {"b": [None], "c": ints(3)}}})
    dataset = stored("a.tfrecord", [{"x": floats(1), "words": ["a"]}, {}])
    assert_same(list(dataset.batches(1))[1], {"x": Ragged(floats(), [0, 0]), "words": [[]]})


def test_one_field_of_mixed_kinds_leaves_the_other_columns_alone():
    batch = next(stored("a.tfrecord", [{"a": 1, "b": 1}, {"a": "x"}]).batches(2))
    assert_same(batch, {"a": [ints(1), [b"x"]], "b": Ragged([1], [0, 1, 1])})


def test_a_schema_for_results():
    schema, kept = {"ids": Field("int16", (None,)), "m": {"x": Field(float, default=0.5)}}, {"ids": [1, 2], "m": {}}
    mapped = stored("a.bale", range(3), arrays="torch").map(lambda _: kept, schema=schema)
    expected = {"ids": torch.tensor([1, 2], dtype=torch.int16), "m": {"x": 0.5}}
    assert_same([mapped[0], *mapped.take([1]), *mapped[2:]], [expected] * 3)
    assert (mapped.schema, kept) == (schema, {"ids": [1, 2], "m": {}})
    for batch in [*mapped.batches(2), *bale.Loader(mapped, 2)]:
        assert_same(batch["ids"][0], expected["ids"])
        assert isinstance(batch["ids"], Ragged)
    assert mapped.map(lambda record: record["m"]["x"])[0] == 0.5
    assert mapped.map(len).schema is None


def test_a_result_that_does_not_fit_names_its_record():
    dataset, schema = stored("a.bale", [{"n": n} for n in (1, 2, 300, 4)]), {"n": "uint8"}
    for batches in (
        dataset.map(dict, schema=schema).batches(4),
        bale.Loader(dataset, 4, shuffle=True, schema=schema),
        bale.Loader(dataset, 4, shuffle=True, transform=lambda record, rng: record, schema=schema),
    ):
        with pytest.raises(bale.SchemaError, match=r"a.bale, record 2.*field n: 300 does not fit"):
            list(batches)


def test_tfds_declares_its_types():
    dataset = bale.open(GOLDEN / "tfds" / "robot", split="train", schema="stored")
    steps = {
        "contacts": Field("int32", (None, None)),
        "force": Field("float64", (None, 2)),
        "image": Field(bale.Image, (None,)),
    }
    assert dataset.schema == {"grid": Field("int16", (None, None)), "label": int, "text": str, "steps": steps}
    batch = next(dataset.batches(3))
    assert_same(batch["steps"]["force"], Ragged(np.array([[0.1, 0], [0.1, 1]] * 3), [0, 2, 4, 6]))
    assert_same(batch["steps"]["contacts"].pad(-1), np.int32([[[-1], [7]]] * 3))


def test_parquet_declares_its_types():
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {
        "small": pa.array([1, 2], pa.int8()),
        "gappy": pa.array([1, None], pa.float32()),
        "ids": pa.array([[1], [2]], pa.list_(pa.uint16())),
        "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "m": pa.array([{"text": "a", "n": None}, {"text": "b", "n": 1}]),
        "maybe": pa.array([{"n": 1}, None]),
    }
    pq.write_table(pa.table(columns), "a.parquet")
    expected = {
        "small": np.int8([1, 2]),
        "gappy": [np.float32(1), None],
        "ids": Ragged(np.uint16([1, 2]), [0, 1, 2]),
        "pair": floats([1, 2], [3, 4]),
        "m": {"text": ["a", "b"], "n": [None, 1]},
        "maybe": [{"n": 1}, None],
    }
    assert_same(next(bale.open("a.parquet", schema="stored").batches(2)), expected)


def test_a_format_that_declares_no_types_gives_its_records_as_they_are():
    dataset = stored("a.jsonl", [{"a": 1}], schema="stored")
    assert (dataset.schema, list(dataset)) == (None, [{"a": 1}])


NAMES = ["a.bale", "a.tfrecord", "a.litdata", "a.parquet", "a.jsonl"]
PASSES = [list, lambda dataset: list(dataset.batches(2)), lambda dataset: list(bale.Loader(dataset, 2, shuffle=True))]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("read", PASSES)
@pytest.mark.parametrize("options", [{"fields": ["id", "clik"]}, {"schema": {"clik": Field(int, (None,))}}])
def test_a_name_that_no_record_had_is_warned_of_once_with_the_nearest(name, read, options):
    dataset = stored(name, [{"id": i, "click": 1} for i in range(5)], **options)
    with pytest.warns(bale.DataWarning, match="'clik'. The nearest name is 'click'") as caught:
        read(pickle.loads(pickle.dumps(dataset)))
    assert len(caught) == 1
    with pytest.warns(bale.DataWarning):
        read(dataset)
    read(dataset)


@pytest.mark.parametrize("name", NAMES)
def test_a_rare_field_a_default_or_a_slice_gets_no_warning(name):
    records = [{"id": 1}] * 20 + [{"id": 1, "m": {"rare": 2}}]
    for read in PASSES:
        bale.write(name, records, shard_size=8, overwrite=True)
        dataset = bale.open(name, fields=["id", "m/rare"])
        assert len(list(dataset[:3])) == 3
        assert read(dataset)
        assert read(bale.open(name, schema={"other": Field(int, default=0)}))
    assert bale.convert(name, "b.bale", fields=["id", "m/rare"], rename={"m/rare": "x"}) == 21


@pytest.mark.parametrize("workers", [1, 2])
def test_convert_warns_of_what_no_part_had(workers):
    bale.write("a.bale", [{"id": 1, "m": {"label": 2}}] * 4 + [{"id": 1, "late": 1}], shard_size=2)
    with pytest.warns(bale.DataWarning) as caught:
        bale.convert("a.bale", "b.bale", fields=["id", "late", "m/lable"], rename={"di": "x"}, workers=workers)
    assert [str(item.message).split("'")[1::2] for item in caught] == [["m/lable", "m/label"], ["di", "id"]]


def test_a_path_into_a_dict_that_some_batches_lack_stays_where_it_first_was():
    schema = {"meta/score": Field(int, default=0)}
    flat = stored("a.bale", [{"id": 0}, {"id": 1, "meta": {"score": 5}}], schema=schema)
    assert [batch["meta/score"].tolist() for batch in flat.batches(1)] == [[0], [5]]
    nested = stored("b.bale", [{"id": 1, "meta": {"score": 5}}, {"id": 0}], schema=schema)
    assert [batch["meta"]["score"].tolist() for batch in nested.batches(1)] == [[5], [0]]
