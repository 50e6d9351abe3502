"""JSON files: one array whose items are the records, or a sequence of objects. bale does not write them.

With `field=`, the file is one object, and the array is the value of one of its keys, as in SQuAD.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np

from bale import _core
from bale.errors import CorruptError, FormatError
from bale.formats.base.format import Format
from bale.formats.base.losses import IN_JSON
from bale.formats.base.options import Option
from bale.formats.base.payloads import Decoder, PayloadBlock, RawDecoder
from bale.formats.base.probe import Probe
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.base.text import growing_pieces
from bale.formats.base.text_options import TextOptions
from bale.formats.text.json_objects import scan_objects
from bale.formats.text.lines import TextShard
from bale.io.buffered import BufferedStream
from bale.io.file import File
from bale.message.json_text import JsonDecoder

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
# These match everything up to the next bracket or unfinished string. The first also stops at a key.
_UP_TO_KEY = re.compile(rb'(?:[^"\[\]{}]++|%s(?=\s*+[^:\s]))*+' % _STRING, re.DOTALL)
_UP_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|%s)*+' % _STRING, re.DOTALL)
_KEY = re.compile(rb"(%s)\s*+:" % _STRING, re.DOTALL)
_MAX_LISTED_KEYS = 20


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


class _ObjectWalker:
    """Moves through the keys of a top-level object, without holding the values that it passes in memory."""

    def __init__(self, window: BufferedStream, line: int) -> None:
        """`window` must be just inside the object's opening brace, in line `line`."""
        self._window, self.line = window, line
        self.depth = 1
        self.passed_keys: list[str] = []

    def advance_past(self, wanted: str | None) -> bool:
        """Advance to the value of the key `wanted`. Return False if the object or the text ends first."""
        for data, _ in growing_pieces(self._window):
            text, position, is_found = data.tobytes(), 0, False
            while self.depth and not is_found:
                passed = (_UP_TO_KEY if self.depth == 1 else _UP_TO_BRACKET).match(text, position)
                assert passed
                position = passed.end()
                if text.startswith((b"[", b"{", b"]", b"}"), position):
                    self.depth += 1 if text[position] in b"[{" else -1
                    position += 1
                elif key := _KEY.match(text, position):
                    position, name = key.end(), _decode_key(key[1])
                    is_found = name == wanted
                    if len(self.passed_keys) < _MAX_LISTED_KEYS:
                        self.passed_keys.append(name)
                else:
                    break
            self.line += text.count(b"\n", 0, position)
            self._window.advance(position)
            if is_found or not self.depth:
                self.line += _skip_whitespace(self._window)
                return is_found
        return False


def _decode_key(quoted: bytes) -> str:
    text = quoted.decode(errors="replace")
    try:
        return str(json.loads(text))
    except ValueError:
        return text


class _JsonShard(TextShard):
    def __init__(self, file: File, options: ReadOptions, decoder: Decoder) -> None:
        super().__init__(file, options, decoder)
        self._field: str | None = options.extra.get("field")
        if not isinstance(self._field, str | None):
            raise TypeError(f"field must be the name of a key, not {self._field!r}")

    @property
    def _cache_key(self) -> str:
        suffix = "" if self._field is None else f"-{_core.crc32c(repr(self._field).encode())}"
        return super()._cache_key + suffix

    def _enter_field(self, window: BufferedStream, line: int) -> _ObjectWalker:
        """Advance to the array under the key that `field=` names."""
        field = f"{self._field!r:.100}"
        if window.take(1) != b"{":
            raise FormatError(f"field={field} needs a file that holds one JSON object", path=self.file.name)
        walker = _ObjectWalker(window, line)
        if not walker.advance_past(self._field) or not len(window):
            if walker.depth:
                cause = window.breakage or f"the object is cut off before the field {field}"
                raise CorruptError(f"{cause} (line {walker.line})", path=self.file.name)
            keys = ", ".join(walker.passed_keys) or "none"
            raise FormatError(f"the object has no field {field}. Its keys are {keys:.500}", path=self.file.name)
        if window.data[:1].tobytes() != b"[":
            raise FormatError(f"the field {field} does not hold an array (line {walker.line})", path=self.file.name)
        return walker

    def _scan(self, window: BufferedStream, number: int = 0) -> Iterator[PayloadBlock]:
        line, walker = 1 + _skip_whitespace(window), None
        if self._field is not None and len(window):
            walker = self._enter_field(window, line)
            line = walker.line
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
        outer = "object" if walker and is_closed else "array"
        if walker and is_closed:
            walker.line = line
            walker.advance_past(None)
            line, is_closed = walker.line, not walker.depth
        if window.breakage or len(window) or not is_closed:
            cause = (
                f"more text follows the {outer}"
                if is_closed
                else f"the {outer} is cut off, or lacks a quote or bracket"
            )
            self._report(f"{window.breakage or cause} (line {line})", window.offset, None, number, None)


class Json(Format):
    name = "json"
    weak_suffixes = ("json",)
    is_text = True
    has_one_number_type = True
    losses = IN_JSON

    @dataclass(frozen=True)
    class Options(TextOptions):
        field: Annotated[
            str | None, Option("The key of the array of records, if a JSON file is one object.", metavar="KEY")
        ] = None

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
