"""Reading and writing TFRecord files of Examples, checked against TensorFlow's files and protobuf's wire rules."""

import dataclasses
import gzip
import io
import warnings
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import GOLDEN, assert_same, delimited, floats, ints, varint

import bale

FOLDER = GOLDEN / "tfrecord"
EXAMPLES = [
    {"id": ints(i), "text": [b"record %d" % i], "tokens": np.arange(i) * -99, "x": floats(i, 0.5)} for i in range(5)
]


def to_tfrecord(records, **options):
    file = io.BytesIO()
    bale.write(file, records, format="tfrecord", **options)
    return file.getvalue()


def open_bytes(data, **options):
    return bale.open(io.BytesIO(data), **options)


@pytest.mark.parametrize("suffix", ["", ".gz", ".zlib"])
def test_reads_tensorflows_files_whatever_their_name(suffix):
    Path("data.bin").write_bytes((FOLDER / f"examples.tfrecord{suffix}").read_bytes())
    dataset = bale.open("data.bin")
    assert dataset.format == "tfrecord"
    assert_same(list(dataset), EXAMPLES)
    assert_same(dataset[3], EXAMPLES[3])


@pytest.mark.parametrize("name", ["examples", "keys", "sequence", "tensors"])
def test_writes_tensorflows_bytes(name):
    path = FOLDER / f"{name}.tfrecord"
    assert to_tfrecord(dict(reversed(record.items())) for record in bale.open(path)) == path.read_bytes()


def test_reads_a_sequence_example():
    steps = {"frames": [floats(1, 2), floats(3, 4)], "words": [[b"a"], [b"b", b"c"], None]}
    assert_same(bale.open(FOLDER / "sequence.tfrecord")[0], {"context": {"id": ints(7)}, "feature_lists": steps})
    chosen = bale.open(FOLDER / "sequence.tfrecord", fields=["feature_lists/frames"])
    assert_same(next(chosen.batches(9)), {"context": [{}], "feature_lists": {"frames": floats([[1, 2], [3, 4]])}})


def test_frames_match_the_known_vectors():
    expected = "0300000000000000 b099490e 616263 6e57f121 0000000000000000 29039807 d8ea82a2"
    assert to_tfrecord([b"abc", b""], raw=True) == bytes.fromhex(expected)


@pytest.mark.parametrize("length", [376, 35615, 40056, 559903])
def test_a_first_length_that_looks_like_a_codec_magic_is_not_decompressed(length):
    assert list(open_bytes(to_tfrecord([b"x" * length], raw=True), raw=True)) == [b"x" * length]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_concatenated_compressed_streams_may_include_empty_ones(compress):
    data = to_tfrecord(EXAMPLES)
    assert_same(list(open_bytes(compress(b"") + compress(data[:50]) + compress(b"") + compress(data[50:]))), EXAMPLES)


def test_gzip_header_with_a_name():
    with gzip.open("named.gz", "wb") as file:
        file.write(to_tfrecord(EXAMPLES))
    assert_same(list(bale.open("named.gz")), EXAMPLES)


def entry(*parts):
    return delimited(1, *parts)


def example(*entries):
    return delimited(1, *entries)


def feature_entry(key, *features):
    return entry(delimited(1, key), *(delimited(2, feature) for feature in features))


def packed_ints(*values):
    return delimited(3, delimited(1, *map(varint, values)))


