"""Gives the steps of episodes their frames, as images that refer to the videos."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import CorruptError
from bale.formats.base.shard import ReadOptions
from bale.formats.lerobot.layout import Episode
from bale.io.confinement import Confinement
from bale.io.remote import warm_up
from bale.runtime.locks import Lock
from bale.values.image import Image
from bale.values.video import Video
from bale.values.video_frames import FrameReference

DEFAULT_TOLERANCE = 1e-4
# Each video keeps its index of frames, and a v2 dataset may have hundreds of thousands of videos.
_MAX_VIDEOS = 8192


class Cameras:
    """Keeps one `Video` for each file of a dataset, since frames share an index and decoders only through it."""

    def __init__(self, root: Confinement, options: ReadOptions) -> None:
        self._root, self._options = root, options
        tolerance = options.extra.get("frame_tolerance")
        self._tolerance = DEFAULT_TOLERANCE if tolerance is None else float(tolerance)
        if not self._tolerance >= 0:
            raise ValueError(f"frame_tolerance must be zero or more, not {tolerance}")
        self._videos: dict[str, Video] = {}
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_videos": {}}

    def _video(self, episode: Episode, camera: str) -> Video:
        name = episode.videos[camera][0]
        video = self._videos.get(name)
        if video is not None:
            return video
        path = self._root / name
        try:
            video = Video._referring_to(self._options.open_file(path))
        except (FileNotFoundError, NotADirectoryError):
            cause = f"the video of episode {episode.number}, camera {camera}, is missing"
            raise CorruptError(cause, path=str(path)) from None
        with self._lock:
            if len(self._videos) >= _MAX_VIDEOS:
                del self._videos[next(iter(self._videos))]
            return self._videos.setdefault(name, video)

    def open_ahead(self, episodes: Iterable[Episode], cameras: list[str]) -> None:
        """Open remote videos concurrently, since each may take a request."""
        if self._root.is_remote:
            places = {own.videos[camera][0]: (own, camera) for own in episodes for camera in cameras}
            warm_up(lambda name: self._video(*places[name]), places.keys() - self._videos.keys())

    def frames(self, episode: Episode, camera: str, timestamps: Array) -> list[Image]:
        """Return the frames at these seconds within the episode."""
        video, start = self._video(episode, camera), episode.videos[camera][1]
        origin = f"episode {episode.number}, camera {camera}"
        # After half an hour, a float32 is too coarse for the tolerance.
        tolerances = self._tolerance + np.abs(np.spacing(timestamps)).astype(float)
        return [
            Image._referring_to(FrameReference(video, start + time, tolerance, origin))
            for time, tolerance in zip(timestamps.tolist(), tolerances.tolist(), strict=True)
        ]
