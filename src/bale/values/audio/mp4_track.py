"""What an MP4 file's tables say about an audio track: how long it plays, and whether its timestamps count samples."""

from typing import NamedTuple

from bale.values.media import Media
from bale.values.mp4 import find_box, header_field, only_edit, read_table, read_track


class AudioTrack(NamedTuple):
    # The length without the encoder's priming and padding.
    seconds: float
    # Whether all packets but the last are equally long, so that the timestamps have no gaps and no jitter.
    is_regular: bool


def audio_track(media: Media, track_id: int) -> AudioTrack | None:
    """Return None if the track has several edits, or tables that cannot be read."""
    return read_track(media, track_id, _describe)


def _describe(movie: memoryview, track: memoryview) -> AudioTrack:
    counts, durations = read_table(find_box(track, b"mdia/minf/stbl/stts"), 2).T
    scale = header_field(find_box(track, b"mdia/mdhd"))
    seconds = int(counts @ durations) / scale
    if edit_list := find_box(track, b"edts/elst"):
        length, first = only_edit(edit_list)
        seconds -= first / scale
        # An edit's length is rounded to the movie's coarser unit, so it counts only if it ends clearly earlier.
        movie_scale = header_field(find_box(movie, b"mvhd"))
        if length and (length + 1) / movie_scale < seconds:
            seconds = length / movie_scale
    if find_box(movie, b"mvex") or not len(counts):
        return AudioTrack(seconds, False)
    inner = durations[:-1] if counts[-1] == 1 else durations
    return AudioTrack(max(0, seconds), bool((inner == durations[0]).all()))
