"""Tables keep their types and values."""

import datetime
import decimal
import json
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from media_samples import picture_file
from support import assert_same, run_bale

import bale

PNG, ID = picture_file("png"), uuid.UUID(int=7)
FILE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
GRID = pa.fixed_shape_tensor(pa.int8(), (2, 3), permutation=(1, 0))
COLUMNS = {
    **{f"{kind}{bits}": pa.array([1, None, 3], f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 32, 64)},
    "huge": pa.array([2**64 - 1, 0, None], pa.uint64()),
    "half": pa.array(np.float16([0.1, np.inf, -0.0])),
    "single": pa.array([0.1, float("nan"), None], pa.float32()),
    "flag": pa.array([True, None, False]),
    "nothing": pa.nulls(3),
    "all null": pa.nulls(3, pa.int16()),
    "large text": pa.array(["é", None, ""], pa.large_string()),
    "viewed": pa.array(["a", None, "more than twelve bytes"], pa.string_view()),
    "fixed": pa.array([b"ab", None, b"\0\0"], pa.binary(2)),
    "day": pa.array([0, None, 2_000_000], pa.date32()),
    "zoned": pa.array([1, None, -(2**63)], pa.timestamp("ns", "Asia/Tokyo")),
    "clock": pa.array([1, None, 86_399_999], pa.time32("ms")),
    "fine clock": pa.array([1, None, 0], pa.time64("ns")),
    "took": pa.array([1, None, -5], pa.duration("us")),
    "money": pa.array([decimal.Decimal("1.50"), None, decimal.Decimal("0.00")], pa.decimal128(20, 10)),
    "grade": pa.DictionaryArray.from_arrays(pa.array([2, None, 1], pa.int8()), ["unused", "b", "a"], ordered=True),
    "id": pa.array([ID.bytes, None, ID.bytes], pa.uuid()),
    "document": pa.array(['{"a": 1}', None, "[]"], pa.json_()),
    "pairs": pa.array([[("k", [1, 2])], None, []], pa.map_(pa.string(), pa.list_(pa.int8()))),
    "holes": pa.array([[1, None], [2], None], pa.list_(pa.int16())),
    "points": pa.array([[[1, 2]], [], [[3, None]]], pa.list_(pa.list_(pa.float32(), 2))),
    "deep": pa.array([[[1], []], None, [None]], pa.large_list(pa.list_(pa.uint8()))),
    "tensor": pa.ExtensionArray.from_storage(GRID, pa.array([list(range(6))] * 3, GRID.storage_type)),
    "struct": pa.array(
        [{"n": 1, "at": [0]}, None, {"n": 2, "at": None}],
        pa.struct([pa.field("n", pa.int8(), False), ("at", pa.list_(pa.timestamp("ms", "UTC")))]),
    ),
    "image": pa.array([{"bytes": PNG, "path": "a.png"}, None, {"bytes": None, "path": "elsewhere"}], FILE),
    "image_path": pa.array(["its", "own", "column"]),
    "images": pa.array([[{"bytes": PNG, "path": "b.png"}, {"bytes": PNG, "path": None}], [], None], pa.list_(FILE)),
    "inner": pa.array([{"file": {"bytes": PNG, "path": "c.png"}}] * 3, pa.struct([("file", FILE)])),
    "a.b": pa.array([1, 2, 3]),
}
TABLE = pa.table(COLUMNS).append_column(
    pa.field("required", pa.int8(), False, {"unit": "m"}), pa.array([1, 2, 3], pa.int8())
)
TABLE = TABLE.replace_schema_metadata({"origin": "elsewhere"})


def read(name):
    opener = {"arrow": pa.ipc.open_file, "arrows": pa.ipc.open_stream}.get(name.partition(".")[2])
    return opener(name).read_all() if opener else pq.read_table(name)


def assert_same_table(found, expected):
    assert found.schema.equals(expected.schema, check_metadata=True)
    for name in expected.column_names:
        if name == "single":
            assert repr(found[name].to_pylist()) == repr(expected[name].to_pylist())
        else:
            assert found[name].equals(expected[name]), name


@pytest.mark.parametrize("rows", [3, 1, 0])
@pytest.mark.parametrize("between", ["b.parquet", "b.bale", "b.arrow", "b.arrows"])
def test_a_table_comes_back_exactly(between, rows):
    pq.write_table(TABLE[:rows], "a.parquet")
    bale.convert("a.parquet", between)
    bale.convert(between, "c.parquet")
    assert_same_table(read("c.parquet"), read("a.parquet"))
    assert bale.open(between).metadata == {}


def test_a_value_does_not_depend_on_its_neighbours():
    pq.write_table(TABLE.drop_columns("id"), "a.parquet")
    dataset = bale.open("a.parquet")
    records = list(dataset)
    assert_same([dataset[row] for row in range(3)], records)
    assert_same(dataset.take([2, 0]), records[::-2])
    assert_same([record["holes"] for record in records], [[1, None], np.int16([2]), None])
    assert_same(next(dataset.batches(3)), bale.collate(records))
    assert (records[0]["image_path_"], records[0]["images_path"]) == ("a.png", ["b.png", None])


