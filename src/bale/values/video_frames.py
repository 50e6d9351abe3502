"""Frames of videos that stand for images, such as those of a robot's camera.

An `Image` may hold a `FrameReference` instead of bytes. Frames that are decoded in one call are sorted by video and
time, so that neighbours share a seek. Readers stay open between calls, because opening a long video costs more than
decoding a frame, and so that asking for frames one by one does not decode from the key frame each time.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bale.aliases import Array
from bale.errors import BaleError, CorruptError
from bale.runtime.locks import Lock
from bale.values.video_reader import VideoReader

# An idle decoder keeps several frames, so both the readers and the sum of their frame sizes are limited.
_MAX_IDLE_READERS = 32
_MAX_IDLE_PIXELS = 12_000_000

# Each video, one of its readers, and the pixels of one frame. The most recently used is last.
_idle: list[tuple[Any, VideoReader, int]] = []
_lock = Lock()


class FrameReference(NamedTuple):
    """The frame of `video` that starts within `tolerance` of `time`, both in seconds from the first frame.

    `origin` says in an error what the frame belongs to, such as "episode 3, camera top".
    """

    video: Any
    time: float
    tolerance: float
    origin: str

    @property
    def shape(self) -> tuple[int, int, int]:
        geometry = self.video._facts.geometry
        if geometry is None:
            with _naming(self), _borrowed_reader(self.video) as reader:
                geometry = reader.geometry()
        height, width = geometry.size()
        return height, width, 1 if geometry.is_deep_gray else 3

    def number(self) -> int:
        """Return the frame's number in its video, or raise `CorruptError` if no frame is near enough."""
        with _naming(self):
            seconds = self.video._facts.seconds
            if seconds is None:
                with _borrowed_reader(self.video) as reader:
                    seconds = reader.seconds()
            starts = seconds[:-1]
            if not len(starts):
                raise CorruptError("the video has no frames")
            after = min(int(starts.searchsorted(self.time)), len(starts) - 1)
            number = after - 1 if after and self.time - starts[after - 1] < starts[after] - self.time else after
            if not abs(starts[number] - self.time) <= self.tolerance:
                raise CorruptError(
                    f"the video has no frame within {self.tolerance:g} s of {self.time:.4f} s. "
                    f"The nearest is at {starts[number]:.4f} s"
                )
        return number

    def pixels(self) -> Array:
        [(_, pixels)] = decode_frames({0: self})
        return pixels


@contextlib.contextmanager
def _naming(frame: FrameReference) -> Iterator[None]:
    try:
        yield
    except BaleError as error:
        if frame.origin not in error.cause:
            error.cause = f"{frame.origin}: {error.cause}"
        raise


@contextlib.contextmanager
def _borrowed_reader(video: Any) -> Iterator[VideoReader]:
    with _lock:
        place = next((place for place in reversed(range(len(_idle))) if _idle[place][0] is video), None)
        reader = None if place is None else _idle.pop(place)[1]
    reader = reader or VideoReader(video, video._facts)
    with reader.guarded():
        yield reader
    geometry = video._facts.geometry
    with _lock:
        _idle.append((video, reader, geometry.height * geometry.width if geometry else 0))
        while _idle[_MAX_IDLE_READERS:] or (_idle[1:] and sum(pixels for *_, pixels in _idle) > _MAX_IDLE_PIXELS):
            _idle.pop(0)[1].close()


def decode_frames(frames: Mapping[int, FrameReference]) -> Iterator[tuple[int, Array]]:
    """Yield each key with the upright pixels of its frame, in the order that is cheapest. Equal frames share memory."""
    by_video: dict[int, dict[int, list[int]]] = {}
    for key, frame in frames.items():
        by_video.setdefault(id(frame.video), {}).setdefault(frame.number(), []).append(key)
    for keys_of in by_video.values():
        numbers = sorted(keys_of)
        with _borrowed_reader(frames[keys_of[numbers[0]][0]].video) as reader:
            decoded = reader.frames(numbers, may_continue=True)
            for number in numbers:
                with _naming(frames[keys_of[number][0]]), reader.guarded():
                    pixels = _upright_pixels(reader, next(decoded, None), number)
                for key in keys_of[number]:
                    yield key, pixels


def _upright_pixels(reader: VideoReader, frame: Any, number: int) -> Array:
    if frame is None:
        raise CorruptError(f"the video ends before its frame {number}")
    geometry = reader.geometry()
    pixels = frame.to_ndarray()[..., None] if geometry.is_deep_gray else reader.to_rgb(frame)
    return np.ascontiguousarray(geometry.turn_upright(pixels))