UNKNOWN_FIELD = b"\x78\x05"
UNKNOWN_GROUP = b"\x7b\x08\x01\x7c"
WIRE_CASES = {
    "unpacked integers": (example(feature_entry(b"a", delimited(3, b"\x08\x01\x08\x02"))), {"a": ints(1, 2)}),
    "unpacked floats": (
        example(feature_entry(b"a", delimited(2, b"\x0d" + floats(1.5).tobytes()))),
        {"a": floats(1.5)},
    ),
    "packed and unpacked mixed": (
        example(feature_entry(b"a", delimited(3, b"\x0a\x01\x01\x08\x02\x0a\x02\x03\x04"))),
        {"a": ints(1, 2, 3, 4)},
    ),
    "duplicate key": (
        example(feature_entry(b"a", packed_ints(1)), feature_entry(b"a", delimited(1, b"\x0a\x01x"))),
        {"a": [b"x"]},
    ),
    "duplicate number": (
        example(feature_entry(b"a", packed_ints(1)), feature_entry(b"a", packed_ints(2))),
        {"a": ints(2)},
    ),
    "joined": (
        example(feature_entry(b"a", packed_ints(1))) + example(feature_entry(b"b", packed_ints(2))),
        {"a": ints(1), "b": ints(2)},
    ),
    "value before key": (example(entry(delimited(2, packed_ints(1)), delimited(1, b"a"))), {"a": ints(1)}),
    "no key": (example(entry(delimited(2, packed_ints(1)))), {"": ints(1)}),
    "no value": (example(feature_entry(b"a")), {"a": None}),
    "one kind twice": (example(feature_entry(b"a", packed_ints(1) + packed_ints(2))), {"a": ints(1, 2)}),
    "two kinds": (example(feature_entry(b"a", delimited(1, b"\x0a\x01x") + packed_ints(2))), {"a": ints(2)}),
    "value twice": (example(feature_entry(b"a", packed_ints(1), packed_ints(2))), {"a": ints(1, 2)}),
    "unknown fields": (
        UNKNOWN_FIELD + example(UNKNOWN_GROUP, feature_entry(b"a", UNKNOWN_FIELD + packed_ints(1) + UNKNOWN_FIELD)),
        {"a": ints(1)},
    ),
    "unknown in entry": (
        example(entry(delimited(1, b"a"), UNKNOWN_FIELD, delimited(2, packed_ints(1)))),
        {"a": ints(1)},
    ),
    "negative": (example(feature_entry(b"a", packed_ints(-1, -(2**63)))), {"a": ints(-1, -(2**63))}),
    "padded varint": (example(feature_entry(b"a", delimited(3, b"\x0a\x03\x81\x80\x00"))), {"a": ints(1)}),
    "key not UTF-8": (example(feature_entry(b"caf\xe9", packed_ints(7))), {"caf\udce9": ints(7)}),
    "typed empty": (
        example(feature_entry(b"a", b"\x1a\x00"), feature_entry(b"b", b"\x0a\x00")),
        {"a": ints(), "b": []},
    ),
    "empty string": (example(feature_entry(b"a", b"\x0a\x02\x0a\x00")), {"a": [b""]}),
    "no bytes": (b"", {}),
}


@pytest.mark.parametrize("case", WIRE_CASES)
def test_wire_cases_follow_protobuf(case):
    payload, expected = WIRE_CASES[case]
    dataset = open_bytes(to_tfrecord([payload] * 3, raw=True))
    assert_same(dataset[0], expected)
    assert_same(next(dataset.batches(3)), bale.collate([expected] * 3))


@pytest.mark.parametrize(
    "payload",
    [
        b"plain text",
        UNKNOWN_FIELD,
        example(entry(delimited(1, b"a"), delimited(1, b"b"))),
        example(feature_entry(b"a", delimited(3, delimited(1, b"\x80" * 10 + b"\x01")))),
        example(feature_entry(b"a", delimited(2, delimited(1, b"12345")))),
    ],
)
def test_other_payloads_are_refused_and_the_error_names_raw(payload):
    data = to_tfrecord([b"", payload], raw=True)
    for read in (list, lambda dataset: list(dataset.batches(2)), lambda dataset: dataset[1]):
        with pytest.raises(bale.FormatError, match=r"record 1 at byte 16.*raw=True"):
            read(open_bytes(data))
    assert open_bytes(data, raw=True)[1] == payload


NUMBERS = st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300), max_size=2).map(lambda x: ints(*x))
COLUMNS = {
    "a": NUMBERS,
    "a_long_name_that_differs_in_1_place": NUMBERS,
    "a_long_name_that_differs_in_2_place": NUMBERS,
    "f": st.lists(st.floats(width=32, allow_nan=False), max_size=2).map(lambda x: floats(*x)),
    "text": st.lists(st.binary(max_size=3), max_size=2),
}


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.fixed_dictionaries({}, optional=COLUMNS), min_size=1, max_size=6))
def test_batches_equal_the_records(records):
    dataset = open_bytes(to_tfrecord(records))
    assert_same(list(dataset), records)
    batch = next(dataset.batches(10))
    assert batch.keys() == {name for record in records for name in record}
    for name, column in batch.items():
        assert [list(row) for row in column] == [list(record.get(name, [])) for record in records]


def test_a_column_of_mixed_kinds_is_a_list():
    assert_same(next(open_bytes(to_tfrecord([{"a": 1}, {"a": "x"}, {}])).batches(3)), {"a": [ints(1), [b"x"], None]})


