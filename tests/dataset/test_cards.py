"""Hugging Face dataset cards: their patterns, parameters and features. interop/tables compares them with datasets."""

import datetime
import io
import json
import pickle
from pathlib import Path

import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bale


def repository(files, config="data_files: a.*", features=None):
    card = f"---\nconfigs:\n- {{config_name: default, {config}}}\n"
    card += f"dataset_info:\n  features: [{features}]\n" if features else ""
    for name, data in {"README.md": f"{card}---\n", **files}.items():
        Path("repo", name).parent.mkdir(parents=True, exist_ok=True)
        Path("repo", name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return "repo"


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def png():
    PIL.Image.new("L", (1, 1)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def records(source, **options):
    """Return the records, after checking that every way of reading them agrees."""
    dataset = bale.open(source, **options)
    found = list(dataset)
    assert [dataset[row] for row in range(len(dataset))] == found == list(pickle.loads(pickle.dumps(dataset)))
    bale.write("copy.bale", dataset, overwrite=True)
    assert list(bale.open("copy.bale")) == found
    return found


TREE = ["a/1.jsonl", "a/10.jsonl", "a/2.jsonl", "a/b/3.jsonl", "a/.4.jsonl", "a/__x/5.jsonl", "a/.h/6.jsonl"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a/*", "a/1 a/2 a/10"),
        ("./a/?.jsonl", "a/1 a/2"),
        ("a/[!1].jsonl", "a/2"),
        ("a/**", "a/1 a/2 a/10 a/b/3"),
        ("**/3.jsonl", "a/b/3"),
        ("*/*/*", "a/b/3"),
        ("a/.*", "a/.4"),
        ("a/__x/*", "a/__x/5"),
    ],
)
def test_patterns(pattern, expected):
    source = repository({path: json.dumps({"path": path[:-6]}) for path in TREE}, f"data_files: '{pattern}'")
    assert [record["path"] for record in bale.open(source)] == expected.split()


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("b.csv", "no file matches b.csv"),
        ("b/*.csv", "no file matches b/"),
        ("data", r"write data/\*"),
        ("data/**.csv", "must stand alone"),
        ("../*.csv", "leaves the folder"),
    ],
)
def test_a_pattern_that_finds_nothing_is_an_error(pattern, message):
    with pytest.raises(bale.BaleError, match=message):
        bale.open(repository({"data/a.csv": "a\nx\n"}, f"data_files: [data/a.csv, '{pattern}']"))


def test_only_the_commonest_format_is_read():
    files = {"data/_1.csv": "a\nx\n", "data/2.csv": "a\ny\n", "data/3.parquet": parquet(a=["z"]), "data/run.py": ""}
    with pytest.warns(bale.DataWarning, match=r"3\.parquet"):
        assert list(bale.open(repository(files, "data_files: data/*"))) == [{"a": "y"}, {"a": "x"}]


def test_a_manifest_keeps_what_the_card_says():
    files = {"a.csv": "7,cat,x\n"}
    source = repository(files, "data_files: a.csv, names: [id, label, rest]", f"{{name: id, dtype: string}}, {LABEL}")
    bale.manifest(source, "repo/a.manifest")
    assert list(bale.open("repo/a.manifest")) == [{"id": "7", "label": 1}]


def test_only_the_wanted_splits_need_their_files():
    files = "data_files: [{split: train, path: a.csv}, {split: validation, path: b.csv}]"
    source = repository({"a.csv": "a\nx\n"}, files)
    assert len(bale.open(source, split="train")) == 1
    with pytest.raises(bale.CorruptError, match=r"b\.csv"):
        bale.open(source, split="train+dev")


def test_links_that_form_a_loop_add_no_records():
    source = repository({"data/a.csv": "a\nx\n"}, "data_files: '**/*.csv'")
    Path("repo/data/again").symlink_to(".")
    assert len(bale.open(source)) == 1