def test_types_follow_renamed_and_chosen_fields_but_yield_to_a_schema():
    pq.write_table(TABLE, "a.parquet")
    bale.convert(
        "a.parquet", "b.parquet", fields=["zoned", "int8", "id", "a.b"], rename={"zoned": "at"}, schema={"a.b": "int8"}
    )
    expected = {"int8": pa.int8(), "id": pa.uuid(), "a.b": pa.int8(), "at": COLUMNS["zoned"].type}
    assert {field.name: field.type for field in read("b.parquet").schema} == expected


def test_files_that_differ_are_joined():
    pq.write_table(pa.table({"n": pa.array([1], pa.int8()), "t": [None], "odd": [1]}), "1.parquet")
    pq.write_table(pa.table({"n": [2**40], "t": ["a"], "odd": ["a"], "late": pa.array([1], pa.uint8())}), "2.parquet")
    with pytest.warns(bale.DataWarning, match="'odd'"):
        bale.convert("?.parquet", "all.parquet")
    assert read("all.parquet").schema.types == [pa.int64(), pa.string(), pa.binary(), pa.uint8()]
    assert_same(list(bale.open("all.parquet")), list(bale.open("?.parquet")))


def test_values_that_no_longer_fit_the_declared_type_are_not_rounded():
    bale.write("a.bale", pa.table({"n": pa.array([1], pa.int8()), "x": pa.array([0.5], pa.float32())}))
    bale.write("a.bale", [{"n": 300, "x": 0.1}], append=True)
    bale.convert("a.bale", "a.parquet")
    assert read("a.parquet").to_pydict() == {"n": [1, 300], "x": [0.5, 0.1]}


@pytest.mark.parametrize("name", ["a.jsonl", "a.tfrecord"])
def test_times_and_uuids_become_text(name):
    moment = datetime.datetime(2020, 1, 2, 3, 4, 5)
    columns = {"day": [moment.date()], "local": pa.array([moment], "timestamp[ms]"), "id": COLUMNS["id"][:1]}
    columns |= {"utc": pa.array([[moment]], pa.list_(pa.timestamp("ms", "UTC"))), "took": [datetime.timedelta(0, 1.5)]}
    pq.write_table(pa.table(columns), "a.parquet")
    bale.convert("a.parquet", name)
    schema = dict.fromkeys(columns, str) | {"utc": bale.Field(str, (None,))}
    expected = {"day": "2020-01-02", "local": "2020-01-02T03:04:05.000", "id": str(ID)}
    assert bale.open(name, schema=schema)[0] == expected | {"utc": ["2020-01-02T03:04:05.000Z"], "took": "PT1.5S"}


def test_class_names_go_along():
    bale.write(
        "a.bale", [{"label": 1, "m": {"tags": [0]}}], metadata={"classes": {"label": ["a", "b"], "m/tags": ["c"]}}
    )
    run_bale("convert", "a.bale", "a.parquet", "--rename", "label=kind")
    features = json.loads(pq.read_schema("a.parquet").metadata[b"huggingface"])["info"]["features"]
    assert features["kind"] == {"names": ["a", "b"], "_type": "ClassLabel"}
    assert features["m"]["tags"]["feature"]["names"] == ["c"]
    assert bale.open("a.parquet").metadata == {"classes": {"kind": ["a", "b"], "m/tags": ["c"]}}


def test_notes_that_another_program_kept_do_not_mislead():
    bale.write("a.parquet", [{"v": np.float32([1]), "m": {"a": None}}, {"v": np.float32([2]), "m": {}}])
    table = read("a.parquet")
    pq.write_table(table.set_column(0, "v", [["x", "y"]]).drop_columns("__bale_nones__"), "b.parquet")
    assert list(bale.open("b.parquet")) == [{"v": "x", "m": {"a": None}}, {"v": "y", "m": {"a": None}}]


def test_two_columns_of_one_name_are_refused():
    with pa.ipc.new_file("a.arrow", pa.schema([("a", pa.int8())] * 2)):
        pass
    with pytest.raises(bale.FormatError, match="two columns named 'a'"):
        bale.open("a.arrow")


@pytest.mark.parametrize("name", ["b.arrow", "b.arrows"])
def test_dictionaries_may_change_between_batches(name):
    batches = [pa.record_batch({"k": pa.array([word, "same"]).dictionary_encode()}) for word in "abc"]
    with pa.ipc.new_stream("a.arrows", batches[0].schema) as writer:
        for batch in batches:
            writer.write(batch)
    bale.convert("a.arrows", name, row_group_size=2)
    assert read(name).schema == batches[0].schema
    assert (
        [record["k"] for record in bale.open(name)]
        == read(name)["k"].to_pylist()
        == ["a", "same", "b", "same", "c", "same"]
    )
    assert bale.open(name)[4] == {"k": "c"}


