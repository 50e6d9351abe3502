"""The basics of reading CSV, and of reading and writing JSON Lines and Parquet."""

import datetime
import gzip
import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from media_samples import picture_file
from sample_values import version_1
from support import assert_same, flipped

import bale

CSV = 'id,name,score,ok\n007,"é, ""x""\ny",1,true\n12,b,2.5,\n'
ROWS = [
    {"id": "007", "name": 'é, "x"\ny', "score": 1.0, "ok": True},
    {"id": "12", "name": "b", "score": 2.5, "ok": None},
]
JSONL = '{"a": "é", "big": 123456789012345678901234567890}\n{"a": [1.5, null]}\n'
SAVE_STYLES = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: f"\n{text}\n \n".encode(),
    "no final newline": lambda text: text[:-1].encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("style", SAVE_STYLES)
def test_encodings_line_endings_and_compression_give_the_same_records(style):
    lines = [{"a": "é", "big": 123456789012345678901234567890}, {"a": [1.5, None]}]
    for name, text, expected in (("x.csv", CSV, ROWS), ("x.jsonl", JSONL, lines), ("unnamed", JSONL, lines)):
        Path(name).write_bytes(SAVE_STYLES[style](text))
        if style == "crlf" and text is CSV:  # A line end inside quotes is a part of the cell.
            expected = [ROWS[0] | {"name": 'é, "x"\r\ny'}, ROWS[1]]
        assert_same([list(bale.open(name)), bale.open(name)[1]], [expected, expected[1]])


@pytest.mark.parametrize(
    "text",
    [
        "a\tb\n1\t2.5\n",
        "a;b\n1;2,5\n",
        "sep=;\na;b\n1;2.5\n",
        "My report\n\na,b\n1,2.5\n",
        "My report,\na,b\n1,2.5\n,\n",
        "a, b,\n1, 2.5,\n",
    ],
)
def test_delimiters_are_detected_and_titles_are_skipped(text):
    Path("x.csv").write_text(text)
    assert_same(list(bale.open("x.csv")), [{"a": 1, "b": 2.5}])


def test_a_space_after_each_comma_is_dropped():
    Path("x.csv").write_text('a, b\n1, "x, y"\n')
    assert list(bale.open("x.csv")) == [{"a": 1, "b": "x, y"}]


def test_late_text_makes_a_number_column_text_and_a_schema_silences_the_warning():
    Path("x.csv").write_text("a,b\n" + "1,2\n" * 50_000 + "x,3\n")
    with pytest.warns(bale.DataWarning, match="line 50002"):
        assert_same(bale.open("x.csv")[0], {"a": "1", "b": 2})
    assert_same(bale.open("x.csv", schema={"a": str, "b": str})[0], {"a": "1", "b": "2"})


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("x.csv", b"a,b\n1,2\n3,4\n5,6,7\n", "line 4 has 3 cells"),
        ("x.csv", b"Who,,What\na,b,c\n1,2,3\n", "no name for column 2"),
        ("x.csv", b"a,a\n1,2\n", "'a' twice"),
        ("x.csv", b"a,b\n1,caf\xe9\n", "line 2 is not UTF-8"),
        ("x.csv", b'a,b\n1,"open\n', "line 2 is not valid"),
        ("x.jsonl", b'{"a": 1}\n\n{"a": \n', "not JSON.*line 3"),
    ],
)
def test_bad_text_names_its_line(name, data, message):
    Path(name).write_bytes(data)
    with pytest.raises(bale.BaleError, match=message):
        list(bale.open(name))


def test_json_lines_store_bytes_and_nan_and_refuse_unsupported_values():
    record = {"data": b"\xff", "image": bale.Image(b"x"), "nan": float("nan"), "huge": 2**80}
    bale.write("x.jsonl", [{**record, "array": np.float32([0.5, np.inf])}])
    assert_same(bale.open("x.jsonl")[0], {**record, "array": [0.5, np.inf]})
    for bad in ({1: 2}, {1}, {"$bytes": "x"}):
        with pytest.raises(bale.SchemaError, match="field a"):
            bale.write("y.jsonl", [{"a": bad}])


def test_parquet_holds_every_value_and_irregular_fields():
    values = {
        f"{kind} {n}": item
        for kind, items in version_1().items()
        for n, item in enumerate(items if isinstance(items, list) else [items])
    }
    records = [
        values,
        {"mixed": 1, "maybe": None, "rows": np.ones((2, 3), "f2")},
        {"mixed": "a", "rows": np.ones((0, 3), "f2")},
        {},
    ]
    file = io.BytesIO()
    with pytest.warns(bale.DataWarning, match="only bale reads"):
        bale.write(file, records, format="parquet", metadata={"a": (1,)})
    file.seek(0)
    dataset = bale.open(file, arrays="stored")
    assert_same([list(dataset), dataset.take([2, 1]), dataset.metadata], [records, records[2:0:-1], {"a": (1,)}])


def test_other_programs_read_plain_columns_and_bale_reads_theirs():
    image = bale.Image(picture_file("png"))
    bale.write("x.parquet", [{"n": 1, "image": image, "grid": np.eye(2, dtype="u1"), "meta": {"tags": ["a"]}}])
    expected = {"n": 1, "image": {"bytes": image.data, "path": None}, "grid": [[1, 0], [0, 1]], "meta": {"tags": ["a"]}}
    assert pq.read_table("x.parquet").to_pylist() == [expected]
    foreign_columns = {
        "image": [{"bytes": image.data, "path": "a.png"}],
        "v": pa.array([[1]], pa.list_(pa.float32())),
        "day": [datetime.date(2020, 1, 2)],
    }
    pq.write_table(pa.table(foreign_columns), "y.parquet")
    assert_same(
        bale.open("y.parquet")[0],
        {"image": image, "image_path": "a.png", "v": np.float32([1]), "day": np.datetime64("2020-01-02")},
    )


def test_a_changed_parquet_page_is_reported():
    bale.write("x.parquet", [{"text": "needle"}], compression="none")
    data = Path("x.parquet").read_bytes()
    Path("x.parquet").write_bytes(flipped(data, data.index(b"needle")))
    assert not bale.verify("x.parquet").ok
