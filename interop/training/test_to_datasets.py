"""`to_datasets` with the real datasets."""

import io
import pickle
import uuid

import datasets
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bale
from bale.integrations.huggingface import to_datasets


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def stored(records, name="a.bale", **options):
    bale.write(name, records, overwrite=True, **options)
    return bale.open(name)


def png(width):
    PIL.Image.new("RGB", (width, 2)).save(file := io.BytesIO(), "PNG")
    return bale.Image(file.getvalue())


@pytest.mark.parametrize("has_json", [False, True])
@pytest.mark.parametrize("name", ["a.bale", "a.parquet"])
def test_a_view_keeps_its_classes_media_and_arrays(name, has_json):
    records = [
        {"image": png(i + 1), "more": [png(1)] * i, "label": i % 2, "x": np.full((i + 1, 2), i, np.uint16)}
        | {"notes": {f"key{i * has_json}": i}}
        for i in range(4)
    ]
    exported = to_datasets(stored(records, name, metadata={"classes": {"label": ["cat", "dog"]}}).select([3, 0]))
    assert type(exported) is datasets.Dataset
    assert exported.features["label"].names == ["cat", "dog"]
    assert [(row["image"].width, len(row["more"]), row["label"]) for row in exported] == [(4, 3, 1), (1, 0, 0)]
    assert (exported[0]["more"][0].width, exported[0]["x"], exported[0]["notes"]) == (
        1,
        [[3, 3]] * 4,
        records[3]["notes"],
    )


def test_audio_and_video_keep_their_bytes():
    exported = to_datasets(stored([{"audio": bale.Audio(b"fLaC1"), "video": bale.Video(b"clip")}]))
    assert list(map(type, exported.features.values())) == [datasets.Audio, datasets.Video]
    assert [cell["bytes"] for cell in exported.data.to_pylist()[0].values()] == [b"fLaC1", b"clip"]


def call(**arguments):
    return {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}


@pytest.mark.parametrize("name", ["a.bale", "a.jsonl"])
@pytest.mark.parametrize(
    "last",
    [
        {"role": "assistant", "content": "hé"},
        {"role": "assistant", "content": [{"type": "text", "text": "parts"}]},
        call(city="Oslo", days=0.1234567890123),
    ],
    ids=["plain", "text or parts", "tool call"],
)
def test_chat_messages_stay_as_they_are(last, name, recwarn):
    records = [{"messages": [{"role": "user", "content": "1"}]}] * 3000 + [{"messages": [last]}]
    assert list(to_datasets(stored(records, name))) == records
    assert not [warning for warning in recwarn if warning.category is bale.DataWarning]


def test_the_cache_of_datasets_is_used_for_the_same_records_only():
    def doubled(view):
        return to_datasets(view).map(lambda row: {"y": 2 * row["x"]})

    source, offset = stored([{"x": 1}, {"x": 2}]), [0]
    view = source.map(lambda record: {"x": record["x"] + offset[0]})
    first = doubled(view)
    assert doubled(view).cache_files == first.cache_files != []
    offset[0] = 10
    assert (list(first["y"]), list(doubled(view)["y"])) == ([2, 4], [22, 24])
    assert list(doubled(stored([{"x": 1}, {"x": 3}]))["y"]) == [2, 6]


def test_a_fingerprint_in_the_source_is_not_inherited():
    datasets.Dataset.from_dict({"x": [1, 2]}).map(lambda row: row).save_to_disk("saved")
    first, second = (to_datasets(bale.open("saved")[i : i + 1]).map(lambda row: {"y": row["x"]}) for i in range(2))
    assert (list(first), list(second)) == ([{"x": 1, "y": 1}], [{"x": 2, "y": 2}])


def test_the_records_stay_on_disk(tmp_path):
    source = stored([{"i": i} for i in range(200)]).map(lambda record: {"text": str(record["i"]).ljust(50_000)})
    before = pa.total_allocated_bytes()
    exported = to_datasets(source, cache_dir="own")
    assert pa.total_allocated_bytes() - before < 100_000
    assert len(pickle.dumps(exported)) < 100_000
    assert exported[199]["text"].strip() == "199"
    assert len(list(tmp_path.glob("own/*/data.arrow"))) == 1


def test_packed_rows_dictionaries_and_no_records():
    rows = stored([{"tokens": np.uint16([1, 2, 3])}]).pack("tokens", 2)
    assert to_datasets(rows)[1] == {"tokens": [3, 0], "segment_ids": [1, 0], "positions": [0, 0]}
    assert len(to_datasets(rows[:0])) == 0
    pq.write_table(pa.table({"kind": pa.array(["a", "b", "a"]).dictionary_encode()}), "b.parquet")
    assert list(to_datasets(bale.open("b.parquet"))["kind"]) == ["a", "b", "a"]


def test_a_tables_tensors_and_maps_keep_their_shape():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4).reshape(1, 2, 2))
    pq.write_table(pa.table({"x": tensors, "m": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64()))}), "a.parquet")
    assert to_datasets(bale.open("a.parquet"))[0] == {"x": [[0, 1], [2, 3]], "m": [{"0": "a", "1": 1}]}


@pytest.mark.parametrize("values", [[b"bytes", "text"], [{1: 2}], [uuid.UUID(int=1)]])
def test_values_that_datasets_cannot_hold_are_refused(values, tmp_path):
    with pytest.raises(bale.SchemaError, match="field odd"):
        to_datasets(stored([{"odd": value} for value in values]))
    assert not list(tmp_path.glob("cache/bale/*"))


def test_class_labels_may_be_narrow_nested_or_in_lists():
    record = {"label": np.uint8(1), "objects": [{"kind": np.int32(0)}], "tags": np.int16([1, 0])}
    classes = dict.fromkeys(["label", "objects/kind", "tags"], ("cat", "dog"))
    exported = to_datasets(stored([record], metadata={"classes": {path: list(own) for path, own in classes.items()}}))
    label, objects, tags = exported.features.values()
    assert label.names == objects.feature["kind"].names == tags.feature.names == ["cat", "dog"]
    assert exported[0] == {"label": 1, "objects": [{"kind": 0}], "tags": [1, 0]}


def test_records_must_be_dicts():
    with pytest.raises(bale.SchemaError, match="dict"):
        to_datasets(stored([1, 2]))


def test_arrays_and_views_of_fields_are_taken():
    assert list(to_datasets({"x": np.arange(2)})) == [{"x": 0}, {"x": 1}]
    source = stored([{"label": i % 2, "i": i} for i in range(4)], metadata={"classes": {"label": ["cat", "dog"]}})
    exported = to_datasets(source.unique("label").rename_fields({"label": "kind"}).drop_fields(["i"]))
    assert (list(exported), exported.features["kind"].names) == ([{"kind": 0}, {"kind": 1}], ["cat", "dog"])
