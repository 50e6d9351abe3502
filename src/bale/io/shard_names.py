"""Conventions for file names: numbered shards, suffixes, sidecar files and media files.

A set of shards has members such as `train-00003-of-00010.tfrecord`. Its set name, `train@10.tfrecord`, stands for all.
"""

import re
from typing import NamedTuple

_NUMBERED = re.compile(r"(.*)-(\d+)-of-(\d+)(.*)", re.DOTALL | re.ASCII)
_PADDED = re.compile(r"-0\d{4,}-of-\d{5}", re.ASCII)
# Older versions of Hugging Face's `push_to_hub` put a different fingerprint after the number of each shard.
_FINGERPRINT = re.compile(r"^-[0-9a-f]{16}(?=\.|$)")
_SET_NAME = re.compile(r"(.*)@(\d+|\*)((?:\..*)?)", re.DOTALL | re.ASCII)

CODEC_SUFFIXES = {"gz": "gzip", "gzip": "gzip", "zlib": "zlib", "zz": "zlib", "zst": "zstd", "zstd": "zstd"}
CODEC_SUFFIXES |= {"lz4": "lz4", "bz2": "bz2", "xz": "lzma", "lzma": "lzma"}


class ShardName(NamedTuple):
    """The parts of `{stem}-{number}-of-{total}{suffix}`. `width` is the count of digits in the number."""

    stem: str
    number: int
    total: int
    suffix: str
    width: int = 5

    def __str__(self) -> str:
        width = max(self.width, len(str(self.total))) if self.width >= 5 else self.width
        return f"{self.stem}-{self.number:0{width}}-of-{self.total:0{width}}{self.suffix}"


def parse_shard_name(name: str) -> ShardName | None:
    match = _NUMBERED.fullmatch(name)
    return ShardName(match[1], int(match[2]), int(match[3]), match[4], len(match[2])) if match else None


def _parse_set_member(name: str) -> ShardName | None:
    """Like `parse_shard_name`, but leave out any fingerprint, so that the shards of a set have the same suffix."""
    shard = parse_shard_name(name)
    return shard._replace(suffix=_FINGERPRINT.sub("", shard.suffix)) if shard and shard.suffix[:1] == "-" else shard


def suffixes_of(name: str) -> list[str]:
    """Return a file's suffixes in lower case and from last to first, without dots and without any shard number."""
    name = name.rpartition("/")[2]
    if shard := parse_shard_name(name):
        name = shard.stem + shard.suffix
    return name.lower().split(".")[:0:-1]


def last_suffix(name: str) -> str:
    """Return the last suffix that does not name a codec: `jsonl` for `a.jsonl.gz`."""
    return next((suffix for suffix in suffixes_of(name) if suffix not in CODEC_SUFFIXES), "")


def split_at_suffix(name: str, suffixes: tuple[str, ...]) -> tuple[str, str]:
    """Split a name into stem and suffix, before the first of `suffixes` that it has, or else before its last dot."""
    parts = name.split(".")
    known = (index for index, part in enumerate(parts) if index and part.lower() in suffixes)
    split = next(known, max(len(parts) - 1, 1))
    return ".".join(parts[:split]), "".join(f".{part}" for part in parts[split:])


def pair_names(name: str) -> tuple[str, str]:
    """Return the names of Megatron's index and data, given either of them or the prefix that they share."""
    prefix = name[:-4] if name.endswith((".idx", ".bin")) else name
    return f"{prefix}.idx", f"{prefix}.bin"


def is_set_name(name: str) -> bool:
    """Whether a name stands for a whole set of shards, like `train@10.tfrecord` or `train@*`."""
    return _SET_NAME.fullmatch(name) is not None


def members_of(name: str, siblings: list[str]) -> list[str]:
    """Return the shards among `siblings` that `name` stands for, whether it is `train@10.bale` or `train.bale`."""
    set_name = _SET_NAME.fullmatch(name)

    def belongs(shard: ShardName | None) -> bool:
        if shard is None:
            return False
        if set_name is None:
            return shard.stem + shard.suffix == name
        stem, total, suffix = set_name.groups()
        is_named = (shard.stem, shard.suffix) == (stem, suffix) or shard.stem + shard.suffix == stem + suffix
        return is_named and (total == "*" or int(total) == shard.total)

    return sorted((sibling for sibling in siblings if belongs(_parse_set_member(sibling))), key=natural_order)


