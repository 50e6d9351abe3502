"""Keeps the paths that a manifest, an index or a template names inside its folder."""

import os
import posixpath

from bale.errors import FormatError
from bale.io.paths import LocalPath, Path


class Confinement:
    """The folder that holds the file `listing`. Joining a path to it with `/` raises if the result lies outside.

    If `listing` is a symbolic link, other links may lead into the folder of its target, as all do in Hugging Face's
    cache. `advice` is appended to the error message. `folder` is for a listing that lies in a subfolder.
    """

    def __init__(self, listing: Path, advice: str = "", *, folder: Path | None = None) -> None:
        self._listing, self.folder, self._advice = listing, folder or listing.parent, advice
        self.is_remote = listing.is_remote
        self._real_folders = tuple(
            os.path.join(path, "") for path in (self.folder.canonical, os.path.dirname(listing.canonical))
        )

    @classmethod
    def of_folder(cls, folder: Path) -> "Confinement":
        """Return the confinement to a folder that the user named. Links in it may lead anywhere."""
        confinement = cls(folder / "manifest")
        confinement._real_folders = ("",)
        return confinement

    def __truediv__(self, name: str) -> Path:
        normalized = posixpath.normpath(name)
        path = self.folder / normalized
        if "\0" in name or "://" in name or f"{normalized}/".startswith(("/", "../")):
            how = ""
        elif isinstance(path, LocalPath) and not os.path.join(path.canonical, "").startswith(self._real_folders):
            how = " by a link"
        else:
            return path
        raise FormatError(f"the path {name!r:.200} leaves the folder{how}{self._advice}", path=str(self._listing))
