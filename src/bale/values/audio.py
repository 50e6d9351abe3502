"""`Audio`: encoded audio that is decoded on request."""

from typing import Any, ClassVar

import numpy as np

from bale.aliases import Array
from bale.errors import CorruptError, LimitError
from bale.values import mp4
from bale.values.ffmpeg import declared_properties, open_container
from bale.values.html_preview import player_figure_html
from bale.values.media import Media

MAX_SAMPLES = 2**29


def _is_streamed_wav(data: bytes) -> bool:
    """Return whether a WAV file's data size is only a placeholder.

    A program that writes to a pipe cannot seek back to fill in the size, so it leaves 0 or a value near the maximum.
    """
    offset = data.find(b"data", 12) + 4
    size = int.from_bytes(data[offset : offset + 4], "little")
    is_near_maximum = any(abs(size - maximum) <= 1 << 16 for maximum in (2**31, 2**32))
    return data.startswith(b"RIFF") and (size == 0 or is_near_maximum)


def decode_audio(media: Media, *, max_samples: int = MAX_SAMPLES) -> Array | None:
    """Decode the first audio stream of a recording, or return None if it has none."""
    with open_container(media) as container:
        if not container.streams.audio:
            return None
        if "mp4" in container.format.name:
            mp4.check_whole(media)
        has_declared_length = not (container.format.name == "wav" and _is_streamed_wav(media._read(0, 4096)))
        stream, chunks, count = container.streams.audio[0], [], 0
        for packet in container.demux(stream):
            if packet.is_corrupt and has_declared_length:
                raise CorruptError("the media file is cut off or damaged")
            for frame in packet.decode():
                samples = frame.to_ndarray()
                chunks.append(samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T)
                count += samples.size
                if count > max_samples:
                    raise LimitError(f"the audio has more than max_samples={max_samples} samples")
        if not chunks:
            return np.empty((stream.codec_context.layout.nb_channels, 0), np.float32)
        return np.ascontiguousarray(np.hstack(chunks))


class Audio(Media):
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

    def _repr_html_(self) -> str:
        return player_figure_html("audio", self)

    @property
    def metadata(self) -> dict[str, Any]:
        """The `duration` in seconds, the `sample_rate` and the number of `channels`. An unknown property is None."""
        with open_container(self) as container:
            return declared_properties(container)

    def decode(self, *, max_samples: int = MAX_SAMPLES) -> Array:
        """Decode to shape (channels, samples), in the codec's own dtype: int16 for most WAV files, float32 for MP3."""
        samples = decode_audio(self, max_samples=max_samples)
        if samples is None:
            raise CorruptError("the file has no audio stream")
        return samples
