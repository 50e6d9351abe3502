import json
import os
from pathlib import Path

import numpy as np
import pytest
from docarray_samples import V1
from media_samples import picture_file
from support import assert_same, floats, ints, run_bale, run_python

import bale

NAMES = ["x.tfrecord", "x.bale", "x.litdata", "x.pickle", "x.jsonl", "x.parquet"]
JPEG = bale.Image(picture_file("jpeg"))
SCHEMA = {"granularity": int, "uri": str, "blob": bale.Image, "embedding": bale.Field("float32", (2,))}
RECORDS = [{"granularity": i + 1, "uri": f"é{i}", "blob": JPEG, "embedding": floats(i, 0.1)} for i in range(25)]


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("dest", [*NAMES, "x.dam"])
@pytest.mark.parametrize("source", NAMES)
def test_every_pair_is_faithful_or_refuses(source, dest):
    bale.write(f"a/{source}", RECORDS, shard_size=10)
    if dest == "x.dam":
        with pytest.raises(bale.SchemaError, match="record 0"):
            bale.convert(f"a/{source}", f"b/{dest}")
        assert os.listdir("b") == []
        return
    assert bale.convert(f"a/{source}", f"b/{dest}") == 25
    assert_same(list(bale.open(f"b/{dest}", schema=SCHEMA)), RECORDS)


@pytest.mark.parametrize("middle", ["x.bale", "x.litdata", "x.parquet"])
@pytest.mark.filterwarnings("ignore:no one Arrow type")
def test_docarray_and_dam_there_and_back(middle):
    for name, records in {
        "a.protobuf": V1,
        "a.dam": [{"data_set_id": 1, "local": True, "entries": [ints(1), b"x"]}],
    }.items():
        bale.write(name, records)
        bale.convert(name, middle, overwrite=True)
        bale.convert(middle, f"back-{name}")
        assert_same(list(bale.open(f"back-{name}")), records)


def test_tfrecord_gets_its_types_back():
    bale.write("x.tfrecord", [{**record, "score": 0.5} for record in RECORDS])
    run_bale("convert", "x.tfrecord", "y.bale", "--limit", 2, "--fields", "uri,blob,score", "--rename", "uri=name")
    assert_same(list(bale.open("y.bale")), [{"name": f"é{i}", "blob": JPEG, "score": 0.5} for i in range(2)])
    assert "--schema" in run_bale("convert", "y.bale", "z.tfrecord").stderr


@pytest.mark.parametrize(
    ("dest", "shard_size"), [("y.bale", None), ("y.tfrecord.gz", 4), ("y.litdata", 7), ("y.parquet", None)]
)
def test_the_output_is_that_of_a_plain_write_whatever_the_workers(dest, shard_size):
    records = [*RECORDS, {**RECORDS[0], "uri": None}]
    bale.write("x.bale", records, shard_size=10)
    bale.write(f"plain/{dest}", records, shard_size=shard_size)
    for workers in (1, 2):
        bale.convert("x.bale", f"{workers}/{dest}", workers=workers, shard_size=shard_size)
        assert files_in(str(workers)) == files_in("plain")


@pytest.mark.parametrize("source_size", [None, 10])
def test_resuming_keeps_finished_parts_and_refuses_changes(source_size):
    bale.write("x.bale", RECORDS, shard_size=source_size)
    code = """
        import glob, os, sys, bale
        staged = lambda: len(glob.glob(".y.bale.partial/shard-*"))
        sys.addaudithook(lambda event, arguments: event == "open" and staged() > 3 and os._exit(9))
        bale.convert("x.bale", "y.bale", shard_size=5)
    """
    assert run_python(code, check=False).returncode == 9
    finished = {path.stat().st_ino for path in Path(".y.bale.partial").glob("shard-*")}
    with pytest.raises(FileNotFoundError, match="resume"):
        bale.open("y.bale")
    with pytest.raises(ValueError, match="changed: shard_size"):
        bale.convert("x.bale", "y.bale", shard_size=6, resume=True)
    assert bale.convert("x.bale", "y.bale", shard_size=5, resume=True) == 25
    assert_same(list(bale.open("y.bale")), RECORDS)
    assert len(finished & {path.stat().st_ino for path in Path().glob("y-*")}) == 3


