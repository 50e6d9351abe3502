"""Which files a path, pattern or directory stands for."""

import errno
import fnmatch
import re
from collections.abc import Callable
from itertools import groupby

from bale.catalog.listing import record_files, warn_of_left_out
from bale.damage import Damage, DamageLog
from bale.errors import FormatError, UnsafeError
from bale.io.paths import Path
from bale.io.shard_names import (
    conflicting_members,
    expand_set_name,
    is_sidecar,
    members_of,
    missing_members,
    natural_order,
    written_members,
)
from bale.io.staging import staging_path

_MOST_EXPANSIONS = 1_000_000


def expand(place: Path, damage: DamageLog) -> list[Path]:
    """The files or directories that a name which does not itself exist stands for."""
    siblings = place.parent.names()
    members = written_members(place.name, siblings) or members_of(place.name, siblings)
    if members := members or (expand_set_name(place.name) if place.is_remote else []):
        return _whole(list(map(place.sibling, members)), place.parent, damage)
    if re.search(r"[*?\[]", str(place)):
        matches = sorted(place.matches(), key=lambda match: natural_order(str(match)))
        # A pattern that itself ends like a sidecar asks for such files.
        wanted = [match for match in matches if is_sidecar(place.name) or not is_sidecar(match.name)]
        others = [match for match in matches if is_sidecar(match.name) and not is_sidecar(place.name)]
        texts = set(record_files([match.name for match in others], None)) if not wanted else set()
        wanted += [match for match in others if match.name in texts]
        for _, left_out in groupby(
            (match for match in others if match.name not in texts), lambda match: str(match.parent)
        ):
            files = list(left_out)
            warn_of_left_out(files[0].parent, [file.name for file in files])
        if not wanted:
            raise FileNotFoundError(f"{place}: the pattern matches no files of records")
        check_sets(wanted, damage, place.name)
        return wanted
    if staging_path(place).exists():
        cause = f"its writer has not finished. If that has died, `bale repair {place}` saves what it wrote"
        if (staging_path(place) / "job").exists():
            cause = "its conversion or build has not finished. If that has died, run it again with resume=True"
        raise FileNotFoundError(f"{place} does not exist: {cause}")
    raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(place))


def without_braces(text: str, place_at: Callable[[str], Path]) -> list[Path]:
    """What a pattern such as `train-{000..127}.tar` stands for. A file that has that very name goes first."""
    literal = place_at(text)
    if text.startswith("pipe:") and not literal.exists():
        raise UnsafeError("a pipe: source names a command, and bale runs none. Give the path or URL that it reads")
    if "{" not in text or (not literal.is_remote and literal.exists()):
        return [literal]
    import bracex

    try:
        names = bracex.expand(text, keep_escapes=True, limit=_MOST_EXPANSIONS)
    except bracex.ExpansionLimitException:
        raise ValueError(f"the braces in {literal} stand for more than {_MOST_EXPANSIONS:,} names") from None
    places = list(map(place_at, names))
    return [literal] if literal.is_remote and not places[0].exists() and literal.exists() else places


def check_sets(places: list[Path], damage: DamageLog, pattern: str = "*") -> None:
    by_parent: dict[str, list[Path]] = {}
    for place in places:
        by_parent.setdefault(str(place.parent), []).append(place)
    for files in by_parent.values():
        _whole(files, files[0].parent, damage, pattern)


def _whole(files: list[Path], directory: Path, damage: DamageLog, pattern: str = "*") -> list[Path]:
    """Check that no numbered set among `files` lacks a shard that `pattern` asks for."""
    names = [file.name for file in files]
    if rivals := conflicting_members(names):
        cause = f"{rivals[0]} and {rivals[1]} are from different runs. Remove one set, or choose one as name@N"
        raise FormatError(cause, path=str(directory) or ".")
    for name in missing_members(names):
        if fnmatch.fnmatchcase(name, pattern):
            damage.report(Damage(str(directory / name), None, None, None, "this shard is missing"))
    return files
