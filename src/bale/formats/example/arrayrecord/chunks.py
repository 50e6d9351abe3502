"""Decodes Riegeli chunks into records. The core checks the hashes and locates the parts of each chunk.

The data of a chunk of records is a codec byte, a varint with the stored length of the sizes, the sizes (one varint for
each record), and the concatenated records. If there is a codec, the sizes and the records are compressed separately,
and each part begins with a varint of its decompressed length.
"""

from typing import NamedTuple

import numpy as np

from bale import _core
from bale.aliases import ByteArray, Extents, Int64s
from bale.columns.ragged import lengths_to_offsets
from bale.errors import CorruptError, FormatError, LimitError
from bale.formats.base.payloads import spans_at
from bale.io.compression.arrow_codecs import decompress_exactly

# The chunk types for plain ("simple") and transposed records.
RECORDS, TRANSPOSED = b"rt"
_CODECS = {0: None, ord("z"): "zstd", ord("b"): "brotli", ord("s"): "snappy"}
_MALFORMED = "the chunk's sizes do not match its records"
# Indexed by the core's `Flaw` enum.
_FLAW_MESSAGES = (
    "",
    "the chunk's header is damaged",
    "the chunk is cut off",
    "a block header in the chunk is damaged",
    "the chunk's hash does not match",
    _MALFORMED,
    "the index leads to a chunk that holds no records",
)
# The columns of the core's table of chunks. The sizes and the values each have a start, an end and a decompressed size.
_FLAW, _KIND, _COUNT, _CODEC, _SIZES, _VALUES = 0, 1, 2, 3, slice(4, 7), slice(7, 10)


class Records(NamedTuple):
    """Decoded records: record i is `data[start:end]`, where `start, end = extents[i]`."""

    data: ByteArray
    extents: Extents


def transposed_error() -> FormatError:
    return FormatError(
        "the file has transposed chunks, which bale does not read. Write it again without the option transpose"
    )


def decode_chunks(data: ByteArray, ranges: Extents, expected_counts: Int64s | None, max_size: int) -> Records:
    """Decode the chunk at the start of each of the file's `ranges`, whose bytes are concatenated in `data`.

    `data` is modified in place. `expected_counts` is the number of records in each chunk according to the index. Raises
    `CorruptError` if any chunk is damaged, and also if the chunks use different codecs, in which case the caller must
    decode them separately.
    """
    chunks = _core.riegeli_open_chunks(data, ranges)
    if chunks[:, _FLAW].any():
        if (chunks[:, _KIND] == TRANSPOSED).any():
            raise transposed_error()
        raise CorruptError(_FLAW_MESSAGES[chunks[:, _FLAW].max()])
    actual_counts, values = chunks[:, _COUNT], chunks[:, _VALUES]
    codec_id = chunks.item(0, _CODEC)
    has_wrong_count = expected_counts is not None and (actual_counts != expected_counts).any()
    if has_wrong_count or (chunks[:, _CODEC] != codec_id).any():
        raise CorruptError("the number of records in the chunk does not match the index")
    if codec_id not in _CODECS:
        raise FormatError(f"the chunk is compressed with the codec {codec_id}, which bale does not know")
    codec, is_one_per_chunk = _CODECS[codec_id], (actual_counts == 1).all()
    sizes = values[:, 2] if is_one_per_chunk else _decode_sizes(data, chunks, codec)
    if sizes.max(initial=0) > max_size:
        raise LimitError(f"a record has {sizes.max()} bytes, which is more than max_record_size={max_size}")
    if is_one_per_chunk and codec is None:
        return Records(data, np.ascontiguousarray(values[:, :2]))
    offsets = lengths_to_offsets(sizes)
    starts = offsets[:-1]
    if codec is None:
        # Uncompressed records stay where they are in `data`, so shift them past the chunk headers in between.
        starts = starts + np.repeat(values[:, 0] - lengths_to_offsets(values[:, 2])[:-1], actual_counts)
    return Records(_decompress_parts(data, values, codec) if codec else data, np.stack([starts, starts + sizes], 1))


def _decode_sizes(data: ByteArray, chunks: Int64s, codec: str | None) -> Int64s:
    """Return the size of every record in `chunks`, after checking that the sizes add up for each chunk."""
    try:
        sizes = _core.decode_varints(_decompress_parts(data, chunks[:, _SIZES], codec))
    except FormatError:
        raise CorruptError(_MALFORMED) from None
    first_records = lengths_to_offsets(chunks[:, _COUNT])
    value_offsets = lengths_to_offsets(chunks[:, _VALUES][:, 2])
    if len(sizes) != first_records[-1] or sizes.min(initial=0) < 0 or sizes.max(initial=0) > value_offsets[-1]:
        raise CorruptError(_MALFORMED)
    # The sizes are not negative, so an overflow in their running sum shows as a negative offset.
    offsets = lengths_to_offsets(sizes)
    if offsets.min() < 0 or (offsets[first_records] != value_offsets).any():
        raise CorruptError(_MALFORMED)
    return sizes


def _decompress_parts(data: ByteArray, parts: Int64s, codec: str | None) -> ByteArray:
    """Decompress and concatenate `parts`, each of which is a start, an end and a decompressed size."""
    if codec in ("brotli", "snappy") or (codec and len(parts) == 1):
        pieces = [decompress_exactly(data[start:end], codec, size) for start, end, size in parts.tolist()]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    # Concatenated zstd frames can be decompressed in one call.
    joined, _ = spans_at(data, parts[:, :2]).joined()
    return decompress_exactly(joined, codec, sum(parts[:, 2].tolist())) if codec else joined
