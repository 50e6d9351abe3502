"""What a format cannot hold is refused or reported, unless a schema can bring it back."""

import numpy as np
import pytest
from support import run_bale

import bale

pytestmark = pytest.mark.filterwarnings("ignore::bale.PrecisionWarning")
TIME = 1_700_000_001.0


@pytest.mark.parametrize("name", ["b.tfrecord", "b.array_record"])
@pytest.mark.parametrize(
    "value", [TIME, -TIME, 2.0**24 + 1, [0.1, 1e30, TIME], np.float64(TIME), np.array([[np.nan, TIME]]), {"in": TIME}]
)
def test_a_large_double_that_float32_would_change_is_refused(name, value):
    bale.write("a.bale", [{"time": value}])
    for write in (lambda: bale.write(name, [{"time": value}]), lambda: bale.convert("a.bale", name)):
        with pytest.raises(bale.SchemaError, match=r"field time.*would turn .*schema=.*np\.float32"):
            write()


def test_a_large_double_is_refused_in_a_feature_list():
    with pytest.raises(bale.SchemaError, match="field feature_lists/time"):
        bale.write("a.tfrecord", [{"context": {}, "feature_lists": {"time": [0.5, TIME]}}])


def test_other_doubles_are_rounded():
    values = [0.1, 2.0**24 - 0.25, 2.0**30, 1e30, float("inf")]
    bale.write("a.bale", [{"one": value, "all": values} for value in values])
    bale.convert("a.bale", "a.tfrecord", check=True)
    bale.write("b.tfrecord", bale.open("a.bale"))
    assert [record["one"][0] for record in bale.open("b.tfrecord")] == list(np.float32(values))


def test_rounding_a_large_double_can_be_asked_for():
    bale.write("a.jsonl", [{"time": TIME}])
    assert "with --schema when" in run_bale("convert", "a.jsonl", "a.tfrecord", status=2).stderr
    bale.convert("a.jsonl", "a.tfrecord", schema={"time": "float32"}, check=True)
    bale.write("b.tfrecord", [{"time": np.float32(TIME)}])
    assert bale.diff("a.tfrecord", "b.tfrecord").same
    assert bale.diff("a.jsonl", "a.tfrecord").differing == 1


@pytest.mark.parametrize("as_value", [np.asarray, np.ndarray.tolist], ids=["arrays", "lists"])
@pytest.mark.parametrize(
    ("shapes", "is_same"),
    [
        ([(2, 3), (2, 3)], True),
        ([(2, 4), (3, 4), (0, 4)], True),
        ([(2, 3, 2), (2, 5, 2)], True),
        ([(), (3,)], True),
        ([(2, 3), (3, 2)], False),
        ([(2, 3), (6,)], False),
        ([(1, 1), ()], False),
    ],
)
def test_flattened_shapes_differ_unless_one_schema_restores_them(shapes, is_same, as_value):
    bale.write("a.bale", [{"mask": as_value(np.ones(shape, np.int64))} for shape in shapes])
    bale.convert("a.bale", "a.tfrecord")
    for found in (bale.diff("a.bale", "a.tfrecord"), bale.diff("a.tfrecord", "a.bale")):
        assert (found.same, "mask" in found.changed_types) == (is_same, not is_same)


def test_shapes_that_differ_far_apart_fail_the_check():
    bale.write("a.bale", [{"mask": np.ones(shape, np.int64)} for shape in [(2, 3)] * 70_000 + [(3, 2)]])
    with pytest.raises(bale.BaleError, match="mask"):
        bale.convert("a.bale", "a.tfrecord", check=True)


def test_keys_that_webdataset_adds_to_some_records_are_no_difference():
    bale.write("a.bale", [{"__key__": "own", "n": 1}, {"n": 2}])
    bale.convert("a.bale", "a.tar", check=True)
    assert list(bale.diff("a.tar", "a.bale").forced) == ["__key__"]
    bale.write("b.bale", [{"__key__": "other", "n": 1}, {"n": 2}])
    assert bale.diff("b.bale", "a.tar").differing == 1
