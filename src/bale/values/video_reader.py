"""Decoding chosen frames of a video.

Frames are numbered as a full decode gives them. With a `FrameIndex`, a reader seeks to the key frame before a wanted
frame, and tells the decoder to skip unwanted frames that no other frame refers to. Only containers and codecs in which
each packet is one frame with a reliable time get an index. Other videos are decoded from their start.
"""

import contextlib
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bale.aliases import Array, Int64s
from bale.errors import CorruptError
from bale.values import mp4
from bale.values.ffmpeg import new_container
from bale.values.image_files import check_pixels, translate_decoder_errors
from bale.values.media import Media

# VP8 is missing because it stores invisible frames as packets of their own.
_INDEXED_CODECS = {"h264", "hevc", "av1", "vp9", "mpeg4", "mpeg2video", "mjpeg", "prores", "ffv1", "png"}
_MP4_FORMATS = ("mp4", "mov")
_INDEXED_FORMATS = (*_MP4_FORMATS, "webm", "mkv")
_MAX_FRAME_PIXELS = 2**28


class FrameIndex(NamedTuple):
    """The ascending timestamps of the frames that are shown, and of the key frames."""

    shown: Int64s
    keys: Int64s
    # Whether the container says that some frames are stored ahead of their turn. If not, they may still be: copying a
    # bare stream into MP4 gives B-frames the times of their packets.
    is_reordered: bool


class Geometry(NamedTuple):
    """The size of a video's first frame as stored, and how to turn it upright. Transposing comes before flipping."""

    height: int
    width: int
    transposes: bool = False
    flips_rows: bool = False
    flips_columns: bool = False
    # Whether it has one channel of more than 8 bits, as a depth camera does.
    is_deep_gray: bool = False

    def size(self, upright: bool = True) -> tuple[int, int]:
        return (self.width, self.height) if upright and self.transposes else (self.height, self.width)

    def turn_upright(self, pixels: Array) -> Array:
        pixels = pixels.swapaxes(0, 1) if self.transposes else pixels
        return pixels[:: -1 if self.flips_rows else 1, :: -1 if self.flips_columns else 1]


class VideoFacts:
    """What readers have found out about one video. Threads share it without a lock, since all find the same."""

    format: str | None = None
    # Whether it is an MP4 file whose header lists all frames.
    has_full_header = False
    has_looked_for_index = False
    index: FrameIndex | None = None
    geometry: Geometry | None = None
    # The start of each frame in seconds from the first, followed by the end of the last.
    seconds: Array | None = None


class _IndexMismatchError(Exception):
    """The decoder did not give the frames that the index promised."""


