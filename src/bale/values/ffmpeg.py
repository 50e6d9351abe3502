"""Opening a recording with FFmpeg, through PyAV. FFmpeg gets a file object, and can reach nothing else."""

import contextlib
from collections.abc import Iterator
from typing import Any

from bale.io.seekable import SeekableReader
from bale.runtime.extras import require
from bale.values.image_files import translate_decoder_errors
from bale.values.media import Media

# Only self-contained formats are allowed. A playlist could make FFmpeg open other files or URLs.
_CONTAINER_OPTIONS = {
    "format_whitelist": "mov,mp4,m4a,matroska,webm,avi,ogg,mpeg,mpegts,mpegvideo,asf,flv,h264,hevc,mjpeg,jpeg_pipe,gif,"
    "wav,flac,mp3,aac,aiff,au,w64,caf,nistsphere",
    "protocol_whitelist": "none",
}


def new_container(reader: SeekableReader, subject: str, **options: str) -> Any:
    """Return a PyAV container that the caller must close. `subject` is "audio" or "video", for error messages."""
    av = require("av", "media", f"Decoding {subject}")
    # Without this option PyAV 18, the last for Python 3.11, rejects tags that are not UTF-8. PyAV 19 removed it.
    tag_options = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    return av.open(reader, "r", container_options=_CONTAINER_OPTIONS | options, **tag_options)


@contextlib.contextmanager
def open_container(media: Media, **options: str) -> Iterator[Any]:
    """Open a PyAV container. Within the block, a decoder's exceptions become `CorruptError`."""
    subject = type(media).__name__.lower()
    with (
        media._reader() as reader,
        translate_decoder_errors(subject),
        new_container(reader, subject, **options) as container,
    ):
        yield container


def declared_properties(container: Any) -> dict[str, Any]:
    """Return what the headers say, under the keys of `Audio.metadata` and `Video.metadata`."""
    properties: dict[str, Any] = {"duration": None if container.duration is None else container.duration / 1e6}
    for video in container.streams.video[:1]:
        fps = float(video.average_rate) if video.average_rate else None
        codec = video.codec_context
        properties |= {"fps": fps, "frames": video.frames or None, "width": codec.width, "height": codec.height}
    for audio in container.streams.audio[:1]:
        codec = audio.codec_context
        properties |= {"sample_rate": codec.sample_rate, "channels": codec.layout.nb_channels}
    return properties
