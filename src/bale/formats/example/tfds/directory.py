"""TFDS directories: `dataset_info.json`, `features.json`, class names, and shards of Examples for each split."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.columns.model import Column
from bale.damage import Damage
from bale.errors import BaleError, CorruptError, FormatError
from bale.formats.base.block import StoredBlock
from bale.formats.base.payloads import Decoder, RawDecoder
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.example.decoding import ExampleDecoder
from bale.formats.example.tfds.columns import decode_columns, stored_schema
from bale.formats.example.tfds.features import Feature, decode_feature, leaf_keys, parse_feature
from bale.formats.example.tfds.splits import chosen_rows
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.paths import Path
from bale.io.shard_names import natural_order

_INFO, _FEATURES = "dataset_info.json", "features.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_FILE_FORMATS = ("tfrecord", "array_record")
# Few records take less of a shard than this.
_SMALL_RECORD = 16

MakeShard = Callable[[File, ReadOptions, Decoder], Shard]


class _Decoder:
    def __init__(self, features: Feature, options: ReadOptions) -> None:
        self._all_features, self._options, selection = features, options, options.selection
        self._features = features if selection is None else selection.apply_to_record(features)
        self._examples, self._max_size = ExampleDecoder(options.fields), options.max_record_size

    def record(self, data: Buffer, start: int, end: int) -> Any:
        return decode_feature(self._features, self._examples.record(data, start, end), "", self._max_size)

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column:
        return decode_columns(self._features, self._examples.columns(parts, order), "", self._max_size)

    def unselected(self) -> "_Decoder":
        return _Decoder(self._all_features, replace(self._options, fields=None))


class _Portion(Shard):
    """Some rows of a shard that is said to have `total`."""

    def __init__(self, shard: Shard, rows: range, total: int) -> None:
        super().__init__(shard.file, shard.options)
        self._shard, self._rows, self._total = shard, rows, total

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        first, stop = self._rows.start + start, self._rows.stop
        reached, skips = 0 if self.options.damage.skips else first, self.options.damage.skips
        for block in self._shard.scan(0 if skips else first):
            reached = int(block.numbers[-1]) + 1
            wanted = ((block.numbers >= (self._rows.start if skips else first)) & (block.numbers < stop)).nonzero()[0]
            yield block.take(wanted[start:] if skips else wanted)
            start = max(0, start - len(wanted))
            if reached >= stop and stop < self._total:
                return
        if reached != self._total and all(damage.path != self.file.name for damage in self.options.damage.found):
            cause = f"the shard has {reached} records, but {_INFO} says {self._total}"
            self.options.damage.report(Damage(self.file.name, None, None, reached, cause))

    def count(self, up_to: int | None = None) -> int:
        if self.options.damage.skips:
            return sum(map(len, self.scan()))
        # Callers allocate by the count, so it is believed only as far as the shard's size bears it out.
        if _SMALL_RECORD * self._total > self.file.size and (count := self._shard.count()) != self._total:
            raise CorruptError(f"the shard has {count} records, but {_INFO} says {self._total}", path=self.file.name)
        return len(self._rows)

    def read(self, rows: Int64s) -> list[StoredBlock]:
        rows = rows + (self._lost_before() if self.options.damage.skips else self._rows.start)
        if rows[-1] >= self._shard.count(int(rows[-1]) + 1):
            raise CorruptError(f"the shard has fewer records than {_INFO} says", path=self.file.name)
        return self._shard.read(rows)

    def _lost_before(self) -> int:
        """The row at which this portion begins among the shard's good records."""
        start = self._rows.start
        return sum(int((block.numbers < start).sum()) for block in self._shard.scan()) if start else 0


def _version_folder(directory: Path) -> Path | None:
    names = directory.names()
    if _INFO in names and (_FEATURES in names or _lists_shards(directory / _INFO)):
        return directory
    versions = sorted((name for name in names if re.fullmatch(r"\d+\.\d+\.\d+", name)), key=natural_order)
    return _version_folder(directory / versions[-1]) if versions else None


def _lists_shards(info: Path) -> bool:
    """Hugging Face has a file of the same name."""
    return re.search(rb'"(shardLengths|numShards)"', info.read_bytes()) is not None


