"""Expands braces, globs and the names of shard sets to paths, and checks that numbered sets are complete."""

import errno
import fnmatch
import re
from collections.abc import Callable
from itertools import groupby

from bale.catalog.data_files import text_files, warn_of_left_out
from bale.damage import Damage, DamageLog
from bale.errors import FormatError, UnsafeError
from bale.io.listings import names_if_listable
from bale.io.paths import Path
from bale.io.shard_names import (
    conflicting_members,
    expand_set_name,
    is_media,
    is_sidecar,
    members_of,
    missing_members,
    natural_order,
    written_members,
)
from bale.io.staging import staging_path

_MAX_EXPANSIONS = 1_000_000


def is_glob(path: Path) -> bool:
    return re.search(r"[*?\[]", str(path)) is not None


def expand(path: Path, damage: DamageLog) -> list[Path]:
    """Return the files or folders that a path stands for, given that nothing has this very name."""
    siblings = [] if is_glob(path.parent) else names_if_listable(path.parent)
    members = written_members(path.name, siblings) or members_of(path.name, siblings)
    if not members and path.is_remote:
        members = expand_set_name(path.name)
    if members:
        paths = list(map(path.sibling, members))
        check_sets(paths, damage)
        return paths
    if is_glob(path):
        paths = _glob(path)
        check_sets(paths, damage, path.name)
        return paths
    if staging_path(path).exists():
        cause = f"its writer has not finished. If that has died, `bale repair {path}` saves what it wrote"
        if (staging_path(path) / "job").exists():
            cause = "its conversion or build has not finished. If that has died, run it again with resume=True"
        raise FileNotFoundError(f"{path} does not exist: {cause}")
    raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(path))


def _glob(pattern: Path) -> list[Path]:
    """Return the matches of a glob in natural order, without sidecar files unless the pattern asks for those."""
    matches = sorted(pattern.matches(), key=lambda match: natural_order(str(match)))
    wanted = [match for match in matches if is_sidecar(pattern.name) or not is_sidecar(match.name)]
    sidecars = [] if is_sidecar(pattern.name) else [match for match in matches if is_sidecar(match.name)]
    if not wanted:
        texts = set(text_files(match.name for match in sidecars))
        wanted = [match for match in sidecars if match.name in texts]
        sidecars = [match for match in sidecars if match.name not in texts]
    if not any(is_media(match.name) for match in wanted):  # Beside media, text files are captions.
        for _, group in groupby(sidecars, lambda match: str(match.parent)):
            files = list(group)
            warn_of_left_out(files[0].parent, [file.name for file in files])
    if not wanted:
        raise FileNotFoundError(f"{pattern}: the pattern matches no files of records")
    return wanted


def without_braces(text: str, resolve: Callable[[str], Path]) -> list[Path]:
    """Return the paths that `train-{000..127}.tar` stands for, unless a file has that very name."""
    literal = resolve(text)
    if text.startswith("pipe:") and not literal.exists():
        raise UnsafeError("a pipe: source names a command, and bale runs none. Give the path or URL that it reads")
    if "{" not in text or (not literal.is_remote and literal.exists()):
        return [literal]
    import bracex

    try:
        names = bracex.expand(text, keep_escapes=True, limit=_MAX_EXPANSIONS)
    except bracex.ExpansionLimitException:
        raise ValueError(f"The braces in {literal} stand for more than {_MAX_EXPANSIONS:,} names") from None
    paths = list(map(resolve, names))
    return [literal] if literal.is_remote and not paths[0].exists() and literal.exists() else paths


def check_sets(paths: list[Path], damage: DamageLog, pattern: str = "*") -> None:
    """Check that the numbered sets among `paths` do not conflict, and lack no shard that `pattern` matches."""
    by_parent: dict[str, list[Path]] = {}
    for path in paths:
        by_parent.setdefault(str(path.parent), []).append(path)
    for files in by_parent.values():
        _check_folder(files, files[0].parent, damage, pattern)


def _check_folder(files: list[Path], directory: Path, damage: DamageLog, pattern: str) -> None:
    names = [file.name for file in files]
    if conflict := conflicting_members(names):
        cause = f"{conflict[0]} and {conflict[1]} are from different runs. Remove one set, or choose one as name@N"
        raise FormatError(cause, path=str(directory) or ".")
    for name in missing_members(names):
        if fnmatch.fnmatchcase(name, pattern):
            damage.report(Damage(str(directory / name), None, None, None, "this shard is missing"))
