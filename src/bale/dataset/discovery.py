"""Which files a path, pattern or directory stands for."""

import errno
import fnmatch
import re

from bale.damage import Damage, DamageLog
from bale.errors import FormatError
from bale.storage.places import Place
from bale.storage.shard_names import (
    is_sidecar,
    members_of,
    missing_members,
    natural_order,
    rival_members,
    spelled_out,
    written_members,
)
from bale.storage.staging import staging_place


def files_in(directory: Place, damage: DamageLog) -> list[Place]:
    names = sorted(directory.names(), key=natural_order)
    entries = [directory / name for name in names if not is_sidecar(name)]
    files = [entry for entry in entries if not entry.is_directory()]
    if not files:
        inside = f" It has the directories {', '.join(entry.name for entry in entries[:5])}; open one of those"
        raise FileNotFoundError(f"{directory}: the directory holds no files of records.{inside if entries else ''}")
    return _whole(files, directory, damage)


def expand(place: Place, damage: DamageLog) -> list[Place]:
    """The files or directories that a name which does not itself exist stands for."""
    siblings = place.parent.names()
    members = written_members(place.name, siblings) or members_of(place.name, siblings)
    if members := members or (spelled_out(place.name) if place.is_remote else []):
        return _whole([place.parent / name for name in members], place.parent, damage)
    if re.search(r"[*?\[]", str(place)):
        matches = sorted(place.matches(), key=lambda match: natural_order(str(match)))
        # A pattern that itself ends like a sidecar asks for such files.
        wanted = [match for match in matches if is_sidecar(place.name) or not is_sidecar(match.name)]
        if not wanted:
            raise FileNotFoundError(f"{place}: the pattern matches no files of records")
        by_parent: dict[str, list[Place]] = {}
        for match in wanted:
            by_parent.setdefault(str(match.parent), []).append(match)
        for files in by_parent.values():
            _whole(files, files[0].parent, damage, place.name)
        return wanted
    if staging_place(place).exists():
        cause = f"its writer has not finished. If that has died, `bale repair {place}` saves what it wrote"
        if (staging_place(place) / "job").exists():
            cause = "its conversion or build has not finished. If that has died, run it again with resume=True"
        raise FileNotFoundError(f"{place} does not exist: {cause}")
    raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(place))


def _whole(files: list[Place], directory: Place, damage: DamageLog, pattern: str = "*") -> list[Place]:
    """Check that no numbered set among `files` lacks a shard that `pattern` asks for."""
    names = [file.name for file in files]
    if rivals := rival_members(names):
        cause = f"{rivals[0]} and {rivals[1]} are from different runs. Remove one set, or choose one as name@N"
        raise FormatError(cause, path=str(directory) or ".")
    for name in missing_members(names):
        if fnmatch.fnmatchcase(name, pattern):
            damage.report(Damage(str(directory / name), None, None, None, "this shard is missing"))
    return files
