"""Numbered sets of shards: `train-00003-of-00010.tfrecord`, which `train@10.tfrecord` stands for."""

import re
from typing import NamedTuple

_NUMBERED = re.compile(r"(.*)-(\d+)-of-(\d+)(.*)", re.DOTALL | re.ASCII)
_PADDED = re.compile(r"-0\d{4,}-of-\d{5}", re.ASCII)
_WHOLE_SET = re.compile(r"(.*)@(\d+|\*)((?:\..*)?)", re.DOTALL | re.ASCII)

CODEC_SUFFIXES = {"gz": "gzip", "gzip": "gzip", "zlib": "zlib", "zz": "zlib", "zst": "zstd", "zstd": "zstd"}
CODEC_SUFFIXES |= {"lz4": "lz4", "bz2": "bz2", "xz": "lzma", "lzma": "lzma"}


class ShardName(NamedTuple):
    stem: str
    number: int
    total: int
    suffix: str
    width: int = 5

    def __str__(self) -> str:
        width = max(self.width, len(str(self.total))) if self.width >= 5 else self.width
        return f"{self.stem}-{self.number:0{width}}-of-{self.total:0{width}}{self.suffix}"


def parse_shard_name(name: str) -> ShardName | None:
    found = _NUMBERED.fullmatch(name)
    return ShardName(found[1], int(found[2]), int(found[3]), found[4], len(found[2])) if found else None


def suffixes_of(name: str) -> list[str]:
    """The parts of a file's name after each dot, the last first, without any shard number."""
    name = name.rpartition("/")[2]
    if shard := parse_shard_name(name):
        name = shard.stem + shard.suffix
    return name.lower().split(".")[:0:-1]


def last_suffix(name: str) -> str:
    """Leaving out those of codecs."""
    return next((suffix for suffix in suffixes_of(name) if suffix not in CODEC_SUFFIXES), "")


def split_at_suffix(name: str, suffixes: tuple[str, ...]) -> tuple[str, str]:
    """Before the first of those `suffixes`, or else before the last dot."""
    parts = name.split(".")
    at = next((at for at, part in enumerate(parts) if at and part.lower() in suffixes), max(len(parts) - 1, 1))
    return ".".join(parts[:at]), "".join(f".{part}" for part in parts[at:])


def names_whole_set(name: str) -> bool:
    return _WHOLE_SET.fullmatch(name) is not None


def members_of(name: str, siblings: list[str]) -> list[str]:
    """The shards among `siblings` that `name` stands for, be it `train@10.tfrecord` or plain `train.tfrecord`."""
    whole_set = _WHOLE_SET.fullmatch(name)

    def belongs(shard: ShardName | None) -> bool:
        if shard is None:
            return False
        if whole_set is None:
            return shard.stem + shard.suffix == name
        stem, total, suffix = whole_set.groups()
        is_named = (shard.stem, shard.suffix) == (stem, suffix) or shard.stem + shard.suffix == stem + suffix
        return is_named and (total == "*" or int(total) == shard.total)

    return sorted((sibling for sibling in siblings if belongs(parse_shard_name(sibling))), key=natural_order)


def written_members(name: str, siblings: list[str]) -> list[str]:
    """Those of `members_of` that a writer surely numbered, which `sales-2019-of-2024.csv` need not be."""
    sets: dict[ShardName, list[str]] = {}
    for member in members_of(name, siblings):
        if (shard := parse_shard_name(member)) and shard.number <= shard.total and shard.suffix[:1] in ("", "."):
            sets.setdefault(shard._replace(number=0, width=0), []).append(member)
    sure = (names for names in sets.values() if any(map(_PADDED.search, names)) or not missing_members(names))
    return sorted((member for names in sure for member in names), key=natural_order)


def missing_members(names: list[str]) -> list[str]:
    """The shards that the numbered sets among `names` lack. Of a set with many gaps, only the first are given."""
    sets: dict[ShardName, set[int]] = {}
    for shard in filter(None, map(parse_shard_name, names)):
        sets.setdefault(shard._replace(number=0, width=min(shard.width, 5)), set()).add(shard.number)
    missing = []
    for shard, numbers in sets.items():
        first = int(0 not in numbers and shard.total in numbers)  # terf counts from 1
        expected = range(first, first + min(shard.total, len(numbers) + 1000))
        missing += [str(shard._replace(number=number)) for number in expected if number not in numbers]
    return missing


def rival_members(names: list[str]) -> tuple[str, str] | None:
    """Two shards that have one name but different totals, as two runs of one job leave behind."""
    seen: dict[tuple[str, str], tuple[int, str]] = {}
    for name in names:
        if shard := parse_shard_name(name):
            total, first = seen.setdefault((shard.stem, shard.suffix), (shard.total, name))
            if total != shard.total:
                return first, name
    return None


_SIDECAR_SUFFIXES = frozenset(
    {"crc", "idx", "index", "tfindex", "partial", "tmp", "lock", "md5", "sha1", "sha256", "json", "txt", "md", "log"}
    | {"yaml", "yml", "pbtxt", "py", "sh", "ipynb"}
)
_SIDECAR_NAMES = frozenset({"readme", "license", "licence", "notice", "checksums", "thumbs.db", "desktop.ini"})


def is_sidecar(name: str) -> bool:
    """Whether a name is that of a marker, an index or a note rather than of records."""
    last_suffix = name.rpartition(".")[2].lower() if "." in name else None
    return name.startswith((".", "_")) or name.lower() in _SIDECAR_NAMES or last_suffix in _SIDECAR_SUFFIXES


def spelled_out(name: str) -> list[str]:
    """The usual names of the shards of `train@10.tfrecord`, for where they cannot be listed."""
    found = _WHOLE_SET.fullmatch(name)
    total = int(found[2]) if found and found[2] != "*" else 0
    return [str(ShardName(found[1], number, total, found[3])) for number in range(total) if found]


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `part-2` before `part-10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


PICTURE_SUFFIXES = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "tif", "tiff", "bmp", "avif", "jp2", "image"}
    | {"ppm", "pgm", "pbm", "pnm"}
)
SOUND_SUFFIXES = frozenset(["wav", "flac", "ogg", "oga", "opus", "m4a", "aiff", "aif", "aac", "mp3", "audio"])
MANIFEST_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def plain_suffix(name: str) -> str:
    return name.rpartition(".")[2].lower()


def is_media(name: str) -> bool:
    return (suffix := plain_suffix(name)) in PICTURE_SUFFIXES or suffix in SOUND_SUFFIXES


def is_manifest(path: str) -> bool:
    return path.rpartition("/")[2].lower() in MANIFEST_NAMES
