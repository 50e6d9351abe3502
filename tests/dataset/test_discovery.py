import io
import os
from pathlib import Path

import pytest
from support import run_python

import bale


def ids(source, **options):
    return [int(record["id"][0]) for record in bale.open(source, **options)]


def put(name, *numbers):
    bale.write(name, [{"id": number} for number in numbers], format="tfrecord")


@pytest.fixture
def shards():
    bale.write("set/train.tfrecord", [{"id": i} for i in range(6)], shard_size=2)
    for sidecar in ("_SUCCESS", ".part.crc", "train-00000-of-00003.tfrecord.idx", "train.tfindex", "README.md"):
        Path("set", sidecar).write_text("not records")


WHOLE = [
    "set",
    "set/",
    Path("set"),
    "set/train.tfrecord",
    "set/train@3.tfrecord",
    "set/train@*.tfrecord",
    "set/*",
    "**/train-*",
]


@pytest.mark.parametrize("source", WHOLE)
def test_ways_to_name_a_whole_set(shards, source):
    assert ids(source) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("source", WHOLE)
@pytest.mark.parametrize("number", [0, 2])
def test_a_gap_in_a_whole_set_is_damage(shards, source, number):
    os.remove(f"set/train-0000{number}-of-00003.tfrecord")
    with pytest.raises(bale.CorruptError, match=f"train-0000{number}-of-00003.tfrecord: this shard is missing"):
        bale.open(source)
    report = bale.verify(source)
    assert (report.records, len(report.damage)) == (4, 1)


def test_chosen_shards_open_alone_and_in_the_given_order(shards):
    assert ids("set/train-00001-of-00003.tfrecord") == [2, 3]
    assert ids("set/train-0000[02]-*") == [0, 1, 4, 5]
    assert ids(["set/train-00002-of-00003.tfrecord", "set/train-00000-of-00003.tfrecord"]) == [4, 5, 0, 1]


def test_numbering_from_one_and_the_suffix_ahead_of_the_number():
    put("x.tfrecord-00001-of-00002", 1)
    put("x.tfrecord-00002-of-00002", 2)
    assert ids("x.tfrecord@2") == ids("x.tfrecord") == [1, 2]


def test_files_come_in_natural_order_and_may_be_empty_or_compressed():
    put("set/part-0")
    put("set/part-10.gz", 10)
    put("set/part-2", 2)
    assert ids("set") == [2, 10]


def test_a_name_with_glob_characters_is_first_a_name():
    put("a[1].tfrecord", 1)
    assert ids("a[1].tfrecord") == [1]


def test_two_runs_in_one_directory_are_refused():
    put("set/x-00000-of-00001", 1)
    put("set/x-00000-of-00002", 2)
    put("set/x-00001-of-00002", 3)
    with pytest.raises(bale.FormatError, match="different runs"):
        bale.open("set")
    assert ids("set/x@2") == [2, 3]


def test_a_pointer_among_the_shards_is_not_ignored():
    put("set/a.tfrecord", 1)
    Path("set/b.tfrecord").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(bale.FormatError, match=r"b.tfrecord.*Git LFS"):
        ids("set")


@pytest.mark.parametrize("source", ["missing.tfrecord", "*.tfrecord", "x@3", "empty"])
def test_nothing_found_is_an_error(source):
    os.mkdir("empty")
    with pytest.raises(FileNotFoundError):
        bale.open(source)


def test_an_empty_file_is_judged_by_its_name():
    Path("a.tfrecord").touch()
    Path("b").touch()
    assert ids("a.tfrecord") == ids("b", format="tfrecord") == []
    with pytest.raises(bale.FormatError, match="format="):
        bale.open("b")


@pytest.mark.parametrize("source", [b"bytes", 3, io.StringIO("text")])
def test_other_sources_are_a_type_error(source):
    with pytest.raises(TypeError):
        bale.open(source)


def test_a_file_that_shrinks_or_is_replaced_raises():
    put("a.tfrecord", *range(100))
    dataset = bale.open("a.tfrecord")
    len(dataset)
    os.truncate("a.tfrecord", 29)
    for read in (list, lambda dataset: dataset[50], lambda dataset: list(dataset.batches(5))):
        with pytest.raises(bale.CorruptError, match="shorter"):
            read(dataset)
    bale.write("b.tfrecord", [{"id": 1}] * 2, shard_size=1)
    dataset = bale.open("b.tfrecord")
    bale.write("b.tfrecord", [{"id": 1000}] * 2, shard_size=1, overwrite=True)
    with pytest.raises(bale.CorruptError, match="changed"):
        list(dataset)


@pytest.mark.parametrize("name", ["x.tfrecord", "x.tfrecord.gz", "x.bale"])
def test_many_shards_need_few_handles(name):
    code = f"""
        import resource, bale
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        bale.write({name!r}, ({{"id": i}} for i in range(300)), shard_size=1)
        dataset = bale.open({name!r}, schema={{"id": int}})
        print([dataset[i]["id"] for i in range(300)] == [record["id"] for record in dataset] == list(range(300)))
    """
    assert run_python(code).stdout == "True\n"