@pytest.mark.parametrize(
    ("name", "data", "parameters", "expected"),
    [
        ("a.json", '{"v": 1, "data": [{"a": 1}]}', "field: data", [{"a": 1}]),
        ("a.csv", "1,2\n", "header: null", [{"0": 1, "1": 2}]),
        ("a.csv", "x,y\na,b\n1,2\n", "header: 1", [{"a": 1, "b": 2}]),
        ("a.csv", "x,y\n1,2\n", "header: 0, names: [a, b]", [{"a": 1, "b": 2}]),
        ("a.csv", "x,y\na,b\n1,2\n", "skiprows: 1, usecols: [b]", [{"b": 2}]),
        ("a.csv", 'a\tb\n"x"\t1\n', r"quoting: 3, sep: '\t'", [{"a": '"x"', "b": 1}]),
        ("a.txt", "a\r\nb\r\n\r\nc", "sample_by: paragraph", [{"text": "a\nb"}, {"text": "c"}]),
        ("a.txt", '{"a": 1}\n\nb', "sample_by: document", [{"text": '{"a": 1}\n\nb'}]),
        ("a.txt", "", "sample_by: document", [{"text": ""}]),
        ("a.parquet", parquet(a=[1], b=[2]), "columns: [b]", [{"b": 2}]),
    ],
)
def test_parameters_are_followed(name, data, parameters, expected):
    assert records(repository({name: data}, f"data_files: {name}, {parameters}")) == expected


def test_the_callers_option_overrides_the_cards():
    source = repository({"a.json": '{"x": [{"a": 1}], "y": [{"a": 2}]}'}, "data_files: a.json, field: x")
    assert records(source, field="y") == [{"a": 2}]


def test_columns_that_the_card_leaves_out_stay_out():
    source = repository({"a.parquet": parquet(a=[1], b=[2], c=[3])}, "data_files: a.parquet, columns: [a, b]")
    assert records(source, fields=["b"]) == [{"b": 2}]
    bale.convert(source, "b.parquet")
    assert pq.read_schema("b.parquet").names == ["a", "b"]


@pytest.mark.parametrize("parameter", ["comment: '#'", "nrows: 1", "quoting: 2", "sep: '::'", "skiprows: [1]"])
def test_a_parameter_that_cannot_be_followed_is_refused(parameter):
    with pytest.raises(bale.FormatError, match=f"README.md: bale cannot follow .*{parameter.split(':')[0]}"):
        bale.open(repository({"a.csv": "a\nx\n"}, f"data_files: a.csv, {parameter}"))


def test_an_unknown_parameter_gets_a_warning():
    with pytest.warns(bale.DataWarning, match="feild"):
        bale.open(repository({"a.csv": "a\nx\n"}, "data_files: a.csv, feild: x, description: y, skipfooter: 0"))


LABEL = "{name: label, dtype: {class_label: {names: {'0': dog, '1': cat}}}}"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", "id,x,label\n1.5,2,cat\n"),
        ("a.jsonl", '{"id": 1.5, "x": 2, "label": "cat"}'),
        ("a.jsonl", '{"id": "1.5", "x": "2", "label": 1}'),
        ("a.parquet", parquet(id=[1.5], x=[2], label=["cat"])),
    ],
)
def test_declared_features_give_types_and_classes(name, data):
    source = repository({name: data}, features=f"{{name: id, dtype: string}}, {{name: x, dtype: float64}}, {LABEL}")
    [record] = records(source)
    assert (record, isinstance(record["x"], float)) == ({"id": "1.5", "x": 2, "label": 1}, True)
    assert bale.open(source).metadata["classes"] == {"label": ["dog", "cat"]}
    assert list(next(bale.open(source).batches(1))["label"]) == [1]


def test_a_table_that_has_the_declared_types_is_read_as_it_is():
    source = repository({"a.parquet": parquet(x=pa.array([1], "int8"))}, features="{name: x, dtype: int8}")
    bale.convert(source, "b.parquet")
    assert pq.read_table("b.parquet").equals(pq.read_table("repo/a.parquet"))


def test_nested_and_missing_features():
    features = "{name: a, sequence: [{name: b, dtype: string}]}, {name: t, dtype: 'timestamp[s]'}"
    source = repository({"a.jsonl": '{"a": [{"b": 1}]}\n{"t": "2020-01-02T03:00:00+01:00"}'}, features=features)
    moment = datetime.datetime.fromisoformat("2020-01-02T02:00")
    assert list(bale.open(source)) == [{"a": {"b": ["1"]}, "t": None}, {"a": None, "t": moment}]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (LABEL, "'emu' is not the class label"),
        ("{name: label, dtype: image}", "cannot follow the card's feature 'label'"),
        ("{name: other, dtype: string}", "declares the column 'other'"),
        ("{dtype: string}", "`features` cannot be read"),
    ],
)
def test_features_that_do_not_fit_are_an_error(features, message):
    with pytest.raises(bale.BaleError, match=message):
        list(bale.open(repository({"a.csv": "label\nemu\n"}, features=features)))


