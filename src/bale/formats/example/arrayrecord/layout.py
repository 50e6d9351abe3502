"""Locates the chunks of an ArrayRecord file (version 1), from its footer or else by walking the chunk headers.

An ArrayRecord file is a Riegeli file: a sequence of chunks, interrupted at every multiple of 64 KiB by a 24-byte block
header. A chunk is a 40-byte header (hashes, data size, type, record count and decoded size) followed by its data. The
chunks are, in order:

    signature   an empty chunk; with the first block header, the 64 fixed bytes that begin the file
    records     any number of chunks, as `chunks.py` describes
    footer      protobufs: one that summarizes the file, then the offset, size and record count of each chunk
    postscript  three copies of a protobuf with the footer's offset and a magic number

The footer and the postscript are each padded to a block boundary, so the postscript begins the last block.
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
from bale.formats.example.arrayrecord.chunks import RECORDS, TRANSPOSED, Records, decode_chunks, transposed_error
from bale.io.buffered import CHUNK_SIZE
from bale.io.file import File

BLOCK_SIZE = 1 << 16
SIGNATURE, _ = _core.riegeli_write_chunks(ord("s"), 0, [b""], [b""], np.zeros(1, np.int64), 0)
# The postscript's magic number, with its protobuf tag.
POSTSCRIPT_END = _core.encode_varints([16, 0x71930E704FDAE05E])
# The protobuf tags of a chunk's offset, size and record count in the footer.
ENTRY_TAGS = (8, 16, 24)
_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"
_POSTSCRIPT = re.compile(rb"\x08(%b)%b" % (_VARINT, re.escape(POSTSCRIPT_END)))
_FOOTER = re.compile(rb"\n%b\x08(%b)\x10(%b)\x18(%b)" % ((_VARINT,) * 4))
# A chunk header, plus the block header that may interrupt it.
_MAX_HEADER_SIZE = 64
_MAX_ENTRY_SIZE = 1 << 16


@dataclass
class Layout:
    """Where a file's chunks of records are, and which records they hold."""

    # The start and end of each chunk, including any padding after it.
    ranges: Extents
    # The number of each chunk's first record, followed by the total number of records.
    firsts: Int64s
    # The damage found outside the chunks, in file order.
    damage: list[Damage] = field(default_factory=list)


def read_layout(file: File) -> Layout:
    """Read the layout from the footer, or rebuild it from the chunk headers if the footer is damaged or missing."""
    file.prefetch_ends()
    layout, head = None, file.peek(len(SIGNATURE))
    with contextlib.suppress(CorruptError, LimitError):
        layout = _layout_from_footer(file)
    if layout is None:
        file_type = None if SIGNATURE.startswith(head[:8]) else guess_file_type(file.peek(4096))
        if file_type:
            raise FormatError(f"this is not an ArrayRecord file. It looks like {file_type}", path=file.name)
        return _layout_from_headers(file)
    if head != SIGNATURE:
        layout.damage.append(Damage(file.name, 0, len(SIGNATURE), 0, "the file's signature is damaged", 0))
    return layout


def _read_entries(file: File, start: int, end: int) -> tuple[bytes, Records]:
    """Decode a footer or postscript chunk. Returns the bytes of its first record, and all its records."""
    records = decode_chunks(file.read(start, end), np.array([[start, end]]), None, _MAX_ENTRY_SIZE)
    first = records.data[slice(*records.extents[0])].tobytes() if len(records.extents) else b""
    return first, records


def _captured_varints(match: re.Match[bytes]) -> list[int]:
    return _core.decode_varints(b"".join(match.groups())).tolist()  # type: ignore[no-any-return]