def written_members(name: str, siblings: list[str]) -> list[str]:
    """Like `members_of`, but only the shards that a writer clearly numbered, so that it is safe to replace them.

    A name such as `sales-2019-of-2024.csv` only looks like a shard's. A set counts if it is zero-padded or complete.
    """
    sets: dict[ShardName, list[str]] = {}
    for member in members_of(name, siblings):
        shard = parse_shard_name(member)
        if shard and shard.number <= shard.total and shard.suffix[:1] in ("", "."):
            sets.setdefault(shard._replace(number=0, width=0), []).append(member)
    certain = (names for names in sets.values() if any(map(_PADDED.search, names)) or not missing_members(names))
    return sorted((member for names in certain for member in names), key=natural_order)


def missing_members(names: list[str]) -> list[str]:
    """Return the shards that the numbered sets among `names` lack. For a set with very many gaps, only the first."""
    sets: dict[ShardName, set[int]] = {}
    for shard in filter(None, map(_parse_set_member, names)):
        sets.setdefault(shard._replace(number=0, width=min(shard.width, 5)), set()).add(shard.number)
    missing = []
    for shard, numbers in sets.items():
        first = int(0 not in numbers and shard.total in numbers)  # The terf tool numbers shards from 1.
        expected = range(first, first + min(shard.total, len(numbers) + 1000))
        missing += [str(shard._replace(number=number)) for number in expected if number not in numbers]
    return missing


def conflicting_members(names: list[str]) -> tuple[str, str] | None:
    """Return two shards that different runs of one job left behind: their totals differ, or only their fingerprints."""
    totals: dict[tuple[str, str], tuple[int, str]] = {}
    seen: dict[ShardName, str] = {}
    for name in names:
        if shard := _parse_set_member(name):
            total, first = totals.setdefault((shard.stem, shard.suffix), (shard.total, name))
            if total != shard.total:
                return first, name
            if seen.setdefault(shard, name) != name:
                return seen[shard], name
    return None


_SIDECAR_SUFFIXES = frozenset(
    {"crc", "idx", "index", "tfindex", "partial", "tmp", "lock", "md5", "sha1", "sha256", "json", "txt", "md", "log"}
    | {"yaml", "yml", "pbtxt", "py", "sh", "ipynb", "manifest"}
)
_SIDECAR_NAMES = frozenset({"readme", "license", "licence", "notice", "checksums", "thumbs.db", "desktop.ini"})


def is_sidecar(name: str) -> bool:
    """Whether a name is that of a marker, an index or a note rather than of records."""
    suffix = plain_suffix(name) if "." in name else None
    return name.startswith((".", "_")) or name.lower() in _SIDECAR_NAMES or suffix in _SIDECAR_SUFFIXES


def expand_set_name(name: str) -> list[str]:
    """Return the usual names of the shards of `train@10.tfrecord`, for a folder that cannot be listed."""
    match = _SET_NAME.fullmatch(name)
    if not match or match[2] == "*":
        return []
    total = int(match[2])
    return [str(ShardName(match[1], number, total, match[3])) for number in range(total)]


def common_prefix(names: list[str]) -> str:
    """Return the text that all `names` begin with. Python 3.15 deprecates `os.path.commonprefix`, which does this."""
    # No two names differ earlier than the first and the last in sorted order.
    prefix, last = min(names), max(names)
    while not last.startswith(prefix):
        prefix = prefix[:-1]
    return prefix


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts `part-2` before `part-10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


IMAGE_SUFFIXES = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "tif", "tiff", "bmp", "avif", "jp2", "image"}
    | {"ppm", "pgm", "pbm", "pnm"}
)
AUDIO_SUFFIXES = frozenset(
    {"wav", "flac", "ogg", "oga", "opus", "m4a", "aiff", "aif", "aac", "mp3", "audio"}
    | {"aifc", "au", "caf", "mka", "rf64", "sph", "w64"}
)
VIDEO_SUFFIXES = frozenset(
    ["mp4", "m4v", "mov", "webm", "mkv", "avi", "ogv", "wmv", "mpg", "mpeg", "h264", "mjpeg", "video"]
)
_MEDIA_KINDS = {
    suffix: kind
    for kind, suffixes in {"image": IMAGE_SUFFIXES, "audio": AUDIO_SUFFIXES, "video": VIDEO_SUFFIXES}.items()
    for suffix in suffixes
}
MANIFEST_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def plain_suffix(name: str) -> str:
    """Return the text after the last dot in lower case, even if it names a codec."""
    return name.rpartition(".")[2].lower()


def media_kind(path: str) -> str | None:
    """Return "image", "audio" or "video" if a file's suffix says so. A folder that is named `video` has no suffix."""
    _, dot, suffix = path.rpartition(".")
    return _MEDIA_KINDS.get(suffix.lower()) if dot else None


def is_media(path: str) -> bool:
    return media_kind(path) is not None


def is_media_manifest(path: str) -> bool:
    return path.rpartition("/")[2].lower() in MANIFEST_NAMES
