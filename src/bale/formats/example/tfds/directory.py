"""Opens a TFDS directory: `dataset_info.json`, `features.json`, the class names, and the shards of each split."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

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
from bale.formats.example.tfds.splits import parse_split
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.paths import Path
from bale.io.shard_names import natural_order

_INFO_FILE, _FEATURES_FILE = "dataset_info.json", "features.json"
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_FILE_FORMATS = ("tfrecord", "array_record")
# Records rarely take fewer bytes than this. A stated count that implies smaller records is checked against the shard.
_MIN_PLAUSIBLE_RECORD_SIZE = 16

MakeShard = Callable[[File, ReadOptions, Decoder], Shard]


class _Decoder:
    """Decodes Examples, and then applies the TFDS features to them."""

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


class _ShardSlice(Shard):
    """The records `rows` of a shard that has `total` records according to `dataset_info.json`."""

    def __init__(self, shard: Shard, rows: range, total: int, features_json: Any) -> None:
        super().__init__(shard.file, shard.options)
        self._shard, self._rows, self._total, self._shared_facts = shard, rows, total, [features_json]

    def shared_facts(self) -> Any:
        return self._shared_facts

    def own_facts(self) -> dict[str, Any]:
        if self._shard.count() != self._total:
            cause = f"the shard has {self._shard.count()} records, but {_INFO_FILE} says {self._total}"
            raise CorruptError(cause, path=self.file.name)
        return self._shard.own_facts() | {"rows": [self._rows.start, self._rows.stop], "total": self._total}

    def adopt(self, count: int, load_facts: Callable[[], dict[str, Any]]) -> None:
        facts = load_facts()
        self._rows, self._total = range(*facts["rows"]), facts["total"]
        self._shard.adopt(self._total, partial(dict, facts))

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        skips_damage, stop = self.options.damage.skips, self._rows.stop
        # When damage is skipped, rows no longer equal record numbers. The scan then begins at the shard's start, and
        # drops `start` records of the slice as they arrive.
        first = self._rows.start if skips_damage else self._rows.start + start
        to_drop = start if skips_damage else 0
        reached = 0 if skips_damage else first
        for block in self._shard.scan(reached):
            reached = int(block.numbers[-1]) + 1
            wanted = np.flatnonzero((block.numbers >= first) & (block.numbers < stop))
            yield block.take(wanted[to_drop:])
            to_drop = max(0, to_drop - len(wanted))
            if reached >= stop and stop < self._total:
                return
        if reached != self._total and all(damage.path != self.file.name for damage in self.options.damage.found):
            cause = f"the shard has {reached} records, but {_INFO_FILE} says {self._total}"
            self.options.damage.report(Damage(self.file.name, None, None, reached, cause))

    def count(self, up_to: int | None = None) -> int:
        if self.options.damage.skips:
            return sum(map(len, self.scan()))
        # Callers allocate memory by the count, so verify one that is implausible for the file's size.
        if _MIN_PLAUSIBLE_RECORD_SIZE * self._total > self.file.size:
            count = self._shard.count()
            if count != self._total:
                cause = f"the shard has {count} records, but {_INFO_FILE} says {self._total}"
                raise CorruptError(cause, path=self.file.name)
        return len(self._rows)

    def read(self, rows: Int64s) -> list[StoredBlock]:
        rows = rows + (self._first_intact_row() if self.options.damage.skips else self._rows.start)
        if rows[-1] >= self._shard.count(int(rows[-1]) + 1):
            raise CorruptError(f"the shard has fewer records than {_INFO_FILE} says", path=self.file.name)
        return self._shard.read(rows)

    def _first_intact_row(self) -> int:
        """Return the row at which this slice begins, counting only the shard's intact records."""
        start = self._rows.start
        return sum(int((block.numbers < start).sum()) for block in self._shard.scan()) if start else 0


