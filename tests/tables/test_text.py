"""CSV, JSON arrays and lines of text."""

import json
from pathlib import Path

import pytest
from support import assert_same, run_bale

import bale


def saved(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


@pytest.mark.parametrize(
    ("name", "text", "options", "cells"),
    [
        ("a.csv", "v\none; two\nthree; four\n", {}, ["one; two", "three; four"]),
        ("a.csv", "v\nwell, yes\nplain\n", {}, ["well, yes", "plain"]),
        ("a.csv", "Title\nv;w\n1;2\n3;4\n", {}, [1, 3]),
        ("a.tsv", "v\tw\na,b\t1\n", {}, ["a,b"]),
        ("a.tsv", 'v\tw\n"Hi" there\t1\n5" disk\t2\n', {}, ['"Hi" there', '5" disk']),
        ("a.tsv", 'v\tw\n"two\nlines"\t1\n', {}, ["two\nlines"]),
        ("a.csv", 'v,w\r\n"a\r\nb\rc",1\r\n', {}, ["a\r\nb\rc"]),
        ("a.csv", "v,w\nN/A,1\nnull,1\n0E+00,1\n2,1\n", {}, [None, None, 0.0, 2.0]),
        ("a.csv", "v,w\nNA,1\nUS,1\n", {}, ["NA", "US"]),
        ("a.csv", 'v\n1\n""\n3\n', {}, [1, None, 3]),
        ("a.csv", "v,w\n1,1\n,\n", {"keep_empty_rows": True}, [1, None]),
        ("a.csv", "1,2\n3,4\n", {"header": ["v", "w"]}, [1, 3]),
        ("a.csv", "v,w\n'a,b',1\n", {"quote": "'"}, ["a,b"]),
        ("a.csv", 'v,w\n"a,1\n', {"quote": ""}, ['"a']),
        ("a.csv", f"v,w\n{2**70},1\n1,1\n", {}, [2**70, 1]),
    ],
)
def test_cells(name, text, options, cells):
    dataset = bale.open(saved(name, text), **options)
    assert_same([[record["v"] for record in dataset], dataset[len(cells) - 1]["v"]], [cells, cells[-1]])


def test_what_spoils_a_column_is_named_by_its_line():
    with pytest.warns(bale.DataWarning, match="'ten' in line 12"):
        assert bale.open(saved("b.csv", "v,w\n" + "1,1\n" * 10 + "ten,1\n"))[0] == {"v": "1", "w": 1}


def test_damage_is_skipped_and_sizes_are_bounded():
    with pytest.warns(bale.DamageWarning, match="line 3"):
        assert [record["v"] for record in bale.open(saved("a.csv", "v,w\n1,2\n3\n4,5\n"), on_damage="skip")] == [1, 4]
    with pytest.raises(bale.LimitError, match="line 3"):
        list(bale.open(saved("b.csv", 'v,w\n1,2\n3,"' + "x\n" * 5000), max_record_size=1000))


@pytest.mark.parametrize(("name", "text"), [("a.csv", "text,n\né,1\n"), ("a.txt", "é\n"), ("a.jsonl", '{"text": "é"}')])
def test_another_encoding_must_be_named(name, text):
    saved(name, text, "cp1252")
    with pytest.raises(bale.BaleError, match="encoding="):
        list(bale.open(name))
    assert bale.open(name, encoding="cp1252")[0]["text"] == "é"


def test_every_option_has_a_flag():
    saved("a.csv", "'é;a';1\n;\nb;2;3\n", "cp1252")
    flags = ["--delimiter", ";", "--quote", "'", "--encoding", "cp1252", "--keep-empty-rows", "--on-damage", "skip"]
    for more, names in [(["--header", "v,w"], ["v", "w"]), (["--no-header"], ["column_0", "column_1"])]:
        lines = run_bale("convert", "a.csv", "-", "--format", "jsonl", *flags, *more, status=1).stdout.splitlines()
        assert list(map(json.loads, lines)) == [dict(zip(names, row, strict=True)) for row in (["é;a", 1], ["", None])]


ROWS = [{"text": 'a "] }, [ \\', "n": n, "m": {"list": [n, None]}} for n in range(30_000)]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_json_array(indent, encoding):
    dataset = bale.open(saved("a.json", json.dumps(ROWS, indent=indent), encoding))
    assert (dataset.format, list(dataset), dataset[-2]) == ("json", ROWS, ROWS[-2])
    assert list(bale.open(saved("b.json", " [ ]\n"))) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a": 1},\n{"a"', "cut off.*line"),
        ('[{"a": 1}]\n[', "more text.*line 2"),
        ('[{"a": 1},\n]', "not JSON"),
        ("1", "array or object"),
    ],
)
def test_a_bad_json_array_names_the_cause(text, message):
    with pytest.raises(bale.BaleError, match=message):
        list(bale.open(saved("a.json", text)))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_of_text(end):
    lines = ["Yes, indeed", "", " no, never ", "é"]
    dataset = bale.open(saved("a.txt", end.join(lines) + end))
    assert [record["text"] for record in dataset] == next(dataset.batches(9))["text"] == lines


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"a": 1}\n{"a": 2,}\n', "not JSON.*line 2"),
        ("a.jsonl", '[\n{"a": 1}\n]\n', "begins a JSON array"),
        (
            "a.json",
            '// exported\n[\n{"a": 1, "b": 2},\n{"a": 3, "b": 4},\n{"a": 5, "b": 6},\n{}]\n',
            "expected a JSON array",
        ),
    ],
)
def test_what_is_not_json_is_neither_copied_nor_taken_for_a_table(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(bale.BaleError, match=cause):
        bale.convert(name, "out.jsonl")
