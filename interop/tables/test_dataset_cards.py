"""A dataset card gives the same records in bale as in Hugging Face's datasets."""

import io
import json
import os
from pathlib import Path

import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bale

os.environ["HF_HUB_OFFLINE"] = "1"
import datasets


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(files, config, features=None):
    card = f"---\nconfigs:\n- {{config_name: default, {config}}}\n"
    card += f"dataset_info:\n  features: [{features}]\n" if features else ""
    for name, data in {"README.md": f"{card}---\n", **files}.items():
        Path("repo", name).parent.mkdir(parents=True, exist_ok=True)
        Path("repo", name).write_bytes(data if isinstance(data, bytes) else data.encode())


def theirs():
    return datasets.load_dataset("repo", split="train", cache_dir="cache")


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


STEMS = ["0", "a/1", "a/3", "a/B", "a/b/3", "a/.4", "a/__x/5", "a/.h/6", "a/_p/7", "a/_8", "a-b/9", "b/1"]
TREE = {f"{stem}.jsonl": json.dumps({"path": stem}) for stem in STEMS}
TREE |= {"a/config.json": '{"path": "config"}', "a/LICENSE": "MIT", "a/notes.py": "pass"}


@pytest.mark.filterwarnings("ignore::bale.DataWarning")
@pytest.mark.parametrize(
    "config",
    [
        *(f"data_files: '{pattern}'" for pattern in ["*", "a/*", "a/?.jsonl", "a/[!1].*", "a/**", "**", "**/3.*"]),
        *(f"data_files: '{pattern}'" for pattern in ["*/*/*", "a*/*.jsonl", "a/.*", "a/__x/*", "a/config.json"]),
        "data_files: [a/3.jsonl, ./0.jsonl]",
        "data_dir: a, data_files: 'b/*'",
    ],
)
def test_patterns_match_the_same_files_in_the_same_order(config):
    make(TREE, config)
    assert list(bale.open("repo")) == list(theirs())


@pytest.mark.parametrize("files", ["a", "[0.jsonl, 1.jsonl]", "'c/*'", "'a/**.jsonl'"])
def test_both_refuse_what_matches_nothing(files):
    make(TREE, f"data_files: {files}")
    with pytest.raises((FileNotFoundError, ValueError)):
        theirs()
    with pytest.raises(bale.BaleError):
        bale.open("repo")


@pytest.mark.parametrize(
    ("name", "data", "parameters"),
    [
        ("a.json", '{"v": 1, "data": [{"a": 1}, {"a": 2}]}', "field: data"),
        ("a.csv", "1,2\n3,4\n", "header: null"),
        ("a.csv", "1,2\n3,4\n", "header: 0"),
        ("a.csv", "x,y\na,b\n1,2\n", "header: 1"),
        ("a.csv", "x,y\n1,2\n", "header: 0, names: [a, b]"),
        ("a.csv", "x,y\nz,w\n", "column_names: [a, b]"),
        ("a.csv", "x,y\n1,2\n", "skiprows: 1, header: null"),
        ("a.csv", "x,y\na,b\n1,2\n", "skiprows: [0], usecols: [b]"),
        ("a.csv", "a,b\nNA,1\n,2\n", "keep_default_na: false"),
        ("a.csv", "a,b\nNA,1\n,2\n", "na_filter: false"),
        ("a.csv", "a, b\nx, y\n", "skipinitialspace: true"),
        ("a.csv", "a;b\n'x;y';1\n", "sep: ';', quotechar: \"'\""),
        ("a.tsv", 'a\tb\n"x\t1\ny"\t2\n', "quoting: 3"),
        ("a.txt", "\n\na\r\nb\r\n\r\nc\n\n\nd\n\n\n\ne\n", "sample_by: paragraph"),
        ("a.txt", "a\r\n\nb\n", "sample_by: document"),
        ("a.txt", "é\n".encode("cp1252"), "encoding: cp1252"),
        ("a.csv", "a,b\n007,1.10\n", "features: [{name: b, dtype: string}]"),
        ("a.txt", "a\nb\n", "features: [{name: line, dtype: string}]"),
        ("a.parquet", parquet(a=[1], b=[2]), "columns: [b]"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_parameters_give_the_same_records(name, data, parameters):
    make({name: data}, f"data_files: {name}, {parameters}")
    assert list(bale.open("repo")) == list(theirs())


LABEL = "{name: label, dtype: {class_label: {names: {'0': dog, '1': cat}}}}"
FLAT = f"{{name: id, dtype: string}}, {{name: x, dtype: float32}}, {LABEL}"


@pytest.mark.parametrize(
    ("name", "data", "features"),
    [
        ("a.csv", "id,x,label\n1,0.1,cat\n2,2,dog\n", FLAT),
        ("a.csv", "id,x,label\n7,1,1\n", FLAT),
        ("a.jsonl", '{"id": 1, "x": 2, "label": "cat"}\n{"id": 2, "label": "dog"}', FLAT),
        ("a.jsonl", '{"a": {"b": [1]}}', "{name: a, struct: [{name: b, sequence: string}, {name: c, dtype: bool}]}"),
        ("a.jsonl", '{"t": "2020-01-02T03:00:00"}', "{name: t, dtype: 'timestamp[s]'}"),
        ("a.parquet", parquet(id=[1], x=[2], label=["cat"]), FLAT),
        ("a.parquet", parquet(id=["a"], label=[0]), FLAT),
    ],
    ids=range(7),
)
def test_declared_features_give_the_same_records(name, data, features):
    make({name: data}, f"data_files: {name}", features)
    expected, found = theirs(), bale.open("repo")
    assert list(found) == list(expected)
    if "label" in expected.features:
        assert found.metadata["classes"] == {"label": expected.features["label"].names}


@pytest.mark.parametrize("parameter", ["drop_labels: true", f"features: [{{name: image, dtype: image}}, {LABEL}]"])
def test_images_get_the_same_labels(parameter):
    PIL.Image.new("L", (1, 1)).save(file := io.BytesIO(), "png")
    make(dict.fromkeys(["data/cat/1.png", "data/dog/2.png"], file.getvalue()), f"data_files: 'data/**', {parameter}")
    assert [record.get("label") for record in bale.open("repo")] == [record.get("label") for record in theirs()]
