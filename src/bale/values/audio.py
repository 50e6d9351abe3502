"""`Video` and `Audio`: encoded media that FFmpeg decodes on request, from memory and with the GIL released."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from bale.aliases import Array
from bale.errors import CorruptError, LimitError
from bale.runtime.extras import require
from bale.values.html_preview import figure_html, player_html
from bale.values.image_files import check_pixels, translate_decoder_errors
from bale.values.media import Media

MAX_VIDEO_PIXELS = 2**30
MAX_SAMPLES = 2**29

# Only self-contained formats are allowed. A playlist could make FFmpeg open other files or URLs.
_CONTAINER_OPTIONS = {
    "format_whitelist": "mov,mp4,m4a,matroska,webm,avi,ogg,mpeg,mpegts,mpegvideo,asf,flv,h264,hevc,mjpeg,jpeg_pipe,gif,"
    "wav,flac,mp3,aac,aiff,au",
    "protocol_whitelist": "none",
}


def _is_truncated_mp4(data: bytes) -> bool:
    """Return whether a box that holds media or its index extends past the end of the file.

    Counting packets would not detect this, because an edit list legitimately leaves some out.
    """
    offset = 0
    while offset + 8 <= len(data):
        size, box_type = int.from_bytes(data[offset : offset + 4]), data[offset + 4 : offset + 8]
        if size == 1:  # A 64-bit size follows the type.
            size = int.from_bytes(data[offset + 8 : offset + 16])
        if offset + size > len(data):
            return box_type in (b"mdat", b"moof", b"moov")
        if size < 8:
            break
        offset += size
    return False


def _is_streamed_wav(data: bytes) -> bool:
    """Return whether a WAV file's data size is only a placeholder.

    A program that writes to a pipe cannot seek back to fill in the size, so it leaves 0 or a value near the maximum.
    """
    offset = data.find(b"data", 12) + 4
    size = int.from_bytes(data[offset : offset + 4], "little")
    is_near_maximum = any(abs(size - maximum) <= 1 << 16 for maximum in (2**31, 2**32))
    return data.startswith(b"RIFF") and (size == 0 or is_near_maximum)


class _FFmpegMedia(Media):
    """The code that `Video` and `Audio` share."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        tag = "video" if isinstance(self, Video) else "audio"
        return figure_html(player_html(tag, self.format, self._data), [], self.format, len(self._data))

    @contextlib.contextmanager
    def _open_container(self) -> Iterator[Any]:
        av = require("av", "media", f"Decoding {type(self).__name__.lower()}")
        # Without this option PyAV 18, the last for Python 3.11, rejects tags that are not UTF-8. PyAV 19 removed it.
        tag_options = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
        with (
            translate_decoder_errors(type(self).__name__.lower()),
            av.open(io.BytesIO(self._data), "r", container_options=_CONTAINER_OPTIONS, **tag_options) as file,
        ):
            yield file

    def _decode_frames(self, container: Any, stream: Any) -> Iterator[Any]:
        if "mp4" in container.format.name and _is_truncated_mp4(self._data):
            raise CorruptError("the MP4 file is cut off")
        # FFmpeg marks a packet as corrupt if it is shorter than the header declares.
        has_declared_length = not (container.format.name == "wav" and _is_streamed_wav(self._data))
        for packet in container.demux(stream):
            if packet.is_corrupt and has_declared_length:
                raise CorruptError("the media file is cut off or damaged")
            yield from packet.decode()

    @property
    def metadata(self) -> dict[str, Any]:
        """The properties that the file declares. A property that the file omits is None.

        `duration` is in seconds. A video stream adds `fps`, `frames`, `width` and `height`. An audio stream adds
        `sample_rate` and `channels`.
        """
        with self._open_container() as container:
            metadata: dict[str, Any] = {"duration": None if container.duration is None else container.duration / 1e6}
            for video in container.streams.video[:1]:
                fps = float(video.average_rate) if video.average_rate else None
                codec = video.codec_context
                metadata |= {"fps": fps, "frames": video.frames or None, "width": codec.width, "height": codec.height}
            for audio in container.streams.audio[:1]:
                codec = audio.codec_context
                metadata |= {"sample_rate": codec.sample_rate, "channels": codec.layout.nb_channels}
        return metadata

    def _decode_audio(self, max_samples: int) -> Array | None:
        with self._open_container() as container:
            if not container.streams.audio:
                return None
            stream, chunks, count = container.streams.audio[0], [], 0
            for frame in self._decode_frames(container, stream):
                samples = frame.to_ndarray()
                chunks.append(samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T)
                count += samples.size
                if count > max_samples:
                    raise LimitError(f"the audio has more than max_samples={max_samples} samples")
            if not chunks:
                return np.empty((stream.codec_context.layout.nb_channels, 0), np.float32)
            return np.ascontiguousarray(np.hstack(chunks))


class Video(_FFmpegMedia):
    """A video in its stored encoding. Decoding needs the `media` extra."""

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
        """Decode all frames to uint8 RGB, with shape (time, height, width, 3). `max_pixels` limits their total."""
        with self._open_container() as container:
            if not container.streams.video:
                raise CorruptError("the file has no video stream")
            stream = container.streams.video[0]
            frames: list[Array] = []
            codec = stream.codec_context
            check_pixels(codec.width * codec.height, max_pixels)
            codec.options = {"max_pixels": str(min(max_pixels, 2**28) + 2**20)}
            for frame in self._decode_frames(container, stream):
                check_pixels((len(frames) + 1) * frame.width * frame.height, max_pixels)
                frames.append(frame.to_ndarray(format="rgb24"))
            return np.stack(frames)

    def audio(self, *, max_samples: int = MAX_SAMPLES) -> Array | None:
        """Decode the audio track as `Audio.decode` does, or return None if the video has none."""
        return self._decode_audio(max_samples)


class Audio(_FFmpegMedia):
    """Audio in its stored encoding. Decoding needs the `media` extra."""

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
        """Decode to shape (channels, samples), in the codec's own dtype: int16 for most WAV files, float32 for MP3."""
        samples = self._decode_audio(max_samples)
        if samples is None:
            raise CorruptError("the file has no audio stream")
        return samples
