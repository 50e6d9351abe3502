"""webdataset reads what bale writes, and the reverse."""

import numpy as np
import pytest
import torch
import webdataset
from originals import picture_file, tar_sample, write_tar

import bale


def theirs(path, *decoders):
    return list(webdataset.WebDataset(str(path), shardshuffle=False).decode(*decoders))


def comparable(value):
    if isinstance(value, dict):
        return {name: comparable(item) for name, item in value.items() if name not in ("__url__", "__local_path__")}
    if isinstance(value, list | tuple):
        return list(map(comparable, value))
    if isinstance(value, np.ndarray | torch.Tensor):
        return str(value.dtype).removeprefix("torch."), tuple(value.shape), value.tolist()
    return value.data if isinstance(value, bale.Image) else value


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_bale_decodes_each_extension_as_webdataset_does(tmp_path, name):
    write_tar(tmp_path / name, 20)
    dataset, expected = bale.open(tmp_path / name), comparable(theirs(tmp_path / name))
    assert comparable(list(dataset)) == expected
    assert comparable(dataset.take([7, 1])) == [expected[7], expected[1]]


@pytest.mark.parametrize("name", ["b.tar", "b.tgz", "b.tar.bz2", "b.tar.xz"])
def test_records_with_extensions_keep_their_names(tmp_path, name):
    write_tar(tmp_path / "a.tar", 5)
    bale.convert(bale.open(tmp_path / "a.tar").map(dict), tmp_path / name)
    copies, expected = theirs(tmp_path / name), theirs(tmp_path / "a.tar")
    for copy, record in zip(copies, expected, strict=True):
        assert comparable(copy.pop("pth.pyd")["weights"]) == comparable(record.pop("pth")["weights"])
    assert comparable(copies) == comparable(expected)


def test_webdataset_decodes_the_extensions_that_bale_chooses(tmp_path):
    record = {"label": 3, "Text": "é", "image/encoded": bale.Image(picture_file(2, "PNG")), "x": np.float32(0.5)}
    record |= {"vector": np.arange(3), "meta": {"a": None}, "pair": (1, 2), "blob": b"\0", "__url__": "u"}
    bale.write(tmp_path / "a.tar", [record] * 2)
    first, second = theirs(tmp_path / "a.tar", "rgb8")
    assert (first.pop("__key__"), second["__key__"]) == ("000000000", "000000001")
    assert first.pop("image%2fencoded.png").tolist() == [[[20] * 3] * 4] * 3
    assert comparable(first) == {
        "label.cls": 3,
        "text.txt": "é",
        "x.json": 0.5,
        "vector.npy": comparable(np.arange(3)),
        "meta.json": {"a": None},
        "pair.pyd": [1, 2],
        "blob": b"\0",
        "%5f_url__.txt": "u",
    }


def test_bytes_that_are_encoded_already_keep_their_names(tmp_path):
    write_tar(tmp_path / "a.tar")
    samples = [comparable(sample) for sample in webdataset.WebDataset(str(tmp_path / "a.tar"), shardshuffle=False)]
    bale.write(tmp_path / "b.tar", samples)
    assert comparable(theirs(tmp_path / "b.tar")) == comparable(theirs(tmp_path / "a.tar"))
    assert list(bale.open(tmp_path / "b.tar")) == samples


def test_braces_name_the_same_shards(tmp_path):
    with webdataset.ShardWriter(str(tmp_path / "train-%03d.tar"), maxcount=2, verbose=0) as writer:
        for i in range(24):
            writer.write(tar_sample(i))
    for pattern in ("{000..011}", "{011..007}", "0{0,1}{0..1}", "{000..010..5}"):
        path = f"{tmp_path}/train-{pattern}.tar"
        assert [record["cls"] for record in bale.open(path)] == [record["cls"] for record in theirs(path)]
