"""The files under a folder, and which of them hold its records."""

import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator

from bale.errors import DataWarning
from bale.formats.base.format import Format
from bale.formats.registry import format_by_suffix
from bale.io.paths import Path
from bale.io.remote import warm_up
from bale.io.shard_names import is_manifest, is_media, is_sidecar, last_suffix, parse_shard_name, plain_suffix
from bale.io.split_names import PUSHED_SHARD, split_of_path

_MOST_LEVELS = 8
# A folder with one of these is a dataset of its own.
_INDEXES = frozenset({"index.json", "state.json", "features.json"})
WHOLE_DATASET = "/."
_OTHER_DATA = frozenset(["zip", "tar", "tgz", "npy", "npz", "h5", "hdf5", "avro", "orc", "xlsx", "xls", "pkl", "mds"])
_NOTES = re.compile(
    r"(readme|licen[cs]e|notice|requirements|changelog|citation|checksums?|.*sums|config|state|index|features|metadata"
    r"|dataset_(infos?|dict)|.*labels|classes|vocab.*|tokenizer.*)\.\w+",
    re.IGNORECASE,
)


def name_in(path: str) -> str:
    return path.rpartition("/")[2]


def walk(folder: Path, prefix: str = "", depth: int = 0) -> Iterator[str]:
    """Relative paths. That of an empty folder ends in a slash, and that of a whole dataset in `WHOLE_DATASET`."""
    names = sorted(
        name for name in folder.names() if not name.startswith(".") and name not in ("__MACOSX", "__pycache__")
    )
    if depth and _INDEXES.intersection(names) and not any(map(is_media, names)):
        yield prefix[:-1] + WHOLE_DATASET
        return
    if depth and not names:
        yield prefix
    if folder.is_remote and depth < _MOST_LEVELS:
        inner = (folder / name for name in names if not is_media(name))
        warm_up(lambda place: place.names(), (place for place in inner if place.is_directory()))
    for name in names:
        if is_media(name) or not (folder / name).is_directory():
            yield prefix + name
        elif depth < _MOST_LEVELS:
            yield from walk(folder / name, f"{prefix}{name}/", depth + 1)


def is_candidate(path: str) -> bool:
    """Whether it is a file that is not known for something else."""
    is_private = any(folder.startswith("_") and "=" not in folder for folder in path.split("/")[:-1])
    return not (path.endswith(("/", WHOLE_DATASET)) or is_private or is_media(path) or is_sidecar(name_in(path)))


def kind_of(path: str, wanted: Format | None = None) -> str | None:
    """The format whose records the name promises."""
    found = format_by_suffix(path)
    return found.name if found and (found is wanted or not found.may_hold_other_things) else None


def holds_media(paths: list[str]) -> bool:
    """Whether media are what the folder is about, and not a picture for its README."""
    media, others = sum(map(is_media, paths)), [path for path in paths if not is_media(path)]
    if not media and not any(plain_suffix(path) in ("mp4", "mov", "webm", "mkv", "avi") for path in others):
        return False
    if any(map(is_manifest, others)):
        return True
    tables = [path for path in others if path.endswith(WHOLE_DATASET) or (is_candidate(path) and kind_of(path))]
    return media >= max(len(tables), 1) and not any(
        path.startswith("data/") or split_of_path(path) for path in tables if kind_of(path) != "csv"
    )


def record_files(paths: list[str], format: Format | None) -> list[str]:
    """Those of the commonest format. Numbered archives, JSON and plain text count, in turn, where there is no other."""
    candidates = list(filter(is_candidate, paths))
    pushed = list(filter(PUSHED_SHARD.fullmatch, candidates))
    counts = Counter(filter(None, (kind_of(path, format) for path in pushed or candidates)))
    if counts:
        best = max(
            counts, key=lambda kind: (format is not None and kind == format.name, counts[kind], kind == "parquet")
        )
        return [path for path in pushed or candidates if kind_of(path, format) == best]
    archives = list(filter(format_by_suffix, candidates))
    if any(re.search(r"\d\.", name_in(path)) for path in archives):
        return archives
    weak = [path for path in paths if not name_in(path).startswith("_") and not _NOTES.fullmatch(name_in(path))]
    by_suffix = ([path for path in weak if last_suffix(path) == suffix] for suffix in ("json", "txt"))
    unknown = [path for path in candidates if last_suffix(path) not in ("json", "txt")]
    numbered = [path for path in unknown if parse_shard_name(name_in(path)) or "." not in name_in(path)]
    return (unknown if numbered else []) or next(filter(None, by_suffix), archives or unknown)


def warn_of_left_out(directory: Path, paths: Iterable[str]) -> None:
    """Of those among `paths` that may hold records."""
    found, peeks = [], 16
    for path in paths:
        name, suffix = name_in(path), last_suffix(path)
        if path.endswith(WHOLE_DATASET):
            found.append(path.removesuffix(WHOLE_DATASET))
        elif is_candidate(path) or (name.startswith("_") and not is_sidecar(name[1:])):
            is_data = kind_of(name) or suffix in _OTHER_DATA or parse_shard_name(name) or suffix in ("json", "txt")
            found += [path] if is_data else []
        elif is_media(name) and "/" not in path:
            found.append(path)
        elif plain_suffix(name) in ("json", "txt") and not _NOTES.fullmatch(name):
            peeks -= 1
            found += [path] if peeks < 0 or _looks_like_records(directory / path) else []
    if found:
        files = f"{found[0]!r}, which" if len(found) == 1 else f"{len(found)} files, such as {found[0]!r}, that"
        warnings.warn(f"{directory}: left out {files} may hold records", DataWarning, stacklevel=6)


def _looks_like_records(place: Path) -> bool:
    source = place.open()
    data = b"" if source.is_pipe else source.peek(1 << 16)
    source.close()
    head = data.decode(json.detect_encoding(data), "replace")
    if plain_suffix(place.name) == "txt":
        return head.count("\n") > 1 or bool(split_of_path(place.name))
    return re.match(r"\s*(\[\s*\{|\{.*\}\s*\n\s*\{|\{[^\n]{15000})", head) is not None
