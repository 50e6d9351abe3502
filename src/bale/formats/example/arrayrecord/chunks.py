"""From stored chunks to their records. The core checks the hashes and finds the parts of each."""

from typing import NamedTuple

import numpy as np

from bale import _core
from bale.aliases import ByteArray, Extents, Int64s
from bale.columns.ragged import lengths_to_offsets
from bale.errors import CorruptError, FormatError, LimitError
from bale.formats.base.payloads import spans_at
from bale.io.compression.arrow_codecs import decompress_exactly

RECORDS, TRANSPOSED = b"rt"
_CODECS = {0: None, ord("z"): "zstd", ord("b"): "brotli", ord("s"): "snappy"}
_MALFORMED = "the chunk's sizes do not match its records"
# In the order of the core's `Flaw`.
_FLAWS = (
    "",
    "the chunk's header is damaged",
    "the chunk is cut off",
    "a block header in the chunk is damaged",
    "the chunk's hash does not match",
    _MALFORMED,
    "the index leads to a chunk that holds no records",
)
# The columns of the core's `Chunk`. Each of its two parts is an extent and then a plain size.
_FLAW, _KIND, _COUNT, _CODEC, _SIZES, _VALUES = 0, 1, 2, 3, slice(4, 7), slice(7, 10)


class Records(NamedTuple):
    data: ByteArray
    extents: Extents


def refuse_transposed() -> FormatError:
    return FormatError(
        "the file has transposed chunks, which bale does not read. Write it again without the option transpose"
    )


def records_in(data: ByteArray, ranges: Extents, counts: Int64s | None, max_size: int) -> Records:
    """`data` holds those `ranges` of the file, and is changed. Each begins with a chunk that should have its count.

    Raises `CorruptError` if any is damaged, and if their codecs differ.
    """
    chunks = _core.riegeli_open_chunks(data, ranges)
    if chunks[:, _FLAW].any():
        if (chunks[:, _KIND] == TRANSPOSED).any():
            raise refuse_transposed()
        raise CorruptError(_FLAWS[chunks[:, _FLAW].max()])
    own_counts, values, code = chunks[:, _COUNT], chunks[:, _VALUES], chunks.item(0, _CODEC)
    if (counts is not None and (own_counts != counts).any()) or (chunks[:, _CODEC] != code).any():
        raise CorruptError("the chunk has another number of records than the index says")
    if code not in _CODECS:
        raise FormatError(f"the chunk is compressed with the codec {code}, which bale does not know")
    codec, are_single = _CODECS[code], (own_counts == 1).all()
    sizes = values[:, 2] if are_single else _sizes_in(data, chunks, codec)
    if sizes.max(initial=0) > max_size:
        raise LimitError(f"a record has {sizes.max()} bytes, which is more than max_record_size={max_size}")
    if are_single and codec is None:
        return Records(data, np.ascontiguousarray(values[:, :2]))
    offsets = lengths_to_offsets(sizes)
    starts = offsets[:-1]
    if codec is None:
        starts = starts + np.repeat(values[:, 0] - lengths_to_offsets(values[:, 2])[:-1], own_counts)
    return Records(_content_of(data, values, codec) if codec else data, np.stack([starts, starts + sizes], 1))


def _sizes_in(data: ByteArray, chunks: Int64s, codec: str | None) -> Int64s:
    try:
        sizes = _core.decode_varints(_content_of(data, chunks[:, _SIZES], codec))
    except FormatError:
        raise CorruptError(_MALFORMED) from None
    firsts, totals = lengths_to_offsets(chunks[:, _COUNT]), lengths_to_offsets(chunks[:, _VALUES][:, 2])
    # Sizes that are no larger than their sum cannot wrap around it unseen, since the sums ascend.
    is_possible = len(sizes) == firsts[-1] and 0 <= sizes.min(initial=0) <= sizes.max(initial=0) <= totals[-1]
    if not is_possible or (offsets := lengths_to_offsets(sizes)).min() < 0 or (offsets[firsts] != totals).any():
        raise CorruptError(_MALFORMED)
    return sizes


def _content_of(data: ByteArray, parts: Int64s, codec: str | None) -> ByteArray:
    """The parts' plain bytes, joined."""
    if codec in ("brotli", "snappy") or (codec and len(parts) == 1):
        pieces = [decompress_exactly(data[start:end], codec, size) for start, end, size in parts.tolist()]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    joined, _ = spans_at(data, parts[:, :2]).joined()
    return decompress_exactly(joined, codec, sum(parts[:, 2].tolist())) if codec else joined
