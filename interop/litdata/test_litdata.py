"""Real litdata reads what bale writes, and the reverse."""

import io
from operator import methodcaller

import numpy as np
import peer
import PIL.Image
import pytest
import torch
from litdata.streaming.serializers import Serializer
from litdata_samples import TRAPS, plain_samples, rows
from support import assert_same
from torch.utils._pytree import tree_leaves, tree_map

import bale

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
TENSORS = [{"row": torch.ones(3), "grid": torch.ones(2, 2, dtype=torch.int16), "half": torch.ones(2).bfloat16()}]


def picture_file(format, mode="RGB"):
    file = io.BytesIO()
    PIL.Image.fromarray(PIXELS).convert(mode).save(file, format)
    return file.getvalue()


def loosely(value):
    """0.2.64 gives its int and float leaves as NumPy's."""
    return tree_map(lambda leaf: leaf.item() if type(leaf) in (np.int64, np.float64) else leaf, value)


@pytest.mark.parametrize("release", peer.RELEASES)
def test_litdata_reads_what_bale_writes(tmp_path, release):
    cases = {**TRAPS, "plain": plain_samples(), "zstd": plain_samples(), "rows": rows(), "tensors": TENSORS}
    cases["mixed tensors"] = [*TENSORS, dict.fromkeys(TENSORS[0])]
    for name, samples in cases.items():
        bale.write(
            tmp_path / name, samples, format="litdata", shard_size=4, compression="zstd:9" if name == "zstd" else None
        )
    bale.write(tmp_path / "plain", plain_samples(), format="litdata", append=True)
    cases["plain"] *= 2
    jpeg, png = bale.Image(picture_file("jpeg")), bale.Image(picture_file("png"))
    media = {
        "jpeg": jpeg,
        "png": png,
        "list": [jpeg] * 2,
        "raw": PIL.Image.fromarray(PIXELS),
        "sound": bale.Audio(b"RIFF"),
    }
    bale.write(tmp_path / "media", [{**media, "maybe": png}, {**media, "maybe": None}], format="litdata")
    bale.write(tmp_path / "tokens", [np.arange(5, dtype="u2"), np.arange(7, dtype="u2")], format="litdata", tokens=True)

    jobs = [("read", tmp_path / name) for name in [*cases, "media"]]
    *found, media, blocks = peer.run(release, [*jobs, ("read", tmp_path / "tokens", 4)])
    assert_same(loosely(dict(zip(cases, found, strict=True))), cases)
    assert_same(blocks, list(bale.open(tmp_path / "tokens", block_size=4)))
    for pixels in (media[0]["png"].permute(1, 2, 0), media[0]["raw"], media[0]["maybe"]):
        assert_same(np.array(pixels), PIXELS)
    assert [picture.shape for picture in (media[0]["jpeg"], *media[0]["list"])] == [(3, 6, 8)] * 3
    assert (media[1]["sound"], media[1]["maybe"]) == (b"RIFF", None)


@pytest.mark.parametrize("release", peer.RELEASES)
def test_bale_reads_what_litdata_writes(tmp_path, release):
    cases = {
        "plain": (plain_samples(), {"chunk_size": 3}),
        "zstd": (plain_samples(), {"chunk_bytes": 300, "compression": "zstd"}),
        "tuples": ([(1, 2.5)] * 3, {"chunk_size": 3, "compression": "zstd"}),
        "tensors": ([{"row": torch.ones(3), "grid": torch.eye(2), "none": None}], {"chunk_size": 3}),
        "tokens": ([torch.arange(5), torch.arange(9)], {"chunk_size": 100, "tokens": True}),
    } | ({} if release == "0.2.64" else {"rows": (rows(), {"chunk_size": 280, "compression": "zstd"})})
    peer.run(release, [("write", tmp_path / name, *case) for name, case in cases.items()])
    for name, (samples, _) in cases.items():
        dataset = bale.open(tmp_path / name, arrays="stored")
        assert_same([list(dataset), [dataset[i] for i in range(len(dataset))]], [samples] * 2)


def test_batches_of_arrow_chunks(tmp_path):
    samples = [{"id": i, "x": i / 2, "odd": i % 2 == 1, "text": f"é{i}", "blob": b"b" * (i % 3)} for i in range(1500)]
    samples[1400]["x"] = None
    peer.run("0.2.76 with pyarrow", [("write", tmp_path / "rows", samples, {"chunk_size": 700})])
    dataset = bale.open(tmp_path / "rows")
    assert all(shard.is_arrow for shard in dataset._view.shards)
    assert_same(list(dataset.batches(300)), [bale.collate(samples[i : i + 300]) for i in range(0, 1500, 300)])
    assert_same([list(dataset[::-7]), dataset.take([9, 800, 9])], [samples[::-7], [samples[i] for i in (9, 800, 9)]])
    shuffled = list(bale.Loader(dataset, 100, shuffle=True))
    assert sorted(i for batch in shuffled for i in batch["id"]) == list(range(1500))
    for batch in shuffled:
        assert_same(batch, bale.collate(samples[i] for i in batch["id"]))
        assert batch["id"].flags.writeable


