"""`bale.dumps` and `bale.loads`: round trips, zero-copy arrays, custom types, and malformed messages."""

import collections
import dataclasses
import datetime
import enum
import struct
import tracemalloc

import msgpack
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from sample_values import make_object, make_tensor, version_1
from spec_reader import read_message
from support import GOLDEN, assert_same, flipped

import bale

SEEDED = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def wrap_in_message(structure):
    """Return a message with this MessagePack structure and no array data."""
    return b"\xc1B\x01\x00" + struct.pack("<Q", len(structure)) + structure


@pytest.mark.parametrize("kind", version_1())
def test_every_value_round_trips_exactly(kind):
    value = version_1()[kind]
    data = bale.dumps(value)
    assert b"".join(bale.dump_buffers(value)) == data
    for decoded in (
        bale.loads(data),
        bale.loads(bytearray(data), copy=True),
        read_message(data, make_object, make_tensor),
    ):
        assert_same(decoded, value)


def test_the_golden_message_of_version_1_is_read_and_reproduced():
    data = (GOLDEN / "message" / "version-1.bin").read_bytes()
    assert_same(bale.loads(data), version_1())
    assert bale.dumps(version_1()) == data


ATOMS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary()
PLAIN = st.recursive(ATOMS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
KEYS = st.recursive(
    st.integers() | st.text() | st.binary() | st.none(),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner),
    max_leaves=4,
)
DTYPES = (
    arrays.scalar_dtypes().filter(lambda dtype: dtype.char not in "gG")
    | arrays.byte_string_dtypes()
    | arrays.unicode_string_dtypes()
)
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0)).flatmap(
    lambda array: st.sampled_from([array, array.T])
)
VALUES = st.recursive(
    ATOMS | ARRAYS | st.integers() | st.sets(KEYS),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(KEYS, inner),
    max_leaves=10,
)


@SEEDED
@given(PLAIN)
def test_the_structure_is_standard_messagepack(value):
    assert bale.dumps(value) == wrap_in_message(msgpack.packb(value))


@SEEDED
@given(VALUES, st.integers(1, 200))
def test_a_message_loads_from_buffers_split_at_any_size(value, step):
    data = bale.dumps(value)
    assert_same(bale.loads(data), value)
    assert_same(bale.loads([data[offset : offset + step] for offset in range(0, len(data), step)]), value)


def test_arrays_are_views_and_read_only_if_the_input_is():
    data = bale.dumps([np.asfortranarray(np.ones((30, 30))), torch.ones(5)])
    array, tensor = bale.loads(data)
    assert (array.flags.writeable, array.flags.f_contiguous) == (False, True)
    start = np.frombuffer(data, np.uint8).ctypes.data
    assert (array.ctypes.data - start) % 64 == 0
    assert start < array.ctypes.data < start + len(data)
    assert not start < tensor.data_ptr() < start + len(data)

    buffer = bytearray(data)
    array, tensor = bale.loads(buffer)
    bale.loads(buffer, copy=True)[0][:] = 9
    array[0, 0] = tensor[0] = 7
    assert [part.sum() for part in bale.loads(buffer)] == [906, 11]
    with pytest.raises(BufferError):
        buffer.clear()


def test_dump_buffers_and_loads_do_not_copy_large_arrays():
    value = {"big": np.zeros(100_000), "small": np.zeros(3), "tensor": torch.zeros(100_000)}
    decoded = bale.loads(bale.dump_buffers(value), arrays="numpy")
    assert np.shares_memory(decoded["big"], value["big"])
    assert np.shares_memory(decoded["tensor"], value["tensor"].numpy())
    assert not decoded["big"].flags.writeable


def test_the_arrays_option_chooses_between_numpy_and_torch():
    data = bale.dumps([np.ones(1), torch.ones(1, requires_grad=True), np.array(["a"]), np.ones(1, ">f4")])
    kinds = {
        choice: [type(item).__name__[0] for item in bale.loads(data, arrays=choice)]
        for choice in ("stored", "numpy", "torch")
    }
    assert kinds == {"stored": list("nTnn"), "numpy": list("nnnn"), "torch": list("TTnT")}


def test_equal_sets_give_equal_bytes():
    assert bale.dumps({8, 0, 16}) == bale.dumps({16, 8, 0})


@dataclasses.dataclass(frozen=True)
class Box:
    size: int


class Color(enum.IntEnum):
    RED = 1


