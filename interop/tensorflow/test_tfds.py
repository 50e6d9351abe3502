"""bale reads a TFDS directory as TFDS itself does."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core import example_parser

import bale

F = tfds.features
NAMES = ["line\u2028separator", "form\ffeed", "next\x85line", "plain"]
FEATURES = {
    "id": np.int64,
    "features": {"width": np.float32},
    "fine-label": F.ClassLabel(names=NAMES),
    "image/class": F.ClassLabel(names=["a", "b"]),
    "objects": F.Sequence({"sub-type": F.ClassLabel(names=["c"])}),
    "packed": F.Sequence(F.Sequence(F.Tensor(shape=(2,), dtype=np.int16, encoding="zlib"))),
    "grids": F.Sequence(F.Sequence(F.Tensor(shape=(None, None), dtype=np.int16, encoding="bytes"))),
}


def record(i):
    return {
        "id": i,
        "features": {"width": i / 2},
        "fine-label": i % 4,
        "image/class": 1,
        "objects": {"sub-type": [0]},
        "packed": [[np.int16([i, n])] * n for n in range(3)],
        "grids": [[np.full((n, 2), i, np.int16)] * n for n in range(1, 3)],
    }


class Toy(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        return tfds.core.DatasetInfo(builder=self, features=F.FeaturesDict(FEATURES), disable_shuffling=True)

    def _split_generators(self, manager):
        return {"train": self._generate_examples(1203), "test": self._generate_examples(9)}

    def _generate_examples(self, count):
        return ((i, record(i)) for i in range(count))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    builder = Toy(data_dir=tmp_path_factory.mktemp("tfds"))
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=4, try_download_gcs=False))
    return builder.data_dir


@pytest.fixture
def folder(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "1.0.0")


def theirs(folder, split, *fields):
    order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    decoders = tfds.decode.PartialDecoding(dict.fromkeys(fields, True))
    dataset = tfds.builder_from_directory(folder).as_dataset(split, read_config=order, decoders=decoders)
    return list(tfds.as_numpy(dataset))


def ids(records):
    return [int(record["id"]) for record in records]


@pytest.mark.parametrize(
    "split",
    [
        *("train[:2shard]", "train[1shard]", "train[1:3shard]", "train[-1shard:]", "train[:-1shard]", "train[1_000:]"),
        *("train[10:20%]", "train[33.3%:-5%]", "test + train[-1_0:]", "all"),
    ],
)
def test_slices(prepared, split):
    assert ids(bale.open(prepared, split=split)) == ids(theirs(prepared, split, "id")) != []


def test_class_names_and_their_keys(prepared):
    features = tfds.builder_from_directory(prepared).info.features
    expected = {name: features[name].names for name in ("fine-label", "image/class")}
    expected["objects/sub-type"] = features["objects"]["sub-type"].names
    assert bale.open(prepared, split="test").metadata["classes"] == expected
    assert expected["fine-label"] == NAMES


def test_nested_sequences_of_encoded_tensors(prepared):
    def listed(rows):
        return [[np.asarray(item).tolist() for item in row] for row in rows]

    dataset = bale.open(prepared, split="test")
    parser = example_parser.ExampleParser(F.FeaturesDict(FEATURES).get_serialized_info())
    for found, payload, own in zip(
        dataset, bale.open(prepared, split="test", raw=True), theirs(prepared, "test", "packed"), strict=True
    ):
        assert listed(found["packed"]) == own["packed"].to_list()
        # TFDS writes these, and parses them, but cannot decode them.
        stored = parser.parse_example(payload)["grids"]
        assert [[grid.tobytes() for grid in row] for row in found["grids"]] == stored["value"].to_list()
        assert listed(found["grids"]) == listed(record(found["id"])["grids"])
    [batch] = dataset.batches(9)
    for name in ("packed", "grids"):
        assert [listed(rows) for rows in batch[name]] == [listed(record(i)[name]) for i in range(9)]


@pytest.mark.parametrize("inner", ["dict", "tensor"])
def test_a_field_called_features_in_the_older_layout(folder, inner):
    def node(name, content):
        return {"type": f"tensorflow_datasets.core.features.{name}", "content": content}

    def number(dtype):
        return node("tensor_feature.Tensor", {"shape": [], "dtype": dtype})

    features = node("features_dict.FeaturesDict", {"width": number("float32")})
    if inner == "tensor":
        features = number("float32")
        for shard in folder.glob("*-test.*"):
            rows = [{"id": row["id"], "features": row["features/width"]} for row in bale.open(shard)]
            bale.write(shard, rows, overwrite=True)
    described = node("features_dict.FeaturesDict", {"id": number("int64"), "features": features})
    (folder / "features.json").write_text(json.dumps(described))
    assert list(bale.open(folder, split="test")) == theirs(folder, "test", "id", "features")


def test_a_template_with_a_subfolder(folder):
    info = json.loads((folder / "dataset_info.json").read_text())
    for split in info["splits"]:
        split["filepathTemplate"] = "{SPLIT}/part-{SHARD_X_OF_Y}"
        (folder / split["name"]).mkdir()
        for shard in folder.glob(f"*-{split['name']}.*"):
            shard.rename(folder / split["name"] / f"part-{shard.name[-14:]}")
    (folder / "dataset_info.json").write_text(json.dumps(info))
    assert ids(bale.open(folder, split="test")) == ids(theirs(folder, "test", "id")) == list(range(9))


def test_without_features_json_the_splits_stay_apart(folder):
    (folder / "features.json").unlink()
    builder = Toy(data_dir=folder.parent)
    builder.info.read_from_directory(folder)
    for split in ("train", "test", "train[:1shard]"):
        assert len(list(bale.open(folder, split=split))) == builder.info.splits[split].num_examples


def test_a_directory_of_array_records_in_both_directions(prepared, tmp_path):
    builder = Toy(data_dir=tmp_path, file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=4, try_download_gcs=False))
    dataset, expected = bale.open(builder.data_dir, split="train[10%:]"), bale.open(prepared, split="train[10%:]")
    assert dataset.metadata == expected.metadata
    assert [bale.dumps(record) for record in dataset] == [bale.dumps(record) for record in expected]

    def examples():
        payloads = builder.as_data_source("train", deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
        return [tf.train.Example.FromString(payload) for payload in payloads]

    original = examples()
    for shard in map(Path, builder.data_path.glob("*.array_record-*")):
        bale.write(shard, list(bale.open(shard)), overwrite=True)
    assert len(original) == 1203
    assert examples() == original
