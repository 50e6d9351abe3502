"""Plain text, with each line, paragraph or file as the record `{"text": text}`. bale does not write it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.columns.model import Column, Strings, Struct
from bale.errors import NOT_UTF8, CorruptError
from bale.formats.base.format import Format
from bale.formats.base.options import Option
from bale.formats.base.payloads import PayloadBlock, RawDecoder, RecordDecoder
from bale.formats.base.probe import Probe
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.base.text import growing_pieces
from bale.formats.base.text_options import TextOptions
from bale.formats.text.lines import LinesShard, TextShard
from bale.io.buffered import BufferedStream
from bale.io.file import File

_PARAGRAPH_BREAK = re.compile(rb"(?>\r\n|\r|\n){2}")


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


class _PassageDecoder(RecordDecoder):
    """Decodes text of several lines. All kinds of line break become line feeds."""

    def record(self, data: Buffer, start: int, end: int) -> Any:
        try:
            return {"text": bytes(data[start:end]).decode().replace("\r\n", "\n").replace("\r", "\n")}
        except UnicodeError:
            raise CorruptError(f"the text {NOT_UTF8}") from None


class _ParagraphShard(TextShard):
    """Splits text at each pair of line breaks, exactly as Hugging Face's datasets does."""

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        line = 1
        for data, is_last in growing_pieces(window):
            # A final carriage return may be the first half of a line break.
            text = data.tobytes() if is_last else data.tobytes().removesuffix(b"\r")
            breaks = [match.span() for match in _PARAGRAPH_BREAK.finditer(text)]
            if is_last:
                breaks.append((len(text), len(text)))
            bounds = np.array([0, *(offset for span in breaks for offset in span)], np.int64)
            end, extents = int(bounds[-1]), bounds[:-1].reshape(-1, 2)
            extents = extents[extents[:, 0] < extents[:, 1]]
            lines = line + np.flatnonzero(data[:end] == ord("\n")).searchsorted(np.append(extents[:, 0], end))
            self._check_sizes(extents, len(data) - end, number, lines)
            if len(extents):
                yield from self._without_damage(self._text_block(window, extents, number, lines[:-1]))
            number, line = number + len(extents), int(lines[-1])
            window.advance(end)
        if window.breakage:
            self._report(f"{window.breakage} (line {line})", window.offset, None, number, None)


class _DocumentShard(TextShard):
    """The whole file is one record, even if it is empty."""

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        lines = np.ones(1, np.int64)
        for data, _ in growing_pieces(window):
            self._check_sizes(np.empty((0, 2), np.int64), len(data) + 1, number, lines)
        if window.breakage:
            self._report(window.breakage, window.offset, None, number, 1)
            return
        yield from self._without_damage(self._text_block(window, np.array([[0, len(window)]]), number, lines))


_SHARD_TYPES: dict[str, type[TextShard]] = {"line": _Shard, "paragraph": _ParagraphShard, "document": _DocumentShard}


def _open_shard(file: File, options: ReadOptions) -> TextShard:
    unit = options.extra.get("sample_by") or "line"
    if not isinstance(unit, str) or unit not in _SHARD_TYPES:
        raise ValueError(f'sample_by must be "line", "paragraph" or "document", not {unit!r}')
    decoder = _Decoder() if unit == "line" else _PassageDecoder()
    return _SHARD_TYPES[unit](file, options, RawDecoder() if options.raw else decoder)


class Text(Format):
    name = "text"
    weak_suffixes = ("txt", "text")
    is_text = True

    @dataclass(frozen=True)
    class Options(TextOptions):
        sample_by: Annotated[
            str | None, Option("What a record of plain text is: a line, a paragraph or a document.", metavar="UNIT")
        ] = None

    def sniff(self, probe: Probe) -> bool:
        return probe.suffix in self.weak_suffixes and probe.text is not None

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        return partial(_open_shard, options=options)


FORMAT = Text()