def test_media_folders_follow_the_card():
    files = {"data/cat/1.png": png(), "data/dog/2.png": png()}
    source = repository(files, "data_files: 'data/**'", f"{{name: image, dtype: image}}, {LABEL}")
    assert [record["label"] for record in bale.open(source)] == [1, 0]
    dataset = bale.open(repository(files, "data_files: 'data/**', drop_labels: true"))
    assert (set(dataset[0]), dataset.metadata) == ({"image", "path"}, {})
    files["data/metadata.csv"] = "file_name,text\ncat/1.png,x\n"
    assert len(bale.open(repository(files, "data_files: 'data/**', drop_metadata: true"))) == 2


CARD = "---\nconfigs:\n- config_name: é\n  data_files: a.csv\n  sep: ';'\n---\n# Title\n---\n"


@pytest.mark.parametrize(
    "card",
    [
        CARD.encode("utf-16-be"),
        f"\ufeff{CARD}".encode("utf-8-sig"),
        f"\n{CARD}".replace("\n", " \t\r\n"),
        CARD.replace("a.csv", '"a.csv"  # A comment'),
        CARD.replace("\n---\n# Title\n---\n", ""),
        CARD.replace("data_files: a.csv", "data_files: {split: train, path: a.csv}"),
    ],
)
def test_a_card_however_it_was_saved(card):
    source = repository({"README.md": card, "a.csv": "a;b\n1,5;x\n", "b.csv": "c\nx\n"})
    assert list(bale.open(source, config="é")) == [{"a": 1.5, "b": "x"}]


@pytest.mark.parametrize(
    ("card", "message"),
    [
        (CARD.replace("  ", "\t"), "spaces instead of tabs"),
        (CARD.replace("a.csv", "*.csv"), "line 4"),
        (CARD.replace("a.csv", "“a.csv”"), "no file matches “a.csv”"),
        (CARD.replace("a.csv", "[{split: train}]"), "needs a `split` and a `path`"),
        (CARD.replace("';'", "“;”"), "cannot follow the config's `sep"),
        (CARD.encode("cp1252"), "UTF-8"),
        ("---\nconfigs: {a: b}\n---\n", "must be a list"),
    ],
)
def test_a_faulty_card_gets_a_clear_message(card, message):
    with pytest.raises(bale.BaleError, match=f"README.md: .*{message}"):
        bale.open(repository({"README.md": card, "a.csv": "a\nx\n"}))


def test_an_old_cards_list_of_config_names_is_no_layout():
    assert len(bale.open(repository({"README.md": "---\nconfigs:\n- en\n- de\n---\n", "a.csv": "a\nx\n"}))) == 1


SQUAD = {"note": 'a "data": [', "other": {"data": [1, "]"]}, "data": [{"a": 1}, {"a": "}"}], "version": [{}]}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_field_chooses_the_array_of_a_json_object(indent, encoding):
    Path("a.json").write_text(json.dumps(SQUAD, indent=indent), encoding)
    assert records("a.json", field="data") == SQUAD["data"]


def test_field_passes_values_that_are_larger_than_a_record_may_be():
    filler = [{"text": "x" * 50}] * 100_000
    Path("a.json").write_text(json.dumps({"before": filler, "data": [{"a": 1}], "after": filler}))
    assert records("a.json", field="data", max_record_size=100) == [{"a": 1}]


def test_field_notices_every_cut():
    text = json.dumps(SQUAD)
    for end in range(1, len(text)):
        with pytest.raises(bale.CorruptError, match="cut off"):
            list(bale.open(io.BytesIO(text[:end].encode()), format="json", field="data"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": [], "b": 1}', "no field 'data'. Its keys are a, b"),
        ('{"data": {}}', "does not hold an array"),
        ('[{"data": []}]', "holds one JSON object"),
        ('{"data": []}\n{"data": []}', "more text follows the object"),
    ],
)
def test_a_field_that_holds_no_records_is_an_error(text, message):
    Path("a.json").write_text(text)
    with pytest.raises(bale.BaleError, match=message):
        list(bale.open("a.json", field="data"))


def test_paragraphs_that_span_reads():
    paragraphs = [f"{number}\n{'x' * (number % 997)}." for number in range(12_000)]
    Path("a.txt").write_text("\n\n".join(paragraphs), newline="\r\n")
    assert [record["text"] for record in bale.open("a.txt", sample_by="paragraph")] == paragraphs
