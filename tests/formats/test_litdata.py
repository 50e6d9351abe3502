import copy
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from litdata_samples import TRAPS, plain_samples, rows
from media_samples import PIXELS, picture_file
from support import GOLDEN, assert_same, flipped, read_until_error

import bale
from bale.litdata import SERIALIZERS, Serializer

GOLDEN_SETS = dict.fromkeys(["classic", "zstd", "batch", "sample"], plain_samples()) | {
    "json": rows()[:9],
    "arrow": rows(),
}


def edit_index(folder, edit):
    path = Path(folder, "index.json")
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("name", GOLDEN_SETS)
def test_reads_litdatas_datasets(name):
    dataset, samples = bale.open(GOLDEN / "litdata" / name), GOLDEN_SETS[name]
    assert_same(
        [list(dataset), list(dataset[5:]), dataset.take([-1, 2, 2]), dataset[6]],
        [samples, samples[5:], [samples[-1], samples[2], samples[2]], samples[6]],
    )
    assert_same(next(dataset.batches(6)), bale.collate(samples[:6]))


def test_writes_litdatas_chunks():
    bale.write("x.litdata", plain_samples(), shard_size=4)
    ours, theirs = (
        {file.name: file.read_bytes() for file in Path(top).iterdir()}
        for top in ("x.litdata", GOLDEN / "litdata/classic")
    )
    assert {**json.loads(ours.pop("index.json")), "updated_at": 0} == {
        **json.loads(theirs.pop("index.json")),
        "updated_at": 0,
    }
    assert ours == theirs


@pytest.mark.parametrize("name", TRAPS)
@pytest.mark.parametrize("options", [{}, {"shard_size": 1, "compression": "zstd"}])
def test_values_that_litdata_would_change_are_stored_exactly(name, options):
    bale.write("x.litdata", TRAPS[name] * 2, **options)
    assert_same(list(bale.open("x.litdata")), TRAPS[name] * 2)
    assert len(os.listdir("x.litdata")) == 1 + (2 * len(TRAPS[name]) if options else 1)


def test_media_and_tensors_round_trip():
    jpeg, png = bale.Image(picture_file("jpeg")), bale.Image(picture_file("png", "P"))
    sample = {"jpeg": jpeg, "list": [jpeg, png], "video": bale.Video(b"v"), "audio": bale.Audio(b"a"), "maybe": png}
    samples = [{**sample, "tensor": torch.ones(2).bfloat16()}, {**sample, "maybe": None, "list": [], "tensor": None}]
    bale.write("x.litdata", samples)
    assert_same(list(bale.open("x.litdata", arrays="stored")), samples)


@pytest.mark.parametrize(
    "bad",
    [
        {"clip": None, "x": 1},
        {"clip": bale.Video(b""), "x": object()},
        {"clip": bale.Video(b""), "x": np.array([None])},
    ],
)
def test_a_value_that_would_not_round_trip_is_refused_and_leaves_no_trace(bad):
    good = {"clip": bale.Video(b""), "x": 1}
    with bale.Writer("x.litdata") as writer:
        writer.write(good)
        with pytest.raises(bale.SchemaError, match=r"record 1, field (clip|x)"):
            writer.write(bad)
        writer.write(good)
    assert json.loads(Path("x.litdata/index.json").read_text())["config"]["data_format"] == ["video:unknown", "int"]


def test_a_path_stays_text_with_one_warning():
    Path("a.mp4").write_bytes(b"video")
    with pytest.warns(UserWarning, match="stored as text") as caught:
        bale.write("x.litdata", ["a.mp4"] * 3)
    assert (len(caught), list(bale.open("x.litdata"))) == (1, ["a.mp4"] * 3)


def test_appending_adds_chunks_and_cannot_change_the_structure():
    shutil.copytree(GOLDEN / "litdata/zstd", "x")
    bale.write("x", plain_samples(), format="litdata", append=True)
    with pytest.raises(bale.SchemaError, match="record 0, field id"):
        bale.write("x", [{**plain_samples()[0], "id": None}], format="litdata", append=True)
    assert_same(list(bale.open("x")), plain_samples() * 2)


def test_overwriting_removes_only_the_datasets_files():
    bale.write("x.litdata", [1, 2, 3], shard_size=1)
    Path("x.litdata/notes.txt").touch()
    with pytest.raises(FileExistsError):
        bale.write("x.litdata", [4])
    bale.write("x.litdata", [4], overwrite=True)
    assert sorted(os.listdir("x.litdata")) == ["chunk-0-0.bin", "index.json", "notes.txt"]


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_token_datasets(compression):
    documents = [np.arange(5, dtype="u2"), np.arange(0, dtype="u2"), np.arange(6, dtype="u2")]
    bale.write("x.litdata", documents, tokens=True, compression=compression)
    assert_same(list(bale.open("x.litdata")), documents)
    blocks = bale.open("x.litdata", block_size=4)
    assert_same([*blocks, blocks[1]], list(np.uint16([[0, 1, 2, 3], [4, 0, 1, 2], [4, 0, 1, 2]])))
    with pytest.raises(bale.SchemaError, match="record 1"):
        bale.write("y.litdata", [np.arange(2), np.ones(2)], tokens=True)


class RangeSerializer(Serializer):
    def serialize(self, item):
        return bytes([item.stop]), "range:short"

    def deserialize(self, data):
        return range(data[0])

    def can_serialize(self, item):
        return isinstance(item, range)


