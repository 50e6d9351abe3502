"""No line of a text file is lost to a guess about its header, its title or its encoding."""

import io
import json
import pickle
from pathlib import Path

import pytest
from support import run_bale

import bale


def saved(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


@pytest.mark.parametrize("text", ["cat\tchat\ndog\tchien\n", "猫,狗\n鸟,鱼\n", "1,200\n3,400\n", "name,age\nAda,36\n"])
def test_a_txt_file_is_lines_whatever_they_hold(text):
    assert [record["text"] for record in bale.open(saved("a.txt", text))] == text.splitlines()


def test_a_txt_file_is_json_lines_or_a_table_on_request():
    assert list(bale.open(saved("a.txt", '{"n": 1}\n'))) == [{"n": 1}]
    assert list(bale.open(saved("b.txt", "name,age\nAda,36\n"), format="csv")) == [{"name": "Ada", "age": 36}]


def test_unnamed_text_is_a_table_only_with_an_evident_header():
    assert list(bale.open(io.BytesIO(b"name,age\nAda,36\n"))) == [{"name": "Ada", "age": 36}]
    with pytest.raises(bale.FormatError, match="format="):
        bale.open(saved("pairs.fr", "cat\tchat\ndog\tchien\n"))


@pytest.mark.parametrize(
    "text",
    ["1.5,2\n3.5,4\n", "7\n8\n", "-1e-3;2\n1;3\n", "1,cat\n2,dog\n", "Alien,1979\nJaws,1975\n", "NA,1\n2,3\n"],
)
def test_a_first_row_that_may_be_a_record_is_refused(text):
    with pytest.raises(bale.FormatError, match=r"a\.csv.*line 1.*header=True.*header=False"):
        list(bale.open(saved("a.csv", text)))
    assert (len(bale.open("a.csv", header=True)), len(bale.open("a.csv", header=False))) == (1, 2)


@pytest.mark.parametrize("text", ["country,2019,2020\nFR,1.5,2\n", "label,0,1\n1,0.5,0.25\n", ",a\n0,x\n"])
def test_a_header_may_hold_some_numbers(text):
    [record] = bale.open(saved("a.csv", text))
    assert list(record) == text.splitlines()[0].split(",")


@pytest.mark.parametrize(
    ("first", "as_header"),
    [("pets", {"pets": "cat,dog"}), ("pets,", {"pets": "cat", "column_1": "dog"})],
)
def test_a_line_that_may_be_a_title_or_the_header_is_refused(first, as_header):
    saved("a.csv", f"{first}\ncat,dog\nemu,fox\n")
    with pytest.raises(bale.FormatError, match=r"line 1, 'pets'.*skip_lines=1.*header=True"):
        list(bale.open("a.csv"))
    assert list(bale.open("a.csv", skip_lines=1)) == [{"cat": "emu", "dog": "fox"}]
    assert (len(dataset := bale.open("a.csv", header=True)), dataset[0]) == (2, as_header)


@pytest.mark.parametrize("title", ["# exported\n", "Pets\n\n", "Pets,,\n", "Pets of the year\n", "Pets\nMay\n,,\n"])
@pytest.mark.parametrize("options", [{}, {"header": True}])
def test_a_clearly_titled_table_opens(title, options):
    dataset = bale.open(saved("a.csv", f"{title}a,b,c\nx,y,z\nu,v,w\n"), **options)
    assert [record["a"] for record in dataset] == ["x", "u"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_skipped_lines_may_hold_anything_and_still_count_in_errors(end, encoding):
    above = ['made,"today'] * 60_000
    saved("a.csv", end.join([*above, "a,b", "1,2", "3,4"]), encoding)
    dataset = bale.open("a.csv", skip_lines=len(above))
    assert (list(dataset), dataset[1]) == ([{"a": 1, "b": 2}, {"a": 3, "b": 4}], {"a": 3, "b": 4})
    assert len(bale.open("a.csv", skip_lines=len(above) + 1, header=False)) == 2
    assert list(bale.open("a.csv", skip_lines=10**6)) == []
    with pytest.raises(bale.CorruptError, match="line 4 has 3 cells"):
        list(bale.open(saved("b.csv", end.join(["x,y", "a,b", "1,2", "3,4,5"]), encoding), skip_lines=1))


def test_the_command_line_advises_flags_that_work():
    def converted(name, *flags):
        output = run_bale("convert", name, "-", "--format", "jsonl", *flags).stdout
        return list(map(json.loads, output.splitlines()))

    saved("a.csv", "pets\ncat,dog\nemu,fox\n"), saved("b.csv", "1,2\n,\n3,4\n")
    assert "--skip-lines=1 if it is a title, or --has-header if" in run_bale("show", "a.csv", status=2).stderr
    assert "or --no-header if" in run_bale("show", "b.csv", status=2).stderr
    assert converted("a.csv", "--skip-lines=1") == [{"cat": "emu", "dog": "fox"}]
    assert converted("b.csv", "--has-header", "--drop-empty-rows") == [{"1": 3, "2": 4}]


@pytest.mark.parametrize("empty_rows", [1, 300_000])
def test_empty_rows_are_records_except_in_the_padding_at_the_end(empty_rows):
    saved("a.csv", "v,w\n1,1\n" + ",\n" * empty_rows + "2,2\n" + ",\n" * empty_rows)
    expected = [1, *[None] * empty_rows, 2]
    with pytest.warns(bale.DataWarning, match="first in line 3"):
        dataset = pickle.loads(pickle.dumps(bale.open("a.csv")))
    assert (len(dataset), [record["v"] for record in dataset], dataset[-1]["v"]) == (len(expected), expected, 2)
    assert len(bale.open("a.csv", keep_empty_rows=False)) == 2
    assert len(bale.open("a.csv", keep_empty_rows=True)) == 2 + 2 * empty_rows


def test_a_blank_line_in_a_single_column_is_a_missing_value():
    with pytest.warns(bale.DataWarning, match="line 3"):
        assert [record["v"] for record in bale.open(saved("a.csv", "v\n1\n\n3\n\n"))] == [1, None, 3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize(("name", "text"), [("a.csv", "text,n\né,1\n"), ("a.txt", "é\n"), ("a.jsonl", '{"text": "é"}')])
def test_unicode_text_opens_with_and_without_a_mark(encoding, mark, name, text):
    saved(name, mark + text, encoding)
    assert bale.open(name)[0]["text"] == bale.open(name, encoding=encoding)[0]["text"] == "é"


def test_a_named_encoding_overrules_the_first_bytes():
    assert list(bale.open(saved("a.txt", "a\0b\0\n"), format="text", encoding="utf-8")) == [{"text": "a\0b\0"}]
