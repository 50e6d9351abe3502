"""The pages of an Ogg file. FFmpeg passes over damaged and missing pages without an error, so bale checks them.

A page is `OggS`, a version, flags, a granule position, the stream's serial number, a sequence number, a CRC, and a
table with the sizes of its segments.
"""

import struct
import zlib
from typing import NamedTuple

from bale.errors import CorruptError
from bale.values.audio.source import cut_off
from bale.values.media import Media

_HEADER = struct.Struct("<4sxBqIIIB")
_MAX_PAGE_SIZE = _HEADER.size + 255 + 255 * 255
_IS_FIRST, _IS_LAST = 2, 4
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Page(NamedTuple):
    flags: int
    # For audio, the number of samples up to the end of this page.
    granule: int
    serial: int
    sequence: int
    size: int


def _parse_page(data: bytes, offset: int) -> Page | None:
    """Return the page at `offset` if it is complete and its checksum matches."""
    if len(data) < offset + _HEADER.size:
        return None
    magic, flags, granule, serial, sequence, _, segments = _HEADER.unpack_from(data, offset)
    table = offset + _HEADER.size
    size = _HEADER.size + segments + sum(data[table : table + segments])
    # Ogg's CRC is zlib's with the bits of each byte in the opposite order, and without the inversions.
    page = data[offset : offset + size].translate(_REVERSED_BITS)
    crc = zlib.crc32(page[:22] + bytes(4) + page[26:], 0xFFFFFFFF) ^ 0xFFFFFFFF
    is_valid = magic == b"OggS" and len(page) == size and crc == int.from_bytes(page[22:26])
    return Page(flags, granule, serial, sequence, size) if is_valid else None


def last_page(media: Media) -> tuple[Page, int]:
    """Return the page that ends the file's last stream, and the offset after it. Tags may follow."""
    for size in (16 << 10, 2 * _MAX_PAGE_SIZE, 4 << 20):
        start = max(0, media._size - size)
        data = media._read(start, media._size)
        offset = len(data)
        while (offset := data.rfind(b"OggS", 0, offset)) >= 0:
            if page := _parse_page(data, offset):
                if not page.flags & _IS_LAST or data.startswith(b"OggS", offset + page.size):
                    raise cut_off("Ogg", "its last page is missing or damaged")
                return page, start + offset + page.size
    raise cut_off("Ogg", "no complete page is near its end")


def check_pages(media: Media, start: int, end: int) -> None:
    """Raise unless the pages that begin from `start` up to `end` are intact and none is missing between them."""
    sequences: dict[int, int] = {}
    while start < end:
        data, offset = media._read(start, min(end, start + (1 << 20)) + _MAX_PAGE_SIZE), 0
        while offset < min(end - start, 1 << 20):
            page = _parse_page(data, offset)
            if not page:
                raise CorruptError(f"the Ogg file has a damaged page at byte {start + offset:,}")
            # A recording of a live stream jumps from its headers to the page at which the listener joined.
            expected = sequences.get(page.serial, page.sequence)
            if page.sequence != expected and not page.flags & _IS_FIRST:
                raise CorruptError(f"the Ogg file lacks a page at byte {start + offset:,}")
            if page.granule > 0 or page.serial in sequences:
                sequences[page.serial] = page.sequence + 1
            offset += page.size
        start += offset
