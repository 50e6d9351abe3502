"""The files in which Hugging Face's tools say what a folder holds."""

import json
import posixpath
import re
from typing import Any, NamedTuple

from bale.errors import FormatError
from bale.io.confinement import Confinement
from bale.io.paths import Path
from bale.io.split_names import Splits

README, DATASET_DICT, STATE = "README.md", "dataset_dict.json", "state.json"


def _listed_in(file: Path, key: str) -> list[Any] | None:
    """None if the file is not one of Hugging Face's."""
    try:
        listed = json.loads(file.read_bytes())[key]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return listed if isinstance(listed, list) else None


def saved_splits(directory: Path) -> list[str]:
    """The splits of a saved DatasetDict. Each is in the folder of its name."""
    return list(map(str, _listed_in(directory / DATASET_DICT, "splits") or ()))


def saved_files(directory: Path) -> list[Path] | None:
    """The shards that `save_to_disk` wrote. Other Arrow files there are its caches."""
    files = _listed_in(directory / STATE, "_data_files")
    if files is None or not all(isinstance(file, dict) and isinstance(file.get("filename"), str) for file in files):
        return None
    return [Confinement(directory / STATE) / file["filename"] for file in files]


class Config(NamedTuple):
    base: str
    # Each split's globs. Without any, the names of the files tell.
    patterns: dict[str, list[str]]
    # For the reader of CSV.
    options: dict[str, Any]

    def splits_among(self, paths: list[str]) -> Splits:
        return {
            split: list(dict.fromkeys(path for glob in globs for path in filter(self._matcher(glob), paths)))
            for split, globs in self.patterns.items()
        }

    def _matcher(self, glob: str) -> Any:
        meanings = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
        # Runs of stars become one, since matching tries every way to share the text among them.
        plain = re.sub(r"(\*\*/)+", "**/", re.sub(r"\*{3,}", "**", posixpath.normpath(posixpath.join(self.base, glob))))
        if plain.count("*") > 12:
            raise FormatError(f"the pattern {glob!r:.100} has too many stars", path=README)
        parts = re.findall(r"\*\*/|\*\*|\[!?[\w\-. ]+\]|.", plain, re.DOTALL)
        pattern = "".join(
            meanings.get(part) or (part.replace("[!", "[^") if part[1:] else re.escape(part)) for part in parts
        )
        try:
            return re.compile(f"{pattern}(?:/.*)?", re.DOTALL).fullmatch
        except re.error:
            raise FormatError(f"the pattern {glob!r:.100} is malformed", path=README) from None


def read_card(readme: Path) -> tuple[dict[str, Config], str | None] | None:
    """The configs in a README's YAML header, and the name of the default one. None if it has no such header."""
    data = readme.read_bytes()
    lines = data.decode(json.detect_encoding(data), "replace").strip().splitlines()
    if not lines or lines[0].strip() != "---":
        return None
    end = next((number for number, line in enumerate(lines) if number and line.rstrip() == "---"), None)
    header = "\n".join(lines[:end])
    if "configs" not in header:
        return {}, None
    import yaml  # Slow to import.

    try:
        listed = {
            str(config.get("config_name", "default")): config for config in yaml.safe_load(header).get("configs") or []
        }
        configs = {name: _config_of(config) for name, config in listed.items()}
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError(
            f"The YAML header, which says what the splits are, cannot be read: {' '.join(str(error).split()):.300}. "
            "Correct it, or open the data files by name",
            path=str(readme),
        ) from None
    defaults = [
        name for name, config in listed.items() if name == "default" or config.get("default") or len(listed) == 1
    ]
    return configs, defaults[0] if len(defaults) == 1 else None


def _config_of(config: dict[str, Any]) -> Config:
    files = config.get("data_files") or []
    patterns: dict[str, list[str]] = {}
    entries = (
        [{"split": split, "path": path} for split, path in files.items()] if isinstance(files, dict) else _many(files)
    )
    for entry in entries:
        split, globs = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
        patterns.setdefault(str(split), []).extend(map(posixpath.normpath, _many(globs)))
    spellings = {"sep": "delimiter", "delimiter": "delimiter", "quotechar": "quote", "encoding": "encoding"}
    spellings |= {"column_names": "header", "names": "header"}
    options = {ours: config[theirs] for theirs, ours in spellings.items() if config.get(theirs)}
    return Config(posixpath.normpath(config.get("data_dir") or "."), patterns, options)


def _many(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
