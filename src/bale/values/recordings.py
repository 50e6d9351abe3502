"""`Video` and `Audio`, decoded from memory by FFmpeg, which releases the GIL."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from bale.aliases import Array
from bale.errors import CorruptError, LimitError
from bale.runtime.extras import require
from bale.values.embedding import figure, player
from bale.values.image import check_pixels, reported_as_damage
from bale.values.media import Media

MAX_VIDEO_PIXELS = 2**30
MAX_SAMPLES = 2**29

# Playlists and the like would make FFmpeg open other files and addresses.
_OPTIONS = {
    "format_whitelist": "mov,mp4,m4a,matroska,webm,avi,ogg,mpeg,mpegts,mpegvideo,asf,flv,h264,hevc,mjpeg,jpeg_pipe,gif,"
    "wav,flac,mp3,aac,aiff,au",
    "protocol_whitelist": "none",
}


def _is_cut_mp4(data: bytes) -> bool:
    """Counting packets would not tell, since an edit list leaves some out. Each box begins with its size and kind."""
    at = 0
    while at + 8 <= len(data):
        size, kind = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        size = int.from_bytes(data[at + 8 : at + 16]) if size == 1 else size
        if at + size > len(data):
            return kind in (b"mdat", b"moof", b"moov")
        at += size if size >= 8 else len(data)
    return False


def _is_streamed_wav(data: bytes) -> bool:
    """A program that writes to a pipe cannot go back to fill in the size, so it leaves 0 or about the largest."""
    at = data.find(b"data", 12) + 4
    size = int.from_bytes(data[at : at + 4], "little")
    return data.startswith(b"RIFF") and (size == 0 or any(abs(size - mark) <= 1 << 16 for mark in (2**31, 2**32)))


class _Recording(Media):
    __slots__ = ()

    def _repr_html_(self) -> str:
        tag = "video" if isinstance(self, Video) else "audio"
        return figure(player(tag, self.format, self._data), [], self.format, len(self._data))

    @contextlib.contextmanager
    def _container(self) -> Iterator[Any]:
        av = require("av", "media", f"Decoding {type(self).__name__.lower()}")
        # PyAV 18, the last for Python 3.11, refuses tags that are not UTF-8 without this option. PyAV 19 lacks it.
        leniency = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
        with (
            reported_as_damage(type(self).__name__.lower()),
            av.open(io.BytesIO(self._data), "r", container_options=_OPTIONS, **leniency) as file,
        ):
            yield file

    def _frames(self, container: Any, stream: Any) -> Iterator[Any]:
        if "mp4" in container.format.name and _is_cut_mp4(self._data):
            raise CorruptError("the recording is cut off")
        # FFmpeg calls a packet corrupt if it is shorter than the header promised.
        promises_length = not (container.format.name == "wav" and _is_streamed_wav(self._data))
        for packet in container.demux(stream):
            if packet.is_corrupt and promises_length:
                raise CorruptError("the recording is cut off or damaged")
            yield from packet.decode()

    @property
    def metadata(self) -> dict[str, Any]:
        """`duration` in seconds; for pictures `fps`, `frames`, `width` and `height`; for sound `sample_rate` and
        `channels`. What the file does not state is None.
        """
        with self._container() as container:
            facts: dict[str, Any] = {"duration": None if container.duration is None else container.duration / 1e6}
            for video in container.streams.video[:1]:
                fps = float(video.average_rate) if video.average_rate else None
                codec = video.codec_context
                facts |= {"fps": fps, "frames": video.frames or None, "width": codec.width, "height": codec.height}
            for audio in container.streams.audio[:1]:
                codec = audio.codec_context
                facts |= {"sample_rate": codec.sample_rate, "channels": codec.layout.nb_channels}
        return facts

    def _sound(self, max_samples: int) -> Array | None:
        with self._container() as container:
            if not container.streams.audio:
                return None
            stream, parts, count = container.streams.audio[0], [], 0
            for frame in self._frames(container, stream):
                samples = frame.to_ndarray()
                parts.append(samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T)
                count += samples.size
                if count > max_samples:
                    raise LimitError(f"the sound has more than max_samples={max_samples} samples")
            if not parts:
                return np.empty((stream.codec_context.layout.nb_channels, 0), np.float32)
            return np.ascontiguousarray(np.hstack(parts))


class Video(_Recording):
    """A video as it is stored. Decoding needs the `media` extra."""

    __module__ = "bale"

    __slots__ = ()

    _signatures: ClassVar[dict[str, bytes]] = {
        "mov": rb"....(ftypqt  |moov)",
        "mp4": rb"....ftyp(?!M4A |avi[fs]|hei[cx]|mif1)",
        "webm": rb"\x1a\x45\xdf\xa3.{0,40}webm",
        "mkv": rb"\x1a\x45\xdf\xa3",
        "avi": rb"RIFF....AVI ",
        "ogv": rb"OggS.{0,200}(\x80theora|fishead)",
        "wmv": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
        "mpg": rb"\x00\x00\x01[\xba\xb3]",
        "h264": rb"\x00\x00\x00\x01[\x67\x27\x09]",
        "mjpeg": rb"\xff\xd8\xff",
        "gif": rb"GIF8[79]a",
    }

    def decode(self, *, max_pixels: int = MAX_VIDEO_PIXELS) -> Array:
        """All frames as uint8 RGB, with shape (time, height, width, 3). `max_pixels` counts over all of them."""
        with self._container() as container:
            if not container.streams.video:
                raise CorruptError("the video holds no pictures")
            stream = container.streams.video[0]
            frames: list[Array] = []
            codec = stream.codec_context
            check_pixels(codec.width * codec.height, max_pixels)
            codec.options = {"max_pixels": str(min(max_pixels, 2**28) + 2**20)}
            for frame in self._frames(container, stream):
                check_pixels((len(frames) + 1) * frame.width * frame.height, max_pixels)
                frames.append(frame.to_ndarray(format="rgb24"))
            return np.stack(frames)

    def audio(self, *, max_samples: int = MAX_SAMPLES) -> Array | None:
        """The sound, as `Audio.decode` gives it, or None if there is none."""
        return self._sound(max_samples)


class Audio(_Recording):
    """Sound as it is stored. Decoding needs the `media` extra."""

    __module__ = "bale"

    __slots__ = ()

    _signatures: ClassVar[dict[str, bytes]] = {
        "wav": rb"(RIFF|RF64)....WAVE",
        "flac": rb"fLaC",
        "ogg": rb"OggS",
        "m4a": rb"....ftyp",
        "aiff": rb"FORM....AIF[FC]",
        "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
        "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    }

    def decode(self, *, max_samples: int = MAX_SAMPLES) -> Array:
        """An array of channels and samples, in the codec's own type: int16 for most WAV files, float32 for MP3."""
        samples = self._sound(max_samples)
        if samples is None:
            raise CorruptError("the file holds no sound")
        return samples