@pytest.mark.parametrize("rows", [[{"n": n} for n in range(4)], pa.table({"n": range(4)})], ids=["records", "table"])
def test_a_stream_that_bale_wrote_is_damaged_wherever_it_is_cut(rows):
    bale.write("a.arrows", rows, row_group_size=2)
    data = Path("a.arrows").read_bytes()
    for size in range(8, len(data), 4):
        Path("cut.arrows").write_bytes(data[:size])
        assert not bale.verify("cut.arrows").ok
        with pytest.raises(bale.CorruptError, match="cut off"):
            list(bale.open("cut.arrows"))
    for missing, saved in [(8, 4), (12, 2)]:
        Path("cut.arrows").write_bytes(data[:-missing])
        assert bale.repair("cut.arrows", f"{saved}.arrows").records == saved


def test_the_stream_of_another_writer_needs_no_end_mark():
    batch = pa.record_batch({"n": [1, 2]})
    Path("a.arrows").write_bytes(batch.schema.serialize().to_pybytes() + batch.serialize().to_pybytes())
    assert list(bale.open("a.arrows")) == batch.to_pylist()
    assert bale.verify("a.arrows").ok


@pytest.mark.parametrize("width", [1, 3000])
def test_a_stream_from_before_arrow_0_15_is_recognised_by_its_bytes(width):
    table = pa.table({f"column {number}": [1, 2] for number in range(width)})
    options = pa.ipc.IpcWriteOptions(use_legacy_format=True, metadata_version=pa.ipc.MetadataVersion.V4)
    with pa.ipc.new_stream("data", table.schema, options=options) as writer:
        writer.write(table)
    assert list(bale.open("data")) == table.to_pylist()


RUNS = pc.run_end_encode(pa.array(["a", "a", None, "b"]))
WITH_NULL = pa.array(["a", "a", None, "b"]).dictionary_encode(null_encoding="encode")


def saved_stream(table, name="a.arrows"):
    with pa.ipc.new_stream(name, table.schema) as writer:
        for start in (0, 1):
            writer.write(table[start : start * len(table) + 1])
    return name


@pytest.mark.parametrize("column", [RUNS, WITH_NULL], ids=["run ends", "null in a dictionary"])
@pytest.mark.parametrize("between", ["b.parquet", "b.bale", "b.arrow"])
def test_encoded_columns_are_their_values(column, between):
    inner = pa.StructArray.from_arrays([column], ["x"], mask=pa.array([False, True, False, False]))
    lists = pa.ListArray.from_arrays([0, 1, 1, 1, 4], column)
    table = pa.table({"top": column, "struct": inner, "list": lists})
    records, dataset = table.to_pylist(), bale.open(saved_stream(table))
    assert list(dataset) == dataset.take([3, 2, 1, 0])[::-1] == records
    bale.convert("a.arrows", between, check=True, shard_size=3)
    bale.convert(between, "c.parquet", check=True)
    bale.write("d.parquet", table[1:])
    assert read("c.parquet").to_pylist() == records[:1] + read("d.parquet").to_pylist() == records
    if between != "b.parquet":
        bale.convert(between, "e.arrows")
        assert read("e.arrows").schema == table.schema


@pytest.mark.parametrize("name", ["a.parquet", "a.bale", "a.jsonl"])
def test_units_that_parquet_lacks_pass_the_check(name):
    clock, moment = pa.array([3723, None], pa.time32("s")), pa.array([1, None], pa.timestamp("s"))
    both = pa.StructArray.from_arrays([clock, moment], ["clock", "moment"])
    columns = {"clock": clock, "clocks": pa.ListArray.from_arrays([0, 2, 2], clock), "both": both}
    columns |= {"day": pa.array([86_400_000, None], pa.date64()), "took": pa.array([1, None], pa.duration("s"))}
    bale.convert(saved_stream(pa.table(columns)), name, check=True)
    assert bale.open(name)[0]["clock"] == "01:02:03"


@pytest.mark.parametrize("schema", [None, "stored"])
@pytest.mark.parametrize(
    "column",
    [pa.array([{"b": 1, "Cuba": 1}]), pa.array([[{"b": 1, "Cuba": 1}]]), pa.array([0], pa.timestamp("s", "Cuba"))],
    ids=["struct", "list of structs", "time zone"],
)
def test_a_name_in_a_type_that_is_not_utf_8_is_damage(column, schema):
    table = pa.table({"a": column})
    with pa.ipc.new_file("a.arrow", table.schema) as writer:
        writer.write_table(table)
    Path("a.arrow").write_bytes(Path("a.arrow").read_bytes().replace(b"Cuba", b"\x97uba"))
    with pytest.raises(bale.CorruptError, match=r"a\.arrow.*utf-8"):
        list(bale.open("a.arrow", schema=schema))
