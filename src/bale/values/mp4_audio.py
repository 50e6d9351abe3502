"""What an MP4 file's tables say about an audio track: how long it plays, and whether its timestamps count samples."""

import struct
from typing import NamedTuple

from bale.values.media import Media
from bale.values.mp4 import _MAX_TABLES_SIZE, _NORMAL_RATE, _children, _find, _header_field, _table, _top_boxes


class AudioTrack(NamedTuple):
    # The length without the encoder's priming and padding.
    seconds: float
    # Whether all packets but the last are equally long, so that the timestamps have no gaps and no jitter.
    is_regular: bool


def audio_track(media: Media, track_id: int) -> AudioTrack | None:
    """Return None if the track has several edits, or tables that cannot be read."""
    start, end = next(((start, end) for kind, start, end in _top_boxes(media) if kind == b"moov"), (0, 0))
    if not 0 < end - start <= _MAX_TABLES_SIZE:
        return None
    movie = memoryview(media._read(start, end))
    try:
        [track] = (track for track in _children(movie, b"trak") if _header_field(_find(track, b"tkhd")) == track_id)
        return _describe(movie, track)
    except (ValueError, IndexError, ZeroDivisionError, struct.error):
        return None


def _describe(movie: memoryview, track: memoryview) -> AudioTrack:
    counts, durations = _table(_find(track, b"mdia/minf/stbl/stts"), 2).T
    scale = _header_field(_find(track, b"mdia/mdhd"))
    seconds = int(counts @ durations) / scale
    if edit_list := _find(track, b"edts/elst"):
        edits = list(struct.iter_unpack(">QqI" if edit_list[0] else ">IiI", edit_list[8:]))
        # An edit that starts at -1 only delays the track.
        [(length, first, rate)] = edits[1:] if edits[0][1] == -1 else edits
        if rate != _NORMAL_RATE:
            raise ValueError("the track is played at another speed")
        seconds -= first / scale
        # An edit's length is rounded to the movie's coarser unit, so it counts only if it ends clearly earlier.
        movie_scale = _header_field(_find(movie, b"mvhd"))
        if length and (length + 1) / movie_scale < seconds:
            seconds = length / movie_scale
    if _find(movie, b"mvex") or not len(counts):
        return AudioTrack(seconds, False)
    inner = durations[:-1] if counts[-1] == 1 else durations
    return AudioTrack(max(0, seconds), bool((inner == durations[0]).all()))
