"""`Video`: an encoded video whose frames are decoded on request. `video_reader.py` finds and decodes them."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from bale.aliases import Array, Int64s
from bale.errors import CorruptError
from bale.values.audio.source import MAX_SAMPLES
from bale.values.crops import checked_crop
from bale.values.ffmpeg import declared_properties, open_container
from bale.values.html_preview import player_figure_html
from bale.values.image_batch import BatchWriter, checked_target
from bale.values.image_files import check_pixels
from bale.values.media import Media
from bale.values.video_reader import VideoFacts, VideoReader

MAX_VIDEO_PIXELS = 2**31
# A time this close before a frame's start means that frame, since `i / fps` is seldom exact.
_TIME_SLACK = 1e-6
# Containers round timestamps, Matroska to milliseconds. A coarser unit is the frame rate itself, and is exact.
_MAX_ROUNDING = 0.001


class Video(Media):
    """An encoded video file, which is decoded only on request. Decoding needs the `media` extra.

    Args:
        data: The bytes of the file. To read a path, use `Video.from_file`.

    Examples:
        >>> video = bale.Video.from_file("clip.mp4")
        >>> video.format, video.metadata["frames"]
        ('mp4', 5)
    """

    __module__ = "bale"

    __slots__ = ("_known_facts",)

    _signatures: ClassVar[dict[str, bytes]] = {
        "mov": rb"....(ftypqt  |moov|mdat|wide)",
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

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {"_data": self._data}

    @property
    def _facts(self) -> VideoFacts:
        if not hasattr(self, "_known_facts"):
            self._known_facts = VideoFacts()
        return self._known_facts

    def _repr_html_(self) -> str:
        return player_figure_html("video", self)

    def _declared_properties(self) -> dict[str, Any]:
        """Like `metadata`, but from the headers alone: `frames` may be wrong or None, and rotation is not applied."""
        with open_container(self) as container:
            return declared_properties(container)

    @property
    def metadata(self) -> dict[str, Any]:
        """The video's `duration` in seconds, `fps`, `frames`, `width` and `height`. An unknown property is None.

        The number of frames and the size are those of `decode()`. An audio track adds `sample_rate` and `channels`.
        """
        metadata = self._declared_properties()
        if "frames" in metadata:
            with contextlib.closing(VideoReader(self, self._facts)) as reader, reader.guarded():
                # Without an index only decoding tells the number, which is not worth it unless the file claims one.
                if reader.index() or metadata["frames"]:
                    metadata["frames"] = len(reader.seconds()) - 1
                metadata["height"], metadata["width"] = reader.geometry().size()
        return metadata

    def decode(
        self,
        *,
        frames: Iterable[int] | None = None,
        times: Iterable[float] | None = None,
        size: tuple[int, int] | None = None,
        crop: tuple[int, int, int, int] | None = None,
        upright: bool = True,
        max_pixels: int = MAX_VIDEO_PIXELS,
    ) -> Array:
        """Decode frames to a uint8 RGB array of shape (time, height, width, 3).

        The frames come in the order requested, including repeats. Without `frames` or `times`, all frames are decoded.

        Args:
            frames: Frame numbers. Negative numbers count from the end.
            times: Times in seconds from the first frame. Each selects the frame that is shown at that time.
            size: The (height, width) to resize to, with antialiasing.
            crop: The region (top, left, height, width) to keep. It applies after `upright` and before `size`.
            upright: Apply the video's rotation.
            max_pixels: Raise `LimitError` if the result would have more pixels than this. The default is `2**31`.

        Raises:
            IndexError: The video does not have a requested frame.

        Examples:
            >>> bale.Video.from_file("clip.mp4").decode(frames=[0, 2, -1], size=(224, 224)).shape
            (3, 224, 224, 3)
        """
        if frames is not None and times is not None:
            raise ValueError("Pass frames= or times=, not both")
        size = checked_target(size, "RGB", "bilinear").size
        asked = _checked_list(frames, "frames", "iu") if times is None else _checked_list(times, "times", "iuf")
        threads = 0 if asked is None else 1
        with contextlib.closing(VideoReader(self, self._facts, max_pixels, threads)) as reader:
            clip = _Clip(reader, size, crop, upright, max_pixels)
            if asked is None:
                return clip.decode_all()
            return clip.decode(_frame_numbers(reader, asked) if times is None else _frames_shown_at(reader, asked))

    def audio(
        self,
        *,
        rate: int | None = None,
        channels: int | None = None,
        start: float = 0,
        duration: float | None = None,
        dtype: Any = "float32",
        max_samples: int = MAX_SAMPLES,
    ) -> Array | None:
        """Decode the audio track to an array of shape (channels, samples), or return None if there is no audio track.

        The arguments have the same meaning as in `Audio.decode`.

        Args:
            rate: The sample rate to resample to.
            channels: The number of channels to mix to.
            start: The start of the range to decode, in seconds.
            duration: The length of that range, in seconds.
            dtype: `"float32"`, `"float64"`, `"int16"` or `"stored"`.
            max_samples: The limit on the samples of all channels together.

        Examples:
            >>> bale.Video.from_file("clip.mp4").audio(rate=16_000, channels=1, duration=0.25).shape
            (1, 4000)
        """
        from bale.values.audio.decoder import decode_audio  # Imported late, to keep `import bale` fast.

        return decode_audio(self, rate, channels, start, duration, dtype, max_samples)


def _checked_list(values: Any, name: str, kinds: str) -> Array | None:
    if values is None:
        return None
    array = np.asarray(list(values) if isinstance(values, Iterator) else values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise TypeError(
            f"{name} must be a list of {'numbers' if 'f' in kinds else 'whole numbers'}, not {values!r:.80}"
        )
    return array


def _frame_numbers(reader: VideoReader, asked: Array) -> Int64s:
    numbers: Int64s = asked.astype(np.int64)
    with reader.guarded():
        index = reader.index()
        if not index and not (numbers < 0).any():
            return numbers
        count = len(index.shown) if index else len(reader.seconds()) - 1
    if (is_outside := (asked < -count) | (asked >= count)).any():
        raise IndexError(f"The video has {count} frames, so it has no frame {asked[is_outside][0]}")
    numbers[numbers < 0] += count
    return numbers


def _frames_shown_at(reader: VideoReader, times: Array) -> Int64s:
    with reader.guarded():
        seconds = reader.seconds()
    if (is_outside := ~((times >= 0) & (times < seconds[-1]))).any():
        raise IndexError(f"The video lasts {seconds[-1]:g} s, so it has no frame at {times[is_outside][0]:g} s")
    rounding = reader.time_step / 2 if reader.time_step <= _MAX_ROUNDING else 0
    precision = np.spacing(times) if times.dtype.kind == "f" else 0
    latest = times.astype(float) + precision + rounding + _TIME_SLACK
    return np.asarray(seconds[:-1].searchsorted(latest, "right") - 1)


class _Clip:
    """Converts, crops and resizes frames into one array."""

    def __init__(self, reader: VideoReader, size: Any, crop: Any, upright: bool, max_pixels: int) -> None:
        self._reader, self._size, self._crop, self._upright, self._max_pixels = reader, size, crop, upright, max_pixels

    def decode(self, numbers: Int64s) -> Array:
        places: dict[int, list[int]] = {}
        for place, number in enumerate(numbers.tolist()):
            places.setdefault(number, []).append(place)
        frames, writer = self._reader.frames(sorted(places)), None
        for number, (first, *repeats) in sorted(places.items()):
            pixels = self._next_pixels(frames)
            if pixels is None:
                raise IndexError(f"The video has no frame {number}")
            writer = writer or self._new_writer(len(numbers))
            writer.write_pixels(first, pixels, self._box, "bilinear", False)
            for place in repeats:
                writer.result[place] = writer.result[first]
        return (writer or self._new_writer(0)).result

    def decode_all(self) -> Array:
        frames, results = self._reader.all_frames(), []
        with self._reader.guarded():
            # Making an index reads the whole file, but it allows writing each frame straight into the result.
            index = self._reader.index()
        count, room = 0, 0
        while (pixels := self._next_pixels(frames)) is not None:
            if not room:
                room = len(index.shown) if index and not count else 1
                results.append(self._new_writer(room, count))
            results[-1].write_pixels(len(results[-1].result) - room, pixels, self._box, "bilinear", False)
            count, room = count + 1, room - 1
        if not count:
            raise CorruptError("the video has no frames")
        if room:
            raise CorruptError(f"the video is damaged: only {count} of its {count + room} frames can be decoded")
        return np.concatenate([writer.result for writer in results]) if results[1:] else results[0].result

    def _next_pixels(self, frames: Iterator[Any]) -> Array | None:
        with self._reader.guarded():
            frame = next(frames, None)
            if frame is None:
                return None
            pixels = self._reader.to_rgb(frame)
            return self._reader.geometry().turn_upright(pixels) if self._upright else pixels

    def _new_writer(self, count: int, earlier: int = 0) -> BatchWriter:
        with self._reader.guarded():
            height, width = self._reader.geometry().size(self._upright)
        self._box = (0, 0, height, width) if self._crop is None else checked_crop(self._crop, height, width)
        size = self._size or self._box[2:]
        check_pixels((earlier + count) * size[0] * size[1], self._max_pixels, "Pass frames=, times= or size=")
        writer = BatchWriter(checked_target(size, "RGB", "bilinear"), count, size, np.zeros(count, bool))
        writer.expect(3, np.dtype(np.uint8))
        return writer
