"""The decoder that turns one stored document into a record.

The document's first bytes show its compression, its protocol (protobuf or pickle) and its DocArray version. The core
decodes simple v1 documents, and Python decodes the rest.
"""

import struct
from collections.abc import Callable
from typing import Any

from bale import _core
from bale.aliases import Buffer
from bale.errors import CorruptError, FormatError
from bale.formats.base.payloads import RecordDecoder
from bale.formats.base.shard import ReadOptions
from bale.formats.docarray import v1_reader, v2
from bale.formats.docarray.pickles import pickle_reader
from bale.io.compression.codecs import decompress
from bale.io.compression.streams import codec_of


def read_or_raise_corrupt(read: Callable[..., Any], *arguments: Any) -> Any:
    """Return `read(*arguments)`, raising `CorruptError` if the document is malformed.

    The protobuf readers do not check each field. One of the wrong type or size makes them raise a built-in exception.
    """
    try:
        return read(*arguments)
    except (FormatError, ValueError, TypeError, LookupError, AttributeError, OverflowError, struct.error) as error:
        raise CorruptError(f"the document is malformed: {error!s:.200}") from None


class DocumentDecoder(RecordDecoder):
    def __init__(self, options: ReadOptions) -> None:
        self._version, self._max_size = options.extra.get("version"), options.max_record_size
        self._makes_tensors, self._allow_pickle = options.arrays == "stored", options.allow_pickle

    def record(self, data: Buffer, start: int, end: int) -> Any:
        if self._version != 2:
            document = _core.read_plain_document(data, start, end)
            if document is not None:
                return document
        payload = bytes(data[start:end])
        # A protobuf document usually starts with 0x0a, and a pickle with 0x80.
        codec = None if payload[:1] in b"\x0a\x80" else codec_of(payload[:6])
        if codec:
            payload = decompress(payload, codec, self._max_size)
        if payload[:1] != b"\x80":
            return read_or_raise_corrupt(self._read_protobuf, payload)
        document = self.unpickle(payload)
        if not isinstance(document, dict):
            raise CorruptError(f"the pickle holds a {type(document).__name__}, not a document")
        return document

    def unpickle(self, payload: Buffer) -> Any:
        return pickle_reader(self._makes_tensors, self._allow_pickle).read(payload, self._max_size)

    def _read_protobuf(self, payload: bytes) -> Any:
        is_v2 = v2.is_document(payload) if self._version is None else self._version == 2
        return (v2.read_document if is_v2 else v1_reader.read_document)(payload, self._makes_tensors)
