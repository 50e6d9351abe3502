"""Where the samples of a WAV file are, and whether a file is as long as its header states.

libsndfile and FFmpeg both take a cut WAV, AIFF, CAF, AU, SPHERE or Matroska file for a shorter one.
"""

import re
import struct
from collections.abc import Iterator
from typing import Literal, NamedTuple

from bale.errors import CorruptError
from bale.values.audio.source import cut_off
from bale.values.media import Media

ByteOrder = Literal["little", "big"]

WAV_INTEGERS, WAV_FLOATS, WAV_A_LAW, WAV_MU_LAW = 1, 3, 6, 7
_WAV_EXTENSIBLE = 0xFFFE
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_MAX_CHUNKS = 10_000


class WavHeader(NamedTuple):
    encoding: int
    channels: int
    rate: int
    # The bytes of one sample of all channels.
    block_size: int
    byte_order: ByteOrder
    start: int
    end: int


def _chunks(
    media: Media, offset: int, order: ByteOrder, name_size: int = 4, length_size: int = 4, alignment: int = 2
) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's name, the offset of its content, and its stated size."""
    header_size = name_size + length_size
    for _ in range(_MAX_CHUNKS):
        header = media._read(offset, offset + header_size)
        if len(header) < header_size:
            return
        size = int.from_bytes(header[name_size:], order)
        if name_size == 16:  # Wave64 counts the header too.
            size = max(0, size - header_size)
        yield header[:4], offset + header_size, size
        offset += header_size + size + -size % alignment


def _is_placeholder(size: int) -> bool:
    """A program that writes to a pipe cannot go back to fill in a size, and leaves a value near the maximum."""
    return abs(size - 2**31) <= 1 << 16 or abs(size - 2**32) <= 1 << 16 or size >= 2**62


def _checked_end(media: Media, format: str, start: int, size: int) -> int:
    if start + size <= media._size:
        return start + size
    if _is_placeholder(size):
        return media._size
    raise cut_off(format, f"it has {max(0, media._size - start):,} of its {size:,} bytes of samples")


def read_wav_header(media: Media) -> WavHeader:
    """Read the header of a RIFF, RIFX, RF64 or Wave64 file."""
    head = media._read(0, 8)
    order: ByteOrder = "big" if head.startswith(b"RIFX") else "little"
    chunks = _chunks(media, 40, order, 16, 8, 8) if head.startswith(b"riff") else _chunks(media, 12, order)
    description, long_size, extent = b"", None, None
    for name, start, size in chunks:
        if name == b"fmt ":
            description = media._read(start, start + min(size, 40))
        elif name == b"ds64":
            long_size = int.from_bytes(media._read(start + 8, start + 16), order)
        elif name == b"data":
            size = long_size if long_size is not None and size == 2**32 - 1 else size
            # Zero is a placeholder too, unless the size of the whole file was filled in and other chunks follow.
            is_streamed = not size and int.from_bytes(head[4:], order) + 8 != media._size
            extent = start, media._size if is_streamed else _checked_end(media, "WAV", start, size)
        if description and extent:
            break
    if len(description) < 16 or not extent:
        raise cut_off("WAV", "it lacks its format or its data chunk")
    encoding, channels, rate, _, block_size, bits = struct.unpack_from(
        "<HHIIHH" if order == "little" else ">HHIIHH", description
    )
    if encoding == _WAV_EXTENSIBLE:
        encoding = int.from_bytes(description[24:28], order)
    if not channels or not rate:
        raise CorruptError(f"the WAV header is damaged: it states {channels} channels at {rate} Hz")
    if encoding in (WAV_INTEGERS, WAV_FLOATS) and (block_size % channels or 8 * block_size < bits * channels):
        block_size = (bits + 7) // 8 * channels
    return WavHeader(encoding, channels, rate, block_size, order, *extent)


def check_whole(media: Media, format: str) -> None:
    """Raise if an AIFF, CAF, AU, Matroska or SPHERE file has fewer bytes than its header states."""
    if format in ("aiff", "caf"):
        chunks = _chunks(media, 12, "big") if format == "aiff" else _chunks(media, 8, "big", 4, 8, 1)
        extent = next((extent for name, *extent in chunks if name in (b"SSND", b"data")), None)
        if not extent:
            raise cut_off(format.upper(), "it lacks its data chunk")
        _checked_end(media, format.upper(), *extent)
    elif format == "au":
        header = media._read(0, 12)
        order: ByteOrder = "big" if header.startswith(b".snd") else "little"
        _checked_end(media, "AU", int.from_bytes(header[4:8], order), int.from_bytes(header[8:], order))
    elif format == "mka":
        # The segment holds all the media. The position of the first set bit gives the length of its size.
        before, _, after = media._read(0, 256).partition(_MATROSKA_SEGMENT)
        width = 9 - int.from_bytes(after[:1]).bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(after[:width]) & unknown
        if after and size != unknown:
            _checked_end(media, "Matroska", len(before) + len(_MATROSKA_SEGMENT) + width, size)
    elif format == "sph":
        header = media._read(0, 4096).partition(b"end_head")[0]
        numbers = {name: int(value) for name, value in re.findall(rb"(\w+) -(?:i|s1) (\d+)", header)}
        size = numbers.get(b"sample_count", 0) * numbers.get(b"channel_count", 1) * numbers.get(b"sample_n_bytes", 1)
        if b"embedded-" not in header and header[8:16].strip().isdigit():  # Compressed samples have no stated size.
            _checked_end(media, "SPHERE", int(header[8:16]), size)
