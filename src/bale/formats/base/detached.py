"""Blocks whose large blobs were read straight into `bytes`, and left gaps in the payloads."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from bale.aliases import Int64s
from bale.formats.base.blocks import Decoder, PayloadBlock, in_order


def takes_detached(decoder: Decoder) -> bool:
    """Such a decoder's `columns` also takes the blobs, as a third part of each block."""
    return hasattr(decoder, "detached_record")


def with_blobs(block: PayloadBlock, blobs: list[dict[int, bytes]]) -> PayloadBlock:
    """`blobs` has those of each record, by the offset of their gap."""
    return DetachedBlock(block, blobs) if any(blobs) else block


class DetachedBlock(PayloadBlock):
    decoder: Any

    def __init__(self, block: PayloadBlock, blobs: list[dict[int, bytes]]) -> None:
        super().__init__(block.decoder, block.data, block.extents, block.path, block.numbers, block.offsets)
        self.blobs = blobs

    @property
    def part(self) -> Any:
        return self.data, self.extents, self.blobs

    def take(self, rows: slice | Int64s) -> Self:
        part = super().take(rows)
        part.blobs = self.blobs[rows] if isinstance(rows, slice) else in_order(self.blobs, rows)
        return part

    def payloads(self) -> Iterator[bytes]:
        for blobs in self.blobs:
            for offset, blob in blobs.items():
                self.data[offset : offset + len(blob)] = np.frombuffer(blob, np.uint8)
        return super().payloads()

    def _decode(self) -> Iterator[Any]:
        starts, ends = self.extents.T.tolist()
        return map(self.decoder.detached_record, [self.data] * len(starts), starts, ends, self.blobs)
