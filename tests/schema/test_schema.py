"""Applying and inferring schemas. The tests use TFRecord, because it stores neither types nor shapes."""

import io
import json

import numpy as np
import pytest
from support import GOLDEN, assert_same, delimited, floats, ints, varint

import bale
from bale import Field, Ragged


def tfrecord_dataset(records, schema, **options):
    file = io.BytesIO()
    bale.write(file, records, format="tfrecord")
    file.seek(0)
    return bale.open(file, schema=schema, **options)


@pytest.mark.parametrize(
    ("stored", "field", "expected"),
    [
        (3, int, 3),
        (1, bool, True),
        (0.5, float, 0.5),
        (3, float, 3.0),
        ("é", str, "é"),
        (b"a\0", bytes, b"a\0"),
        (3, "uint8", np.uint8(3)),
        (["a", "b"], Field(str, (None,)), ["a", "b"]),
        (["a", "b"], Field(bytes, (2, 1)), [[b"a"], [b"b"]]),
        (range(4), Field("int16", (2, 2)), np.int16([[0, 1], [2, 3]])),
        (range(4), Field(float, (None, 2)), floats([0, 1], [2, 3])),
        (None, Field("float32", (None, 4)), np.empty((0, 4), np.float32)),
        (None, Field(str, (None,)), []),
        (None, Field(int, default=-1), -1),
        (ints(), Field(int, (2,), default=7), ints(7, 7)),
        (None, Field(int, (None,), default=[1]), ints(1)),
        (None, Field(str, default="none"), "none"),
        (None, Field(int, default=None), None),
        (b"\1\0\2\0", Field("int16", encoding="raw"), np.int16([1, 2])),
        (b"\0\1\0\2", Field(">i2", (2, 1), encoding="raw"), np.int16([[1], [2]])),
        ([b"\1\2", b"\3\4"], Field("uint8", (None, 2), encoding="raw"), np.uint8([[1, 2], [3, 4]])),
    ],
)
def test_a_field_gives_the_same_value_in_records_and_batches(stored, field, expected):
    dataset = tfrecord_dataset([{"a": stored, "other": 1}] * 2, {"a": field})
    assert_same(dataset[0], {"a": expected, "other": ints(1)})
    row = next(dataset.batches(2))["a"][1]
    assert_same(row.item() if isinstance(row, np.generic) and not isinstance(expected, np.generic) else row, expected)


@pytest.mark.parametrize(
    ("good", "bad", "field", "cause"),
    [
        (1, None, int, "absent or empty"),
        (1, [1, 2], int, "one value, got 2"),
        (1, 300, "uint8", "300 does not fit uint8"),
        (1, -1, "uint64", "-1 does not fit"),
        (1, 2, bool, "2 does not fit"),
        (1, 2**24 + 1, "float32", "does not fit"),
        (1.0, 0.5, int, "0.5 does not fit"),
        (1.0, 2.0**63, int, "does not fit"),
        (1, "a", int, "got bytes"),
        ("a", 1, str, "expected str"),
        ("a", b"\xff", str, "not UTF-8"),
        ([1, 2], [1, 2, 3], Field(int, (None, 2)), "multiple of 2"),
        (b"ab", b"abc", Field("int16", encoding="raw"), "3 bytes"),
        (b"\x08\x09", b"junk", Field(int, encoding="tensor"), "not a serialized tensor"),
    ],
)
def test_the_error_for_a_value_that_does_not_fit_names_its_record_and_field(good, bad, field, cause):
    dataset = tfrecord_dataset([{"m": {"a": good}}, {"m": {"a": bad}}], {"m": {"a": field}})
    for read in (list, lambda dataset: list(dataset.batches(2))):
        with pytest.raises(bale.SchemaError, match=cause) as caught:
            read(dataset)
        assert (caught.value.record, caught.value.field) == (1, "m/a")


def test_a_columns_type_never_changes_between_batches():
    dataset = tfrecord_dataset([{"a": [1, 2]}, {"a": [3, 4]}, {"a": [5]}, {}, {}], {"a": Field(int, (None,))})
    expected = [Ragged([1, 2, 3, 4], [0, 2, 4]), Ragged([5], [0, 1, 1]), Ragged(ints(), [0, 0])]
    assert_same([batch["a"] for batch in dataset.batches(2)], expected)