@pytest.mark.parametrize("name", ["x.bale", "x.litdata"])
def test_converting_onto_the_source_is_refused(name):
    bale.write(name, RECORDS, shard_size=10)
    with pytest.raises(ValueError, match="source itself"):
        bale.convert(name, f"./{name}", overwrite=True)


@pytest.mark.parametrize("workers", [1, 2])
def test_build_names_the_failing_input_and_resumes(workers):
    def make(name):
        Path(f"seen-{name}").touch()
        if name == "e" and not Path("fixed").exists():
            raise ValueError("bad file")
        yield from ({"name": name, "n": n} for n in range(2))

    with pytest.raises(ValueError, match=r"input 4 \('e'\): bad file"):
        bale.build("x.bale", make, "abcdef", workers, shard_size=5)
    for path in list(Path().glob("seen-*")):
        path.rename("fixed")
    assert bale.build("x.bale", make, "abcdef", workers, resume=True, shard_size=5) == 12
    assert [record["name"] for record in bale.open("x.bale")] == list("aabbccddeeff")
    # The other worker may have been in the middle of one input.
    assert len(list(Path().glob("seen-[abcd]"))) < workers
    assert len(list(Path().glob("x-*"))) == 3


def put_pictures(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(JPEG.data)


def test_a_folder_for_each_class():
    put_pictures("pics/dog/b.JPG", "pics/cat/a.jpeg", "pics/cat/._a.jpeg", "pics/cat/.DS_Store", "pics/cat/Thumbs.db")
    dataset = bale.open("pics")
    assert list(dataset) == [
        {"image": JPEG, "path": "cat/a.jpeg", "label": 0, "class": "cat"},
        {"image": JPEG, "path": "dog/b.JPG", "label": 1, "class": "dog"},
    ]
    assert dataset.metadata == {"classes": {"label": ["cat", "dog"]}}


def test_terfs_csv_into_the_imagenet_layout():
    put_pictures("pics/a.jpg")
    Path("list.csv").write_text("image_path,image_id,label_id,label_text,label_raw,source\npics/a.jpg,5,1,cat,2,3\n")
    run_bale("convert", "list.csv", "x.tfrecord", "--layout", "imagenet")
    numbers = {"id": 5, "class/label": 1, "class/raw": 2, "class/source": 3, "height": 6, "width": 8, "channels": 3}
    others = {"encoded": JPEG, "format": "JPEG", "colorspace": "RGB", "filename": "a.jpg", "class/text": "cat"}
    assert bale.open("x.tfrecord", schema="infer")[0] == {
        f"image/{name}": value for name, value in (numbers | others).items()
    }


def test_a_folders_manifest_cannot_reach_outside():
    put_pictures("secret.jpg", "pics/a.jpg")
    Path("pics/metadata.jsonl").write_text(json.dumps({"file_name": "../secret.jpg"}))
    with pytest.raises(bale.FormatError, match="leaves the folder"):
        bale.open("pics")[0]


def test_extract_converts_back_and_names_stay_inside():
    record = {
        "image": JPEG,
        "../../evil": JPEG,
        "file_name": "/etc/x",
        "clips": [bale.Video(b"v")],
        "m": {"sound": bale.Audio(b"a")},
    }
    records = [
        {**record, "array": np.eye(2, dtype="f2"), "pair": (1, 2)},
        {"file_name": "a.jpg", "x_file_name": "text"},
    ]
    bale.write("x.bale", records)
    run_bale("extract", "x.bale", "out")
    assert sorted(os.listdir()) == ["out", "x.bale"]
    assert Path("out/image/00000000.jpeg").read_bytes() == JPEG.data
    assert_same(list(bale.open("out")), records)
    run_bale("extract", "x.bale", "out", status=2)


def test_the_page_has_thumbnails_and_escapes_the_data():
    bale.write("x.tfrecord", [{"<script>": "</dd><script>", "image": JPEG}])
    run_bale("show", "x.tfrecord", "--html", "page.html")
    page = Path("page.html").read_text()
    assert (page.count("<script"), page.count("data:image/png")) == (1, 1)  # The script is the page's own.
    run_bale("show", "x.tfrecord", "--html", "x.tfrecord", status=2)
