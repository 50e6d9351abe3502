"""Writing one file, with a chunk for each record, which is what Grain asks for."""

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
_VARINT_LIMITS = 128 ** np.arange(1, 9)


def _varint(number: int) -> bytes:
    return _core.encode_varints([number])


class ArrayRecordWriter(ShardWriter):
    def __init__(self, sink: Sink, codec: str | None) -> None:
        super().__init__(sink)
        self._zstd = codec_module("zstd").ZstdCompressor() if codec else None
        self._head_of_single = functools.lru_cache(1 << 14)(lambda size: self._head(_varint(size), size))
        self._starts, self._sizes = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        self._size = len(SIGNATURE)
        sink.write(SIGNATURE)

    def _packed(self, data: bytes) -> bytes:
        return self._zstd.compress(data, self._zstd.FLUSH_FRAME) if self._zstd else data

    def _head(self, sizes: bytes, total: int) -> bytes:
        """A chunk's data up to its records."""
        if not self._zstd:
            return b"\0" + _varint(len(sizes)) + sizes
        part = _varint(len(sizes)) + self._packed(sizes)
        return b"z" + _varint(len(part)) + part + _varint(total)

    def _write(self, kind: int, count: int, heads: list[bytes], bodies: list[bytes], sizes: list[int]) -> Int64s:
        data, starts = _core.riegeli_write_chunks(kind, count, heads, bodies, np.array(sizes, np.int64), self._size)
        self.sink.write(data)
        self._size += len(data)
        return starts

    def extend(self, payloads: list[bytes]) -> None:
        sizes = list(map(len, payloads))
        bodies = list(map(self._packed, payloads)) if self._zstd else payloads
        self._starts.append(self._write(RECORDS, 1, list(map(self._head_of_single, sizes)), bodies, sizes))
        self._sizes.append(np.array(sizes, np.int64))

    def _write_group(self, sizes: list[int], joined: bytes) -> None:
        head = self._head(_core.encode_varints(sizes), len(joined))
        self._write(RECORDS, len(sizes), [head], [self._packed(joined)], [len(joined)])
        if room := -self._size % BLOCK_SIZE:
            room += BLOCK_SIZE - _BLOCK_HEADER_SIZE if room < _HEADER_SIZE else 0
            self._write(ord("p"), 0, [b""], [bytes(room - _HEADER_SIZE)], [0])

    def finish(self) -> None:
        starts, sizes = np.concatenate(self._starts), np.concatenate(self._sizes)
        codec = "zstd:3,window_log:20" if self._zstd else "uncompressed"
        options = f"group_size:1,transpose:false,pad_to_block_boundary:false,{codec},max_parallelism:1"
        counts = _core.encode_varints([8, 1, 16, len(starts), 24, len(starts)])
        summary = _core.wire_field(1, counts, _core.wire_field(4, options.encode()))
        entries = np.empty((len(starts), 6), np.int64)
        entries[:, ::2], entries[:, 1], entries[:, 3], entries[:, 5] = ENTRY_TAGS, starts, sizes, 1
        entry_sizes = 6 + _VARINT_LIMITS.searchsorted(starts, "right") + _VARINT_LIMITS.searchsorted(sizes, "right")
        pieces = (_core.encode_varints(entries[at : at + 4096].ravel().tolist()) for at in range(0, len(entries), 4096))
        postscript = _core.encode_varints([8, self._size]) + POSTSCRIPT_END
        self._write_group([len(summary), *entry_sizes.tolist()], b"".join([summary, *pieces]))
        self._zstd = None
        self._write_group([len(postscript)] * 3, postscript * 3)
        super().finish()
