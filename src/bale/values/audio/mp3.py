"""MP3 files. bale finds the frames by their headers, and FFmpeg decodes those that a range needs.

A frame does not say when it is played, and the usual ways to seek are estimates. Counting frames is exact, and about a
hundred times faster than decoding them. libsndfile is not used, because its MP3 decoder prints to stderr.

The first frame may hold a Xing, Info or VBRI tag instead of audio. It states the number of frames, and its LAME
extension states how many samples the encoder added at each end.
"""

import functools
import itertools
import re
from typing import NamedTuple

import numpy as np

from bale.aliases import Array, Int64s
from bale.errors import CorruptError
from bale.runtime.extras import require
from bale.values.audio.source import END, AudioSource, check_samples, cut_off, skip_id3
from bale.values.image_files import translate_decoder_errors
from bale.values.media import Media

_MPEG1 = 3
_RATES = {_MPEG1: (44_100, 48_000, 32_000), 2: (22_050, 24_000, 16_000), 0: (11_025, 12_000, 8_000)}
_MPEG1_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_SYNC = re.compile(rb"\xff(?=[\xe2\xe3\xf2\xf3\xfa\xfb])")
_TAG_STARTS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_DECODER_DELAY = 529
# A frame's data may begin up to 511 bytes back, in earlier frames. At the lowest bit rates those are many.
_RESERVOIR_SIZE, _MAX_RESERVOIR_FRAMES = 511, 256
# A frame's samples overlap those of the two frames before it.
_OVERLAP_FRAMES = 2
_MAX_FRAME_SIZE = 1441
_SCAN_SIZE = 256 << 10
_FRAMES_PER_CALL = 512


class _Kind(NamedTuple):
    rate: int
    samples: int
    # The size without the padding byte, which some frames have so that this is their mean size.
    size: float


@functools.cache
def _kinds() -> dict[int, _Kind]:
    """Return the kind of Layer III frame for each valid value of a header's first three bytes."""
    kinds = {}
    for version, rates in _RATES.items():
        samples, bitrates = (1152, _MPEG1_KILOBITS) if version == _MPEG1 else (576, _MPEG2_KILOBITS)
        for bitrate_code, kilobits in enumerate(bitrates, 1):
            for rate_code, rate in enumerate(rates):
                header = 0xFFE200 | version << 11 | bitrate_code << 4 | rate_code << 2
                for flags in (0, 1, 2, 3, 0x100, 0x101, 0x102, 0x103):
                    kinds[header | flags] = _Kind(rate, samples, samples * kilobits * 125 / rate)
    return kinds


@functools.cache
def _frame_sizes(rate: int | None) -> dict[bytes, int]:
    """Return the size for each start of a header, at one sample rate or at any."""
    kinds = _kinds().items()
    return {key.to_bytes(3): int(kind.size) + (key >> 1 & 1) for key, kind in kinds if rate in (None, kind.rate)}


def _find_frames(media: Media, offset: int, limit: int) -> int | None:
    """Return the first offset before `limit` at which three frames follow each other, or fewer that end the file."""
    sizes, step = _frame_sizes(None), 16 << 10
    for base in range(offset, min(limit, media._size), step):
        data = media._read(base, base + step + 3 * _MAX_FRAME_SIZE)
        for match in _SYNC.finditer(data, 0, step + 1):
            position, count = match.start(), 0
            while count < 3 and (size := sizes.get(data[position : position + 3])):
                position, count = position + size, count + 1
            if count == 3 or (count and base + position == media._size and base + match.start() == offset):
                return base + match.start()
    return None


class _Index(NamedTuple):
    """The start and end of each frame found so far, and the offset to go on from, which is None after the last."""

    extents: Int64s
    offset: int | None


