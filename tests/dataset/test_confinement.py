"""A manifest, an index or a template cannot make bale read files elsewhere."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from media_samples import picture_file
from support import GOLDEN, assert_same

import bale


def pictures():
    Path("data/a").mkdir(parents=True)
    Path("data/a/1.png").write_bytes(picture_file("png"))
    Path("data/metadata.jsonl").write_text('{"file_name": "a/1.png"}')
    return "metadata.jsonl", "a/1.png", {}


def litdata():
    bale.write("data", [{"id": 1}], format="litdata")
    return "index.json", "chunk-0-0.bin", {}


def tfds():
    shutil.copytree(GOLDEN / "tfds/robot/1.0.0", "data")
    return "dataset_info.json", "robot-test.tfrecord-00000-of-00002", {"split": "test"}


@pytest.mark.parametrize("make", [pictures, litdata, tfds])
def test_a_link_cannot_lead_out(make):
    _, name, options = make()
    Path("data", name).rename("private")
    Path("data", name).symlink_to(Path("private").absolute())
    with pytest.raises(bale.FormatError, match="leaves the folder by a link"):
        list(bale.open("data", **options))


def test_class_names_cannot_come_from_outside():
    tfds()
    Path("private").write_text("secret")
    Path("data/other.labels.txt").symlink_to("../private")
    with pytest.raises(bale.FormatError, match="leaves the folder by a link"):
        bale.open("data", split="test")


@pytest.mark.parametrize("make", [pictures, litdata, tfds])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_path_cannot_lead_out(make, is_absolute):
    listing, name, options = make()
    shutil.copytree("data", "other")
    outside, text = str(Path("other").absolute()) if is_absolute else "../other", Path("data", listing).read_text()
    for inner in (name, "{DATASET}"):
        text = text.replace(f'"{inner}', f'"{outside}/{inner}')
    Path("data", listing).write_text(text)
    with pytest.raises(bale.FormatError, match="leaves the folder"):
        list(bale.open("data", **options))


@pytest.mark.parametrize("make", [pictures, litdata, tfds])
def test_hugging_faces_cache_opens(make):
    *_, options = make()
    expected = list(bale.open("data", **options))
    Path("blobs").mkdir()
    for file in [file for file in Path("data").rglob("*") if file.is_file()]:
        file.symlink_to(file.rename(Path("blobs", hashlib.sha1(bytes(file)).hexdigest())).absolute())
    assert_same(list(bale.open("data", **options)), expected)


def test_pictures_without_a_manifest_may_be_links():
    Path("data/cat").mkdir(parents=True)
    Path("1.png").write_bytes(picture_file("png"))
    Path("data/cat/1.png").symlink_to("../../1.png")
    assert bale.open("data")[0]["image"].data == picture_file("png")


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("claim", [{"chunk_size": 2**31}, {"dim": 2**39}])
def test_an_index_is_not_believed_beyond_its_chunks(compression, claim):
    bale.write("x.litdata", [np.arange(9)], tokens=True, compression=compression)
    index = json.loads(Path("x.litdata/index.json").read_text())
    index["chunks"][0] |= claim
    Path("x.litdata/index.json").write_text(json.dumps(index))
    with pytest.raises(bale.CorruptError, match="the index says"):
        len(bale.open("x.litdata", block_size=2))