class VideoReader:
    """An open video for one thread. Run its methods within `guarded`.

    A reader remembers its position, so that a later call for the frames that follow needs no seek. `threads` is the
    number of the decoder's threads, where 0 lets it choose.
    """

    def __init__(self, video: Media, facts: VideoFacts, max_pixels: int = _MAX_FRAME_PIXELS, threads: int = 1) -> None:
        self._video, self._facts, self._threads = video, facts, threads
        self._max_pixels = min(max_pixels, _MAX_FRAME_PIXELS)
        self._source = video._reader()
        self._container: Any = None
        self._convert: Any = None
        with self.guarded():
            self._open()

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Translate the decoder's exceptions, and close the reader after any error."""
        try:
            with self._source, translate_decoder_errors("video"):
                yield
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        self.close()
        self._source.seek(0)
        facts = self._facts
        if facts.format is None:
            format = self._video.format
            if format in _MP4_FORMATS:
                mp4.check_whole(self._video)
                facts.has_full_header = not mp4.is_fragmented(self._video)
            facts.format = format
        # FFmpeg decodes a few frames on opening, to learn how far they are reordered. A full header tells that.
        options = {"probesize": "32", "codec_whitelist": "none"} if facts.has_full_header else {}
        container = self._container = new_container(self._source, "video", **options)
        if not container.streams.video:
            raise CorruptError("the file has no video stream")
        self._stream = container.streams.video[0]
        codec = self._codec = self._stream.codec_context
        if codec is None:
            raise CorruptError("the video is in a codec that FFmpeg cannot decode")
        check_pixels(codec.width * codec.height, self._max_pixels)
        codec.options = {"max_pixels": str(self._max_pixels + 2**20)}
        codec.thread_count = self._threads
        # Slice threads would turn off H.264's error concealment, and so change the result.
        codec.thread_type = "FRAME"
        self._declared_size = codec.height, codec.width
        self._packets: Iterator[Any] = container.demux(self._stream)
        self._decoded: deque[Any] = deque()
        # The number of the frame that comes next without a seek, or None if there must be one.
        self._position: int | None = 0
        self._previous: Any = None

    def close(self) -> None:
        if self._container is not None:
            self._container.close()
        self._container = None

    def _rewind(self) -> None:
        if self._position != 0:
            self._open()

    def index(self) -> FrameIndex | None:
        if not self._facts.has_looked_for_index:
            self._facts.index, self._facts.has_looked_for_index = self._make_index(), True
        return self._facts.index

    def _make_index(self) -> FrameIndex | None:
        if self._facts.format not in _INDEXED_FORMATS or self._codec.codec.canonical_name not in _INDEXED_CODECS:
            return None
        start = self._stream.start_time
        has_tables = self._facts.has_full_header and start is not None
        times = mp4.frame_times(self._video, self._stream.id) if has_tables else None
        index = FrameIndex(times[0] + start, times[1] + start, times[2]) if times else self._index_by_reading()
        # A decoder drops the frames before the first key frame if they refer to a part that was cut away.
        is_regular = index and len(index.shown) and len(index.keys) and index.keys[0] <= index.shown[0]
        return index if index and is_regular and (np.diff(index.shown) > 0).all() else None

    def _index_by_reading(self) -> FrameIndex | None:
        self._rewind()
        self._position = None
        shown: list[int] = []
        keys: list[int] = []
        for packet in self._packets:
            if not packet.size:
                continue
            if packet.pts is None or packet.is_corrupt or not (keys or packet.is_keyframe):
                return None
            if packet.is_keyframe:
                keys.append(packet.pts)
            if not packet.is_discard:
                shown.append(packet.pts)
        if (np.diff(keys) <= 0).any():  # Several edits may repeat parts of the file.
            return None
        return FrameIndex(np.sort(np.array(shown, np.int64)), np.array(keys, np.int64), shown != sorted(shown))

    def seconds(self) -> Array:
        """Return when each frame starts, counted from the first, and when the last one ends."""
        if self._facts.seconds is None:
            rate = self._stream.average_rate or self._stream.guessed_rate or 25
            index = self.index()
            stamps = index.shown.tolist() if index else [frame.pts for frame in self.all_frames()]
            # Containers without presentation times, such as AVI, give frames the times of other packets.
            if not stamps or None in stamps or (np.diff(stamps) <= 0).any():
                starts = np.arange(len(stamps)) / float(rate)
            else:
                starts = (np.array(stamps) - stamps[0]) * float(self._stream.time_base)
            last = np.diff(starts[-2:]).max(initial=1 / float(rate))
            declared_end = float((self._stream.duration or 0) * self._stream.time_base)
            self._facts.seconds = np.append(starts, max(starts.max(initial=0) + last, declared_end))
        return self._facts.seconds

    @property
    def time_step(self) -> float:
        """The precision of the timestamps, in seconds."""
        return float(self._stream.time_base)

    def geometry(self) -> Geometry:
        if self._facts.geometry is None and not list(self.frames([0], may_continue=True)):
            raise CorruptError("the video has no frames")
        assert self._facts.geometry
        return self._facts.geometry

    def all_frames(self) -> Iterator[Any]:
        self._rewind()
        while (frame := self._next_frame()) is not None:
            yield frame

    def frames(self, numbers: list[int], *, may_continue: bool = False) -> Iterator[Any]:
        """Yield the PyAV frames with these ascending, distinct numbers. Stop early if the video has fewer.

        With `may_continue`, the decoder is left ready for the frames that follow.
        """
        done, index = 0, self.index()
        if index:
            numbers = [number for number in numbers if number < len(index.shown)]
        if numbers and self._previous is not None and self._position == numbers[0] + 1:
            done += 1
            yield self._previous
        try:
            for run in self._runs(index, numbers[done:]) if index else ():
                assert index
                for frame in self._decode_run(index, run, may_continue and run[-1] == numbers[-1]):
                    done += 1
                    yield frame
        except _IndexMismatchError:
            self._position = None
        for number in numbers[done:]:
            if self._position is None or self._position > number:
                self._open()
            while self._position is not None and self._position <= number:
                if self._next_frame() is None:
                    return
            yield self._previous

    def _next_frame(self) -> Any:
        """Return the frame at the present position, or None at the end."""
        assert self._position is not None
        position, self._position = self._position, None
        while not self._decoded:
            packet = next(self._packets, None)
            if packet is None:
                return None
            self._decoded.extend(self._decode(packet))
        return self._deliver(self._decoded.popleft(), position)

    def _decode(self, packet: Any) -> list[Any]:
        if packet.is_corrupt:  # FFmpeg marks a packet that is shorter than the header declares.
            raise CorruptError("the media file is cut off or damaged")
        return self._codec.decode(packet)  # type: ignore[no-any-return]

    def _deliver(self, frame: Any, number: int) -> Any:
        if self._facts.geometry is None:
            # The header's size is that of the first frame. If this frame differs, either of them may have changed.
            if number and (frame.height, frame.width) != self._declared_size:
                with contextlib.closing(VideoReader(self._video, self._facts)) as other, other.guarded():
                    other.geometry()
            else:
                self._facts.geometry = _geometry_of(frame)
        self._previous, self._position = frame, number + 1
        return frame

    @staticmethod
    def _key_numbers(index: FrameIndex, numbers: list[int]) -> tuple[Int64s, Int64s]:
        """Return the timestamp of the key frame that each frame is decoded from, and that key frame's number."""
        keys = index.keys[index.keys.searchsorted(index.shown[numbers], "right") - 1]
        return keys, index.shown.searchsorted(keys)

    def _runs(self, index: FrameIndex, numbers: list[int]) -> list[list[int]]:
        """Divide the frames where seeking is cheaper than decoding on."""
        runs: list[list[int]] = []
        for number, key_number in zip(numbers, self._key_numbers(index, numbers)[1].tolist(), strict=True):
            if not runs or key_number > runs[-1][-1] + 1:
                runs.append([])
            runs[-1].append(number)
        return runs

    def _decode_run(self, index: FrameIndex, numbers: list[int], may_continue: bool) -> Iterator[Any]:
        [key], [key_number] = self._key_numbers(index, numbers[:1])
        start = self._position
        if start is None or not key_number <= start <= numbers[0]:
            self._seek(index, int(key))
            start = int(key_number)
        # Without reordering there is little to skip. Expecting every frame then reveals times that are wrong.
        expected = numbers if index.is_reordered else range(start, numbers[-1] + 1)
        stamps, wanted = index.shown[expected].tolist(), set(numbers)
        unsent, can_skip = set(stamps), index.is_reordered and self._can_skip()
        drains = index.is_reordered and not may_continue
        for number, stamp in zip(expected, stamps, strict=True):
            self._position = None
            while not self._decoded or self._decoded[0].pts != stamp:
                if self._decoded:
                    if self._decoded.popleft().pts > stamp:
                        raise _IndexMismatchError
                elif drains and not unsent:
                    # Draining gives the frames that the decoder holds back, without decoding any more.
                    self._decoded.extend(self._codec.decode(None))
                    self._packets, drains = iter(()), False
                else:
                    packet = next(self._packets, None)
                    if packet is None or not self._is_in_index(index, packet):
                        raise _IndexMismatchError
                    if can_skip and packet.size:
                        is_needed = packet.pts in unsent or packet.pts > stamps[-1]
                        self._codec.skip_frame = "DEFAULT" if is_needed else "NONREF"
                    unsent.discard(packet.pts)
                    self._decoded.extend(self._decode(packet))
            frame = self._deliver(self._decoded.popleft(), number)
            if number in wanted:
                yield frame
        if not may_continue:
            self._position = None

    @staticmethod
    def _is_in_index(index: FrameIndex, packet: Any) -> bool:
        shown = index.shown.data  # Bisecting a memoryview is much faster than calling NumPy for one value.
        return not packet.size or (shown[bisect_right(shown, packet.pts) - 1] == packet.pts) != packet.is_discard

    def _can_skip(self) -> bool:
        if self._codec.name != "hevc":
            return self._codec.name in ("h264", "mpeg4", "mpeg2video")
        # With several temporal layers, a frame that is marked as unreferenced may still be needed by a higher layer.
        header = self._codec.extradata or b""
        return len(header) > 21 and header[0] == 1 and header[21] >> 3 & 7 == 1

    def _seek(self, index: FrameIndex, key: int) -> None:
        """Make the key frame with this timestamp the next packet."""
        # A demuxer may land after its target, because some seek by decoding time.
        for target in (key, *index.keys[index.keys < key][-1:].tolist(), None):
            if target is None:
                self._open()
            else:
                self._container.seek(target, stream=self._stream)
                self._packets = self._container.demux(self._stream)
            self._decoded.clear()
            first = next((own for own in self._packets if own.size and own.is_keyframe and own.pts >= key), None)
            if first is not None and first.pts == key:
                self._packets = chain([first], self._packets)
                return
        raise _IndexMismatchError

    def to_rgb(self, frame: Any) -> Array:
        """Return a frame's pixels as stored, at the size of the video's first frame."""
        # Setting up a conversion costs more than running it, so all frames share one.
        self._convert = self._convert or _new_converter()
        height, width = self.geometry().size(upright=False)
        return self._convert(frame, width, height, "rgb24").to_ndarray()  # type: ignore[no-any-return]


def _new_converter() -> Any:
    import av

    # From PyAV 17 on, a conversion has threads by default. A reader that stays open would miss them after a fork.
    options: dict[str, Any] = {"threads": 1} if int(av.__version__.partition(".")[0]) >= 17 else {}
    return partial(av.video.reformatter.VideoReformatter().reformat, **options)


def _geometry_of(frame: Any) -> Geometry:
    height, width = frame.height, frame.width
    is_deep_gray = frame.format.name in ("gray10le", "gray12le", "gray16le")
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Geometry(height, width, is_deep_gray=is_deep_gray)
    # A stored pixel (x, y) is shown at (a x + c y, b x + d y). Other angles are rounded to quarter turns.
    a, b, _, c, d = np.frombuffer(matrix, np.int32, 5).tolist()
    if abs(b) > abs(a):
        return Geometry(height, width, True, b < 0, c < 0, is_deep_gray)
    return Geometry(height, width, False, d < 0, a < 0, is_deep_gray)
