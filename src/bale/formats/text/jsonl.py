"""JSON Lines: one JSON value on each line, optionally compressed as a whole. Indented objects are read too."""

import contextlib
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from bale.columns.model import Column, Deferred
from bale.errors import BaleError
from bale.formats.base.format import Writable
from bale.formats.base.losses import IN_JSON
from bale.formats.base.payloads import PayloadBlock, RawDecoder
from bale.formats.base.probe import Probe
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.base.text_options import TextOptions
from bale.formats.base.writer import Encoder, JoiningWriter, ShardWriter, WriteOptions
from bale.formats.text.json_objects import begins_with_multiline_object, scan_objects
from bale.formats.text.lines import LinesShard
from bale.io.buffered import BufferedStream
from bale.io.compression.streams import with_compression
from bale.io.file import File
from bale.io.sinks import Sink
from bale.message.json_text import JsonDecoder, read_line, write_line, write_lines


class _Shard(LinesShard):
    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        if begins_with_multiline_object(window):
            return scan_objects(self, window, number)
        return super()._scan(window, number)


def _on_one_line(payload: bytes) -> bytes:
    """Remove line breaks and indentation. That is safe because valid JSON has no line breaks inside strings."""
    try:
        read_line(payload)
    except BaleError:
        raise ValueError("A raw record of JSON Lines cannot hold a line break") from None
    return b"".join(line.strip() for line in payload.split(b"\n"))


class _Encoder(Encoder):
    def __init__(self, is_raw: bool) -> None:
        self._is_raw = is_raw

    def record(self, record: Any) -> bytes:
        if not self._is_raw:
            return write_line(record)
        payload = bytes(record)
        return (_on_one_line(payload) if b"\n" in payload else payload) + b"\n"

    def column(self, column: Column) -> list[Any]:
        if not self._is_raw:
            with contextlib.suppress(BaleError):  # The row-by-row fallback finds the record that failed.
                if lines := write_lines(column.columns() if type(column) is Deferred else column):
                    return lines
        return super().column(column)


class JsonLines(Writable):
    name = "jsonl"
    suffixes = ("jsonl", "ndjson")
    compressions = ("gzip", "zstd", "lz4", "bz2", "lzma")
    Options = TextOptions
    is_text = True
    has_one_number_type = True
    holds_bytes = True
    has_portable_payloads = True
    writes_times_as_text = True
    losses = IN_JSON

    def sniff(self, probe: Probe) -> bool:
        return re.match(r'\s*\{\s*["}]', probe.text or "") is not None

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        decoder = RawDecoder() if options.raw else JsonDecoder()
        return partial(_Shard, options=options, decoder=decoder)

    def encoder(self, options: WriteOptions) -> Encoder:
        return _Encoder(options.raw)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        return JoiningWriter(with_compression(sink, options.compression))


FORMAT = JsonLines()
