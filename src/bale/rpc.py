"""A replacement for Ray Serve's RPC serializer that does not need Ray.

It has Ray's five methods and adds "bale", the default, which supports arrays and is safe to load from untrusted
senders.
"""

import functools
import pickle
from collections.abc import Callable
from typing import Any

from bale.message.codec import dumps, loads

__all__ = ["RPCSerializer", "SerializationMethod", "clear_serializer_cache"]

# A pair of functions: (serialize, deserialize).
_Codec = tuple[Callable[[Any], bytes], Callable[[bytes], Any]]


class SerializationMethod:
    """The names of the serialization methods: `BALE`, `CLOUDPICKLE`, `PICKLE`, `MSGPACK`, `ORJSON` and `NOOP`.

    Loading with `PICKLE` or `CLOUDPICKLE` runs whatever code the sender chose.

    Examples:
        >>> bale.rpc.SerializationMethod.MSGPACK
        'msgpack'
    """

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
            raise TypeError(f"orjson serialization failed: {error}. The 'bale' method supports more types") from error

    return encode, orjson.loads


def _require_bytes(data: Any) -> bytes:
    if not isinstance(data, bytes):
        raise TypeError(f"A bytes-like object is required, got {type(data).__name__}. 'noop' takes only bytes")
    return data


# Each codec is created on demand, so that its library is imported only if it is used.
_CODEC_LOADERS: dict[str, Callable[[], _Codec]] = {
    SerializationMethod.BALE: lambda: (dumps, loads),
    SerializationMethod.CLOUDPICKLE: _cloudpickle,
    SerializationMethod.PICKLE: lambda: (
        functools.partial(pickle.dumps, protocol=pickle.HIGHEST_PROTOCOL),
        pickle.loads,
    ),
    SerializationMethod.MSGPACK: _msgpack,
    SerializationMethod.ORJSON: _orjson,
    SerializationMethod.NOOP: lambda: (_require_bytes, _require_bytes),
}

_cache: dict[tuple[str, str], "RPCSerializer"] = {}


def _load_codec(method: str, direction: str) -> _Codec:
    if method not in _CODEC_LOADERS:
        raise ValueError(
            f"Unsupported {direction} serialization method: {method}. Choose from {', '.join(_CODEC_LOADERS)}"
        )
    return _CODEC_LOADERS[method]()


class RPCSerializer:
    """Serializes requests with one method and responses with another.

    Args:
        request_method: The `SerializationMethod` for requests. Names are case-insensitive.
        response_method: The `SerializationMethod` for responses.

    Examples:
        >>> serializer = bale.rpc.RPCSerializer(request_method="bale", response_method="orjson")
        >>> serializer.loads_request(serializer.dumps_request(np.arange(3)))
        array([0, 1, 2])
    """

    def __init__(
        self, request_method: str = SerializationMethod.BALE, response_method: str = SerializationMethod.BALE
    ) -> None:
        self.request_method, self.response_method = request_method.lower(), response_method.lower()
        self._dump_request, self._load_request = _load_codec(self.request_method, "request")
        self._dump_response, self._load_response = _load_codec(self.response_method, "response")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.request_method, self.response_method)

    @classmethod
    def get_cached_serializer(
        cls, request_method: str = SerializationMethod.BALE, response_method: str = SerializationMethod.BALE
    ) -> "RPCSerializer":
        """Return the shared serializer for a pair of methods, creating it on first use.

        Args:
            request_method: The `SerializationMethod` for requests.
            response_method: The `SerializationMethod` for responses.

        Examples:
            >>> get = bale.rpc.RPCSerializer.get_cached_serializer
            >>> get("msgpack", "orjson") is get("msgpack", "orjson")
            True
        """
        key = request_method.lower(), response_method.lower()
        return _cache.get(key) or _cache.setdefault(key, cls(*key))

    def dumps_request(self, obj: Any) -> bytes:
        """Serialize a request.

        Args:
            obj: Any value that the request method supports.

        Examples:
            >>> bale.rpc.RPCSerializer(request_method="orjson").dumps_request({"id": 7})
            b'{"id":7}'
        """
        return self._dump_request(obj)

    def loads_request(self, data: bytes) -> Any:
        """Deserialize a request.

        Args:
            data: The bytes from `dumps_request`.

        Examples:
            >>> bale.rpc.RPCSerializer(request_method="orjson").loads_request(b'{"id":7}')
            {'id': 7}
        """
        return self._load_request(data)

    def dumps_response(self, obj: Any) -> bytes:
        """Serialize a response.

        Args:
            obj: Any value that the response method supports.

        Examples:
            >>> bale.rpc.RPCSerializer(response_method="orjson").dumps_response({"ok": True})
            b'{"ok":true}'
        """
        return self._dump_response(obj)

    def loads_response(self, data: bytes) -> Any:
        """Deserialize a response.

        Args:
            data: The bytes from `dumps_response`.

        Examples:
            >>> bale.rpc.RPCSerializer(response_method="orjson").loads_response(b'{"ok":true}')
            {'ok': True}
        """
        return self._load_response(data)


def clear_serializer_cache() -> None:
    """Forget the instances that `RPCSerializer.get_cached_serializer` created.

    Examples:
        >>> bale.rpc.clear_serializer_cache()
    """
    _cache.clear()
