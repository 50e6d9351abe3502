"""Audio that FFmpeg demuxes: Ogg, MP4, Matroska, the tracks of videos, and rare codecs.

A range is found in one of two ways. Where timestamps count samples, as in Ogg, FLAC and most MP4 files, the reader
seeks. Elsewhere they are rounded or have gaps, so it counts the samples of the packets before the range, without
decoding them if the codec allows. Either way decoding begins early, because a lossy codec's state needs time to settle.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import CorruptError
from bale.values import mp4
from bale.values.audio import ogg
from bale.values.audio.headers import check_whole
from bale.values.audio.mp4_track import audio_track
from bale.values.audio.source import END, AudioSource, check_samples
from bale.values.ffmpeg import open_container
from bale.values.media import Media

_PREROLL_SECONDS = 0.75
# The first frames may be shortened by the codec's delay, and the first after a seek may have a wrong timestamp.
_FIRST_FRAMES = 8
_CONSTANT_SIZE_CODECS = frozenset(["aac", "ac3", "eac3", "mp2", "mp3", "mp3float"])
# The samples of an Opus frame at 48 kHz, for each configuration that a packet's first byte can name.
_OPUS_FRAME_SIZES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4


def _opus_samples(packet: bytes) -> int:
    code = packet[0] & 3
    return _OPUS_FRAME_SIZES[packet[0] >> 3] * (packet[1] & 63 if code == 3 else 2 if code else 1)


class FFmpegSource(AudioSource):
    """The first audio stream of an open container. It serves one call of `read` or `duration`."""

    def __init__(self, media: Media, container: Any) -> None:
        self._media, self._container, self._stream = media, container, container.streams.audio[0]
        self._format, codec = container.format.name.partition(",")[0], self._stream.codec_context
        if self._format == "mov":
            mp4.check_whole(media)
        elif self._format == "matroska":
            check_whole(media, "mka")
        self._last_page: ogg.Page | None
        self._last_page, self._pages_end = ogg.last_page(media) if self._format == "ogg" else (None, 0)
        self._codec = codec.name
        self.is_lossy = not self._codec.startswith("pcm_")
        if self._codec == "flac":
            codec.options = {"err_detect": "crccheck+explode"}
        for other in container.streams:
            if other.index != self._stream.index and hasattr(other, "discard"):  # PyAV 15 lacks it.
                other.discard = type(other.discard).all

        # Only a decoded frame tells the true rate and channels of HE-AAC.
        self._packets = container.demux(self._stream)
        self._first_frames: list[Any] = []
        for packet in self._packets:
            self._first_frames += self._decode(packet)
            if len(self._first_frames) >= _FIRST_FRAMES:
                break
        described = self._first_frames[0] if self._first_frames else codec
        self.rate, self.channels = described.sample_rate, described.layout.nb_channels
        if not self.rate or not self.channels:
            raise CorruptError("the audio stream states no sample rate or no channels")
        self._preroll = round(_PREROLL_SECONDS * self.rate)
        self._samples_per_tick = self._stream.time_base * self.rate
        self._origin = self._common_offset(self._first_frames)
        # How far counting has come, in samples and in bytes.
        self._position = 0
        self._last_offset: int | None = None
        self._inspect_container()

    def _inspect_container(self) -> None:
        """Find out whether timestamps can be trusted, and the number of samples if it is stated exactly."""
        self._length: int | None = None
        self._can_seek = self._format == "flac"
        self._can_count = self._codec in _CONSTANT_SIZE_CODECS or self._codec == "opus"
        if self._format == "mov":
            track = audio_track(self._media, self._stream.id)
            self._can_count &= track is not None
            self._can_seek = track is not None and track.is_regular
            if track and self._can_seek and self._codec in ("aac", "opus"):
                self._length = round(track.seconds * self.rate)
        elif self._last_page:
            # Where files were chained, the timestamps start again.
            first_serial = int.from_bytes(self._media._read(14, 18), "little")
            self._can_seek = len(self._container.streams) == 1 and self._last_page.serial == first_serial
            self._can_count &= self._can_seek

    def _decode(self, packet: Any) -> list[Any]:
        # FFmpeg takes the end of a WAV file with a placeholder size for damage. Its real size was checked before.
        if packet.is_corrupt and self._format not in ("wav", "w64", "au", "nistsphere"):
            raise CorruptError("the media file is cut off or damaged")
        return packet.decode()  # type: ignore[no-any-return]

    def _common_offset(self, frames: list[Any]) -> int | None:
        """Return the timestamp of the first frame in samples, if most of the frames agree on it."""
        positions = itertools.accumulate((frame.samples for frame in frames), initial=0)
        offsets = Counter(
            round(frame.pts * self._samples_per_tick) - position
            for frame, position in zip(frames, positions, strict=False)
            if frame.pts is not None
        )
        return next((offset for offset, count in offsets.most_common(1) if 2 * count > len(frames)), None)

    def duration(self) -> float | None:
        if self._length is not None:
            return self._length / self.rate
        if self._last_page and self._can_seek and self._origin is not None and self._codec in ("opus", "vorbis"):
            header = self._stream.codec_context.extradata
            delay = int.from_bytes(header[10:12], "little") if self._codec == "opus" else 0
            return max(0, self._last_page.granule - delay - self._origin) / self.rate
        stream, total = self._stream, self._container.duration
        stated = float(stream.duration * stream.time_base) if stream.duration else total and total / 1e6
        # FFmpeg guesses a bare AAC stream's duration from the bit rate, and gives that of one link of an Ogg chain.
        is_guess = self._format == "aac" or (self._format == "ogg" and not self._can_seek)
        is_cheap_to_count = not self._media._is_lazy and (self._can_count or self._format == "wav")
        if stated and not is_guess and not is_cheap_to_count:
            return stated
        first = max(0, round((stated - 1) * self.rate)) if stated and self._format == "matroska" else END
        for _ in self._counted_frames(first):
            pass
        return self._position / self.rate

    def read(self, first: int, end: int, max_samples: int, keeps_padding: bool) -> Array:
        if self._length is not None and not keeps_padding:
            end = max(first, min(end, self._length))
        if self._can_seek and self._origin is not None and first > 2 * self._preroll:
            frames = self._sought_frames(first, end, max_samples)
            if frames is not None:
                return self._join(frames, first, end, max_samples)
            with open_container(self._media) as container:
                source = FFmpegSource(self._media, container)
                source._can_seek = False
                return source.read(first, end, max_samples, keeps_padding)
        samples = self._join(self._counted_frames(first), first, end, max_samples)
        self._check_pages(0, self._last_offset if samples.shape[1] == end - first else None)
        return samples

    def _check_pages(self, first_offset: int, last_offset: int | None) -> None:
        if self._last_page:
            end = self._pages_end if last_offset is None else min(last_offset + 1, self._pages_end)
            ogg.check_pages(self._media, first_offset, end)

    def _counted_frames(self, first: int) -> Iterator[tuple[int, Any]]:
        """Yield frames with their positions from the start, leaving out those long before `first` where possible."""
        for frame in self._first_frames:
            yield self._position, frame
            self._position += frame.samples
        for packet in self._packets:
            self._last_offset = packet.pos
            if self._can_count and packet.size and not packet.is_corrupt and self._position < first - self._preroll:
                is_opus = self._codec == "opus"
                self._position += _opus_samples(bytes(packet)) if is_opus else self._first_frames[-1].samples
                continue
            for frame in self._decode(packet):
                if self._format == "flac" and frame.pts not in (None, self._position + (self._origin or 0)):
                    raise CorruptError(f"the FLAC file is damaged at {self._position / self.rate:g} s")
                yield self._position, frame
                self._position += frame.samples

    def _sought_frames(self, first: int, end: int, max_samples: int) -> Iterable[tuple[int, Any]] | None:
        """Return the frames around a range with their positions, or None if their timestamps do not tell those."""
        assert self._origin is not None
        try:
            target = int((first - self._preroll + self._origin) / self._samples_per_tick)
            self._container.seek(target, stream=self._stream)
        except (OverflowError, OSError, ValueError):
            return None
        frames: list[Any] = []
        offsets, last_offset = [], None
        for packet in self._container.demux(self._stream):
            offsets.append(packet.pos)
            frames += self._decode(packet)
            if frames and frames[-1].pts is not None:
                reached = frames[-1].pts * self._samples_per_tick - self._origin
                check_samples((min(int(reached), end) - first) * self.channels, max_samples)
                if reached > end + self._preroll // 4:
                    last_offset = packet.pos
                    break
        self._check_pages(next((offset for offset in offsets if offset is not None), END), last_offset)
        start = self._common_offset(frames)
        if start is None or start - self._origin > first - self._preroll // 2:
            return None
        positions = itertools.accumulate((frame.samples for frame in frames), initial=start - self._origin)
        placed = list(zip(positions, frames, strict=False))
        if self._format == "flac" and any(frame.pts != position + self._origin for position, frame in placed):
            return None
        return placed

    def _join(self, frames: Iterable[tuple[int, Any]], first: int, end: int, max_samples: int) -> Array:
        parts, count = [], 0
        for position, frame in frames:
            if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                raise CorruptError(f"the audio changes its sample rate or channels at {position / self.rate:g} s")
            if position + frame.samples > first:
                parts.append(_frame_samples(frame)[:, max(0, first - position) : max(0, end - position)])
                count += parts[-1].size
                check_samples(count, max_samples)
            if position + frame.samples >= end:
                break
        if not parts and self._first_frames:
            return _frame_samples(self._first_frames[0])[:, :0]
        return np.concatenate(parts, axis=1) if parts else np.empty((self.channels, 0), np.float32)


def _frame_samples(frame: Any) -> Array:
    samples: Array = frame.to_ndarray()
    return samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T
