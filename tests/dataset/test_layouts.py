"""Folders as other programs and well-known datasets leave them."""

import functools
import http.server
import json
import pickle
import threading
from pathlib import Path

import pytest
from media_samples import picture_file

import bale

PNG = picture_file("png")


def put(files):
    for name, content in files.items():
        path = Path("set", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            bale.write(path, content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def put_media(*names):
    put(dict.fromkeys(names, PNG))


def column(name, source="set", **options):
    return [record.get(name) for record in bale.open(source, **options)]


def test_files_at_any_depth_are_read_once():
    put({"a.jsonl": [{"n": 1}], "b/" * 12 + "c.jsonl": [{"n": 2}], "data.manifest": b"\0", "Makefile": "all:\n"})
    put({"c/index.json": "{}", "c/d.jsonl": [{"n": 3}]})
    Path("set/b/loop").symlink_to("..")
    assert column("n") == [1, 2, 3]


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl": [{"n": 1}], "more/b.parquet": [{"n": 2}]},
        {"a.jsonl": [{"n": 1}], "b.mds": [{"n": 2}]},
        {"cat/1.png": PNG, "labels.csv": "id,label\n1,2\n"},
        {"a/1.png": PNG, "b/1.wav": PNG},
        {"images/1.png": PNG, "masks/1.png": PNG},
        {"users.csv": "name,age\na,1\n", "orders.csv": "item,price\nb,2\n"},
        {"users.parquet": [{"name": "a"}], "orders.parquet": [{"item": "b"}]},
    ],
)
def test_unlike_data_is_refused_with_what_was_found(files):
    put(files)
    with pytest.raises(bale.FormatError, match="mixes unlike data") as caught:
        bale.open("set")
    assert all(name in str(caught.value) for name in files)


