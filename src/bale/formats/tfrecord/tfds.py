"""TFDS directories: `dataset_info.json`, `features.json`, class names, and shards of Examples for each split."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.columns.model import Column
from bale.damage import Damage
from bale.errors import BaleError, CorruptError, FormatError
from bale.formats.tfrecord.decoding import ExampleDecoder
from bale.formats.tfrecord.shard import TFRecordShard
from bale.formats.tfrecord.tfds_columns import decode_columns, stored_schema
from bale.formats.tfrecord.tfds_features import Feature, decode_feature, parse_feature
from bale.shards.blocks import Block, Decoder, RawDecoder
from bale.shards.reading import Contents, ReadOptions, Shard
from bale.storage.places import Place
from bale.storage.shard_names import natural_order

_INFO = "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class _Decoder:
    def __init__(self, features: Feature, options: ReadOptions) -> None:
        self._all_features, self._options, selection = features, options, options.selection
        self._features = features if selection is None else selection.of_record(features)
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
        super().__init__(shard.source, shard.options)
        self._shard, self._rows, self._total = shard, rows, total

    def blocks(self, start: int = 0) -> Iterator[Block]:
        first, stop = self._rows.start + start, self._rows.stop
        reached, skips = 0 if self.options.damage.skips else first, self.options.damage.skips
        for block in self._shard.blocks(0 if skips else first):
            reached = int(block.numbers[-1]) + 1
            wanted = ((block.numbers >= (self._rows.start if skips else first)) & (block.numbers < stop)).nonzero()[0]
            yield block.pick(wanted[start:] if skips else wanted)
            start = max(0, start - len(wanted))
            if reached >= stop and stop < self._total:
                return
        if reached != self._total and all(damage.path != self.source.name for damage in self.options.damage.found):
            cause = f"the shard has {reached} records, but {_INFO} says {self._total}"
            self.options.damage.report(Damage(self.source.name, None, None, reached, cause))

    def count(self, up_to: int | None = None) -> int:
        return sum(map(len, self.blocks())) if self.options.damage.skips else len(self._rows)

    def take(self, rows: Int64s) -> list[Block]:
        rows = rows + (self._lost_before() if self.options.damage.skips else self._rows.start)
        if rows[-1] >= self._shard.count(int(rows[-1]) + 1):
            raise CorruptError(f"the shard has fewer records than {_INFO} says", path=self.source.name)
        return self._shard.take(rows)

    def _lost_before(self) -> int:
        """The row at which this portion begins among the shard's good records."""
        start = self._rows.start
        return sum(int((block.numbers < start).sum()) for block in self._shard.blocks()) if start else 0


def _version_folder(directory: Place) -> Place | None:
    names = directory.names()
    if _INFO in names and "features.json" in names:
        return directory
    versions = sorted((name for name in names if re.fullmatch(r"\d+\.\d+\.\d+", name)), key=natural_order)
    return _version_folder(directory / versions[-1]) if versions else None


def _bounds(text: str, total: int) -> range:
    ends = [
        round(float(end[:-1]) * total / 100) if end.endswith("%") else int(end) if end else None
        for end in text.split(":")
    ]
    return range(total)[slice(*ends)]


def discover(directory: Place, options: ReadOptions) -> Contents | None:
    folder = _version_folder(directory)
    if folder is None:
        return None
    try:
        info = json.loads((folder / _INFO).read_bytes())
        features = parse_feature(json.loads((folder / "features.json").read_bytes()))
        splits = {split["name"]: (list(map(int, split.get("shardLengths", []))), split) for split in info["splits"]}
        name = "" + info["name"]
    except BaleError as error:
        raise error._at(str(folder)) from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise CorruptError(f"the TFDS description is malformed ({error!r})", path=str(folder)) from None
    if info.get("fileFormat", "tfrecord") != "tfrecord":
        raise FormatError(f"this TFDS dataset is stored as {info['fileFormat']}, not as TFRecord", path=str(folder))
    wanted = options.extra.get("split") or (next(iter(splits)) if len(splits) == 1 else "")
    decoder: Decoder = RawDecoder() if options.raw else _Decoder(features, options)
    present, shards = set(folder.names()), []
    for term in "+".join(splits).split("+") if wanted == "all" else wanted.replace(" ", "").split("+"):
        found = re.fullmatch(r"([^\[]+)(?:\[((?:-?\d+(?:\.\d+)?%|-?\d+)?:(?:-?\d+(?:\.\d+)?%|-?\d+)?)\])?", term)
        if not found or found[1] not in splits:
            raise ValueError(
                f"{folder} has the splits {', '.join(splits)}. "
                'Choose one with split=, or "all", or a slice such as "train[:95%]"'
            )
        lengths, split = splits[found[1]]
        rows, first = _bounds(found[2] or ":", sum(lengths)), 0
        for number, length in enumerate(lengths):
            values = {
                "DATASET": name,
                "SPLIT": found[1],
                "FILEFORMAT": "tfrecord",
                "SHARD_INDEX": f"{number:05}",
                "NUM_SHARDS": f"{len(lengths):05}",
            }
            file = split.get("filepathTemplate", _TEMPLATE).replace("{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}")
            for key, value in values.items():
                file = file.replace(f"{{{key}}}", value)
            own = range(max(rows.start - first, 0), min(rows.stop - first, length))
            first += length
            if own and file not in present:
                options.damage.report(Damage(str(folder / file), None, None, None, "this shard is missing", len(own)))
            elif own:
                shards.append(_Portion(TFRecordShard(options.source_at(folder / file), options, decoder), own, length))
    labels = sorted(file for file in present if file.endswith(".labels.txt"))
    classes = {
        file.removesuffix(".labels.txt").replace("-", "/"): (folder / file)
        .read_bytes()
        .decode(errors="surrogateescape")
        .splitlines()
        for file in labels
    }
    metadata = {"name": name, "version": info.get("version"), "classes": classes}
    schema = partial(stored_schema, features if isinstance(features, dict) else {})
    return Contents(list[Shard](shards), metadata, is_typed=True, stored_schema=schema)
