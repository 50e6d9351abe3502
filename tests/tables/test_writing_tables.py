"""Records into tables that other programs read."""

import io
import json
import warnings
from pathlib import Path

import generated
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_same, pipe_of, run_bale

import bale
from bale.formats.table import encoder, writer
from bale.writer import compaction
from bale.writer.table_part import TablePartWriter


def json_lines(rows, name="a.jsonl"):
    Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return name


@pytest.fixture
def in_small_pieces(monkeypatch):
    """So that a few records go through widening, rewriting and cutting."""
    monkeypatch.setattr(TablePartWriter, "column_size", 600)
    monkeypatch.setattr(writer, "_GROUP_SIZE", 3000)
    monkeypatch.setattr(encoder, "_MOST_CELLS", 8)


@pytest.mark.filterwarnings("ignore::bale.DataWarning")
@pytest.mark.parametrize("seed", range(60))
def test_any_records_come_back_however_they_are_cut(seed, in_small_pieces):
    records = generated.case(seed)[0] + generated.case(seed // 2)[0] * (seed % 3 == 0)
    name = ["a.parquet", "a.arrow"][seed % 2]
    bale.write(name, records)
    assert_same(list(bale.open(name)), records)
    assert_same(bale.open(name).take(range(len(records))[::-3]), records[::-3])
    bale.convert(name, "b.parquet", shard_size=7)
    bale.convert("b.parquet", "c.parquet")
    assert_same(list(bale.open("c.parquet")), records)


REGULAR = [
    {"pair": (1, "a"), "grid": np.ones((1, 2), "u1"), "m": {"a": None, "b": {}}, "day": np.datetime64("2020-01-01")},
    {"pair": (2, "b"), "grid": np.ones((2, 3), "u1"), "m": {"b": {}}, "day": None, "at": np.datetime64(5, "s")},
    {"pair": None, "grid": None, "m": {"a": [{"c": 1}, {"c": None}, {}], "b": {}}},
]


def test_what_is_regular_becomes_plain_columns():
    bale.write("a.parquet", REGULAR)
    assert_same(list(bale.open("a.parquet")), REGULAR)
    assert_same(
        list(bale.open("a.parquet", fields=["m/a"])),
        [{"m": {"a": None}}, {"m": {}}, {"m": {"a": REGULAR[2]["m"]["a"]}}],
    )
    table = pq.read_table("a.parquet")
    assert table["grid"].to_pylist() == [[[1, 1]], [[1, 1, 1]] * 2, None]
    assert "binary" not in str(table.schema.remove_metadata())


def test_only_the_irregular_member_of_a_struct_becomes_messages():
    records = [{"turns": [{"role": "a", "content": "text"}, {"role": "b", "content": ["parts"]}]}]
    with pytest.warns(bale.DataWarning, match="'turns/content'"):
        bale.write("a.parquet", records)
    assert [turn["role"] for turn in pq.read_table("a.parquet")["turns"][0].as_py()] == ["a", "b"]
    assert list(bale.open("a.parquet")) == records


def test_notes_are_written_in_version_2_and_read_in_version_1_too():
    records = [{"a": [1], "m": {"b": None}}, {"m": {"b": 1}}]
    bale.write("a.parquet", records)
    table = pq.read_table("a.parquet")
    notes = json.loads(table.schema.metadata[b"bale"])
    assert notes["version"] == 2
    pq.write_table(table.replace_schema_metadata({"bale": json.dumps(notes | {"version": 1})}), "b.parquet")
    assert list(bale.open("b.parquet")) == records


LATE = [{"x": 1, "box": [0, 1], "m": {"y": 2}}] * 40_000 + [{"x": 2.5, "box": [0.5, 1], "m": {"y": 0.5}}]


@pytest.mark.parametrize("name", ["a.parquet", "a.tfrecord", "a.litdata"])
@pytest.mark.parametrize("how", ["file", "files", "pipe"])
def test_a_late_fraction_makes_a_field_of_floats(name, how):
    if how == "pipe":
        with pipe_of(Path(json_lines(LATE)).read_bytes()) as pipe:
            bale.convert(pipe, name)
    else:
        parts = [LATE] if how == "file" else [LATE[:-1], LATE[-1:]]
        options = {"row_group_size": 1000} if name == "a.parquet" else {}
        bale.convert([json_lines(rows, f"{number}.jsonl") for number, rows in enumerate(parts)], name, **options)
    dataset = bale.open(name)
    for record in (dataset[0], dataset[-1]):
        values = [record["x"], record["box"], record["m/y"] if "m/y" in record else record["m"]["y"]]
        assert [np.asarray(value).dtype.kind for value in values] == ["f"] * 3


def test_a_huge_integer_is_never_rounded_to_a_float():
    rows = [{"x": 2**60 + 1}, {"x": 0.5}]
    with pytest.warns(bale.DataWarning, match="'x'"):
        bale.convert(json_lines(rows), "a.parquet")
    assert list(bale.open("a.parquet")) == rows
    with pytest.raises(bale.SchemaError, match=r"field x.*rounded"):
        bale.convert("a.jsonl", "a.tfrecord")


def test_row_groups_have_the_size_that_is_asked_for_and_a_page_index():
    run_bale("convert", json_lines([{"n": n} for n in range(25)]), "a.parquet", "--row-group-size", 10)
    footer = pq.read_metadata("a.parquet")
    assert [footer.row_group(group).num_rows for group in range(footer.num_row_groups)] == [10, 10, 5]
    assert footer.row_group(0).column(0).has_offset_index
    assert footer.row_group(0).column(0).has_column_index
    bale.write("b.parquet", [{"data": bytes(1000)}] * 100, row_group_size="10kB")
    assert pq.read_metadata("b.parquet").num_row_groups == 10
    with pytest.raises(ValueError, match="row_group_size must be"):
        bale.write("c.parquet", [], row_group_size=0)


def test_a_batch_is_copied_and_keeps_its_place_among_records():
    numbers = np.arange(2)
    with bale.Writer("a.parquet") as table:
        table.write({"n": -1})
        table.write_batch({"n": numbers})
        table.write_batch(pa.table({"n": numbers}))
        numbers += 5
        table.write({"n": None})
    assert pq.read_table("a.parquet")["n"].to_pylist() == [-1, 0, 1, 0, 1, None]


def test_a_column_of_nulls_in_the_first_batch_takes_its_type_from_the_next():
    with bale.Writer("a.parquet") as table:
        table.write_batch(pa.table({"t": [None]}))
        table.write_batch(pa.table({"t": ["a"]}))
    assert pq.read_table("a.parquet")["t"].to_pylist() == [None, "a"]


def test_a_refused_row_is_named_and_nothing_of_its_batch_is_written():
    with bale.Writer("a.parquet") as table:
        table.write({"v": 1})
        with pytest.raises(bale.SchemaError, match="record 2"):
            table.write_batch({"v": [2, object()]})
    assert list(bale.open("a.parquet")) == [{"v": 1}]
    with pytest.raises(bale.SchemaError, match=r"a.jsonl, record 1.*dict"):
        bale.convert(json_lines([{"a": 1}, [2]]), "b.parquet")


def test_a_dash_is_standard_output():
    json_lines([{"i": 1}])
    assert run_bale("convert", "a.jsonl", "-", "--format", "jsonl").stdout == '{"i": 1}\n'
    assert "--format" in run_bale("convert", "a.jsonl", "-", status=2).stderr
    with warnings.catch_warnings(action="error"):
        bale.convert("a.jsonl", file := io.BytesIO(), format="arrow", stream=True)
    assert pa.ipc.open_stream(file.getvalue()).read_all().to_pylist() == [{"i": 1}]
    assert not Path("-").exists()


@pytest.mark.parametrize("source", ["records", "jsonl", "csv"])
@pytest.mark.parametrize("ids", [[2**64 - 1, 7, None], [*range(500), 2**63], [2**63, *range(500)]], ids=len)
def test_integers_that_need_64_bits_without_a_sign_are_uint64(source, ids, in_small_pieces):
    records = [{"id": number, "n": 1} for number in ids]
    if source == "records":
        bale.write("a.parquet", records)
    elif source == "jsonl":
        bale.convert(json_lines(records), "a.parquet", check=True)
    else:
        Path("a.csv").write_text("id,n\n" + "".join(f"{'' if number is None else number},1\n" for number in ids))
        bale.convert("a.csv", "a.parquet", check=True)
    assert pq.read_schema("a.parquet").types == [pa.uint64(), pa.int64()]
    assert pq.read_table("a.parquet").to_pylist() == list(bale.open("a.parquet")) == records


def test_uint64_is_found_inside_lists_and_dicts_and_across_files():
    records = [{"hashes": [1], "m": {"id": 1}}, {"hashes": [2**63, 0], "m": {"id": 2**63}}]
    bale.convert([json_lines([record], f"{number}.jsonl") for number, record in enumerate(records)], "a.parquet")
    assert pq.read_table("a.parquet").to_pylist() == list(bale.open("a.parquet")) == records


@pytest.mark.parametrize("ids", [[2**63, -1], [-1, 2**63], [2**64]])
def test_integers_that_no_arrow_type_holds_stay_exact(ids, in_small_pieces):
    with pytest.warns(bale.DataWarning, match="'id'"):
        bale.write("a.parquet", [{"id": number, "padding": bytes(700)} for number in ids])
    assert [record["id"] for record in bale.open("a.parquet")] == ids


def test_a_late_negative_number_has_no_earlier_shard_written_again(monkeypatch):
    monkeypatch.setattr(compaction, "copy_staged", None)
    bale.write("a.parquet", [{"n": n} for n in (1, 2, 3, -1)], shard_size=2)
    assert len(bale.open("a.parquet")) == 4


@pytest.mark.parametrize("mode", ["RGB", "L", "I;16", "F"])
def test_bare_pixels_become_image_files(mode):
    picture = PIL.Image.linear_gradient("L").resize((4, 3)).convert(mode)
    bale.write("a.mds", [{"image": picture}], columns={"image": "pil"})
    bale.convert("a.mds", "a.parquet", check=True)
    [record] = bale.open("a.mds")
    bale.write("b.parquet", [{"image": record["image"]}, {"image": bale.Image.from_pil(picture)}])
    for name in ("a.parquet", "b.parquet"):
        assert (
            json.loads(pq.read_schema(name).metadata[b"huggingface"])["info"]["features"]["image"]["_type"] == "Image"
        )
        for cell in pq.read_table(name)["image"].to_pylist():
            assert PIL.Image.open(io.BytesIO(cell["bytes"])).tobytes() == picture.tobytes()
