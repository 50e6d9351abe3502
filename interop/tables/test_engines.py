"""pandas, polars and DuckDB write what bale reads, and read what it writes."""

import datetime
import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bale

ROWS = [
    {"id": 1, "score": 1, "text": "é", "turns": [{"role": "user"}, {"role": "tool", "calls": [1]}], "meta": {}},
    {"id": 2, "score": 2.5, "text": None, "turns": [], "meta": {"a": "b"}},
    {"id": 3, "score": 0, "turns": [{"role": "user", "calls": None}], "meta": {"a": None}},
]
FLAT = [{"n": 1, "x": 0.5, "text": 'a, "b"\nc'}, {"n": 2, "x": None, "text": "é"}]
READERS = {
    "pandas": lambda path: pa.Table.from_pandas(pd.read_parquet(path)).to_pylist(),
    "polars": lambda path: pl.read_parquet(path).to_dicts(),
    "duckdb": lambda path: pa.table(duckdb.read_parquet(path)).to_pylist(),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("engine", READERS)
def test_they_read_parquet_made_from_json(engine):
    Path("a.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in ROWS))
    bale.convert("a.jsonl", "a.parquet")
    found = READERS[engine]("a.parquet")
    assert [(row["score"], row["text"], row["meta"]["a"]) for row in found] == [
        (1, "é", None),
        (2.5, None, "b"),
        (0, None, None),
    ]
    assert found[0]["turns"] == [{"role": "user", "calls": None}, {"role": "tool", "calls": [1]}]
    assert list(bale.open("a.parquet")) == ROWS


def test_they_read_arrow_files_and_streams():
    bale.write("a.arrow", FLAT, compression="zstd")
    bale.write("a.arrows", FLAT)
    assert pl.read_ipc("a.arrow").to_dicts() == pl.read_ipc_stream("a.arrows").to_dicts() == FLAT
    assert pd.read_feather("a.arrow")["text"].tolist() == [row["text"] for row in FLAT]


WRITERS = {
    "pandas.parquet": lambda path: pd.DataFrame(FLAT).to_parquet(path),
    "pandas.feather": lambda path: pd.DataFrame(FLAT).to_feather(path),
    "pandas.csv": lambda path: pd.DataFrame(FLAT).to_csv(path, index=False),
    "pandas.tsv": lambda path: pd.DataFrame(FLAT).to_csv(path, index=False, sep="\t"),
    "pandas.json": lambda path: pd.DataFrame(FLAT).to_json(path, orient="records", indent=2),
    "pandas.jsonl": lambda path: pd.DataFrame(FLAT).to_json(path, orient="records", lines=True),
    "polars.parquet": lambda path: pl.DataFrame(FLAT).write_parquet(path),
    "polars.arrow": lambda path: pl.DataFrame(FLAT).write_ipc(path, compression="lz4"),
    "polars.arrows": lambda path: pl.DataFrame(FLAT).write_ipc_stream(path),
    "polars.csv": lambda path: pl.DataFrame(FLAT).write_csv(path),
    "polars.json": lambda path: pl.DataFrame(FLAT).write_json(path),
    "duckdb.parquet": lambda path: duckdb.from_arrow(pa.Table.from_pylist(FLAT)).write_parquet(path),
    "duckdb.csv": lambda path: duckdb.from_arrow(pa.Table.from_pylist(FLAT)).write_csv(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_bale_reads_their_files(name):
    WRITERS[name](name)
    assert list(bale.open(name)) == FLAT
    assert bale.open(name).take([1, 0]) == FLAT[::-1]


@pytest.mark.parametrize("engine", ["pandas", "polars", "duckdb"])
def test_their_partitions_give_columns(engine):
    rows = [{"x": 1, "lang": "a b/c", "year": 2020}, {"x": 2, "lang": "en", "year": 2021}]
    if engine == "pandas":
        pd.DataFrame(rows).to_parquet("set", partition_cols=["lang", "year"])
    elif engine == "polars":
        pl.DataFrame(rows).write_parquet("set", partition_by=["lang", "year"])
    else:
        duckdb.from_arrow(pa.Table.from_pylist(rows)).write_parquet("set", partition_by=["lang", "year"])
    assert list(bale.open("set")) == rows


def test_a_frame_comes_back_from_a_bale_file():
    frame = pd.DataFrame(
        {
            "grade": pd.Categorical(["b", None, "a"], ["c", "b", "a"], ordered=True),
            "count": pd.array([1, None, 3], "Int16"),
            "when": pd.date_range("2024-03-30", periods=3, tz="Europe/Paris"),
            "took": pd.to_timedelta([1, 2, 3], "s"),
            "day": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
            "x": np.float32([0.1, np.nan, 2]),
        },
        pd.Index(["u", "v", "w"], name="key"),
    )
    bale.write("a.bale", frame)
    bale.convert("a.bale", "a.parquet")
    bale.convert(frame, "b.parquet")
    for name in ("a.parquet", "b.parquet"):
        pd.testing.assert_frame_equal(pd.read_parquet(name), frame)


def test_polars_types_come_back():
    frame = pl.DataFrame(
        {
            "kind": pl.Series(["b", "a"], dtype=pl.Enum(["c", "b", "a"])),
            "tags": [["a"], None],
            "point": [{"name": "p", "v": [1.5]}, None],
            "pair": pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.UInt8, 2)),
        }
    )
    frame.write_ipc("theirs.arrow")
    for number, source in enumerate((frame, "theirs.arrow")):
        bale.convert(source, f"{number}.bale")
        bale.convert(f"{number}.bale", f"{number}.arrow")
        assert pl.read_ipc(f"{number}.arrow").equals(frame)
        assert pl.read_ipc(f"{number}.arrow").schema == frame.schema


def test_tables_go_in_and_out_without_a_file_between():
    sources = [pd.DataFrame(FLAT), pl.DataFrame(FLAT), duckdb.from_arrow(pa.Table.from_pylist(FLAT))]
    for number, source in enumerate(sources):
        assert bale.write(f"{number}.jsonl", source) == 2
        assert list(bale.open(f"{number}.jsonl")) == FLAT
    dataset = bale.open("0.jsonl")
    assert pl.DataFrame(dataset).to_dicts() == pa.table(duckdb.sql("select * from dataset")).to_pylist() == FLAT
    assert pd.DataFrame.from_arrow(dataset)["n"].tolist() == [1, 2]


def test_a_single_column_is_still_a_sequence_of_records():
    for number, series in enumerate((pd.Series([1, 2]), pl.Series([1, 2]))):
        bale.write(f"{number}.bale", series)
        assert list(bale.open(f"{number}.bale")) == [1, 2]


def test_duckdb_types_come_back():
    duckdb.sql(
        "select 1.25::decimal(9, 2) as price, uuid() as id, map {'a': [1]} as pairs, time '01:02:03.5' as at_time, "
        "'{\"a\": 1}'::json as doc, 7::utinyint as small, timestamptz '2020-01-01 00:00:00+02' as moment"
    ).write_parquet("a.parquet")
    bale.convert("a.parquet", "a.bale")
    bale.convert("a.bale", "b.parquet")
    assert pq.read_table("b.parquet").equals(pq.read_table("a.parquet"))
    assert duckdb.read_parquet("b.parquet").types == duckdb.read_parquet("a.parquet").types
