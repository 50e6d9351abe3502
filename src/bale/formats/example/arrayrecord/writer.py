"""Writes an ArrayRecord file (version 1), with the layout that `layout.py` describes.

Each record gets its own chunk (`group_size:1`), which Grain asks for because it gives fast random access.
"""

import functools

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.formats.base.writer import ShardWriter
from bale.formats.example.arrayrecord.chunks import RECORDS
from bale.formats.example.arrayrecord.layout import BLOCK_SIZE, ENTRY_TAGS, POSTSCRIPT_END, SIGNATURE
from bale.io.compression.codecs import codec_module
from bale.io.sinks import Sink

_HEADER_SIZE, _BLOCK_HEADER_SIZE = 40, 24
# The smallest numbers whose varints take 2, 3, ... 9 bytes.
_VARINT_LIMITS = 128 ** np.arange(1, 9)


def _varint(number: int) -> bytes:
    return _core.encode_varints([number])


class ArrayRecordWriter(ShardWriter):
    def __init__(self, sink: Sink, codec: str | None) -> None:
        super().__init__(sink)
        self._zstd = codec_module("zstd").ZstdCompressor() if codec else None
        self._single_record_prefix = functools.lru_cache(1 << 14)(lambda size: self._chunk_prefix(_varint(size), size))
        self._chunk_starts, self._record_sizes = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        self._offset = len(SIGNATURE)
        sink.write(SIGNATURE)

    def _compress(self, data: bytes) -> bytes:
        return self._zstd.compress(data, self._zstd.FLUSH_FRAME) if self._zstd else data

    def _chunk_prefix(self, sizes: bytes, total: int) -> bytes:
        """Return the part of a chunk's data that precedes its records.

        `sizes` is the records' sizes as varints, and `total` is their sum.
        """
        if not self._zstd:
            return b"\0" + _varint(len(sizes)) + sizes
        part = _varint(len(sizes)) + self._compress(sizes)
        return b"z" + _varint(len(part)) + part + _varint(total)

    def _write_chunks(
        self, kind: int, count: int, prefixes: list[bytes], bodies: list[bytes], sizes: list[int]
    ) -> Int64s:
        """Write a chunk of `count` records for each prefix and body, and return the offsets of the chunks."""
        data, starts = _core.riegeli_write_chunks(
            kind, count, prefixes, bodies, np.array(sizes, np.int64), self._offset
        )
        self.sink.write(data)
        self._offset += len(data)
        return starts

    def extend(self, payloads: list[bytes]) -> None:
        sizes = list(map(len, payloads))
        bodies = list(map(self._compress, payloads)) if self._zstd else payloads
        self._chunk_starts.append(
            self._write_chunks(RECORDS, 1, list(map(self._single_record_prefix, sizes)), bodies, sizes)
        )
        self._record_sizes.append(np.array(sizes, np.int64))

    def _write_padded_chunk(self, sizes: list[int], joined: bytes) -> None:
        """Write one chunk of the concatenated records `joined`, then a padding chunk up to the next block boundary."""
        prefix = self._chunk_prefix(_core.encode_varints(sizes), len(joined))
        self._write_chunks(RECORDS, len(sizes), [prefix], [self._compress(joined)], [len(joined)])
        if padding := -self._offset % BLOCK_SIZE:
            if padding < _HEADER_SIZE:  # The padding chunk's own header does not fit, so fill the next block too.
                padding += BLOCK_SIZE - _BLOCK_HEADER_SIZE
            self._write_chunks(ord("p"), 0, [b""], [bytes(padding - _HEADER_SIZE)], [0])

    def finish(self) -> None:
        """Write the footer and the postscript."""
        starts, sizes = np.concatenate(self._chunk_starts), np.concatenate(self._record_sizes)
        codec = "zstd:3,window_log:20" if self._zstd else "uncompressed"
        options = f"group_size:1,transpose:false,pad_to_block_boundary:false,{codec},max_parallelism:1"
        # The version, the number of chunks and the number of records, each after its protobuf tag.
        counts = _core.encode_varints([8, 1, 16, len(starts), 24, len(starts)])
        summary = _core.wire_field(1, counts, _core.wire_field(4, options.encode()))
        entries = np.empty((len(starts), 6), np.int64)
        entries[:, ::2], entries[:, 1], entries[:, 3], entries[:, 5] = ENTRY_TAGS, starts, sizes, 1
        entry_sizes = 6 + _VARINT_LIMITS.searchsorted(starts, "right") + _VARINT_LIMITS.searchsorted(sizes, "right")
        pieces = (
            _core.encode_varints(entries[row : row + 4096].ravel().tolist()) for row in range(0, len(entries), 4096)
        )
        postscript = _core.encode_varints([8, self._offset]) + POSTSCRIPT_END
        self._write_padded_chunk([len(summary), *entry_sizes.tolist()], b"".join([summary, *pieces]))
        self._zstd = None  # The postscript is never compressed.
        self._write_padded_chunk([len(postscript)] * 3, postscript * 3)
        super().finish()
