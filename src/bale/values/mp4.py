"""What bale reads from an MP4 or QuickTime file itself: whether it is whole, and when its frames are shown.

FFmpeg tells a frame's presentation time only when it reads the frame. The `moov` box has all of them in three small
tables, so that a frame can be found by its number without reading the rest of the file.
"""

import struct
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from bale.aliases import Int64s
from bale.errors import CorruptError
from bale.values.media import Media

Result = TypeVar("Result")

_MAX_TABLES_SIZE = 256 << 20
_MAX_FRAMES = 1 << 25
_NORMAL_RATE = 1 << 16


def _top_boxes(media: Media) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type of each box, and the range of its content."""
    offset, total = 0, media._size
    while offset + 8 <= total:
        header = media._read(offset, offset + 16)
        size, box_type, start = int.from_bytes(header[:4]), header[4:8], offset + 8
        if size == 1:  # A 64-bit size follows the type.
            size, start = int.from_bytes(header[8:]), offset + 16
        if size < 8:
            return
        yield box_type, start, offset + size
        offset += size


def check_whole(media: Media) -> None:
    """Raise if a box that holds media or its index extends past the end of the file.

    Counting packets would not detect this, because an edit list legitimately leaves some out.
    """
    for box_type, _, end in _top_boxes(media):
        if end > media._size and box_type in (b"mdat", b"moof", b"moov"):
            raise CorruptError("the MP4 file is cut off")


def is_fragmented(media: Media) -> bool:
    return any(box_type == b"moof" for box_type, _, _ in _top_boxes(media))


def _children(box: memoryview, wanted: bytes) -> Iterator[memoryview]:
    offset = 0
    while offset + 8 <= len(box) and (size := int.from_bytes(box[offset : offset + 4])) >= 8:
        if box[offset + 4 : offset + 8] == wanted:
            yield box[offset + 8 : offset + size]
        offset += size


def find_box(box: memoryview, path: bytes) -> memoryview:
    """Return the content of a nested box, which is empty if there is none."""
    for name in path.split(b"/"):
        box = next(_children(box, name), memoryview(b""))
    return box


def read_table(box: memoryview, columns: int) -> Int64s:
    count = int.from_bytes(box[4:8])
    return np.frombuffer(box[8:], ">i4", count * columns).astype(np.int64).reshape(count, columns)


def _expanded(runs: Int64s) -> Int64s:
    if (runs[:, 0] < 0).any() or runs[:, 0].sum() > _MAX_FRAMES:
        raise ValueError("too many frames")
    return runs[:, 1].repeat(runs[:, 0])


def header_field(header: memoryview) -> int:
    """Return the number after the two dates of a header: a movie's or a medium's time scale, or a track's ID."""
    return int.from_bytes(header[20:24] if header[0] else header[12:16])


def read_track(media: Media, track_id: int, read: Callable[[memoryview, memoryview], Result]) -> Result | None:
    """Call `read` with the movie's box and the track's. Return None if they are missing or cannot be read."""
    start, end = next(((start, end) for kind, start, end in _top_boxes(media) if kind == b"moov"), (0, 0))
    if not 0 < end - start <= _MAX_TABLES_SIZE:
        return None
    movie = memoryview(media._read(start, end))
    try:
        [track] = (track for track in _children(movie, b"trak") if header_field(find_box(track, b"tkhd")) == track_id)
        return read(movie, track)
    except (ValueError, IndexError, ZeroDivisionError, OverflowError, struct.error):
        return None


def only_edit(edit_list: memoryview) -> tuple[int, int]:
    """Return the length and the start of a track's edit. Raise `ValueError` for several, or for another speed."""
    edits = list(struct.iter_unpack(">QqI" if edit_list[0] else ">IiI", edit_list[8:]))
    # An edit that starts at -1 only delays the track.
    [(length, first, rate)] = edits[1:] if edits[0][1] == -1 else edits
    if rate != _NORMAL_RATE:
        raise ValueError("the track is played at another speed")
    return length, first


def frame_times(media: Media, track_id: int) -> tuple[Int64s, Int64s, bool] | None:
    """Return the ascending times of a track's shown frames and of its key frames, counted from the first shown frame.

    The unit is that of the track. The third item tells whether frames are stored out of order. The file must not be
    fragmented. Return None if the tables are irregular.
    """
    return read_track(media, track_id, _track_times)


def _track_times(movie: memoryview, track: memoryview) -> tuple[Int64s, Int64s, bool] | None:
    tables = find_box(track, b"mdia/minf/stbl")
    durations = _expanded(read_table(find_box(tables, b"stts"), 2))
    if len(durations) != int.from_bytes(find_box(tables, b"stsz")[8:12]) or (durations < 0).any():
        return None
    times = durations.cumsum() - durations
    if offsets := find_box(tables, b"ctts"):
        times += _expanded(read_table(offsets, 2))
    keys = times[read_table(sync, 1)[:, 0] - 1] if (sync := find_box(tables, b"stss")) else times
    shown, is_reordered = np.sort(times), bool((np.diff(times) < 0).any())
    if edit_list := find_box(track, b"edts/elst"):
        length, first = only_edit(edit_list)
        track_scale, movie_scale = header_field(find_box(track, b"mdia/mdhd")), header_field(find_box(movie, b"mvhd"))
        length = (length * track_scale + movie_scale // 2) // movie_scale
        if not length:
            return None
        shown = shown[(shown >= first) & (shown < first + length)]
    return (shown - shown[0], np.sort(keys) - shown[0], is_reordered) if keys[0] == times[0] else None
