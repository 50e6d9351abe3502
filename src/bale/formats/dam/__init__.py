"""Files of NVFlare's DAM messages. Each message is one record, and `encoding` describes its byte layout.

Bytes after the last message are not an error, because senders reuse their buffers.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from bale.aliases import Buffer
from bale.errors import BaleError, CorruptError, FormatError, SchemaError
from bale.formats.base.format import Writable
from bale.formats.base.losses import Loss
from bale.formats.base.payloads import PayloadBlock, RawDecoder, RecordDecoder
from bale.formats.base.probe import Probe, guess_file_type
from bale.formats.base.scanned import ScannedShard
from bale.formats.base.shard import Contents as Contents
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.base.writer import Encoder, JoiningWriter, RawEncoder, ShardWriter, WriteOptions
from bale.formats.dam import encoding
from bale.formats.dam.encoding import HEADER, LOCAL_SIGNATURE, SIGNATURE
from bale.io.buffered import BufferedStream
from bale.io.file import File
from bale.io.sinks import Sink
from bale.values.numbers import check_tolist_size, to_exact_array
from bale.values.tensors import is_tensor, tensor_to_array

_SIGNATURE_PREFIX = SIGNATURE[:7]


class _Decoder(RecordDecoder):
    def record(self, data: Buffer, start: int, end: int) -> dict[str, Any]:
        message = memoryview(data)[start:end]  # type: ignore[arg-type]
        signature, _, data_set_id = HEADER.unpack_from(message)
        entries: list[Any] = []
        position = HEADER.size
        while position < len(message):
            try:
                value, position = encoding.read_entry(message, position)
            except BaleError as error:
                raise CorruptError(error.cause) from None
            if isinstance(value, np.ndarray):
                entries.append(value.copy())
            elif isinstance(value, list):
                entries.append(list(map(bytes, value)))
            else:
                entries.append(bytes(value))
        return {"data_set_id": data_set_id, "local": signature == LOCAL_SIGNATURE, "entries": entries}


class _Shard(ScannedShard):
    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        while window.fill(HEADER.size) or len(window):
            start, head = window.offset, window.data[: HEADER.size].tobytes()
            size = int.from_bytes(head[8:16], "little", signed=True)
            if head[:8] not in (SIGNATURE, LOCAL_SIGNATURE) and not _SIGNATURE_PREFIX.startswith(head):
                if not self._skip_other_bytes(window, head, number):
                    return
            elif len(head) == HEADER.size and (size < HEADER.size or size % 8):
                self._find_signature(window)
                self._report(f"the DAM message has the impossible size {size}", start, window.offset, number, None)
            elif len(head) < HEADER.size or not self._fill_record(window, size, size, number):
                self._find_signature(window)
                self._report("the file is cut off inside this message", start, window.offset, number, None)
            else:
                block = self._block(window.data, start, np.array([[0, size]]), number)
                window.advance(size)
                yield from self._without_damage(block)
            number += 1

    def _skip_other_bytes(self, window: BufferedStream, head: bytes, number: int) -> bool:
        """Skip bytes that are no message, and return whether a message follows.

        They are reported as damage, unless they can be the leftover tail of a reused buffer.
        """
        start = window.offset
        if start == 0 and not self.options.damage.skips:
            file_type = guess_file_type(window.data[:4096].tobytes())
            if file_type:
                raise FormatError(f"this is not DAM. It looks like {file_type}", path=self.file.name)
        is_nearly_signature = sum(a == b for a, b in zip(head, SIGNATURE, strict=False)) >= 6
        has_more = self._find_signature(window)
        if has_more or is_nearly_signature or start == 0:
            self._report("there is no DAM signature where a message should begin", start, window.offset, number, None)
        return has_more

    @staticmethod
    def _find_signature(window: BufferedStream) -> bool:
        window.advance(1)
        return window.find(_SIGNATURE_PREFIX)


class _Encoder(Encoder):
    def record(self, record: Any) -> bytes:
        if not isinstance(record, Mapping) or not {"data_set_id", "entries"} <= record.keys():
            raise SchemaError(
                'a DAM record is {"data_set_id": int, "local": bool, "entries": list}. Write a .bale file'
            )
        if unknown := record.keys() - {"data_set_id", "local", "entries"}:
            raise SchemaError("DAM has no place for this field. Drop it", field=str(next(iter(unknown))))
        if not isinstance(record["entries"], list | tuple) and getattr(record["entries"], "ndim", 0) != 2:
            raise SchemaError("the entries must be a list", field="entries")
        if hasattr(record["entries"], "shape"):
            check_tolist_size(record["entries"])
        if record.get("local", False) not in (False, True):
            raise SchemaError("expected a bool", field="local")
        parts: list[Buffer] = []
        for position, value in enumerate(record["entries"]):
            try:
                parts += self._entry(value)
            except BaleError as error:
                raise error._within(f"entries/{position}") from None
        return encoding.join_message(record["data_set_id"], record.get("local", False), parts)

    @staticmethod
    def _entry(value: Any) -> list[Buffer]:
        if isinstance(value, bytes | bytearray | memoryview):
            return encoding.buffer_entry(bytes(value))
        if isinstance(value, list | tuple):
            if all(isinstance(item, bytes | bytearray | memoryview) for item in value):
                return encoding.buffer_array_entry(list(map(bytes, value)))
            value = to_exact_array(value)
        value = tensor_to_array(value) if is_tensor(value) else value
        if not isinstance(value, np.ndarray):
            raise SchemaError(f"a DAM entry is an array, bytes or a list of bytes, not {type(value).__name__}")
        return encoding.array_entry(
            encoding.to_number_array(value, np.int64 if value.dtype.kind in "biu" else np.float64)
        )


class Dam(Writable):
    name = "dam"
    losses = frozenset({Loss.WIDTHS, Loss.BOOLS, Loss.MIXED_NUMBERS, Loss.CONTAINERS, Loss.ADDED_FIELDS})
    added_fields = ("local",)
    suffixes = ("dam",)
    has_portable_payloads = True

    def sniff(self, probe: Probe) -> bool:
        return probe.start[:8] in (SIGNATURE, LOCAL_SIGNATURE)

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        decoder = RawDecoder() if options.raw else _Decoder()
        return partial(_Shard, options=options, decoder=decoder)

    def encoder(self, options: WriteOptions) -> Encoder:
        return RawEncoder() if options.raw else _Encoder()

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        return JoiningWriter(sink)


FORMAT = Dam()