class Mp3Source(AudioSource):
    """Keeps the frames that it has counted. Threads may share it."""

    is_lossy = True

    def __init__(self, media: Media, start: int) -> None:
        # `media` keeps this object. Referring back to it would keep its bytes until the next garbage collection.
        self._media = Media._referring_to(media._data)
        frame = media._read(start, start + _MAX_FRAME_SIZE)
        self._kind = _kinds()[int.from_bytes(frame[:3])]
        self.rate, self.channels = self._kind.rate, 1 if frame[3] >> 6 == 3 else 2
        self._frames: int | None = None
        self._delay = self._padding = 0
        self._is_constant = False
        self._start = start
        size = self._read_tag(frame)
        self._index = _Index(np.empty((0, 2), np.int64), self._start)
        if self._frames is None:
            return
        if size and start + size <= media._size and _find_frames(media, start + size, END) is None:
            self._is_constant &= abs(start + size - self._start - self._frames * self._kind.size) <= 2
            return
        # The file is cut, or several were joined, or the tag is careless about the size.
        self._is_constant, stated, self._frames = False, self._frames, None
        found = len(self._scan(END))
        if found < stated - 1:  # Some encoders count the tag's own frame.
            raise cut_off("MP3", f"it has {found:,} of its {stated:,} frames")
        self._frames, self._padding = found, self._padding if found == stated else 0

    @classmethod
    def open(cls, media: Media) -> "Mp3Source | None":
        """Return None if no Layer III frames follow the tags."""
        offset = skip_id3(media)
        start = _find_frames(media, offset, offset + _SCAN_SIZE)
        if start is None and media._read(offset, offset + 4)[:-1] in _frame_sizes(None):
            start = offset
        return None if start is None else cls(media, start)

    def _read_tag(self, frame: bytes) -> int:
        """Take in the first frame's tag, if it has one, and return the size of the stream that it states, or 0."""
        side_size = (17, 32)[self.channels - 1] if self._kind.samples == 1152 else (9, 17)[self.channels - 1]
        tag, size = frame[4 + side_size :], 0
        if tag.startswith((b"Xing", b"Info")):
            self._is_constant, flags, tag = tag.startswith(b"Info"), int.from_bytes(tag[4:8]), tag[8:]
            if flags & 1:
                self._frames, tag = int.from_bytes(tag[:4]) or None, tag[4:]
            if flags & 2:
                size, tag = int.from_bytes(tag[:4]), tag[4:]
            tag = tag[100 * bool(flags & 4) + 4 * bool(flags & 8) :]
            if tag.startswith((b"LAME", b"Lavf", b"Lavc")):
                delay, padding = divmod(int.from_bytes(tag[21:24]), 1 << 12)
                self._delay = delay + _DECODER_DELAY
                self._padding = max(0, padding - _DECODER_DELAY) if self._frames else 0
            self._is_constant &= self._frames is not None
        elif frame[36:40] == b"VBRI":
            size, self._frames = int.from_bytes(frame[46:50]), int.from_bytes(frame[50:54]) or None
        else:
            return 0
        self._start += _frame_sizes(None)[frame[:3]]
        # The tag's frame may have another bit rate than the audio.
        self._kind = _kinds().get(int.from_bytes(self._media._read(self._start, self._start + 3)), self._kind)
        return size

    def _walk(self, offset: int, size: int) -> _Index:
        """Return the adjacent frames whose headers are in `size` bytes from `offset`."""
        data, sizes = self._media._read(offset, offset + size), _frame_sizes(self.rate)
        position, bounds = 0, [0]
        while length := sizes.get(data[position : position + 3]):
            position += length
            bounds.append(position)
        offsets = np.array(bounds, np.int64) + offset
        return _Index(np.column_stack([offsets[:-1], offsets[1:]]), offset + position)

    def _after_gap(self, offset: int) -> int | None:
        """Return where frames go on after the tags at `offset`, or None if only a trailer is left."""
        head = self._media._read(offset, offset + 16)
        if offset > self._media._size or (len(head) < 3 and head.startswith(b"\xff")):
            raise cut_off("MP3", "its last frame is incomplete")
        resumed = _find_frames(self._media, skip_id3(self._media, offset), END)
        if resumed is None:
            return None
        if self._media._read(resumed, resumed + 3) not in _frame_sizes(self.rate):
            raise CorruptError(f"the MP3 file changes its sample rate at byte {resumed:,}")
        if not head.startswith(_TAG_STARTS):
            raise CorruptError(f"the MP3 file is damaged: bytes {offset:,} to {resumed:,} are no frame")
        return resumed

    def _scan(self, count: int) -> Int64s:
        """Return the extents of at least `count` frames from the first, or of all."""
        extents, offset = self._index
        parts, found = [extents], len(extents)
        while found < count and offset is not None:
            part, following = self._walk(offset, _SCAN_SIZE)
            offset = following if len(part) else self._after_gap(offset)
            parts.append(part)
            found += len(part)
        if parts[1:]:
            self._index = _Index(extents := np.concatenate(parts), offset)
        return extents

    def _extents(self, first: int, end: int) -> Int64s:
        """Return the extents of the frames from `first` up to `end`."""
        if self._is_constant and first and self._media._is_lazy:
            # At a constant bit rate the place is known to a byte or two, so the bytes before it need not be read.
            estimate = self._start + round(first * self._kind.size)
            offset = _find_frames(self._media, estimate - 3, estimate + 3)
            if offset is not None and offset <= estimate + 3:
                extents = self._walk(offset, int((end - first + 1) * self._kind.size)).extents[: end - first]
                if len(extents) == end - first and np.ptp(np.diff(extents)) <= 1:
                    return extents
        extents = self._scan(end)[first:end]
        if len(extents) < end - first or extents[-1, 1] > self._media._size:
            raise cut_off("MP3", "frames are missing or incomplete at its end")
        return extents

    def _length(self, wanted: int = END) -> int:
        """Return the number of samples. If the file has more than `wanted`, the result may be any such number."""
        frames = self._frames or len(self._scan((wanted + self._delay) // self._kind.samples + 1))
        return max(0, frames * self._kind.samples - self._delay - self._padding)

    def duration(self) -> float:
        return self._length() / self.rate

    def read(self, first: int, end: int, max_samples: int, keeps_padding: bool) -> Array:
        count = max(0, min(end, self._length(min(end, first + max_samples))) - first)
        check_samples(count * self.channels, max_samples)
        if not count:
            return np.empty((self.channels, 0), np.float32)
        frame_samples, first = self._kind.samples, first + self._delay
        needed = max(0, first // frame_samples - _OVERLAP_FRAMES)
        earliest = max(0, needed - _MAX_RESERVOIR_FRAMES)
        extents = self._extents(earliest, -(-(first + count) // frame_samples))
        # Headers and side information, up to 38 bytes of a frame, are no part of the reservoir.
        earlier_sizes = np.maximum(np.diff(extents[: needed - earliest])[::-1, 0] - 38, 1).cumsum()
        start = max(earliest, needed - 1 - int(earlier_sizes.searchsorted(_RESERVOIR_SIZE)))
        return self._decode(extents[start - earliest :])[:, first - start * frame_samples :][:, :count]

    def _decode(self, extents: Int64s) -> Array:
        av = require("av", "media", "Decoding audio")
        decoder, size = av.CodecContext.create("mp3float", "r"), self._kind.samples
        result = np.empty((self.channels, len(extents), size), np.float32)
        gaps = np.flatnonzero(extents[1:, 0] != extents[:-1, 1]) + 1
        bounds = sorted({*range(0, len(extents), _FRAMES_PER_CALL), *gaps.tolist(), len(extents)})
        for first, end in itertools.pairwise(bounds):
            start, stop = int(extents[first, 0]), int(extents[end - 1, 1])
            # The decoder takes many frames in one packet, and leaves out those that it finds invalid.
            packet = av.Packet(self._media._read(start, stop))
            with translate_decoder_errors("audio"):
                planes = [frame.planes for frame in decoder.decode(packet)]
            if len(planes) != end - first:
                raise CorruptError(f"the MP3 file has a damaged frame between bytes {start:,} and {stop:,}")
            if set(map(len, planes)) != {self.channels}:
                raise CorruptError(f"the MP3 file changes its number of channels between bytes {start:,} and {stop:,}")
            for channel, own in enumerate(zip(*planes, strict=True)):
                joined = np.frombuffer(b"".join(own), np.float32)
                result[channel, first:end] = joined.reshape(end - first, -1)[:, :size]
        return result.reshape(self.channels, -1)