class _Folder:
    def __init__(self, place: Path) -> None:
        self.place, self._confined = place, Confinement(place / _INFO)
        self._listings: dict[str, set[str]] = {}
        self.features: Feature = None
        try:
            self.info = json.loads((place / _INFO).read_bytes())
            if described := self.find(_FEATURES):
                self.features = parse_feature(json.loads(described.read_bytes()))
            self.name = "" + self.info["name"]
            splits = {"" + split["name"]: split for split in self.info["splits"]}
            self._templates = {name: "" + split.get("filepathTemplate", _TEMPLATE) for name, split in splits.items()}
            self.shard_lengths = {name: list(map(int, split.get("shardLengths", []))) for name, split in splits.items()}
            if not all(0 <= length < 2**40 for lengths in self.shard_lengths.values() for length in lengths):
                raise ValueError("a shard has an impossible length")
            # The oldest releases tell only how many shards there are.
            self.uncounted = {
                name: int(split.get("numShards", 0)) for name, split in splits.items() if "shardLengths" not in split
            }
        except BaleError as error:
            raise error._with_location(str(place)) from None
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError) as error:
            raise CorruptError(f"the TFDS description is malformed ({error!r})", path=str(place)) from None
        self.file_format = self.info.get("fileFormat", "tfrecord")
        if self.file_format not in _FILE_FORMATS:
            cause = f"this TFDS dataset is stored as {self.file_format!s:.80}, not as TFRecord or ArrayRecord"
            raise FormatError(cause, path=str(place))

    def find(self, path: str) -> Path | None:
        file = self._confined / path
        folder = str(file.parent)
        if folder not in self._listings:
            self._listings[folder] = set(file.parent.names())
        return file if file.name in self._listings[folder] else None

    def shard_path(self, split: str, number: int, total: int) -> str:
        width = max(5, len(str(total)))
        values = {
            "SHARD_X_OF_Y": "{SHARD_INDEX}-of-{NUM_SHARDS}",
            "DATASET": self.name,
            "SPLIT": split,
            "FILEFORMAT": self.file_format,
            "SHARD_INDEX": f"{number:0{width}}",
            "NUM_SHARDS": f"{total:0{width}}",
        }
        path: str = self._templates[split]
        for key, value in values.items():
            path = path.replace(f"{{{key}}}", value)
        return path

    def classes(self) -> dict[str, list[str]]:
        # A file's name joins nested keys with "-", and has "." for a "/" in a key, so only the features tell its field.
        paths = {"-".join(key.replace("/", ".") for key in keys): "/".join(keys) for keys in leaf_keys(self.features)}
        classes = {}
        for name in sorted(self.place.names()):
            if (stem := name.removesuffix(".labels.txt")) != name:
                lines = (self._confined / name).read_bytes().splitlines()
                names = (line.decode(errors="surrogateescape").strip() for line in lines)
                classes[paths.get(stem, stem.replace("-", "/"))] = list(filter(None, names))
        return classes


def discover(directory: Path, options: ReadOptions, file_format: str, make_shard: MakeShard) -> Contents | None:
    """`file_format` is TFDS's name for the format of the shards."""
    place = _version_folder(directory)
    if place is None or (folder := _Folder(place)).file_format != file_format:
        return None
    features, splits = folder.features, list(folder.shard_lengths)
    decoder: Decoder = RawDecoder()
    if not options.raw:
        decoder = ExampleDecoder(options.fields) if features is None else _Decoder(features, options)
    metadata = {"name": folder.name, "version": folder.info.get("version"), "classes": folder.classes()}
    wanted = options.extra.get("split") or ("all" if len(splits) == 1 or options.reads_every_split else "")
    chosen = _chosen_splits(folder, wanted, options, lambda source: make_shard(source, options, decoder))
    shards = [shard for _, portions in chosen for shard in portions]
    names = list(dict.fromkeys(split for split, _ in chosen))
    if features is None:
        return Contents(shards, metadata, splits=names)
    schema = partial(stored_schema, features if isinstance(features, dict) else {})
    return Contents(shards, metadata, is_typed=True, stored_schema=schema, splits=names)


def _chosen_splits(
    folder: _Folder, wanted: str, options: ReadOptions, shard_of: Callable[[File], Shard]
) -> list[tuple[str, list[Shard]]]:
    """For each term of `wanted`, the name of its split and its shards."""

    def shard_at(path: str, lost: int | None) -> Shard | None:
        if file := folder.find(path):
            return shard_of(options.open_file(file))
        options.damage.report(Damage(str(folder.place / path), None, None, None, "this shard is missing", lost))
        return None

    shard_lengths = dict(folder.shard_lengths)
    for split, total in folder.uncounted.items():
        if "all" in wanted or split in wanted:
            shards = (shard_at(folder.shard_path(split, number, total), None) for number in range(min(total, 10**5)))
            shard_lengths[split] = [shard.count() if shard else 0 for shard in shards]
    try:
        chosen = chosen_rows(wanted, shard_lengths)
    except ValueError:
        raise ValueError(
            f"{folder.place} has the splits {', '.join(shard_lengths)}. "
            'Choose one with split=, or "all", or a slice such as "train[:95%]"'
        ) from None

    def portions(split: str, rows: range) -> Iterator[Shard]:
        lengths, first = shard_lengths[split], 0
        for number, length in enumerate(lengths):
            own = range(max(rows.start - first, 0), min(rows.stop - first, length))
            first += length
            if own and (shard := shard_at(folder.shard_path(split, number, len(lengths)), len(own))):
                yield _Portion(shard, own, length)

    return [(split, list(portions(split, rows))) for split, rows in chosen]