def _layout_from_footer(file: File) -> Layout | None:
    """Return the layout that the footer describes, or None if the footer is missing or inconsistent."""
    end = file.size - BLOCK_SIZE
    if end < BLOCK_SIZE or end % BLOCK_SIZE:
        return None
    postscript = _POSTSCRIPT.fullmatch(_read_entries(file, end, end + 256)[0])
    start = _captured_varints(postscript)[0] if postscript else 0
    if not len(SIGNATURE) <= start < end:
        return None
    first, footer = _read_entries(file, start, end)
    summary = _FOOTER.match(first)
    if not summary:
        return None
    version, chunk_count, total = _captured_varints(summary)
    if version != 1:
        raise FormatError(
            f"this is an ArrayRecord file of version {version}, but bale reads only version 1", path=file.name
        )
    try:
        numbers = _core.decode_varints(spans_at(footer.data, footer.extents[1:]).joined()[0])
    except FormatError:
        return None
    # Each entry is six varints: three tags, each followed by its value.
    if len(numbers) != 6 * chunk_count or (numbers.reshape(-1, 6)[:, ::2] != ENTRY_TAGS).any():
        return None
    bounds, counts = np.append(numbers[1::6], start), numbers[5::6]
    # A chunk takes at least one byte for each record, so this check bounds the counts by the file's size.
    if (
        bounds.min() < len(SIGNATURE)
        or not ((counts >= 0) & (counts <= np.diff(bounds))).all()
        or counts.sum() != total
    ):
        return None
    return Layout(np.stack([bounds[:-1], bounds[1:]], 1), lengths_to_offsets(counts))


def _layout_from_headers(file: File) -> Layout:
    """Walk from one chunk header to the next, and search for an intact header after any damaged one."""
    # Each row of a table describes one chunk: its start, end, type and record count.
    tables, gaps, offset = [np.empty((0, 4), np.int64)], [], 0
    while offset < file.size:
        data = file.read(offset, min(offset + CHUNK_SIZE, file.size))
        chunks = _core.riegeli_walk_chunks(data, offset)
        tables.append(chunks)
        if len(chunks):
            offset = int(chunks[-1, 1])
            continue
        next_header = _find_next_header(file, offset + 1)
        if next_header is None:
            break
        gaps.append((offset, next_header))
        offset = next_header
    chunks = np.concatenate(tables)
    if (chunks[:, 2] == TRANSPOSED).any():
        raise transposed_error()._with_location(file.name)
    chunks = chunks[(chunks[:, 2] == RECORDS) & (chunks[:, 1] <= file.size)]
    # Drop the footer and the postscript. Either may be the damaged one, so look for both.
    footers = (_footer_start(file, start, end) for start, end in chunks[-2:, :2].tolist())
    chunks = chunks[chunks[:, 0] < min(filter(None, footers), default=file.size)]
    firsts, end = lengths_to_offsets(chunks[:, 3]), int(chunks[-1, 1]) if len(chunks) else 0
    damage = [
        Damage(file.name, start, stop, int(firsts[chunks[:, 0].searchsorted(start)]), "a chunk's header is damaged")
        for start, stop in gaps
        if start < end
    ]
    cause = "the file is cut off, or the index at its end is damaged or was never written"
    damage.append(Damage(file.name, end, file.size, int(firsts[-1]), cause))
    return Layout(np.ascontiguousarray(chunks[:, :2]), firsts, damage)


def _find_next_header(file: File, start: int) -> int | None:
    for offset in range(start, file.size, BLOCK_SIZE):
        data = file.read(offset, min(offset + BLOCK_SIZE + _MAX_HEADER_SIZE, file.size))
        if (distance := _core.riegeli_find_header(data, offset)) is not None:
            return offset + distance
    return None


def _footer_start(file: File, start: int, end: int) -> int | None:
    """Return the footer's offset if this chunk is the footer or the postscript, and otherwise None.

    Both have the same chunk type as the user's records, so only their content identifies them.
    """
    try:
        first, entries = _read_entries(file, start, end)
    except (CorruptError, LimitError):
        return None
    if postscript := _POSTSCRIPT.fullmatch(first):
        return _captured_varints(postscript)[0]
    summary = _FOOTER.match(first)
    return start if summary and _captured_varints(summary)[1] == len(entries.extents) - 1 else None
