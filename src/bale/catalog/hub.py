"""Parses the files in which Hugging Face's tools say what a folder holds: dataset cards, and those of `save_to_disk`.

A card is a README with a YAML header. Its `configs` name the data files of each split and say how to parse them, and
its `dataset_info` declares their features. `configs.py` finds those files, and `card_options.py` follows the rest.
"""

import json
import posixpath
from typing import Any, NamedTuple

from bale.errors import FormatError
from bale.formats.base.text import decode_text
from bale.io.confinement import Confinement
from bale.io.paths import Path

README, DATASET_DICT, STATE = "README.md", "dataset_dict.json", "state.json"
# The keys of a config that do not say how its files are parsed.
_LAYOUT_KEYS = ("config_name", "default", "data_dir", "data_files", "features")


def _read_list(path: Path, key: str) -> list[Any] | None:
    """Return the list under `key` in a JSON file, or None if the file is not one of Hugging Face's."""
    try:
        items = json.loads(path.read_bytes())[key]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return items if isinstance(items, list) else None


def saved_splits(directory: Path) -> list[str]:
    """Return the splits of a saved DatasetDict. Each is in the folder of its name."""
    return list(map(str, _read_list(directory / DATASET_DICT, "splits") or ()))


def saved_files(directory: Path) -> list[Path] | None:
    """Return the shards that `save_to_disk` wrote. Other Arrow files in the folder are its caches."""
    files = _read_list(directory / STATE, "_data_files")
    if files is None or not all(isinstance(file, dict) and isinstance(file.get("filename"), str) for file in files):
        return None
    return [Confinement(directory / STATE) / file["filename"] for file in files]


class Config(NamedTuple):
    """One config of a card. `parameters` and `features` are as YAML gave them, and are checked only if it is opened."""

    # The config's `data_dir`.
    base: str
    # The glob patterns of each split, relative to `base`. If there are none, the names of the files tell the splits.
    patterns: dict[str, list[str]]
    parameters: dict[str, Any]
    features: Any


def read_card(readme: Path) -> tuple[dict[str, Config], str | None] | None:
    """Return the configs of a card and the name of the default one, or None if the README has no YAML header."""
    header = _yaml_header(readme)
    if header is None:
        return None
    if "configs" not in header and "dataset_info" not in header:
        return {}, None
    import yaml  # Slow to import.

    try:
        return _parse_configs(yaml.safe_load(header))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        advice = "Indent it with spaces instead of tabs" if "\n\t" in header else "Correct it"
        raise FormatError(
            f"the YAML header, which says what the splits are, cannot be read: {' '.join(str(error).split()):.300}. "
            f"{advice}, or open the data files by name",
            path=str(readme),
        ) from None


def _yaml_header(readme: Path) -> str | None:
    """Return the text from the opening `---` up to the closing one."""
    text = decode_text(readme.read_bytes(), errors="replace").lstrip("\ufeff").strip()
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    # YAML does not allow a tab at the end of a line, where nobody can see it.
    lines = [line.rstrip(" \t") for line in lines]
    if lines[0] != "---":
        return None
    end = next((number for number, line in enumerate(lines) if number and line in ("---", "...")), None)
    return "\n".join(lines[:end])


def _parse_configs(card: Any) -> tuple[dict[str, Config], str | None]:
    if not isinstance(card, dict):
        raise ValueError("it is not a mapping of keys to values")
    infos = [info for info in _as_list(card.get("dataset_info")) if isinstance(info, dict)]
    features = {_config_name(info): info.get("features") for info in infos}
    entries = card.get("configs") or []
    if isinstance(entries, list) and all(isinstance(entry, str) for entry in entries):
        entries = []  # Older cards list only the names that their loading script knows.
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError("`configs` must be a list of mappings, each with a `config_name`")
    if not entries and features.get("default"):
        entries = [{}]
    configs: dict[str, Config] = {}
    defaults = []
    for entry in entries:
        name = _config_name(entry)
        if name in configs:
            raise ValueError(f"two configs are named {name!r}")
        configs[name] = _parse_config(entry, entry.get("features") or features.get(name))
        if name == "default" or entry.get("default") or len(entries) == 1:
            defaults.append(name)
    return configs, defaults[0] if len(defaults) == 1 else None


def _config_name(entry: dict[str, Any]) -> str:
    return _as_text(entry.get("config_name", "default"), "config_name")


def _parse_config(entry: dict[str, Any], features: Any) -> Config:
    files = entry.get("data_files") or []
    if isinstance(files, dict) and "path" not in files:
        files = [{"split": split, "path": path} for split, path in files.items()]
    patterns: dict[str, list[str]] = {}
    for item in _as_list(files):
        if isinstance(item, dict) and not (item.get("path") and "split" in item):
            raise ValueError("each item of `data_files` needs a `split` and a `path`")
        split, paths = (item["split"], item["path"]) if isinstance(item, dict) else ("train", item)
        patterns.setdefault(_as_text(split, "split"), []).extend(_as_text(path, "path") for path in _as_list(paths))
    base = posixpath.normpath(_as_text(entry.get("data_dir") or ".", "data_dir"))
    return Config(base, patterns, {str(key): entry[key] for key in entry if key not in _LAYOUT_KEYS}, features)


def _as_text(value: Any, key: str) -> str:
    """Return a name as text. YAML reads an unquoted name such as 2024 as a number."""
    if isinstance(value, list | dict) or value is None:
        raise ValueError(f"a `{key}` must be text")
    if "\ufffd" in str(value):
        raise ValueError(f"the `{key}` {value!r:.100} is not UTF-8")
    return str(value)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
