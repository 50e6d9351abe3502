"""Several sources, shuffling, sampling, splitting and checking in a conversion."""

import json
import os
from pathlib import Path

import pytest
from support import run_bale

import bale

RECORDS = [{"n": i, "text": f"row {i}"} for i in range(200)]


def numbers_in(name, **options):
    return [record["n"] for record in bale.open(name, schema={"n": int}, **options)]


@pytest.fixture(autouse=True)
def source(in_empty_directory):
    bale.write("a.jsonl", RECORDS)


def test_sources_of_several_formats_follow_one_another():
    bale.write("b.tfrecord", RECORDS[:2])
    Path("c.csv").write_text("n|text\n0|row 0\n")
    run_bale("convert", "a.jsonl", "a.jsonl", "b.tfrecord", "c.csv", "all.parquet", "--delimiter", "|", "--check")
    assert list(bale.open("all.parquet")) == RECORDS * 2 + RECORDS[:2] + RECORDS[:1]
    assert bale.convert([bale.open("a.jsonl")[:3], "b.tfrecord"], "views.bale") == 5
    assert (
        "the source itself"
        in run_bale("convert", "a.jsonl", "b.tfrecord", "b.tfrecord", "--overwrite", status=2).stderr
    )


def test_a_second_source_that_was_taken_for_the_destination_is_named_as_that():
    bale.write("test.jsonl", RECORDS[:1])
    assert "test.jsonl is the destination" in run_bale("convert", "a.jsonl", "test.jsonl", status=2).stderr
    assert numbers_in("test.jsonl") == [0]


@pytest.mark.parametrize("between", ["b.parquet", "b.tfrecord.gz", "b.tar", "b.bale"])
def test_a_shuffle_is_that_of_the_view_in_any_format(between):
    bale.write(between, RECORDS, shard_size=60)
    for dest in ("out.bale", f"out-{between}"):
        bale.convert(between, dest, shuffle=True, seed=3, check=True)
        assert numbers_in(dest) == [record["n"] for record in bale.open("a.jsonl").shuffle(3)] != list(range(200))


def test_a_sample_keeps_its_order_unless_it_is_shuffled():
    for name, flags in {"one": [], "two": ["--shuffle"], "other": ["--seed", 1]}.items():
        run_bale("convert", "-", f"{name}.bale", "--sample", 20, "--check", *flags, input=Path("a.jsonl").read_bytes())
    one, two, other = (numbers_in(f"{name}.bale") for name in ("one", "two", "other"))
    assert (len(set(one)), sorted(two)) == (20, one)
    assert two != one != other
    assert bale.convert("a.jsonl", "all.bale", sample=999) == 200


def test_splits_are_those_of_the_view_and_open_by_name():
    parts = bale.open("a.jsonl").split({"train": 0.9, "test": 0.1})
    result = run_bale(
        "convert", "a.jsonl", "set/data.jsonl.gz", "--split-into", "train=0.9,test=0.1", "--json", "--check"
    )
    assert json.loads(result.stdout)["splits"]["test"]["dest"] == "set/data-test.jsonl.gz"
    run_bale("convert", "a.jsonl", "folder", "--format", "parquet", "--split-into", "train=90%, test=10%", "--shuffle")
    for name, part in parts.items():
        assert numbers_in("set", split=name) == sorted(numbers_in("folder", split=name)) == [row["n"] for row in part]


@pytest.mark.parametrize("shares", ["train=0.9", "train", "a=1,a=2", "../up=1", "train=0.5,test=0.5"])
def test_nothing_is_written_if_a_split_is_wrong_or_in_the_way(shares):
    bale.write("out-test.bale", RECORDS)
    run_bale("convert", "a.jsonl", "out.bale", "--split-into", shares, status=2)
    assert sorted(os.listdir()) == ["a.jsonl", "out-test.bale"]


def test_the_check_follows_the_options_and_finds_a_source_that_changes():
    options = {"fields": ["n"], "rename": {"n": "m"}, "schema": {"n": "float16"}, "limit": 50}
    assert bale.convert("a.jsonl", "b.tfrecord", check=True, shard_size=20, **options) == 50
    assert bale.convert("b.tfrecord", "raw.bale", raw=True, check=True) == 50
    assert bale.convert("raw.bale", "c.tfrecord", raw=True, check=True) == 50
    calls = iter(range(999))
    with pytest.raises(bale.CorruptError, match="differs from the source"):
        bale.convert(bale.open("a.jsonl").map(lambda record: {"n": next(calls)}), "d.bale", check=True)


@pytest.mark.parametrize(("name", "codec"), [("x.gzip.bale", None), ("x.zst.jsonl", None), ("x.xz.jsonl.gz", "gzip")])
def test_only_the_last_suffixes_choose_the_codec(name, codec):
    run_bale("convert", "a.jsonl", name)
    assert json.loads(run_bale("info", name, "--json").stdout)["compression"] == codec
