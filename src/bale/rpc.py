"""Ray Serve's RPC serializer, without Ray, and with a sixth method that is safe and holds arrays."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

from bale.message.codec import dumps, loads

__all__ = ["RPCSerializer", "SerializationMethod", "clear_serializer_cache"]

_Codec = tuple[Callable[[Any], bytes], Callable[[bytes], Any]]


class SerializationMethod:
    """The methods' names. Loading with `PICKLE` or `CLOUDPICKLE` runs whatever code the sender chose."""

    BALE = "bale"
    CLOUDPICKLE = "cloudpickle"
    PICKLE = "pickle"
    MSGPACK = "msgpack"
    ORJSON = "orjson"
    NOOP = "noop"


def _cloudpickle() -> _Codec:
    import cloudpickle

    return cloudpickle.dumps, pickle.loads


def _msgpack() -> _Codec:
    import ormsgpack

    return ormsgpack.packb, ormsgpack.unpackb


def _orjson() -> _Codec:
    import orjson

    def encode(value: Any) -> bytes:
        try:
            return orjson.dumps(value)
        except TypeError as error:
            raise TypeError(f"orjson serialization failed: {error}. The 'bale' method holds more types") from error

    return encode, orjson.loads


def _unchanged(data: Any) -> bytes:
    if not isinstance(data, bytes):
        raise TypeError(f"a bytes-like object is required, got {type(data).__name__}. 'noop' takes only bytes")
    return data


_CODECS: dict[str, Callable[[], _Codec]] = {
    SerializationMethod.BALE: lambda: (dumps, loads),
    SerializationMethod.CLOUDPICKLE: _cloudpickle,
    SerializationMethod.PICKLE: lambda: (
        functools.partial(pickle.dumps, protocol=pickle.HIGHEST_PROTOCOL),
        pickle.loads,
    ),
    SerializationMethod.MSGPACK: _msgpack,
    SerializationMethod.ORJSON: _orjson,
    SerializationMethod.NOOP: lambda: (_unchanged, _unchanged),
}

_cache: dict[tuple[str, str], "RPCSerializer"] = {}


def _codec(method: str, direction: str) -> _Codec:
    if method not in _CODECS:
        raise ValueError(f"Unsupported {direction} serialization method: {method}. Choose from {', '.join(_CODECS)}")
    return _CODECS[method]()


class RPCSerializer:
    """One method for requests and one for responses, named in any letter case."""

    def __init__(
        self, request_method: str = SerializationMethod.BALE, response_method: str = SerializationMethod.BALE
    ) -> None:
        self.request_method, self.response_method = request_method.lower(), response_method.lower()
        self._dump_request, self._load_request = _codec(self.request_method, "request")
        self._dump_response, self._load_response = _codec(self.response_method, "response")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.request_method, self.response_method)

    @classmethod
    def get_cached_serializer(
        cls, request_method: str = SerializationMethod.BALE, response_method: str = SerializationMethod.BALE
    ) -> "RPCSerializer":
        """The one instance for this pair of methods."""
        key = request_method.lower(), response_method.lower()
        return _cache.get(key) or _cache.setdefault(key, cls(*key))

    def dumps_request(self, obj: Any) -> bytes:
        return self._dump_request(obj)

    def loads_request(self, data: bytes) -> Any:
        return self._load_request(data)

    def dumps_response(self, obj: Any) -> bytes:
        return self._dump_response(obj)

    def loads_response(self, data: bytes) -> Any:
        return self._load_response(data)


def clear_serializer_cache() -> None:
    _cache.clear()
