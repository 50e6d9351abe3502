"""Batches that the core gathers from many row groups equal those that pyarrow's `take` gives."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bale
from bale.columns.arrow import gather
from bale.columns.arrow.reader import ArrowReader

ROWS = 150
NUMBER_TYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "float32", "float64"]


def gathered_columns():
    numbers = np.random.default_rng(0).integers(-100, 100, ROWS)
    texts = ["é" * (row % 5) for row in range(ROWS)]
    ragged = [list(range(row % 4)) for row in range(ROWS)]
    columns = {
        **{name: pa.array(numbers.astype(name)) for name in NUMBER_TYPES},
        "time": pa.array(numbers, pa.timestamp("us", "UTC")),
        "duration": pa.array(numbers, pa.duration("ms")),
        "text": pa.array(texts),
        "large": pa.array(texts, pa.large_binary()),
        "category": pa.array(texts).dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string())),
        "list": pa.array(ragged, pa.list_(pa.int16())),
        "large list": pa.array(ragged, pa.large_list(pa.float64())),
        "fixed": pa.array([[row, -row] for row in range(ROWS)], pa.list_(pa.float32(), 2)),
    }
    rows = pa.array(np.arange(ROWS), mask=np.arange(ROWS) % 7 == 3)
    return columns | {f"{name}?": column.take(rows) for name, column in columns.items() if name != "fixed"}


def write(path, columns):
    table = pa.table(columns)
    if path.endswith("parquet"):
        pq.write_table(table, path, row_group_size=37)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, 37)


def describe(value):
    if isinstance(value, dict):
        return [(name, describe(item)) for name, item in value.items()]
    if isinstance(value, bale.Ragged):
        return "ragged", describe(value.values), value.offsets.tolist()
    if isinstance(value, np.ndarray):
        return value.dtype, value.flags.writeable, value.tolist()
    return list(map(describe, value)) if isinstance(value, list) else (type(value), value)


@pytest.mark.parametrize("schema", [None, "stored"])
@pytest.mark.parametrize("path", ["a.parquet", "a.arrow"])
def test_the_core_and_pyarrow_give_the_same_batches(path, schema, monkeypatch):
    others = {
        "half": pa.array(np.arange(ROWS, dtype=np.float16)),
        "uint64": pa.array(np.arange(ROWS, dtype=np.uint64)),
        "struct": pa.array([{"a": row} for row in range(ROWS)]),
        "null items": pa.array([[row, None if row == 90 else 1] for row in range(ROWS)], pa.list_(pa.int32())),
        "all null": pa.nulls(ROWS, pa.int32()),
    }
    if schema:
        del others["null items"]
    write(path, others | gathered_columns())

    def read():
        dataset = bale.open(path, schema=schema)
        loader = bale.Loader(dataset, 32, shuffle=True)
        return describe([*loader, *dataset.batches(50), *dataset[3:].batches(1), *dataset])

    by_core = read()
    for name in "_plan_scalars", "_plan_strings", "_plan_lists":
        monkeypatch.setattr(gather, name, lambda *_: None)
    assert by_core == read()


def test_common_columns_are_gathered_without_pyarrow(monkeypatch):
    write("a.parquet", gathered_columns())
    monkeypatch.delattr(ArrowReader, "records")
    assert len(list(bale.Loader(bale.open("a.parquet"), 50, shuffle=True))) == 3


@pytest.mark.parametrize("schema", ["stored", {"a": "float32"}])
def test_narrow_numbers_are_not_widened_only_to_be_narrowed_again(schema, monkeypatch):
    write("a.parquet", {"a": np.arange(ROWS, dtype=np.float32)})
    monkeypatch.delattr(bale._core, "narrow_doubles")
    [batch] = bale.open("a.parquet", schema=schema).batches(ROWS)
    assert describe(batch["a"]) == describe(np.arange(ROWS, dtype=np.float32))