@pytest.mark.parametrize(("log", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")])
@pytest.mark.parametrize("folder", ["", "table/"])
def test_a_table_with_a_log_is_refused(log, name, folder):
    put({folder + log: "{}", f"{folder}data/0.parquet": [{"n": 1}]})
    with pytest.raises(bale.FormatError, match=f"{name}.*Arrow table"):
        bale.open("set")
    with pytest.raises(bale.FormatError, match=name):
        bale.open("set/*")


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.tar"])
def test_a_stray_image_does_not_replace_the_records(name):
    records = [{"__key__": "a", "txt": "b"}]
    put({name: json.dumps(records) if name == "a.json" else records, "sample.png": PNG})
    with pytest.warns(bale.DataWarning, match="sample.png"):
        assert column("txt") == ["b"]


def test_shards_with_fingerprints_form_one_set():
    put({f"data/train-0000{n}-of-00002-{str(n) * 16}.parquet": [{"n": n}] for n in range(2)})
    assert column("n") == [0, 1]
    last = Path(f"set/data/train-00001-of-00002-{'1' * 16}.parquet")
    last.rename(str(last).replace("00001", "00000"))
    with pytest.raises(bale.FormatError, match="different runs"):
        bale.open("set")


def test_energon_lists_the_shards_of_each_split():
    put({f"{n}.tar": [{"__key__": str(n), "txt": "a"}] for n in range(4)})
    put({".nv-meta/split.yaml": "exclude: [1.tar]\nsplit_parts: {train: ['{0..2}.tar'], val: [3.tar], test: []}"})
    assert (column("__key__", split="train"), column("__key__", split="validation")) == (["0", "2"], ["3"])
    put({".nv-meta/split.yaml": "exclude: [0.tar/0]\nsplit_parts: {train: [0.tar]}"})
    with pytest.raises(bale.FormatError, match="single samples"):
        bale.open("set")


def test_the_logs_of_img2dataset_are_not_records():
    put({"00000.tar": [{"__key__": "a", "txt": "b"}], "00000.parquet": [{"status": "ok"}], "00000_stats.json": "{}"})
    assert (column("txt"), column("status", format="parquet")) == (["b"], ["ok"])


@pytest.mark.parametrize("source", ["set", "set/*/*/*", "set/**/*.{suffix}"])
@pytest.mark.parametrize(("suffix", "field"), [("png", "image"), ("wav", "audio"), ("mp4", "video")])
def test_classes_below_a_wrapping_folder(source, suffix, field):
    put_media(f"{field}/cat/1.{suffix}", f"{field}/dog/1.{suffix}")
    put({f"{field}/dog/1.txt": "barks"})
    source = source.format(suffix=suffix)
    assert (column("class", source), column("text", source)) == (["cat", "dog"], [None, "barks"])
    assert type(column(field, source)[0]).__name__.lower() == field


def test_an_unlabelled_split_is_no_class():
    put_media("train/n1/images/1.png", "train/n2/images/1.png", "val/images/1.png", "test/test/1.png")
    assert [column("label", split=split) for split in ("train", "val", "test")] == [[0, 1], [None], [None]]


def test_stray_files_do_not_stop_media_from_opening():
    put({"a.png": PNG, "a.xml": "<a/>", "all.zip": b"PK", "all.tar.gz": b""})
    with pytest.warns(bale.DataWarning, match="left out 3 files"):
        assert column("path") == ["a.png"]


def test_librispeech_has_transcripts_and_no_classes():
    for subset in ("dev-clean", "dev-other", "train-clean-100"):
        put({f"{subset}/8/12/8-12-0000.flac": PNG, f"{subset}/8/12/8-12.trans.txt": f"8-12-0000 IN {subset}\r\n"})
    assert column("text", split="validation") == ["IN dev-clean", "IN dev-other"]
    [record] = bale.open("set", split="dev-other")
    assert (record["speaker_id"], record["chapter_id"], "label" in record) == (8, 12, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_common_voice_however_it_was_saved(encoding, line_end):
    rows = {name: f'x\t{name}.mp3\t"Oh, {name} é' for name in "abc"}
    for table, names in {"train": "a", "dev": "b", "validated": "abc"}.items():
        lines = ["client_id\tpath\tsentence", *map(rows.get, names), ""]
        put({f"en/{table}.tsv": line_end.join(lines).encode(encoding)})
    put_media(*(f"en/clips/{name}.mp3" for name in rows))
    expected = [{"audio": bale.Audio(PNG), "client_id": "x", "path": "b.mp3", "sentence": '"Oh, b é'}]
    assert list(bale.open("set", split="dev")) == list(bale.open("set/en/dev.tsv", format="images")) == expected
    assert column("path", split="all") == ["a.mp3", "b.mp3", "c.mp3"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("metadata.csv", ["file_name,text", "a/1.png,é"]),
        ("metadata.csv", ["File_Name;text", "a\\1.png;é", ""]),
        ("Metadata.CSV", ['"filename","text"', '"./a/1.png","é"']),
        ("metadata.jsonl", ['{"file_name": "a/1.png", "text": "é"}', ""]),
        ("metadata.jsonl", ['{"filename": "a/1.png", "text": "é"}']),
    ],
)
def test_a_manifest_however_it_was_saved(encoding, line_end, name, lines):
    put({"a/1.png": PNG, name: line_end.join([*lines, ""]).encode(encoding)})
    assert list(bale.open("set")) == [{"image": bale.Image(PNG), "text": "é"}]


@pytest.mark.parametrize(
    ("annotations", "folder"),
    [("annotations/instances_{}2017.json", "{}2017"), ("{}/_annotations.coco.json", "{}"), ("{}.json", "images/{}")],
)
def test_coco_gives_each_image_its_objects(annotations, folder):
    for split in ("train", "val"):
        document = {
            "images": [{"id": n, "file_name": f"{n}.png", "width": 8} for n in range(2)],
            "annotations": [{"image_id": 0, "category_id": 9, "bbox": [0, 0, 4, 4.5], "iscrowd": 0}],
            "categories": [{"id": 9, "name": "dog"}, {"id": 7, "name": "cat"}],
        }
        put({annotations.format(split): json.dumps(document)})
        put_media(*(f"{folder.format(split)}/{n}.png" for n in range(2)))
    put_media(f"{folder.format('test')}/0.png")
    dataset = bale.open("set", split="val")
    objects = {"bbox": [[0, 0, 4, 4.5]], "category": [1], "category_id": [9], "iscrowd": [0]}
    path = f"{folder.format('val')}/0.png"
    assert dataset[0] == {"image": bale.Image(PNG), "path": path, "image_id": 0, "width": 8, "objects": objects}
    assert dataset[1]["objects"] == {name: [] for name in objects}
    assert dataset.metadata == {"classes": {"objects/category": ["cat", "dog"]}}
    assert (column("objects", split="test"), len(bale.open("set", split="all"))) == ([None], 5)


def test_a_used_media_dataset_pickles_no_larger():
    put_media(*(f"cat/{n}.png" for n in range(300)))
    dataset = bale.open("set")
    size = len(pickle.dumps(dataset))
    records = list(dataset)
    assert len(pickle.dumps(dataset)) < size + 300
    assert list(pickle.loads(pickle.dumps(dataset))) == records


@pytest.mark.parametrize("format", ["mds", "litdata"])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_an_indexed_folder_opens_from_a_web_server(format, compression):
    bale.write("set", [{"n": n} for n in range(4)], format=format, compression=compression, shard_size=2)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/set"
        try:
            for source in (url, f"{url}/", f"{url}/index.json", "set/index.json"):
                assert column("n", source) == column("n", source, format=format) == [0, 1, 2, 3]
        finally:
            server.shutdown()