def test_dataclasses_subclasses_and_sparse_arrays_are_stored_as_plain_values():
    dense = np.float32([[0, 2], [3, 0]])
    pair = collections.namedtuple("pair", "a b")(1, 2)
    assert_same(bale.loads(bale.dumps([Box(1), pair, collections.OrderedDict(a=1)])), [{"size": 1}, (1, 2), {"a": 1}])
    for sparse in (scipy.sparse.csr_array(dense), torch.tensor(dense).to_sparse()):
        assert_same(bale.loads(bale.dumps(sparse)).to_dense(), dense)


def test_a_registered_type_round_trips_under_its_name():
    bale.register(datetime.date, "test.date", datetime.date.toordinal, datetime.date.fromordinal)
    data = bale.dumps({datetime.date(2020, 1, 2): 1})
    assert bale.loads(data) == {datetime.date(2020, 1, 2): 1}
    with pytest.raises(bale.FormatError, match=r"test.data.*bale.register"):
        bale.loads(data.replace(b"test.date", b"test.data"))
    with pytest.raises(ValueError, match="registered for date"):
        bale.register(Box, "test.date", vars, dict)


@pytest.mark.parametrize(
    "value",
    [
        object(),
        Color.RED,
        np.array([None]),
        np.zeros(1, "i4,i4"),
        np.ma.array([1]),
        {Box(1)},
        {torch.ones(1)},
        torch.ones(1, device="meta"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_error_for_an_unsupported_value_names_its_path(value):
    with pytest.raises(bale.SchemaError) as caught:
        bale.dumps({"a": [0, {"b": value}]})
    assert caught.value.field == "a/1/b"


def test_pickle_must_be_allowed_when_dumping_and_when_loading():
    data = bale.dumps([Color.RED.__class__.__name__, range(3)], allow_pickle=True)
    with pytest.raises(bale.UnsafeError, match="allow_pickle"):
        bale.loads(data)
    assert bale.loads(data, allow_pickle=True) == ["Color", range(3)]


def test_deep_nesting_and_cycles_raise_limit_error():
    value = []
    for _ in range(99):
        value = [value]
    assert bale.loads(bale.dumps(value)) == value
    cycle = []
    cycle.append((cycle,))
    for attempt in (
        lambda: bale.dumps([value]),
        lambda: bale.dumps(cycle),
        lambda: bale.loads(wrap_in_message(b"\x91" * 100_000 + b"\0")),
    ):
        with pytest.raises(bale.LimitError):
            attempt()


SMALL = bale.dumps(
    {kind: value for kind, value in version_1().items() if kind not in ("text", "bytes", "containers")}
    | {"": ({1}, "é")}
)


def test_a_truncated_or_extended_message_is_corrupt():
    for data in [SMALL[:length] for length in range(len(SMALL))] + [SMALL + b"\0"]:
        with pytest.raises(bale.CorruptError):
            bale.loads(data)


@pytest.mark.parametrize("bits", [0x01, 0x08, 0x40, 0xFF])
def test_a_change_to_any_byte_of_the_structure_gives_a_value_or_a_bale_error(bits):
    rejected = 0
    for offset in range(12 + int.from_bytes(SMALL[4:12], "little")):
        try:
            bale.loads(flipped(SMALL, offset, bits))
        except bale.BaleError:
            rejected += 1
    assert rejected > 100


@pytest.mark.parametrize(
    "structure",
    [
        b"\xdd\xff\xff\xff\xff",
        b"\xdf\x7f\xff\xff\xff",
        b"\xdd\0\0\x80\0" * 90 + bytes(40_000),
        b"\xc7\x0b\x06\x05\0\xcf\0\0\1" + bytes(5),
    ],
    ids=["list", "dict", "nested lists", "array"],
)
def test_huge_declared_sizes_allocate_nothing(structure):
    tracemalloc.start()
    with pytest.raises(bale.CorruptError):
        bale.loads(wrap_in_message(structure), copy=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


def test_a_newer_version_says_to_upgrade():
    with pytest.raises(bale.FormatError, match="upgrade"):
        bale.loads(flipped(bale.dumps(1), 2, 3))


def test_a_wide_dict_keeps_its_own_keys_after_many_dicts_with_equal_keys():
    usual = {f"key{i}": i for i in range(12)}
    for position in range(12):
        for other_key in ("other", 5, f"key{position}é"):
            differing = {other_key if i == position else key: -i for i, key in enumerate(usual)}
            values = [usual] * 200 + [differing, dict(reversed(usual.items())), {**usual, "key3": differing}]
            assert repr(bale.loads(bale.dumps(values))) == repr(values)
    bale.loads(bale.dumps([usual] * 200))
    with pytest.raises(bale.CorruptError, match="repeats a key"):
        bale.loads(bale.dumps(usual).replace(b"key7", b"key2"))
