"""Plain text, with each line as the record `{"text": line}`. bale does not write it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.columns.model import Column, Strings, Struct
from bale.errors import NOT_UTF8, CorruptError
from bale.formats.base.format import Format
from bale.formats.base.payloads import RawDecoder, RecordDecoder
from bale.formats.base.probe import Probe
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.text.lines import LinesShard
from bale.formats.text.options import TextOptions
from bale.io.file import File


class _Decoder(RecordDecoder):
    min_column_rows = 1

    def record(self, data: Buffer, start: int, end: int) -> Any:
        try:
            return {"text": bytes(data[start:end]).decode()}
        except UnicodeError:
            raise CorruptError(f"the line {NOT_UTF8}") from None

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column:
        buffers, shifted, size = [], [], 0
        for data, extents in parts:
            first, stop = extents.min(initial=len(data)), extents.max(initial=0)
            buffers.append(data[first:stop])
            shifted.append(extents + (size - first))
            size += len(buffers[-1])
        starts, ends = np.concatenate(shifted)[slice(None) if order is None else order].T.copy()
        spans = _core.Spans.over(np.concatenate(buffers) if buffers[1:] else buffers[0], starts, ends)
        if not spans.are_utf8(allows_nul=True):
            raise CorruptError(f"a line {NOT_UTF8}")
        return Struct(len(spans), {"text": Strings(spans, str)})


class _Shard(LinesShard):
    """Blank lines are records too, so that the files of a parallel corpus stay aligned."""

    ends_at_lone_cr = True

    def _holds_record(self, data: ByteArray, extents: Extents) -> Any:
        return np.ones(len(extents), bool)


class Text(Format):
    name = "text"
    weak_suffixes = ("txt", "text")
    Options = TextOptions
    is_text = True

    def sniff(self, probe: Probe) -> bool:
        return probe.suffix in self.weak_suffixes and probe.text is not None

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        decoder = RawDecoder() if options.raw else _Decoder()
        return partial(_Shard, options=options, decoder=decoder)


FORMAT = Text()
