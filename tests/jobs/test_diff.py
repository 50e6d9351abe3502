import copy
import datetime
import decimal
import json
import random
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from generated import case
from media_samples import picture_file
from sample_values import version_1
from support import GOLDEN, pipe_of, plain, run_bale

import bale

pytestmark = pytest.mark.filterwarnings("ignore::bale.DataWarning", "ignore::bale.PrecisionWarning")
SUFFIXES = ["bale", "tfrecord", "parquet", "jsonl", "litdata", "mds", "tar", "pickle", "protobuf"]


def diff_of(first, second, names=("a.bale", "b.bale"), **options):
    for name, records, size in zip(names, (first, second), (7, 11), strict=True):
        bale.write(name, records, overwrite=True, shard_size=size)
    return bale.diff(*names, **options)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_records_equal_their_copy_in_every_format(suffix):
    taken = 0
    for seed in range(80):
        records = case(seed, is_flat=seed % 2, are_sequences=seed % 8 == 1)[0]
        try:
            found = diff_of(records, records, ("a.bale", f"b.{suffix}"))
        except bale.SchemaError:
            continue
        if suffix == "tfrecord" and any("no schema can reshape" in kinds[1] for kinds in found.changed_types.values()):
            continue
        taken += 1
        assert found.same, (seed, found)
        assert bale.diff(f"b.{suffix}", "a.bale").same, seed
    assert taken > 8


@pytest.mark.parametrize("seed", range(100))
def test_exactly_the_changed_records_are_found(seed):
    chance, records = random.Random(seed), case(seed)[0]
    changed = copy.deepcopy(records)
    for row in chance.choices(range(len(records)), k=4):
        donor = chance.choice(records)
        for name in chance.sample(sorted(donor | records[row]), min(len(donor), 1)):
            changed[row].update({name: donor[name]}) if name in donor else changed[row].pop(name, None)
    rows = [row for row, pair in enumerate(zip(records, changed, strict=True)) if plain(pair[0]) != plain(pair[1])]
    found = diff_of(records, changed)
    assert (found.same, bool(found), found.forced) == (not rows, bool(rows), {})
    assert {example["record"] for example in found.examples} <= set(rows)
    assert found.differing == len(rows) or found.changed_types


def test_every_kind_of_value_equals_itself_and_no_other():
    values = [item for own in version_1().values() for item in (own if isinstance(own, list) else [own])]
    records = [{"x": value} for value in values]
    assert diff_of([version_1(), *records], [version_1(), *records]).same
    for before, after in zip(records, records[2:], strict=False):
        assert not diff_of([before], [after]).same, (before, after)


def test_examples_name_the_record_the_field_and_the_values():
    first = [{"v": np.zeros((2, 300)), "turns": [{"text": "a" * 500}] * 2, "old": 1, "n": 1} for _ in range(30)]
    second = [{"v": np.zeros((2, 300)), "turns": [{"text": "a" * 500}] * 2, "new": 1, "n": 1.0} for _ in range(31)]
    second[20]["v"][1, 250], second[9]["turns"][1] = 0.5, {"text": "a" * 499 + "b"}
    found = diff_of(first, second)
    assert (found.records, found.only_in_a, found.only_in_b) == ((30, 31), ["old"], ["new"])
    assert found.changed_types == {"n": ("int64", "float64")}
    assert [tuple(example.values()) for example in found.examples] == [
        (0, "n", "1", "1.0"),
        (9, "turns[1]/text", f"...'{'a' * 31}'", f"...'{'a' * 30}b'"),
        (20, "v[1][250]", "0.0", "0.5"),
    ]


def test_changes_that_tfrecord_forces_are_not_differences():
    record = {"x": 0.1, "grid": np.ones((2, 2), np.int8), "text": "é", "ok": True, "m": {"a": 1}, "none": None}
    found = diff_of([record], [record], names := ("a.bale", "b.tfrecord"))
    assert (found.same, list(found.forced)) == (True, ["m", "x", "grid", "text", "ok", "none", "m/a"])
    assert "floats are rounded to float32" in found.forced["x"]
    for change in ({"x": 0.1000001}, {"grid": np.ones(3, np.int8)}, {"text": "e"}, {"m": {"a": 1.0}}, {"none": 0}):
        assert not diff_of([record], [record | change], names).same
    for change in ({"x": float(np.float32(0.1))}, {"grid": np.ones(4, np.int8)}, {"text": "é".encode()}, {"ok": 1}):
        assert not diff_of([record], [record | change]).same


