"""Splits, configs, partitions and folders of media."""

import json
from pathlib import Path

import pyarrow as pa
import pytest
from media_samples import picture_file
from support import run_bale

import bale

PNG, WAV = picture_file("png"), b"RIFF\0\0\0\0WAVE"


def put(path, content):
    Path("set", path).parent.mkdir(parents=True, exist_ok=True)
    Path("set", path).write_bytes(content.encode() if isinstance(content, str) else content)


def put_records(*paths):
    for path in paths:
        bale.write(f"set/{path}", [{"name": path}])


def names(source="set", **options):
    return [record["name"] for record in bale.open(source, **{"schema": {"name": str}} | options)]


@pytest.mark.parametrize(
    ("train", "other"),
    [
        ("train.jsonl", "valid.jsonl"),
        ("my_training_1.tfrecord", "my-dev.tfrecord"),
        ("train/a.bale", "val/a.bale"),
        ("en/train/a.parquet", "en/validation/a.parquet"),
        ("data/train-00000-of-00001.parquet", "data/validation-00000-of-00001.parquet"),
        ("train.litdata", "val.litdata"),
        ("training_data/train.jsonl", "training_data/val.jsonl"),
        ("split=train/0.bale", "split=dev/0.bale"),
        ("trainset.jsonl", "devset.jsonl"),
        ("digitsTrain.jsonl", "digitsVal.jsonl"),
        ("train-train.jsonl", "train-val.jsonl"),
    ],
)
def test_names_tell_the_splits(train, other):
    put_records(train, other)
    put("README.md", "About")
    assert (names(split="train"), names(split="validation"), names(split="val+train")) == (
        [train],
        [other],
        [other, train],
    )
    with pytest.raises(ValueError, match=r"splits train, (validation|dev)\. Choose one with split="):
        names()
    assert sorted(names(split="all")) == sorted([train, other])
    with pytest.raises(ValueError, match="no split 'test'"):
        names(split="test")


def test_only_a_hub_repository_without_splits_is_train():
    put_records("a.jsonl", "contest.jsonl")
    assert names() == ["a.jsonl", "contest.jsonl"]
    assert names(split="contest") == ["contest.jsonl"]
    with pytest.raises(ValueError, match="none of its files or folders names a split"):
        names(split="train")
    put("README.md", "---\nlicense: mit\n---\n")
    assert names(split="train") == ["a.jsonl", "contest.jsonl"]


def test_a_folder_that_is_named_for_a_split_is_that_split():
    put_records("test/a.jsonl")
    assert names("set/test", split="test") == ["test/a.jsonl"]
    with pytest.raises(ValueError, match="no split 'train'"):
        names("set/test", split="train")


def test_commands_that_inspect_read_every_split_and_the_others_refuse():
    put_records("train.jsonl", "test.jsonl")
    facts = json.loads(run_bale("info", "set", "--json").stdout)
    assert (facts["records"], facts["splits"]) == (2, ["train", "test"])
    assert "splits train, test" in run_bale("show", "set").stderr
    report = bale.verify("set")
    assert (report.records, report.notes[0]) == (2, "read the splits train, test")
    for command in (["stats", "set"], ["convert", "set", "a.bale"], ["repair", "set", "a.bale"]):
        assert "splits train, test" in run_bale(*command, status=2).stderr


README = """---
configs:
- config_name: small
  data_files: [{split: train, path: "s/part-*"}, {split: extra, path: [s/more.csv]}]
  sep: "|"
- config_name: big
  data_dir: b
---
"""


def test_a_readme_lists_configs_and_splits():
    put("README.md", README)
    put("s/part-0.csv", "name|n\na,b|1\n")
    put("s/more.csv", "name|n\nc|1\n")
    put_records("b/train.parquet", "b/test.parquet")
    assert (names(config="small", split="train"), names(config="small", split="extra")) == (["a,b"], ["c"])
    assert "b/test.parquet" in run_bale("show", "set", "--config", "big", "--split", "test").stdout
    for options in ({}, {"config": "other"}):
        with pytest.raises(ValueError, match="small, big"):
            names(**options)
    report = bale.verify("set", config="big")
    assert (report.records, report.notes[0]) == (2, "read the splits train, test")
    Path("set/s/more.csv").unlink()
    with pytest.raises(bale.CorruptError, match=r"no file matches s/more\.csv"):
        names(config="small", split="extra")


CARD = "---\nconfigs:\n- config_name: en\n  data_files: a.jsonl\n- config_name: de\n  data_files: b.jsonl\n---\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_several_configs_need_a_choice_however_the_card_was_saved(encoding, line_end):
    put_records("a.jsonl", "b.jsonl")
    put("README.md", CARD.replace("\n", line_end).encode(encoding))
    assert names(config="de") == ["b.jsonl"]
    with pytest.raises(ValueError, match="configs en, de"):
        names()
    assert bale.verify("set").notes[0] == "read the splits en/train, de/train"


def test_an_unreadable_card_is_an_error():
    put_records("a.jsonl", "b.jsonl")
    put("README.md", CARD.replace("configs:", "title: a: b\nconfigs:"))
    with pytest.raises(bale.FormatError, match=r"README\.md: the YAML header.*line 2"):
        names(split="train")


