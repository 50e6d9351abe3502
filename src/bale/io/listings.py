"""Finds files in folders that may not be listable, such as those on a web server or in a restricted bucket."""

from collections.abc import Callable

from bale.io.file import File
from bale.io.paths import Path
from bale.io.remote import MAX_REQUESTS, map_concurrently


def names_if_listable(directory: Path) -> list[str]:
    """Return the names in a folder, or none if it is remote and may not be listed."""
    try:
        return directory.names()
    except PermissionError:
        if directory.is_remote:
            return []
        raise


def may_hold(directory: Path, names: list[str], name: str) -> bool:
    """Return whether a folder with these `names` has the file `name`, or may have it but cannot be listed."""
    return name in names or (directory.is_remote and not names)


def open_alternatives(
    alternatives: list[list[Path]], open_file: Callable[[Path], File]
) -> list[tuple[int, File] | None]:
    """Open the first path that exists in each list. Return its index and the file, or None if none exists."""
    folders = {str(path.parent): path.parent for paths in alternatives for path in paths}
    listings = {key: set(names_if_listable(folder)) for key, folder in folders.items()}

    def open_first(paths: list[Path]) -> tuple[int, File] | None:
        for index, path in enumerate(paths):
            names = listings[str(path.parent)]
            if path.name in names:
                return index, open_file(path)
            if path.is_remote and not names:
                try:
                    return index, open_file(path)
                except FileNotFoundError:
                    continue
                except PermissionError:  # A bucket that may not be listed gives this answer for a missing file too.
                    if index == len(paths) - 1:
                        raise
        return None

    is_remote = any(folder.is_remote for folder in folders.values())
    return map_concurrently(open_first, alternatives, MAX_REQUESTS if is_remote else 0)