def test_numbers():
    def is_same(first, second, **options):
        return diff_of([{"x": value} for value in first], [{"x": value} for value in second], **options).same

    assert is_same([float("nan"), 2**70], [float("nan"), 2**70])
    assert is_same([1.0, 5], [np.float32(1.001), 5], tolerance=0.01)
    assert not is_same([1.0], [1.1], tolerance=0.01)
    assert not is_same([2**60], [2**60 + 1], tolerance=0.01)
    assert is_same([1, 2.5], [1.0, 2.5], names=("a.jsonl", "b.parquet"))
    assert not is_same([1, 2], [1.0, 2.0], names=("a.jsonl", "b.parquet"))
    assert not is_same([2**53 + 1, 2.5], [float(2**53), 2.5], names=("a.jsonl", "b.parquet"))


@pytest.mark.parametrize("suffix", ["bale", "tfrecord", "parquet", "jsonl", "litdata", "mds", "tar"])
def test_other_programs_tables_pass_the_check(suffix):
    now = datetime.datetime(2026, 1, 2, 3, 4, 5, 6000)
    columns = {
        "zoned": pa.array([now], pa.timestamp("ms", "UTC")),
        "day": [now.date()],
        "span": [datetime.timedelta(1)],
    }
    columns |= {"id": pa.array([uuid.UUID(int=5).bytes], pa.uuid()), "money": [decimal.Decimal("1.50")]}
    bale.write("a.parquet", pa.table(columns | {"small": pa.array([1], pa.int8()), "hole": [None], "list": [[0.1]]}))
    assert bale.convert("a.parquet", f"b.{suffix}", check=True) == 1


@pytest.mark.parametrize("source", ["mds/plain", "webdataset/kinds.tar.gz", "tfds/robot/1.0.0"])
def test_golden_files_pass_the_check(source):
    options = {"split": "all"} if "tfds" in source else {}
    assert bale.convert(GOLDEN / source, "a.bale", check=True, **options) > 0


def test_fields_options_views_and_pipes():
    Path("a.csv").write_bytes("n|name\n1|é\n2|b\n".encode("cp1252"))
    bale.write("b.jsonl", [{"n": 1, "name": "é", "image": bale.Image(picture_file("PNG"))}, {"n": 2, "name": "b"}])
    bale.convert("b.jsonl", "b.bale")
    assert bale.diff("a.csv", "b.bale", encoding="cp1252").only_in_b == ["image"]
    assert bale.diff("a.csv", bale.open("b.bale").map(dict), encoding="cp1252", fields=["n", "name"]).same
    with pipe_of(Path("b.bale").read_bytes()) as pipe:
        assert bale.diff(pipe, "a.csv", encoding="cp1252", fields=["name"]).same
    with pytest.raises(TypeError, match="no option 'delimiter'"):
        bale.diff("b.jsonl", "b.bale", delimiter="|")
    with pytest.raises(bale.SchemaError, match="nearest name is 'name'"):
        bale.diff("b.jsonl", "b.bale", fields=["nmae"])


def test_the_diff_command():
    bale.write("a.jsonl", [{"x": 0.1, "t": "\x1b"}, {"x": 0.2, "t": "b"}])
    bale.write("b.tfrecord", [{"x": 0.1, "t": "\x1b"}, {"x": 0.25, "t": "b"}])
    printed = run_bale("diff", "a.jsonl", "b.tfrecord", status=1).stdout
    assert all(words in printed for words in ("float32 (x)", "record 1, field x", "values differ in 1 of 2 records"))
    assert "the same: 2 records" in run_bale("diff", "a.jsonl", "b.tfrecord", "--tolerance", 0.1).stdout
    assert json.loads(run_bale("diff", "a.jsonl", "b.tfrecord", "--fields", "t", "--json").stdout)["same"]
    run_bale("diff", "a.jsonl", "missing", status=2)
