"""A JSON object is one record, however it is indented."""

import gzip
import json
from pathlib import Path

import pytest
from support import pipe_of

import bale

DOCUMENT = {"version": "1", "tricky": ['a "{', "\\", "}\n"], "data": [{"title": "é"}, {"title": "b", "empty": {}}]}
COMPACT = json.dumps(DOCUMENT)
SPELLINGS = {
    "indented": json.dumps(DOCUMENT, indent=2),
    "flush left": json.dumps(DOCUMENT, indent=0),
    "from Windows": "\r\n" + json.dumps(DOCUMENT, indent="\t").replace("\n", "\r\n") + "\r\n",
    "an item on each line": COMPACT.replace('{"title"', '\n{"title"'),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_object_on_several_lines_is_one_record(spelling, encoding):
    Path("a.json").write_bytes(SPELLINGS[spelling].encode(encoding))
    for format in (None, "json", "jsonl"):
        dataset = bale.open("a.json", format=format)
        assert (list(dataset), len(dataset), dataset[0]) == ([DOCUMENT], 1, DOCUMENT)


def test_an_indented_object_is_recognised_when_compressed_or_piped():
    Path("a.json.gz").write_bytes(gzip.compress(SPELLINGS["indented"].encode()))
    with pipe_of(SPELLINGS["indented"].encode()) as pipe:
        assert list(bale.open(pipe)) == list(bale.open("a.json.gz")) == [DOCUMENT]


@pytest.mark.parametrize("names", [["line.json", "indented.json"], ["indented.json", "line.json"]])
def test_files_of_one_dataset_may_be_indented_differently(names):
    Path("line.json").write_text(COMPACT)
    Path("indented.json").write_text(SPELLINGS["indented"])
    bale.convert(names, "a.jsonl", check=True)
    assert [json.loads(line) for line in Path("a.jsonl").read_text().splitlines()] == [DOCUMENT] * 2


@pytest.mark.parametrize(("count", "repeats"), [(20_000, 1), (2, 60_000)], ids=["many", "large"])
def test_indented_objects_may_follow_each_other(count, repeats):
    records = [{"n": n, "data": DOCUMENT["data"] * repeats} for n in range(count)]
    Path("a.json").write_text("\n".join(json.dumps(record, indent=1) for record in records))
    dataset = bale.open("a.json")
    assert (list(dataset), dataset[-1]) == (records, records[-1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"a": 1\n}\n{\n"a": [', r"record 1.*cut off.*line 4"),
        ('{\n"a": 1\n}\n\n{\n"a": 1,\n}', r"record 1.*not JSON.*line 5"),
        ('{\n"a": 1\n}\n}', r"record 1.*not JSON.*line 4"),
        ('{\n"a": 1\n}\nmore', r"record 1.*line 4"),
    ],
)
def test_a_bad_object_is_named_with_its_line(text, message):
    Path("a.json").write_text(text)
    with pytest.raises(bale.CorruptError, match=message):
        list(bale.open("a.json"))


def test_an_object_counts_against_max_record_size():
    Path("a.json").write_text(SPELLINGS["indented"])
    with pytest.raises(bale.LimitError, match="max_record_size"):
        list(bale.open("a.json", max_record_size=20))


@pytest.mark.parametrize("first", ['{"a": 0,', '{"a":', '{"a": ['])
def test_a_cut_first_line_of_json_lines_costs_only_that_line(first):
    Path("a.jsonl").write_text(first + '\n{"a": 1}\n{"a": 2}\n')
    with pytest.warns(bale.DamageWarning):
        assert list(bale.open("a.jsonl", on_damage="skip")) == [{"a": 1}, {"a": 2}]
