"""JSON files: one array whose items are the records, or a sequence of objects. bale does not write them."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.errors import FormatError
from bale.formats.base.format import Format
from bale.formats.base.losses import IN_JSON
from bale.formats.base.payloads import PayloadBlock, RawDecoder
from bale.formats.base.probe import Probe
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.base.text import growing_pieces
from bale.formats.text.json_objects import scan_objects
from bale.formats.text.lines import TextShard
from bale.formats.text.options import TextOptions
from bale.io.buffered import BufferedStream
from bale.io.file import File
from bale.message.json_text import JsonDecoder


def _skip_whitespace(window: BufferedStream) -> int:
    """Advance past whitespace, and return the number of line breaks in it."""
    lines = 0
    while window.fill(1):
        head = window.data[:4096].tobytes()
        spaces = len(head) - len(head.lstrip())
        lines += head.count(b"\n", 0, spaces)
        window.advance(spaces)
        if spaces < len(head):
            break
    return lines


class _JsonShard(TextShard):
    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        line = 1 + _skip_whitespace(window)
        if window.data[:1].tobytes() == b"{":
            yield from scan_objects(self, window, number, line)
            return
        first = window.take(1)
        if first not in (b"[", b""):
            raise FormatError("expected a JSON array or object, but the file holds something else", path=self.file.name)
        is_closed = not first
        for data, _ in growing_pieces(window):
            extents, end, is_closed = _core.json_find_items(data)
            if is_closed and not number and len(extents) == 1 and extents[0, 0] == extents[0, 1]:
                extents = extents[:0]
            lines = line + _core.find_lines(data[:end], False)[0][:, 1].searchsorted(np.append(extents[:, 0], end))
            self._check_sizes(extents, 0 if is_closed else len(data) - end, number, lines)
            if len(extents):
                yield from self._without_damage(self._text_block(window, extents, number, lines[:-1]))
            number, line = number + len(extents), int(lines[-1])
            window.advance(end)
            if is_closed:
                line += _skip_whitespace(window)
                break
        if window.breakage or len(window) or not is_closed:
            cause = "more text follows the array" if is_closed else "the array is cut off, or lacks a quote or bracket"
            self._report(f"{window.breakage or cause} (line {line})", window.offset, None, number, None)


class Json(Format):
    name = "json"
    weak_suffixes = ("json",)
    Options = TextOptions
    is_text = True
    has_one_number_type = True
    losses = IN_JSON

    def sniff(self, probe: Probe) -> bool:
        text = probe.text or ""
        is_named = probe.suffix == "json"
        # DocArray's JSON is an array too. It has no spaces, and begins with an id that is usually of 32 hex digits.
        if re.match(r'\[\{"id":"[0-9a-f]{32}"' if is_named else r'\[\{"id":["n]', text) or probe.suffix == "json-array":
            return False
        return re.match(r"\s*\[" if is_named else r'\s*\[\s*\{\s*["}]', text) is not None

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        decoder = RawDecoder() if options.raw else JsonDecoder()
        return partial(_JsonShard, options=options, decoder=decoder)


FORMAT = Json()
