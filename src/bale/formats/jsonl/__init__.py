"""JSON Lines: one JSON value on each line, perhaps compressed as a whole."""

import contextlib
import re
from typing import Any

from bale.columns.model import Column, Deferred
from bale.compression.streams import compressing
from bale.errors import BaleError
from bale.shards.blocks import RawDecoder
from bale.shards.format import Writable
from bale.shards.json_values import JsonDecoder, write_line, write_lines
from bale.shards.lines import LinesShard
from bale.shards.losses import IN_JSON
from bale.shards.probe import Probe
from bale.shards.reading import Contents, ReadOptions
from bale.shards.writing import Encoder, JoiningWriter, ShardWriter, WriteOptions
from bale.storage.sinks import Sink
from bale.storage.source import Source


class _Encoder(Encoder):
    def __init__(self, is_raw: bool) -> None:
        self._is_raw = is_raw

    def record(self, record: Any) -> bytes:
        if self._is_raw and b"\n" in record:
            raise ValueError("a raw record of JSON Lines cannot hold a line break")
        return bytes(record) + b"\n" if self._is_raw else write_line(record)

    def column(self, column: Column) -> list[Any]:
        if not self._is_raw:
            with contextlib.suppress(BaleError):  # Going row by row finds the record to name.
                if lines := write_lines(column.columns() if type(column) is Deferred else column):
                    return lines
        return super().column(column)


class JsonLines(Writable):
    name = "jsonl"
    suffixes = ("jsonl", "ndjson")
    compressions = ("gzip", "zstd", "lz4", "bz2", "lzma")
    read_options = ("encoding",)
    is_text = True
    has_one_number_type = True
    holds_bytes = True
    has_portable_payloads = True
    writes_times_as_text = True
    losses = IN_JSON

    def sniff(self, probe: Probe) -> bool:
        return re.match(r'\s*\{[ \t]*["}]', probe.text or "") is not None

    def open(self, sources: list[Source], options: ReadOptions) -> Contents:
        decoder = RawDecoder() if options.raw else JsonDecoder()
        return Contents([LinesShard(source, options, decoder) for source in sources])

    def encoder(self, options: WriteOptions) -> Encoder:
        return _Encoder(options.raw)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        return JoiningWriter(compressing(sink, options.compression))


FORMAT = JsonLines()