def test_a_saved_dataset_cannot_leave_its_folder_or_lose_a_shard():
    put_records("1.arrows", "0.arrows", "cache.arrows")
    put("state.json", json.dumps({"_data_files": [{"filename": "1.arrows"}, {"filename": "0.arrows"}]}))
    assert names() == ["1.arrows", "0.arrows"]
    for name, error in [("gone.arrows", bale.CorruptError), ("../x", bale.FormatError)]:
        put("state.json", json.dumps({"_data_files": [{"filename": name}]}))
        with pytest.raises(error):
            names()


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("b.json", '[{"a": 1}]'),
        ("b.txt", "one\ntwo\nthree\n"),
        ("_b.jsonl", "{}"),
        ("old/b.zip", ""),
    ],
)
def test_no_file_that_may_hold_records_is_left_out_in_silence(path, content):
    put_records("a.jsonl")
    put("settings.json", '{"a": 1}')
    put("README.txt", "one\ntwo\nthree\n")
    assert names() == ["a.jsonl"]
    put(path, content)
    with pytest.warns(bale.DataWarning, match=f"left out '{path}'"):
        assert names() == ["a.jsonl"]


def test_json_and_text_are_records_where_there_are_no_others():
    put("a.txt", "a\n")
    put("README.txt", "About")
    assert list(bale.open("set")) == list(bale.open("set/*")) == [{"text": "a"}]
    put("b.json", '[{"name": "b"}]')
    assert names() == ["b"]


def test_a_picture_for_the_readme_does_not_make_a_folder_of_pictures():
    put_records("data/train-00000-of-00001.parquet")
    for path in ("assets/1.png", "assets/2.png"):
        put(path, PNG)
    assert names() == ["data/train-00000-of-00001.parquet"]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_partitions_give_their_columns(suffix):
    for folder in ("lang=a%2Fb/year=7", "lang=01/year=__HIVE_DEFAULT_PARTITION__"):
        bale.write(f"set/{folder}/0.{suffix}", [{"n": 1}])
    expected = [{"n": 1, "lang": "01", "year": None}, {"n": 1, "lang": "a/b", "year": 7}]
    bale.convert("set", f"copy.{suffix}")
    for source in ("set", "set/*", f"set/**/*.{suffix}", f"copy.{suffix}"):
        assert list(bale.open(source)) == pa.table(bale.open(source)).to_pylist() == expected
    assert bale.open("set", fields=["year"])[1] == {"year": 7}


def labels(**options):
    return [(record["class"], record["label"]) for record in bale.open("set", **options)]


def test_splits_share_their_classes_and_an_empty_one_keeps_its_number():
    for path in ("train/a/1.jfif", "train/d/1.ppm", "test/c/1.PGM"):
        put(path, PNG)
    put("test/b/.keep", "")
    assert (labels(split="train"), labels(split="test")) == ([("a", 0), ("d", 3)], [("c", 2)])
    assert labels(split="test", classes=["d", "c", "a"]) == [("c", 1)]
    assert bale.open("set", split="test").metadata == {"classes": {"label": ["a", "b", "c", "d"]}}
    with pytest.raises(ValueError, match="class 'c'"):
        labels(split="train", classes=["a", "d"])


def test_a_train_may_be_a_vehicle():
    for name in ("bus", "train"):
        put(f"{name}/1.png", PNG)
    assert labels() == [("bus", 0), ("train", 1)]


def test_captions_and_sound():
    put("dog/1.wav", WAV)
    put("dog/1.txt", "é\r\nbarks\r\n".encode("utf-16"))
    put("dog/2.wav", WAV)
    shared = {"audio": bale.Audio(WAV), "label": 0, "class": "dog"}
    assert list(bale.open("set")) == [
        {**shared, "path": "dog/1.wav", "text": "é\nbarks"},
        {**shared, "path": "dog/2.wav"},
    ]


def test_each_split_may_have_its_own_manifest():
    for path in ("train/001", "validation/1.png", "test/1.wav", "test/2.wav"):
        put(path, PNG)
    put("train/metadata.csv", "File_Name,n\n001,1\n")
    bale.write("set/validation/metadata.parquet", [{"file_name": "1.png", "n": 2}])
    put("test/metadata.jsonl", '{"file_names": ["1.wav", "2.wav"]}')
    found = [bale.open("set", split=split)[0] for split in ("train", "validation", "test")]
    assert found == [
        {"image": bale.Image(PNG), "n": 1},
        {"image": bale.Image(PNG), "n": 2},
        {"audios": [bale.Audio(PNG)] * 2},
    ]


def test_one_manifest_may_list_all_splits():
    for path in ("train/1.png", "test/1.png"):
        put(path, PNG)
    put("metadata.csv", "file_name,name\ntrain/1.png,a\ntest/1.png,b\n")
    assert names(split="test") == ["b"]


@pytest.mark.parametrize("folder", ["", "train/"])
def test_a_manifests_split_column_decides(folder):
    for name in "ab":
        put(f"{folder}{name}.png", PNG)
    put(f"{folder}metadata.csv", "file_name,name,Split\na.png,a,train\nb.png,b,val\n")
    assert (names(split="train"), names(split="validation")) == (["a"], ["b"])
    with pytest.raises(ValueError, match="splits train, validation"):
        names()


@pytest.mark.parametrize(
    "paths",
    [
        ["seg_train/cat/1.png", "seg_test/cat/2.png", "seg_pred/3.png"],
        ["train/train/cat/1.png", "train/test/cat/2.png"],
        ["cat/train_1.png", "cat/test_2.png"],
    ],
)
def test_splits_of_images_do_not_become_classes(paths):
    for path in paths:
        put(path, PNG)
    assert [(record["path"], record["class"]) for record in bale.open("set", split="train")] == [(paths[0], "cat")]
    with pytest.raises(ValueError, match="splits train, test"):
        bale.open("set")
