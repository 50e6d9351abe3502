"""Finds out what is at a destination before anything is written to it."""

import os

from bale.io.paths import LocalPath, Path
from bale.io.shard_names import pair_names, written_members
from bale.io.staging import Staging


def follow_link(dest: Path) -> Path:
    """Return the real path if `dest` is a symbolic link, `.` or `..`, and otherwise `dest` itself.

    Renaming a file onto a link would replace the link, and leave the data behind it stale.
    """
    if isinstance(dest, LocalPath) and (dest.name in (".", "..") or os.path.islink(dest.path)):
        return LocalPath(dest.canonical)
    return dest


def existing_files(dest: Path) -> list[str]:
    """Return the names, in the parent of `dest`, of the files of the dataset that is there now, first shard first."""
    return [dest.name] if dest.exists() else written_members(dest.name, dest.parent.names())


def existing_real_paths(dest: Path) -> set[str]:
    """Return the canonical paths of `existing_files`. A pair is known by its `.bin`, as it is when it is read."""
    names = [pair_names(name)[1] if name.endswith(".idx") else name for name in existing_files(dest)]
    return {(dest.parent / name).canonical for name in names}


def refuse_if_flushed(staging: Staging) -> None:
    """Release the lock and raise if an earlier writer left records that it had promised to keep."""
    if staging.was_flushed:
        staging.release()
        raise FileExistsError(
            f"{staging.dest}: an interrupted writer left records that it had flushed. "
            f"Save them with `bale repair {staging.dest}`, or delete {staging.folder}"
        )
