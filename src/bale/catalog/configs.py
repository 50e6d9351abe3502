"""Finds the files and the read options of one config of a Hugging Face dataset card."""

from typing import Any, NamedTuple

from bale.catalog import hub
from bale.catalog.listing import walk
from bale.formats.base.shard import ReadOptions
from bale.io.confinement import Confinement
from bale.io.paths import Path
from bale.io.split_names import Splits


class ConfigFiles(NamedTuple):
    base: Path
    paths: list[str]
    splits: Splits | None
    options: dict[str, Any]


def config_files(directory: Path, configs: dict[str, hub.Config], name: str, options: ReadOptions) -> ConfigFiles:
    config = configs[name]
    if not config.patterns:
        base = directory if config.base == "." else Confinement(directory / hub.README) / config.base
        return ConfigFiles(base, list(walk(base)), None, config.options)
    splits = config.splits_among(list(walk(directory)))
    paths = list(dict.fromkeys(path for own in splits.values() for path in own))
    return ConfigFiles(directory, paths, splits, config.options)