def test_the_sixteen_serializers_give_litdatas_bytes(tmp_path):
    for name, data in {
        "a.jpg": picture_file("jpeg"),
        "a.tif": picture_file("tiff"),
        "a.mp4": b"video",
        "a.txt": b"x",
    }.items():
        (tmp_path / name).write_bytes(data)
    jpeg = methodcaller("__call__", str(tmp_path / "a.jpg"))
    items = {
        "str": "é",
        "bool": True,
        "int": -5,
        "float": 0.5,
        "bytes": b"x",
        "pickle": {"a": None},
        "jpeg": jpeg,
        "video": str(tmp_path / "a.mp4"),
        "tifffile": str(tmp_path / "a.tif"),
        "file": str(tmp_path / "a.txt"),
        "pil": PIL.Image.fromarray(PIXELS),
        "no_header_numpy": np.ones(2, bool),
        "numpy": PIXELS,
        "no_header_tensor": torch.ones(2),
        "tensor": torch.ones(2, 3, dtype=torch.int64),
    }
    ours = [
        bale.litdata.SERIALIZERS[name].serialize(item(PIL.Image.open) if item is jpeg else item)
        for name, item in items.items()
    ]
    assert peer.run("0.2.64", [("serialize", *pair) for pair in items.items()]) == ours

    from litdata.streaming.serializers import JPEGArraySerializer

    pictures = [jpeg(PIL.Image.open), jpeg(PIL.Image.open)]
    assert bale.litdata.JPEGArraySerializer().serialize(pictures) == JPEGArraySerializer().serialize(pictures)


@pytest.mark.parametrize("release", peer.RELEASES)
def test_litdata_gets_the_pixels_of_every_kind_of_picture(tmp_path, release):
    kinds = [(format, "RGB") for format in ("png", "bmp", "avif", "jpeg2000", "webp", "gif")]
    kinds += [("png", mode) for mode in ("L", "LA", "RGBA", "P", "1", "I;16")]
    pictures = {f"{format} {mode}": bale.Image(picture_file(format, mode)) for format, mode in kinds}
    first = {**pictures, "mixed": bale.Image(picture_file("tiff")), "list": [pictures["png L"]] * 2}
    records = [first, {**first, "mixed": pictures["png L"]}]
    bale.write(tmp_path / "x", records, format="litdata")
    assert list(bale.open(tmp_path / "x")) == records
    for found, record in zip(peer.run(release, [("read", tmp_path / "x")])[0], records, strict=True):
        for theirs, ours in zip(tree_leaves(found), tree_leaves(record), strict=True):
            pixels = theirs.permute(1, 2, 0) if torch.is_tensor(theirs) else theirs
            assert np.array_equal(np.asarray(pixels), np.asarray(ours.to_pil()))


def test_the_serializers_claim_and_encode_what_litdatas_do(tmp_path):
    paths = [tmp_path / name for name in ("a.mp4", "a.tif", "a.TIFF", "a.txt")]
    for path in paths:
        path.write_bytes(b"x")
    mapped = np.memmap(tmp_path / "tokens", np.uint16, "w+", shape=(2, 3))
    items = [*map(str, paths), "absent.mp4", "text", True, 1, 0.5, np.float32(1), mapped, mapped[0], None]
    picture, ours = PIL.Image.fromarray(PIXELS).convert("LA"), bale.litdata
    jobs = [("serialize", "jpeg", picture), ("serialize", "pil", picture), ("serialize", "numpy", mapped)]
    names, numeric, *encoded = peer.run("0.2.64", [("claimants", items), ("numeric", np.int16, 300), *jobs])
    assert [next(name for name, one in ours.SERIALIZERS.items() if one.can_serialize(item)) for item in items] == names
    assert [ours.SERIALIZERS[name].serialize(item) for _, name, item in jobs] == encoded
    assert ours.PILSerializer.deserialize(encoded[1][0]).to_pil() == picture
    short = ours.NumericSerializer(np.int16)
    assert_same((short.size, short.serialize(300), short.deserialize(b",\1")), numeric)
    assert (ours.IntegerSerializer().size, ours.FloatSerializer().dtype) == (8, np.float64)


class RangeSerializer(Serializer):
    def serialize(self, item):
        return bytes([item.stop]), None

    def deserialize(self, data):
        return range(data[0])

    def can_serialize(self, item):
        return isinstance(item, range)


def test_a_serializer_written_for_litdata_works_unchanged(tmp_path):
    serializers = {"range": RangeSerializer()}
    bale.write(tmp_path / "x.litdata", [{"a": range(3), "b": 1}], serializers=serializers)
    assert bale.open(tmp_path / "x.litdata", serializers=serializers)[0] == {"a": range(3), "b": 1}


def test_large_blobs_and_text_in_arrow_chunks(tmp_path):
    samples = [{"id": i, "blob": bytes([i % 251]) * (i * 97), "text": "é" * (i % 40)} for i in range(700)]
    peer.run("0.2.76 with pyarrow", [("write", tmp_path / "rows", samples, {"chunk_size": 600})])
    dataset = bale.open(tmp_path / "rows")
    assert all(shard.is_arrow for shard in dataset._view.shards)
    rows = [699, 3, 3, 300, 601, 0]
    assert (list(dataset), dataset.take(rows)) == (samples, [samples[row] for row in rows])
    for view, expected in [
        (dataset, samples),
        (dataset[5::13], samples[5::13]),
        (dataset.select(rows), dataset.take(rows)),
    ]:
        found = [row for batch in view.batches(100) for row in zip(batch["blob"], batch["text"], strict=True)]
        assert found == [(sample["blob"], sample["text"]) for sample in expected]
