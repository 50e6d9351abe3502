"""Reads JSON objects that span several lines, as `json.dump(indent=2)` and jq write them. Each is one record.

Both the JSON Lines and the JSON format use this module. A set of `.json` files is read in the format detected for the
first file, and each file should give the same records however it is indented.
"""

import json
import re
from collections.abc import Iterator

import numpy as np

from bale.aliases import Extents
from bale.formats.base.payloads import PayloadBlock
from bale.formats.base.text import growing_pieces
from bale.formats.text.lines import TextShard
from bale.io.buffered import BufferedStream

_HEAD_SIZE = 64 << 10
# Matches a line that opens an object and cannot be complete: a lone brace, or a line that ends in one of `{[,:`.
_UNCLOSED_FIRST_LINE = re.compile(rb"\s*\{([^\n]*[{\[,:])?[ \t\r]*\n")
_NOT_SPACE = re.compile(rb"[^ \t\r\n]")


def begins_with_multiline_object(window: BufferedStream) -> bool:
    """Return whether the first line opens an object that continues on the next. This does not advance `window`."""
    window.fill(1)
    # A slow pipe of JSON Lines must give its first record without waiting for more.
    while b"\n" not in (head := window.data[:_HEAD_SIZE].tobytes()).lstrip():
        if len(head) == _HEAD_SIZE or not window.fill(len(head) + 1):
            return False
    first_line = _UNCLOSED_FIRST_LINE.match(head)
    if first_line is None:
        return False
    if first_line[1] is None:
        return True
    # The file may also be JSON Lines with a damaged first line. In that case the next lines do not continue the object.
    window.fill(_HEAD_SIZE)
    text = window.data[:_HEAD_SIZE].tobytes().decode(errors="replace").lstrip()
    try:
        json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError as error:
        # An error in the last line only means that the object is longer than the head.
        return len(window) >= _HEAD_SIZE and "\n" not in text[error.pos :]
    except (ValueError, RecursionError):
        return False
    return True


def _find_objects(text: bytes) -> Extents:
    """Return the start and end of each complete top-level object in `text`.

    Stray text before an object counts as part of the object, so that decoding reports it.
    """
    # Blank out escapes, so that every remaining quote opens or closes a string. Then drop the braces inside strings.
    data = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    braces = np.flatnonzero((data == ord("{")) | (data == ord("}")))
    braces = braces[np.flatnonzero(data == ord('"')).searchsorted(braces) % 2 == 0]
    depths = np.cumsum(np.where(data[braces] == ord("{"), 1, -1))
    # A stray closing brace also ends a record. The running minimum keeps it from affecting the records that follow.
    ends = (braces[depths == np.minimum.accumulate(np.minimum(depths, 0))] + 1).tolist()
    starts = [match.start() for end in [0, *ends][:-1] if (match := _NOT_SPACE.search(text, end))]
    return np.array([starts, ends], np.int64).T.copy()


def scan_objects(shard: TextShard, window: BufferedStream, number: int, line: int = 1) -> Iterator[PayloadBlock]:
    """Implement `shard._scan` for a sequence of objects. `window` is positioned at record `number`, in line `line`."""
    is_unfinished = False
    for data, _ in growing_pieces(window):
        text = data.tobytes()
        extents = _find_objects(text)
        rest = _NOT_SPACE.search(text, int(extents[-1, 1]) if len(extents) else 0)
        is_unfinished = rest is not None
        end = rest.start() if rest else len(text)
        lines = line + np.flatnonzero(data[:end] == ord("\n")).searchsorted(np.append(extents[:, 0], end))
        shard._check_sizes(extents, len(data) - end, number, lines)
        if len(extents):
            yield from shard._without_damage(shard._text_block(window, extents, number, lines[:-1]))
        number, line = number + len(extents), int(lines[-1])
        window.advance(end)
    if window.breakage or is_unfinished:
        cause = window.breakage or "the object is cut off, or lacks a quote or brace"
        shard._report(f"{cause} (line {line})", window.offset, None, number, None)
