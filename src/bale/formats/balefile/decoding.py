"""Messages into records and columns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.shards.blocks import ByteBlock, in_order
from bale.shards.reading import ReadOptions


class MessageDecoder:
    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self.core = _core.RecordDecoder(options.fields, options.arrays == "stored", options.allow_pickle)
        self.record, self.columns = self.core.record, self.core.columns

    def __reduce__(self) -> tuple[Any, ...]:
        return MessageDecoder, (self._options,)

    def unselected(self) -> "MessageDecoder":
        return MessageDecoder(replace(self._options, fields=None, allow_pickle=False))


class DetachedBlock(ByteBlock):
    """Messages whose large blobs were read straight into `bytes`, and left gaps in `data`."""

    decoder: MessageDecoder
    # For each record, its blobs by the offset of their gap.
    blobs: list[dict[int, bytes]]

    @property
    def part(self) -> Any:
        return self.data, self.extents, self.blobs

    def pick(self, rows: slice | Int64s) -> Self:
        part = super().pick(rows)
        part.blobs = self.blobs[rows] if isinstance(rows, slice) else in_order(self.blobs, rows)
        return part

    def payloads(self) -> Iterator[bytes]:
        for blobs in self.blobs:
            for offset, blob in blobs.items():
                self.data[offset : offset + len(blob)] = np.frombuffer(blob, np.uint8)
        return super().payloads()

    def _decode(self) -> Iterator[Any]:
        starts, ends = self.extents.T.tolist()
        return map(self.decoder.core.detached_record, [self.data] * len(starts), starts, ends, self.blobs)