def _find_version_folder(directory: Path) -> Path | None:
    """Return the folder with the TFDS description: `directory` or its latest version, such as `1.0.0`. May be None."""
    names = directory.names()
    if _INFO_FILE in names and (_FEATURES_FILE in names or _lists_shards(directory / _INFO_FILE)):
        return directory
    versions = sorted((name for name in names if re.fullmatch(r"\d+\.\d+\.\d+", name)), key=natural_order)
    return _find_version_folder(directory / versions[-1]) if versions else None


def _lists_shards(info: Path) -> bool:
    """Tell TFDS's `dataset_info.json` from Hugging Face's file of the same name."""
    return re.search(rb'"(shardLengths|numShards)"', info.read_bytes()) is not None


class _Folder:
    """The parsed description of one version of a dataset. `features` is None if there is no `features.json`."""

    def __init__(self, path: Path) -> None:
        self.path, self._confined = path, Confinement(path / _INFO_FILE)
        self._listings: dict[str, set[str]] = {}
        self.features: Feature = None
        self.features_json: Any = None
        try:
            self.info = json.loads((path / _INFO_FILE).read_bytes())
            if features_file := self.find(_FEATURES_FILE):
                self.features_json = json.loads(features_file.read_bytes())
                self.features = parse_feature(self.features_json)
            # Adding to "" raises TypeError for a value that is not a string.
            self.name = "" + self.info["name"]
            splits = {"" + split["name"]: split for split in self.info["splits"]}
            self._templates = {
                name: "" + split.get("filepathTemplate", _DEFAULT_TEMPLATE) for name, split in splits.items()
            }
            self.shard_lengths = {name: list(map(int, split.get("shardLengths", []))) for name, split in splits.items()}
            if not all(0 <= length < 2**40 for lengths in self.shard_lengths.values() for length in lengths):
                raise ValueError("a shard has an impossible length")
            # The oldest TFDS releases store only the number of shards, not their lengths.
            self.shard_counts = {
                name: int(split.get("numShards", 0)) for name, split in splits.items() if "shardLengths" not in split
            }
        except BaleError as error:
            raise error._with_location(str(path)) from None
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError) as error:
            raise CorruptError(f"the TFDS description is malformed ({error!r})", path=str(path)) from None
        self.file_format = self.info.get("fileFormat", "tfrecord")
        if self.file_format not in _FILE_FORMATS:
            cause = f"this TFDS dataset is stored as {self.file_format!s:.80}, not as TFRecord or ArrayRecord"
            raise FormatError(cause, path=str(path))

    def find(self, name: str) -> Path | None:
        """Return the path of the file `name` in this folder, or None if it does not exist. Listings are cached."""
        path = self._confined / name
        folder = str(path.parent)
        if folder not in self._listings:
            self._listings[folder] = set(path.parent.names())
        return path if path.name in self._listings[folder] else None

    def shard_name(self, split: str, number: int, total: int) -> str:
        """Fill in the split's file name template for shard `number` of `total`."""
        width = max(5, len(str(total)))
        values = {
            "SHARD_X_OF_Y": "{SHARD_INDEX}-of-{NUM_SHARDS}",
            "DATASET": self.name,
            "SPLIT": split,
            "FILEFORMAT": self.file_format,
            "SHARD_INDEX": f"{number:0{width}}",
            "NUM_SHARDS": f"{total:0{width}}",
        }
        name: str = self._templates[split]
        for key, value in values.items():
            name = name.replace(f"{{{key}}}", value)
        return name

    def classes(self) -> dict[str, list[str]]:
        """Return the class names of each label field, from the `*.labels.txt` files."""
        # A file name joins nested keys with "-" and replaces "/" in a key with ".". That is ambiguous, so match the
        # names against the features.
        paths = {"-".join(key.replace("/", ".") for key in keys): "/".join(keys) for keys in leaf_keys(self.features)}
        classes = {}
        for name in sorted(self.path.names()):
            if (stem := name.removesuffix(".labels.txt")) != name:
                lines = (self._confined / name).read_bytes().splitlines()
                names = (line.decode(errors="surrogateescape").strip() for line in lines)
                classes[paths.get(stem, stem.replace("-", "/"))] = list(filter(None, names))
        return classes


