"""Datasets to and from other libraries' tables."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_same, run_python

import bale
from bale.formats.table import export as exporting
from bale.formats.table.parquet.shard import ParquetShard

ROWS = [{"n": n, "text": f"row {n}"} for n in range(10)]


@pytest.mark.parametrize("name", ["a.bale", "a.tfrecord", "a.litdata", "a.jsonl", "a.parquet", "a.arrow"])
def test_a_table_goes_in_and_comes_out(name):
    assert bale.write(name, pd.DataFrame(ROWS)) == 10
    dataset = bale.open(name, schema="infer" if name == "a.tfrecord" else None)
    assert pa.table(dataset).to_pylist() == ROWS
    assert [batch.to_pylist() for batch in dataset[1:].batches(4, format="arrow", drop_last=True)] == [
        ROWS[1:5],
        ROWS[5:9],
    ]
    assert pa.table(dataset[:0]).num_rows == 0


def test_declared_types_come_out():
    table = pa.table({"small": pa.array([1, None], pa.int8()), "at": pa.array([0, 1], pa.timestamp("ms", "UTC"))})
    for name in ("a.parquet", "a.bale"):
        bale.convert(table, name)
        assert pa.table(bale.open(name)).equals(table)
        assert next(bale.open(name, fields=["small"]).batches(2, format="arrow")).schema.types == [pa.int8()]


def test_a_stream_has_one_schema_although_a_field_comes_late(monkeypatch):
    monkeypatch.setattr(exporting, "_SURVEYED", 1)
    bale.write("a.jsonl", [{"x": 1}, {"x": 1}, {"x": 0.5, "late": "a"}], shard_size=1)
    assert pa.table(bale.open("a.jsonl")).to_pydict() == {"x": [1, 1, 0.5], "late": [None, None, "a"]}


def test_convert_takes_a_dataset_and_leaves_it_open():
    bale.write("a.jsonl", ROWS, shard_size=3)
    dataset = bale.open("a.jsonl")
    assert bale.convert(dataset[1::4], "b.jsonl") == 3
    bale.convert(dataset.map(lambda row: {"n": np.int8(row["n"])}), "c.parquet", limit=2)
    assert_same(
        [list(bale.open("b.jsonl")), list(bale.open("c.parquet"))], [ROWS[1::4], [{"n": np.int8(n)} for n in (0, 1)]]
    )
    assert dataset[0] == ROWS[0]
    with pytest.raises(TypeError, match=r"fields= to bale\.open"):
        bale.convert(dataset, "d.jsonl", fields=["n"])


def test_convert_takes_a_reader_with_the_options_of_reading():
    reader = pa.Table.from_pylist(ROWS).to_reader(3)
    assert bale.convert(reader, "a.bale", fields=["n"], rename={"n": "id"}, limit=4) == 4
    assert list(bale.open("a.bale")) == [{"id": n} for n in range(4)]


@pytest.fixture
def decoded(monkeypatch):
    """The groups that are decoded, in order."""
    seen, read = [], ParquetShard.read_group

    def read_group(shard, file, group, *rest):
        seen.append(group)
        return read(shard, file, group, *rest)

    monkeypatch.setattr(ParquetShard, "read_group", read_group)
    return seen


@pytest.mark.parametrize(("budget", "most"), [(1 << 28, 1), (0, 3)])
def test_shuffled_reading_of_two_datasets_in_turn_decodes_a_group_at_most_three_times(decoded, budget, most):
    kinds = pa.array(["a", "b"] * 500).dictionary_encode()
    pq.write_table(pa.table({"n": range(1000), "kind": kinds}), "a.parquet", row_group_size=100)
    datasets = [bale.open("a.parquet", memory=budget) for _ in range(2)]
    for row in np.random.default_rng(0).permutation(1000).tolist():
        assert [dataset[row] for dataset in datasets] == [{"n": row, "kind": "ab"[row % 2]}] * 2
    assert len(decoded) <= 2 * 10 * most


def test_changing_a_record_or_a_batch_changes_no_other():
    pq.write_table(pa.table({"n": [1], "v": [[1.0]]}), "a.parquet")
    dataset = bale.open("a.parquet")
    dataset[0]["v"] += 1
    for column in next(iter(bale.Loader(dataset, 1))).values():
        column += 1
    assert_same(dataset[0], {"n": 1, "v": np.ones(1)})


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_python_exits_cleanly_in_the_middle_of_a_file_object(name):
    bale.write(name, pa.table({f"c{i}": np.arange(100_000) for i in range(8)}), row_group_size=5000)
    code = f"""
        import bale, pyarrow as pa
        batches = bale.open(open({name!r}, "rb")).batches(100)
        reader = pa.RecordBatchReader.from_stream(bale.open(open({name!r}, "rb")))
        print(len(next(batches)), reader.read_next_batch().num_columns)
    """
    for _ in range(5):
        result = run_python(code)
        assert (result.stdout, result.stderr) == ("8 8\n", "")