def test_custom_serializers():
    own, samples = {"range": RangeSerializer()}, [{"a": range(3), "b": 1}, {"a": range(2), "b": None}]
    bale.write("x.litdata", samples, serializers=own)
    assert list(pickle.loads(pickle.dumps(bale.open("x.litdata", serializers=own)))) == samples
    assert bale.open("x.litdata", fields=["b"])[0] == {"b": 1}
    with pytest.raises(bale.FormatError, match=r"field a.*'range:short'"):
        bale.open("x.litdata")[0]


def test_serializers_work_without_a_dataset():
    items = {
        "str": "é",
        "bool": True,
        "int": 1,
        "float": 0.5,
        "bytes": b"",
        "no_header_numpy": np.ones(2),
        "numpy": PIXELS,
        "pickle": None,
    }
    items |= {
        "jpeg": bale.Image(picture_file("jpeg")),
        "tifffile": bale.Image(picture_file("tiff")),
        "video": bale.Video(b""),
    }
    serializers = copy.deepcopy(pickle.loads(pickle.dumps(SERIALIZERS)))
    for name, item in items.items():
        assert next(name for name, serializer in serializers.items() if serializer.can_serialize(item)) == name
        data, data_format = serializers[name].serialize(item)
        serializers[name].setup(data_format or name)
        assert_same(serializers[name].deserialize(data), item)
    assert_same(
        serializers["pil"].deserialize(serializers["pil"].serialize(PIL.Image.fromarray(PIXELS))[0]).decode(), PIXELS
    )
    with pytest.raises(bale.UnsafeError):
        serializers["pickle"].deserialize(pickle.dumps(os.getcwd))


def test_directories_in_the_states_that_litdata_leaves_behind():
    shutil.copytree(GOLDEN / "litdata/classic", "x")
    edit_index("x", lambda index: index["config"].update(compression="zstd", compression_level="sample"))
    edit_index("x", lambda index: index["chunks"][0].update(filename="chunk-0-0.zstd.bin"))
    assert_same(list(bale.open("x")), plain_samples())


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda index: index["config"].update(encryption={"algorithm": "rsa"}), bale.FormatError, "encrypted"),
        (lambda index: index["config"].update(item_loader="ParquetLoader"), bale.FormatError, "Parquet"),
        (lambda index: index["config"].update(item_loader="TemporalArrayLoader"), bale.FormatError, "temporal"),
        (lambda index: index["config"]["data_format"].pop(), bale.CorruptError, "index is malformed"),
        (lambda index: index["chunks"][1].update(chunk_size=4), bale.CorruptError, "chunk-0-1.bin.*index says 4"),
        (lambda index: index["chunks"][1].update(chunk_bytes=4), bale.CorruptError, "chunk-0-1.bin.*index says 4"),
        (lambda index: index["chunks"][1].update(filename="../x/chunk-0-1.bin"), bale.FormatError, "leaves"),
    ],
)
def test_an_unsupported_or_inconsistent_index_is_refused(edit, error, message):
    shutil.copytree(GOLDEN / "litdata/classic", "x")
    edit_index("x", edit)
    with pytest.raises(error, match=message):
        list(bale.open("x"))


@pytest.mark.parametrize("name", ["classic", "zstd", "batch", "sample", "json"])
def test_a_chunk_truncated_or_changed_anywhere(name):
    shutil.copytree(GOLDEN / "litdata" / name, "x")
    chunk = min(Path("x").glob("chunk-*"))
    data = chunk.read_bytes()
    for at in range(len(data)):
        chunk.write_bytes(data[:at])
        records, error = read_until_error(bale.open("x"))
        assert_same(records, GOLDEN_SETS[name][: len(records)])
        assert (type(error), error.path) == (bale.CorruptError, str(chunk))
        chunk.write_bytes(flipped(data, at))
        read_until_error(bale.open("x"))


def test_verify_and_repair():
    shutil.copytree(GOLDEN / "litdata/classic", "x")
    assert "no checksums" in bale.verify("x").notes[0]
    os.truncate("x/chunk-0-0.bin", os.path.getsize("x/chunk-0-0.bin") - 1)
    assert [(damage.record, damage.lost) for damage in bale.repair("x", "y").damage] == [(3, 1)]
    assert_same(list(bale.open("y")), plain_samples()[:3] + plain_samples()[4:])
    os.remove("x/index.json")
    with pytest.raises(bale.CorruptError, match="index is missing"):
        bale.open("x")


@pytest.mark.parametrize("wrap", [lambda image: image, lambda image: [image]], ids=["image", "list"])
@pytest.mark.parametrize("kind", [("tiff", "RGB"), ("png", "RGBA")])
def test_an_image_that_litdata_would_change_does_not_follow_a_jpeg_into_its_leaf(wrap, kind):
    records = [{"image": wrap(bale.Image(data))} for data in (picture_file("jpeg"), picture_file(*kind))]
    bale.write("x.litdata", records)
    assert json.loads(Path("x.litdata/index.json").read_text())["config"]["data_format"] == ["pickle"]
    assert list(bale.open("x.litdata")) == records

    bale.write("y.litdata", records[:1])
    with pytest.raises(bale.SchemaError, match="field image"):
        bale.write("y.litdata", records[1:], append=True)