def test_a_nested_schema_gathers_flat_names():
    dataset = tfrecord_dataset([{"image": {"width": 2, "name": "a"}}], {"image": {"width": int}})
    assert_same(dataset[0], {"image": {"width": 2, "name": [b"a"]}})
    assert_same(next(dataset.batches(1)), {"image": {"width": ints(2), "name": [[b"a"]]}})


def test_defaults_are_not_shared_between_records():
    dataset = tfrecord_dataset([{}, {}], {"a": Field(int, (1,), default=[0])})
    dataset[0]["a"][0] = 5
    assert_same(dataset[1]["a"], ints(0))


def test_inference_covers_feature_lists():
    lists = [{"x": [[1, 2], [3, 4]], "y": [[1], [2, 3]], "w": ["a", "b"]}, {"x": [[5, 6]], "y": [], "w": []}]
    dataset = tfrecord_dataset([{"context": {"id": 1}, "feature_lists": steps} for steps in lists], "infer")
    steps = {"x": Field(int, (None, 2)), "y": Field(int, (None, None)), "w": Field(str, (None,))}
    assert dataset.schema["context"] == {"id": int}
    assert {name: field.shape for name, field in dataset.schema["feature_lists"].items()} == {
        name: field.shape for name, field in steps.items()
    }
    assert_same(dataset[0]["feature_lists"], {"x": ints([1, 2], [3, 4]), "y": [ints(1), ints(2, 3)], "w": ["a", "b"]})
    batch = next(dataset.batches(2))["feature_lists"]
    assert_same(batch["x"].pad(), ints([[1, 2], [3, 4]], [[5, 6], [0, 0]]))
    assert_same(batch["y"].pad(), ints([[1, 0], [2, 3]], [[0, 0], [0, 0]]))


def test_tensors_serialized_by_tensorflow_are_decoded():
    path = GOLDEN / "tfrecord" / "tensors.tfrecord"
    names = [name for name in bale.open(path)[0] if name != "string"]
    schema = {name: Field(name.removeprefix("filled_"), encoding="tensor") for name in names}
    record = bale.open(path, schema={**schema, "string": Field(str, encoding="tensor")})[0]
    assert record["string"] == [["a", "b"], ["", "d"]]
    assert len(names) == 28
    for name in names:
        expected = np.ones((2, 2)) if name.startswith("filled") else np.arange(6).reshape(2, 3)
        assert_same(record[name], expected.astype(schema[name].dtype))
        assert record[name].flags.writeable


def test_a_tiny_tensor_that_declares_a_huge_shape_is_rejected():
    huge = b"\x08\x01" + delimited(2, delimited(2, b"\x08" + varint(2**40)))
    with pytest.raises(bale.LimitError):
        tfrecord_dataset([{"a": huge}], {"a": Field("float32", encoding="tensor")})[0]


def test_inference_sees_every_record():
    usual = {"label": 1, "score": 0.5, "text": "é", "blob": b"a", "pair": [1, 2], "grows": 1, "rare": 1, "mixed": 1}
    last = {**usual, "blob": b"\xff", "grows": [1, 2], "rare": None, "mixed": "a", "late": "x"}
    dataset = tfrecord_dataset([usual] * 30_000 + [last], "infer")
    assert dataset.schema == {
        "label": int,
        "score": float,
        "text": str,
        "blob": bytes,
        "pair": Field("int64", (2,)),
        "grows": Field("int64", (None,)),
        "rare": Field("int64", (None,)),
        "late": Field(str, (None,)),
    }
    assert (dataset[0]["text"], dataset[-1]["late"]) == ("é", ["x"])
    assert next(dataset.batches(2))["score"].dtype == np.float32


def test_a_schema_can_be_given_in_its_json_form():
    text = '{"a": "int", "m": {"b": {"$type": "float32", "shape": [null, 2], "default": [[1, 2]]}}}'
    dataset = tfrecord_dataset([{"a": 1}], json.loads(text))
    assert dataset.schema == {"a": int, "m": {"b": Field("float32", (None, 2), [[1, 2]])}}
    assert_same(dataset[0], {"a": 1, "m": {"b": floats([1, 2])}})


@pytest.mark.parametrize("spec", ["flaot", list, None, {"$type": "int", "shap": []}, Field(int, (2,), [1, 2, 3])])
def test_an_invalid_schema_raises_value_error(spec):
    with pytest.raises(ValueError, match=r"schema field a|default"):
        tfrecord_dataset([{"a": 1}], {"a": spec})
