"""Where a file's chunks of records are: as its footer says, or else as their headers do.

The footer is a chunk of protobufs, the first about the file and then one for each chunk. The postscript begins the last
block, and says where the footer is.
"""

import contextlib
import re
from dataclasses import dataclass, field

import numpy as np

from bale import _core
from bale.aliases import Extents, Int64s
from bale.columns.ragged import lengths_to_offsets
from bale.damage import Damage
from bale.errors import CorruptError, FormatError, LimitError
from bale.formats.base.payloads import spans_at
from bale.formats.base.probe import guess_file_type
from bale.formats.example.arrayrecord.chunks import RECORDS, TRANSPOSED, Records, records_in, refuse_transposed
from bale.io.buffered import CHUNK_SIZE
from bale.io.file import File

BLOCK_SIZE = 1 << 16
SIGNATURE, _ = _core.riegeli_write_chunks(ord("s"), 0, [b""], [b""], np.zeros(1, np.int64), 0)
POSTSCRIPT_END = _core.encode_varints([16, 0x71930E704FDAE05E])
# The tags of a chunk's offset, size and count in the footer.
ENTRY_TAGS = (8, 16, 24)
_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"
_POSTSCRIPT = re.compile(rb"\x08(%b)%b" % (_VARINT, re.escape(POSTSCRIPT_END)))
_FOOTER = re.compile(rb"\n%b\x08(%b)\x10(%b)\x18(%b)" % ((_VARINT,) * 4))
# A header, and a block header inside it.
_LONGEST_HEADER = 64
_LONGEST_ENTRY = 1 << 16


@dataclass
class Layout:
    # Of each chunk, with any padding after it.
    ranges: Extents
    # The number of each chunk's first record, and then how many records there are.
    firsts: Int64s
    # What is wrong between the chunks, in order.
    faults: list[Damage] = field(default_factory=list)


def layout_of(source: File) -> Layout:
    source.prefetch_ends()
    layout, head = None, source.peek(len(SIGNATURE))
    with contextlib.suppress(CorruptError, LimitError):
        layout = _from_footer(source)
    if layout is None and not SIGNATURE.startswith(head[:8]) and (looks := guess_file_type(source.peek(4096))):
        raise FormatError(f"this is not an ArrayRecord file. It looks like {looks}", path=source.name)
    if layout and head != SIGNATURE:
        layout.faults.append(Damage(source.name, 0, len(SIGNATURE), 0, "the file's signature is damaged", 0))
    return layout or _from_headers(source)


def _entries_at(source: File, start: int, end: int) -> tuple[bytes, Records]:
    """The first of a chunk's small records, and all."""
    records = records_in(source.read(start, end), np.array([[start, end]]), None, _LONGEST_ENTRY)
    return records.data[slice(*records.extents[:1].ravel())].tobytes() if len(records.extents) else b"", records


def _numbers_in(found: re.Match[bytes]) -> list[int]:
    return _core.decode_varints(b"".join(found.groups())).tolist()  # type: ignore[no-any-return]


def _from_footer(source: File) -> Layout | None:
    end = source.size - BLOCK_SIZE
    if end < BLOCK_SIZE or end % BLOCK_SIZE:
        return None
    postscript = _POSTSCRIPT.fullmatch(_entries_at(source, end, end + 256)[0])
    start = _numbers_in(postscript)[0] if postscript else 0
    if not len(SIGNATURE) <= start < end:
        return None
    first, footer = _entries_at(source, start, end)
    if not (summary := _FOOTER.match(first)):
        return None
    version, chunk_count, total = _numbers_in(summary)
    if version != 1:
        raise FormatError(f"this is an ArrayRecord file of version {version}, and bale reads 1", path=source.name)
    try:
        numbers = _core.decode_varints(spans_at(footer.data, footer.extents[1:]).joined()[0])
    except FormatError:
        return None
    if len(numbers) != 6 * chunk_count or (numbers.reshape(-1, 6)[:, ::2] != ENTRY_TAGS).any():
        return None
    bounds, counts = np.append(numbers[1::6], start), numbers[5::6]
    # A chunk takes at least a byte for each record, so the counts are as believable as the file's size.
    if (
        bounds.min() < len(SIGNATURE)
        or not ((counts >= 0) & (counts <= np.diff(bounds))).all()
        or counts.sum() != total
    ):
        return None
    return Layout(np.stack([bounds[:-1], bounds[1:]], 1), lengths_to_offsets(counts))


def _from_headers(source: File) -> Layout:
    """Each row of `chunks` is a start, an end, a kind and a count."""
    found, gaps, at = [np.empty((0, 4), np.int64)], [], 0
    while at < source.size:
        data = source.read(at, min(at + CHUNK_SIZE, source.size))
        found.append(chunks := _core.riegeli_walk_chunks(data, at))
        if len(chunks):
            at = int(chunks[-1, 1])
        elif (after := _next_header(source, at + 1)) is not None:
            gaps.append((at, after))
            at = after
        else:
            break
    chunks = np.concatenate(found)
    if (chunks[:, 2] == TRANSPOSED).any():
        raise refuse_transposed()._with_location(source.name)
    chunks = chunks[(chunks[:, 2] == RECORDS) & (chunks[:, 1] <= source.size)]
    # The footer and the postscript are no records, and either may be the one that is damaged.
    footers = (_footer_start(source, start, end) for start, end in chunks[-2:, :2].tolist())
    chunks = chunks[chunks[:, 0] < min(filter(None, footers), default=source.size)]
    firsts, end = lengths_to_offsets(chunks[:, 3]), int(chunks[-1, 1]) if len(chunks) else 0
    faults = [
        Damage(source.name, start, stop, int(firsts[chunks[:, 0].searchsorted(start)]), "a chunk's header is damaged")
        for start, stop in gaps
        if start < end
    ]
    cause = "the file is cut off, or the index at its end is damaged or was never written"
    faults.append(Damage(source.name, end, source.size, int(firsts[-1]), cause))
    return Layout(np.ascontiguousarray(chunks[:, :2]), firsts, faults)


def _next_header(source: File, start: int) -> int | None:
    for at in range(start, source.size, BLOCK_SIZE):
        data = source.read(at, min(at + BLOCK_SIZE + _LONGEST_HEADER, source.size))
        if (distance := _core.riegeli_find_header(data, at)) is not None:
            return at + distance
    return None


def _footer_start(source: File, start: int, end: int) -> int | None:
    """None unless the chunk is the footer or the postscript, which only their content tells from the user's records."""
    try:
        first, entries = _entries_at(source, start, end)
    except (CorruptError, LimitError):
        return None
    if postscript := _POSTSCRIPT.fullmatch(first):
        return _numbers_in(postscript)[0]
    summary = _FOOTER.match(first)
    return start if summary and _numbers_in(summary)[1] == len(entries.extents) - 1 else None
