"""Views that choose, rename, add and compute fields."""

import json
import pickle
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from media_samples import picture_file
from support import assert_same, flipped

import bale

CLASSES = {"classes": {"y": ["no", "yes"]}}
RECORDS = [{"i": i, "y": i % 2, "text": f"t{i}", "meta": {"a": i, "b": -i}} for i in range(50)]


@pytest.fixture(params=["a.bale", "a.parquet", "a.jsonl.gz", "arrays", "table"])
def dataset(request):
    if request.param == "table":
        return bale.as_dataset(pa.Table.from_pylist(RECORDS))
    if request.param == "arrays":
        return bale.as_dataset(bale.collate(RECORDS))
    bale.write(request.param, RECORDS, shard_size=20)
    return bale.open(request.param.replace(".", "-*.", 1))


def check(view, expected):
    """Every way of reading gives the same records."""
    assert list(view) == view.take(range(len(view))) == list(pickle.loads(pickle.dumps(view))) == expected
    assert (view[-1], list(view[3:9])) == (expected[-1], expected[3:9])
    assert_same(next(view.batches(len(expected))), bale.collate(expected))
    bale.convert(view, "copy.parquet", overwrite=True, check=True)
    assert list(bale.open("copy.parquet")) == expected


def test_fields_are_selected_dropped_and_renamed(dataset):
    check(dataset.select_fields(["i", "meta/b"]), [{"i": i, "meta": {"b": -i}} for i in range(50)])
    check(dataset.drop_fields(["y", "text", "meta/a"]), [{"i": i, "meta": {"b": -i}} for i in range(50)])
    renamed = dataset.drop_fields("text").rename_fields({"i": "y", "y": "i", "meta/a": "a"})
    check(renamed, [{"meta": {"b": -i}, "y": i, "i": i % 2, "a": i} for i in range(50)])
    check(renamed.select_fields(["y", "a"]), [{"y": i, "a": i} for i in range(50)])
    assert dataset[0] == RECORDS[0]


def test_a_column_is_read_whole(dataset):
    assert_same(dataset.column("meta/b"), -np.arange(50))
    assert dataset.shuffle(1).column("text") == [record["text"] for record in dataset.shuffle(1)]
    assert dataset[:0].column("i") == []
    with pytest.raises(bale.SchemaError, match="label"):
        dataset.column("label")


def test_a_column_keeps_gaps_and_lengths():
    bale.write("a.bale", [{"x": np.arange(3), "n": 1}, {"x": np.arange(1)}])
    assert [len(row) for row in bale.open("a.bale").column("x")] == [3, 1]
    assert bale.open("a.bale").column("n") == [1, None]


def test_zip_puts_fields_side_by_side(dataset):
    squares = dataset.map(lambda batch: {"square": batch["i"] ** 2}, batched=True)
    both = bale.zip([dataset.select_fields("i"), squares, {"name": list(map(str, range(50)))}])
    expected = [{"i": i, "square": i * i, "name": str(i)} for i in range(50)]
    assert list(both) == expected
    assert_same(next(both.batches(50)), bale.collate(expected))
    parts = both.split({"train": 4, "test": 1})
    assert sorted([*parts["train"].column("square"), *parts["test"].column("square")]) == [i * i for i in range(50)]
    check(bale.zip([dataset.select_fields("i"), {"x": np.arange(50)}]), [{"i": i, "x": i} for i in range(50)])


def test_zip_refuses_unequal_lengths_and_clashes():
    with pytest.raises(ValueError, match=r"\[2, 3\] records"):
        bale.zip([{"a": [1, 2]}, {"b": [1, 2, 3]}])
    with pytest.raises(ValueError, match="field 'a'"):
        bale.zip([{"a": [1]}, {"a": [1]}])
    with pytest.raises(TypeError, match="dataset 1"):
        bale.zip([{"a": [1]}, np.zeros(1)])
    late = bale.zip([[{"a": 1}, {"a": 1, "b": 1}], {"b": [2, 2]}])
    for read in (list, lambda view: list(view.batches(2))):
        with pytest.raises(ValueError, match="field 'b'"):
            read(late)


def test_renaming_never_replaces_a_field(dataset):
    clashing = dataset.rename_fields({"i": "y"})
    for read in (list, lambda view: view.column("y"), lambda view: list(view.batches(9))):
        with pytest.raises(bale.SchemaError, match="replace"):
            read(clashing)
    with pytest.raises(ValueError, match="'x'"):
        dataset.rename_fields({"i": "x", "y": "x"})


def test_class_names_schemas_and_arrow_types_follow_their_field():
    bale.write("a.parquet", RECORDS, metadata=CLASSES)
    dataset = bale.open("a.parquet", schema={"y": "int8", "i": int})
    renamed = dataset.rename_fields({"y": "label"})
    assert (renamed.metadata["classes"], list(renamed.schema)) == ({"label": ["no", "yes"]}, ["i", "label"])
    assert bale.zip([{"x": np.zeros(50)}, renamed]).metadata["classes"] == {"label": ["no", "yes"]}
    assert dataset.group("i").metadata["classes"] == {"steps/y": ["no", "yes"]}
    for view in (dataset.drop_fields("y"), dataset.select_fields("i")):
        assert ("classes" in view.metadata, list(view.schema)) == (False, ["i"])
    zoned = pa.table({"t": pa.array([0, 1], pa.timestamp("ms", "Asia/Tokyo")), "n": pa.array([1, 2], pa.int8())})
    sides = bale.as_dataset(zoned).rename_fields({"t": "time"}).drop_fields("n"), zoned.select(["n"])
    bale.write("b.parquet", bale.zip(sides))
    assert pq.read_schema("b.parquet").types == zoned.schema.types


