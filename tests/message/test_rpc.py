"""`bale.rpc.RPCSerializer`."""

import pickle

import numpy as np
import pytest
from support import assert_same

import bale
from bale.rpc import RPCSerializer, SerializationMethod, clear_serializer_cache


def test_the_default_method_supports_arrays_and_rejects_pickles():
    serializer = RPCSerializer()
    assert_same(serializer.loads_request(serializer.dumps_request((np.ones(2),))), (np.ones(2),))
    with pytest.raises(bale.FormatError):
        serializer.loads_request(pickle.dumps(1))


def test_requests_and_responses_have_separate_case_insensitive_methods():
    serializer = pickle.loads(pickle.dumps(RPCSerializer("OrJSON", SerializationMethod.NOOP)))
    assert (serializer.dumps_request([1]), serializer.dumps_response(b"x")) == (b"[1]", b"x")
    with pytest.raises(TypeError):
        serializer.loads_response(bytearray())
    with pytest.raises(ValueError, match="response serialization method: json"):
        RPCSerializer("pickle", "json")


def test_cached_serializers_are_shared_until_the_cache_is_cleared():
    first = RPCSerializer.get_cached_serializer("pickle", "msgpack")
    assert RPCSerializer.get_cached_serializer("PICKLE", "msgpack") is first
    clear_serializer_cache()
    assert RPCSerializer.get_cached_serializer("pickle", "msgpack") is not first