def _decoder_for(features: Feature, options: ReadOptions) -> Decoder:
    if options.raw:
        return RawDecoder()
    return ExampleDecoder(options.fields) if features is None else _Decoder(features, options)


def slice_opener(shared_facts: Any, options: ReadOptions, make_shard: MakeShard) -> Callable[[File], Shard]:
    """Return a function that opens a shard of a manifest. Its rows are known once it has adopted its facts."""
    [features_json] = shared_facts
    decoder = _decoder_for(None if features_json is None else parse_feature(features_json), options)
    return partial(_open_slice, features_json, options, decoder, make_shard)


def _open_slice(features_json: Any, options: ReadOptions, decoder: Decoder, make_shard: MakeShard, file: File) -> Shard:
    return _ShardSlice(make_shard(file, options, decoder), range(0), 0, features_json)


def discover(directory: Path, options: ReadOptions, file_format: str, make_shard: MakeShard) -> Contents | None:
    """Open the TFDS dataset in `directory`, or return None if there is none whose shards have `file_format`.

    `file_format` is TFDS's name for the format: "tfrecord" or "array_record".
    """
    path = _find_version_folder(directory)
    folder = None if path is None else _Folder(path)
    if folder is None or folder.file_format != file_format:
        return None
    features, splits = folder.features, list(folder.shard_lengths)
    decoder = _decoder_for(features, options)
    metadata = {"name": folder.name, "version": folder.info.get("version"), "classes": folder.classes()}
    wanted = options.extra.get("split") or ("all" if len(splits) == 1 or options.reads_every_split else "")
    chosen = _chosen_splits(folder, wanted, options, lambda file: make_shard(file, options, decoder))
    shards = [shard for _, shard_slices in chosen for shard in shard_slices]
    names = list(dict.fromkeys(split for split, _ in chosen))
    if features is None:
        return Contents(shards, metadata, splits=names)
    schema = partial(stored_schema, features if isinstance(features, dict) else {})
    return Contents(shards, metadata, is_typed=True, stored_schema=schema, splits=names)


def _chosen_splits(
    folder: _Folder, wanted: str, options: ReadOptions, open_shard: Callable[[File], Shard]
) -> list[tuple[str, list[Shard]]]:
    """Return `(split name, shards)` for each term of the split expression `wanted`."""

    def shard_at(name: str, lost: int | None) -> Shard | None:
        if path := folder.find(name):
            return open_shard(options.open_file(path))
        options.damage.report(Damage(str(folder.path / name), None, None, None, "this shard is missing", lost))
        return None

    shard_lengths = dict(folder.shard_lengths)
    for split, total in folder.shard_counts.items():
        if "all" in wanted or split in wanted:
            shards = (shard_at(folder.shard_name(split, number, total), None) for number in range(min(total, 10**5)))
            shard_lengths[split] = [shard.count() if shard else 0 for shard in shards]
    try:
        chosen = parse_split(wanted, shard_lengths)
    except ValueError:
        raise ValueError(
            f"{folder.path} has the splits {', '.join(shard_lengths)}. "
            'Choose one with split=, which also takes "all" or a slice such as "train[:95%]"'
        ) from None

    def shard_slices(split: str, rows: range) -> Iterator[Shard]:
        lengths, first = shard_lengths[split], 0
        for number, length in enumerate(lengths):
            shard_rows = range(max(rows.start - first, 0), min(rows.stop - first, length))
            first += length
            if shard_rows and (shard := shard_at(folder.shard_name(split, number, len(lengths)), len(shard_rows))):
                yield _ShardSlice(shard, shard_rows, length, folder.features_json)

    return [(split, list(shard_slices(split, rows))) for split, rows in chosen]