def test_a_column_is_never_dropped_from_a_later_batch():
    _, later = open_bytes(to_tfrecord([{"a": 1, "b": 1}, {"a": 2}])).batches(1)
    assert_same(later["b"], bale.Ragged(ints(), [0, 0]))
    assert next(open_bytes(to_tfrecord([{"a": 1}]), fields=["a", "b"]).batches(1))["b"] == [None]


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, ints(1)),
        (np.uint8(3), ints(3)),
        (np.float64(0.5), floats(0.5)),
        (float("inf"), floats(np.inf)),
        ("é", ["é".encode()]),
        (bytearray(b"a\0"), [b"a\0"]),
        ([[1, 2], [3, 4]], ints(1, 2, 3, 4)),
        ([1, 0.5], floats(1, 0.5)),
        (range(2), ints(0, 1)),
        (np.arange(6).reshape(2, 3).T, ints(0, 3, 1, 4, 2, 5)),
        (np.arange(2, dtype=">i8"), ints(0, 1)),
        (np.array(["a", "bc"]), [b"a", b"bc"]),
        (np.ones(2, ml_dtypes.bfloat16), floats(1, 1)),
        (torch.ones(2, requires_grad=True), floats(1, 1)),
    ],
)
def test_values_are_flattened(value, expected):
    assert_same(open_bytes(to_tfrecord([{"a": value}]))[0], {"a": expected})


def test_nesting_becomes_slashes_and_none_is_left_out():
    assert_same(open_bytes(to_tfrecord([{"a": {"b": Point(1), "c": None}}]))[0], {"a/b/x": ints(1)})


@pytest.mark.parametrize(
    "value",
    [
        2**63,
        [2**63, -1],
        np.array([2**63], np.uint64),
        1e300,
        np.array([1e300]),
        [2**24 + 1, 0.5],
        1j,
        np.ma.array([1, 2], mask=[0, 1]),
        {1, 2},
        [[1], [2, 3]],
        [1, "a"],
        [1, None],
        [{"a": 1}],
        {},
        {1: 2},
        "\ud800",
        object(),
    ],
    ids=lambda value: "object" if type(value) is object else ascii(value),
)
def test_an_unsupported_value_is_refused_with_its_record_and_field(value):
    with bale.Writer("data.tfrecord") as writer:
        writer.write({"id": 0})
        with pytest.raises(bale.SchemaError) as caught:
            writer.write({"id": 1, "meta": {"bad": value}})
        with pytest.raises(bale.SchemaError) as caught_in_batch:
            writer.write_batch({"id": ints(1, 2), "meta": {"bad": [1, value]}})
        writer.write({"id": 1})
    assert (caught.value.record, caught.value.field) == (1, "meta/bad")
    assert (caught_in_batch.value.record, caught_in_batch.value.field) == (2, "meta/bad")
    assert_same(list(bale.open("data.tfrecord")), [{"id": ints(0)}, {"id": ints(1)}])


def test_names_that_collide_and_cycles_are_refused():
    with pytest.raises(bale.SchemaError, match="field a/b: two fields"):
        to_tfrecord([{"a/b": 1, "a": {"b": 2}}])
    cycle = {}
    cycle["self"] = cycle
    with pytest.raises(bale.LimitError):
        to_tfrecord([cycle])


def test_rounding_warns_once_for_each_field_that_changes():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        to_tfrecord([{"a": 0.1, "b": np.array([0.1]), "exact": 0.5}] * 3)
    assert [(item.category, str(item.message)[:7]) for item in caught] == [
        (bale.PrecisionWarning, "Field a"),
        (bale.PrecisionWarning, "Field b"),
    ]


def test_write_batch_gives_the_bytes_of_write():
    file = io.BytesIO()
    with bale.Writer(file, format="tfrecord") as writer:
        writer.write_batch(bale.collate(EXAMPLES[:2]))
        writer.write_batch(next(open_bytes(to_tfrecord(EXAMPLES[2:]), arrays="torch").batches(3)))
    assert file.getvalue() == to_tfrecord(EXAMPLES)


@pytest.mark.parametrize("size", [10, 3000, 700_000, 5_000_000])
def test_parallel_reading_is_not_misled_by_tfrecord_files_inside_records(size):
    inner = to_tfrecord([{"id": -1}] * (size // 40 + 1))[:size]
    count = min(12_000_000 // size + 1, 200_000)
    bale.write("data.tfrecord", ({"id": i, "inner": inner} for i in range(count)))
    batches = bale.open("data.tfrecord", fields=["id"]).batches(777)
    assert_same(np.concatenate([batch["id"][:, 0] for batch in batches]), np.arange(count))
