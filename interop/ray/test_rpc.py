"""Ray Serve's own serializer decodes what bale encodes, and the reverse."""

import numpy as np
import pytest
from ray.serve._private.serialization import RPCSerializer as Theirs
from support import assert_same

from bale.rpc import RPCSerializer as Ours

PLAIN = {"id": 1, "text": "é", "items": [0.5, None, True], "big": 1e16}
VALUES = {
    "cloudpickle": (np.ones(3), PLAIN),
    "pickle": (np.ones(3), PLAIN),
    "msgpack": PLAIN,
    "orjson": PLAIN,
    "noop": b"x",
}


@pytest.mark.parametrize("response", VALUES)
@pytest.mark.parametrize("method", VALUES)
def test_both_directions(method, response):
    ours, theirs = Ours(method.upper(), response), Theirs(method.upper(), response)
    assert ours.dumps_request(VALUES[method]) == theirs.dumps_request(VALUES[method])
    for sender, receiver in ((ours, theirs), (theirs, ours)):
        assert_same(receiver.loads_request(sender.dumps_request(VALUES[method])), VALUES[method])
        assert_same(receiver.loads_response(sender.dumps_response(VALUES[response])), VALUES[response])


def test_functions_travel_by_cloudpickle():
    ours, theirs = Ours("cloudpickle"), Theirs("cloudpickle")
    for sender, receiver in ((ours, theirs), (theirs, ours)):
        assert receiver.loads_request(sender.dumps_request(lambda x: x + 1))(1) == 2


@pytest.mark.parametrize(
    "misuse",
    [
        lambda serializer: serializer("json"),
        lambda serializer: serializer("noop").dumps_request(bytearray()),
        lambda serializer: serializer("noop").loads_request("text"),
        lambda serializer: serializer("orjson").dumps_request(b"x"),
        lambda serializer: serializer("orjson").loads_request(b"{"),
        lambda serializer: serializer("msgpack").dumps_request(np.ones(1)),
        lambda serializer: serializer("msgpack").loads_request(b"\xc1"),
    ],
)
def test_the_same_errors(misuse):
    with pytest.raises((TypeError, ValueError)) as theirs:
        misuse(Theirs)
    with pytest.raises(theirs.type):
        misuse(Ours)
