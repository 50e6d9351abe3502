"""The files that a manifest, an index or a template may name."""

import os
import posixpath

from bale.errors import FormatError
from bale.io.paths import LocalPath, Path


class Confinement:
    """The folder in which `listing` stands, and no more.

    If `listing` is a link, others may lead into the folder of its real file, as all do in Hugging Face's cache.
    """

    def __init__(self, listing: Path, advice: str = "") -> None:
        self._listing, self._folder, self._advice = listing, listing.parent, advice
        self.is_remote = listing.is_remote
        self._real_folders = tuple(
            os.path.join(path, "") for path in (self._folder.canonical, os.path.dirname(listing.canonical))
        )

    def __truediv__(self, path: str) -> Path:
        plain = posixpath.normpath(path)
        place = self._folder / plain
        if "\0" in path or "://" in path or f"{plain}/".startswith(("/", "../")):
            way = ""
        elif isinstance(place, LocalPath) and not os.path.join(place.canonical, "").startswith(self._real_folders):
            way = " by a link"
        else:
            return place
        raise FormatError(f"the path {path!r:.200} leaves the folder{way}{self._advice}", path=str(self._listing))
