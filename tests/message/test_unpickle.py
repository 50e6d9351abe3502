"""Reading pickles as data: the results match `pickle.loads`, no code runs, and memory stays bounded."""

import collections
import os
import pickle
from contextlib import suppress

import numpy as np
import pytest
import torch
from sample_values import version_1
from support import assert_same, flipped

import bale
from bale.message.unpickle.standard import read_pickle


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("kind", [kind for kind in version_1() if kind != "media"])
def test_values_are_read_as_pickle_would(kind, protocol):
    data = pickle.dumps(version_1()[kind], protocol)
    actual, expected = read_pickle(data, makes_tensors=True), version_1()[kind]
    assert_same(actual, expected)


def test_the_module_names_of_numpy_1_are_recognized():
    assert_same(read_pickle(pickle.dumps(np.arange(3), 2).replace(b"numpy._core", b"numpy.core")), np.arange(3))


def test_tensors_become_writable_arrays():
    base = torch.arange(12.0).reshape(3, 4)
    tensors = [
        base[1:, ::2],
        torch.nn.Parameter(base),
        base.to(torch.uint16),
        torch.ones(1).expand(3),
        torch.tensor([1j]).conj(),
    ]
    for array, tensor in zip(read_pickle(pickle.dumps(tensors)), tensors, strict=True):
        assert_same(array, tensor.numpy(force=True))
        assert array.flags.writeable
    assert_same(read_pickle(pickle.dumps(base.to_sparse())).to_dense(), base.numpy())


def test_collections_become_dicts_and_lists():
    value = [collections.OrderedDict(a=1), collections.defaultdict(list, a=[1]), collections.deque([1])]
    assert_same(read_pickle(pickle.dumps(value)), [{"a": 1}, {"a": [1]}, [1]])


class Call:
    """An object whose pickle calls `function(*arguments)` when it is loaded."""

    def __init__(self, function, *arguments):
        self.parts = function, arguments

    def __reduce__(self):
        return self.parts


SIDE_EFFECT = Call(os.mkdir, "side_effect")


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (SIDE_EFFECT, "mkdir"),
        (Call(torch.storage._load_from_bytes, pickle.dumps(SIDE_EFFECT)), "mkdir"),
        (np.array([SIDE_EFFECT], object), "objects"),
        ([np.ndarray], "numpy.ndarray"),
        (Call(int, "1"), "builtins.int"),
    ],
)
def test_code_never_runs_and_the_error_names_it(value, named):
    with pytest.raises(bale.UnsafeError, match=named):
        read_pickle(pickle.dumps(value))
    assert os.listdir() == []


def test_code_runs_with_allow_pickle():
    read_pickle(pickle.dumps(SIDE_EFFECT), allow_pickle=True)
    assert os.listdir() == ["side_effect"]


def doubled(times):
    """Return a small pickle of a tuple that has 2**times leaves."""
    value = (1,)
    for _ in range(times):
        value = (value, value)
    return pickle.dumps(value, 2)


@pytest.mark.parametrize(
    "data",
    [
        doubled(60),
        b"}" + doubled(60)[:-1] + b"Ns.",
        b"]q\0h\0a.",
        b"N" + b"\x85" * 200_000 + b".",
        pickle.dumps([b"x" * 100_000] * 10_000),
        pickle.dumps(torch.ones(1).expand(10**6, 10**6)),
    ],
    ids=["doubling", "doubling key", "cycle", "deep", "repeated", "expanded"],
)
def test_small_pickles_that_expand_hugely_are_rejected(data):
    with pytest.raises(bale.LimitError):
        read_pickle(data)


@pytest.mark.parametrize("value", [Call(bytearray, 10**12), Call(np.ndarray, (10**12,)), Call(set, 10**12)])
def test_calls_that_would_allocate_are_rejected(value):
    with pytest.raises(bale.CorruptError):
        read_pickle(pickle.dumps(value))


def test_a_huge_memo_index_allocates_nothing():
    assert read_pickle(b"K\x07r\xff\xff\xff\xff0j\xff\xff\xff\xff.") == 7


def test_a_pickle_truncated_or_changed_anywhere_raises_only_bale_errors():
    data = pickle.dumps({"a": [np.ones(2), np.int8(1), torch.ones(2), {1}, 1j]})
    for offset in range(len(data)):
        with pytest.raises(bale.CorruptError):
            read_pickle(data[:offset])
        for bits in (1, 0x20, 0xFF):
            with suppress(bale.BaleError):
                read_pickle(flipped(data, offset, bits))
