"""The video of one camera in one episode, which is copied from a source's packets or encoded, and joined to others.

A clip is a small MP4 file at a constant rate that starts with a key frame. lerobot finds a frame by multiplying its
time by the mean rate, so the joined files must have neither gaps nor jitter. Every packet therefore gets a new time.
"""

import contextlib
import io
import os
from collections.abc import Iterator
from fractions import Fraction
from typing import IO, Any, NamedTuple

from bale.errors import SchemaError
from bale.runtime.extras import require
from bale.values.ffmpeg import open_container
from bale.values.image import Image

# The encoder and its options for each codec. A key frame every two frames, as in lerobot, keeps random reads cheap.
ENCODERS = {
    "av1": ("libsvtav1", {"g": "2", "crf": "30", "preset": "12"}),
    "h264": ("libx264", {"g": "2", "crf": "23", "bf": "0"}),
}
_COPIED_CODECS = ("av1", "h264", "hevc", "vp9")


class Clip(NamedTuple):
    data: bytes
    # The frames before the episode's first, which that one needs in order to be decoded.
    lead: int
    codec: str
    pixel_format: str


# The packets of consecutive frames in decoding order, each with the number of its frame among them.
_Packets = list[tuple[int, Any]]


def rate_of(fps: float) -> Fraction:
    return Fraction(fps).limit_denominator(1001)


def _pyav() -> Any:
    return require("av", "media", "Writing video")


def _delay(packets: _Packets) -> int:
    """Return by how many frames decoding must run ahead of showing."""
    return max(position - number for position, (number, _) in enumerate(packets))


def _stream_settings(stream: Any) -> tuple[Any, ...]:
    codec = stream.codec_context
    return codec.codec.canonical_name, codec.width, codec.height, codec.extradata


class VideoFile:
    """An MP4 file to which packets are appended. All must have the settings of the stream `template`."""

    def __init__(self, file: IO[bytes], template: Any, rate: Fraction, delay: int) -> None:
        self._container = _pyav().open(file, "w", format="mp4")
        self._stream = self._container.add_stream_from_template(template, opaque=True)
        self._stream.time_base = self._time_base = 1 / rate
        self._settings, self._delay = _stream_settings(template), delay
        self.frames = self.size = 0

    def accepts(self, stream: Any, packets: _Packets) -> bool:
        return _stream_settings(stream) == self._settings and _delay(packets) <= self._delay

    def append(self, packets: _Packets) -> None:
        for position, (number, packet) in enumerate(packets):
            packet.stream, packet.time_base, packet.duration = self._stream, self._time_base, 1
            packet.pts, packet.dts = self.frames + number, self.frames + position - self._delay
            self.size += packet.size
            self._container.mux(packet)
        self.frames += len(packets)

    def close(self) -> None:
        self._container.close()


def start_file(file: IO[bytes], stream: Any, packets: _Packets, fps: float) -> VideoFile:
    """Return an empty file that accepts these packets."""
    return VideoFile(file, stream, rate_of(fps), _delay(packets))


@contextlib.contextmanager
def packets_of(data: bytes) -> Iterator[tuple[Any, _Packets]]:
    """Open the bytes of a clip, and give its stream and its packets."""
    # The bytes are bale's own. Translating errors here would call the caller's full disk a damaged video.
    with _pyav().open(io.BytesIO(data), "r", format="mp4") as container:
        stream = container.streams.video[0]
        packets = [packet for packet in container.demux(stream) if packet.size]
        numbers = {stamp: number for number, stamp in enumerate(sorted(packet.pts for packet in packets))}
        yield stream, [(numbers[packet.pts], packet) for packet in packets]


def _starts_afresh(codec: Any, packet: Any) -> bool:
    """Whether a key frame may follow any other frame. In H.264 and HEVC only an IDR frame may."""
    name, header, data = codec.codec.canonical_name, codec.extradata or b"", bytes(packet)
    if name not in ("h264", "hevc"):
        return True
    has_four_byte_lengths = len(header) > 21 and header[0] == 1 and header[4 if name == "h264" else 21] & 3 == 3
    offset = 0
    while has_four_byte_lengths and offset + 4 < len(data):
        if data[offset + 4] & 31 == 5 if name == "h264" else data[offset + 4] >> 1 & 63 in (19, 20):
            return True
        offset += 4 + int.from_bytes(data[offset : offset + 4])
    return False


def copied_clip(images: list[Image], fps: float) -> Clip | None:
    """Return the packets of these images, or None unless they are consecutive frames that can be cut from a video."""
    frames = [image._frame for image in images if image._frame]
    if len(frames) < len(images) or any(frame.video is not frames[0].video for frame in frames):
        return None
    video, numbers = frames[0].video, [frame.number() for frame in frames]
    index = video._facts.index
    if index is None or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return None
    key = int(index.keys.searchsorted(index.shown[numbers[0]], "right")) - 1
    first = int(index.shown.searchsorted(index.keys[key]))
    with open_container(video) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        if codec.codec.canonical_name not in _COPIED_CODECS or index.shown[first] != index.keys[key]:
            return None
        # A demuxer may land after its target, because some seek by decoding time.
        if key > 1:
            container.seek(int(index.keys[key - 1]), stream=stream)
        packets = _cut(container.demux(stream), index.shown[first:], numbers[-1] - first)
        if packets is None or not _starts_afresh(codec, packets[0][1]):
            return None
        output = start_file(file := io.BytesIO(), stream, packets, fps)
        output.append(packets)
        output.close()
        return Clip(file.getvalue(), numbers[0] - first, codec.codec.canonical_name, codec.pix_fmt)


def _cut(source: Iterator[Any], stamps: Any, last: int) -> _Packets | None:
    """Take packets from the first of `stamps` on, until they include frame `last` and leave no gap."""
    packets: _Packets = []
    for packet in source:
        if not packet.size or (not packets and packet.pts != stamps[0]):
            continue
        number = int(stamps.searchsorted(packet.pts))
        if number == len(stamps) or stamps[number] != packet.pts or packet.is_corrupt:
            return None
        packets.append((number, packet))
        last = max(last, number)
        if len(packets) == last + 1:
            return packets
    return None


def encoded_clip(images: list[Image], fps: float, codec: str) -> Clip:
    av, (height, width, channels) = _pyav(), images[0].shape
    if height % 2 or width % 2 or channels not in (1, 3) or images[0].decode().dtype.itemsize > 1:
        raise SchemaError(
            "only 8-bit images without transparency, and of even height and width, can become video. "
            "Leave cameras= out, or drop the field"
        )
    os.environ.setdefault("SVT_LOG", "1")  # Otherwise the AV1 encoder prints its settings for each clip.
    encoder, options = ENCODERS[codec]
    try:
        with av.open(file := io.BytesIO(), "w", format="mp4") as container:
            stream = container.add_stream(encoder, rate_of(fps), options)
            settings = stream.codec_context
            settings.width, settings.height, settings.pix_fmt = width, height, "yuv420p"
            for number, image in enumerate(images):
                frame = av.VideoFrame.from_ndarray(image.decode("RGB"), "rgb24")
                frame.pts = number
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise SchemaError(f"{encoder} cannot encode {width} x {height} pixels at {fps} fps: {error}") from None
    return Clip(file.getvalue(), 0, codec, "yuv420p")