def test_unused_columns_are_not_read():
    bale.write("a.parquet", RECORDS, compression="none")
    chunk = pq.read_metadata("a.parquet").row_group(0).column(2)
    assert chunk.path_in_schema == "text"
    Path("a.parquet").write_bytes(
        flipped(Path("a.parquet").read_bytes(), chunk.data_page_offset + chunk.total_compressed_size // 2)
    )
    dataset = bale.open("a.parquet")
    with pytest.raises(bale.CorruptError):
        list(dataset)
    views = [
        dataset.shuffle().drop_fields("text"),
        dataset.rename_fields({"i": "n"}).select_fields("n"),
        bale.zip([dataset.drop_fields("text"), {"x": np.zeros(50)}]).select_fields(["x", "i"]),
        dataset.sort("y").unique("i").group("i").select_fields("steps/y"),
    ]
    assert [len(list(view)) for view in views] == [50] * 4


def test_dropped_media_files_are_not_opened():
    for name in ("cats", "dogs"):
        Path("pets", name).mkdir(parents=True)
        Path("pets", name, "a.png").write_bytes(picture_file("png"))
    dataset = bale.open("pets")
    Path("pets/dogs/a.png").unlink()
    assert [record["label"] for record in dataset.drop_fields("image")] == [0, 1]


def test_cached_lengths_do_not_outlive_a_change_of_fields():
    bale.write("a.bale", [{"a": np.ones(2, int), "b": np.ones(8, int)}] * 4)
    dataset = bale.open("a.bale", cache_dir="cache")
    assert [len(view.pack("a", 8)) for view in (dataset, dataset.rename_fields({"a": "b", "b": "a"}))] == [1, 4]


def test_a_batched_function_gets_batches(dataset):
    sizes = []

    def double(batch):
        sizes.append(len(batch["i"]))
        return {"i": batch["i"] * 2, "words": [[text] * 2 for text in batch["text"]]}

    doubled = dataset.map(lambda record: record | {"i": record["i"] + 1}).map(double, batched=True)
    expected = [{"i": 2 * i + 2, "words": [f"t{i}"] * 2} for i in range(50)]
    assert list(doubled) == expected
    assert len(sizes) < 5
    assert (doubled[7], doubled.map(lambda record: record["i"]).take([3, 1])) == (expected[7], [8, 4])


def test_errors_of_a_batched_function_name_their_records():
    dataset = bale.as_dataset({"i": np.arange(100)})
    with pytest.raises(ZeroDivisionError, match="record 37"):
        list(dataset.map(lambda batch: {"x": [1 / (i - 37) for i in batch["i"].tolist()]}, batched=True))
    with pytest.raises(ValueError, match="a has 8 rows and b has 1"):
        next(dataset.map(lambda batch: {"a": batch["i"], "b": [0]}, batched=True).batches(8))
    with pytest.raises(ValueError, match="turned 8 records into 4"):
        next(dataset.map(lambda batch: {"a": batch["i"][::2]}, batched=True).batches(8))


VIEWS = {
    "fields": lambda dataset: dataset.drop_fields("meta").rename_fields({"y": "label"}),
    "map": lambda dataset: dataset.map(lambda batch: {"i": -batch["i"]}, batched=True),
    "zip": lambda dataset: bale.zip([dataset, {"x": np.arange(50)}]),
    "sort": lambda dataset: dataset.sort("text"),
    "unique": lambda dataset: dataset.unique(lambda record: record["i"] // 2),
    "group": lambda dataset: dataset.group(lambda record: record["i"] % 25).windows("steps", {"i": [0]}),
}


@pytest.mark.parametrize("name", VIEWS)
def test_the_loader_resumes(dataset, name):
    view = VIEWS[name](dataset)
    whole = list(bale.Loader(view, 4, shuffle=True))
    assert sorted(np.concatenate([batch["i"] for batch in whole]).ravel()) == sorted(view.column("i").ravel())
    first, second = bale.Loader(view, 4, shuffle=True), bale.Loader(VIEWS[name](dataset), 4, shuffle=True)
    start = list(islice(first, 3))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert_same([*start, *second], whole)


def test_workers_run_a_batched_function():
    import os

    view = bale.as_dataset({"i": np.arange(8)}).map(lambda batch: {"pid": batch["i"] * 0 + os.getpid()}, batched=True)
    assert os.getpid() not in np.concatenate([batch["pid"] for batch in bale.Loader(view, 4, workers=1)])


@pytest.mark.parametrize("view", ["select_fields", "drop_fields"])
def test_a_misspelt_name_is_reported(dataset, view):
    with pytest.warns(bale.DataWarning, match="'txet'"):
        list(getattr(dataset, view)(["i", "txet"]))
