"""Parses the folder `meta`: the features, the tasks, and where each episode's steps and frames are."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from bale.damage import Damage
from bale.errors import BaleError, CorruptError, FormatError
from bale.formats.base.shard import ReadOptions
from bale.formats.lerobot.data_file import DataFile
from bale.formats.lerobot.info import INFO_PATH, OTHER_METADATA, TASKS_PATH, PathTemplate, is_rate
from bale.io.confinement import Confinement
from bale.io.paths import Path
from bale.io.remote import MAX_REQUESTS, map_concurrently

_VERSIONS = ("v2.0", "v2.1", "v3.0")
# The columns of the table of episodes that LeRobot itself defines. Any other is a field of the episode.
OWN_COLUMN = re.compile(
    r"episode_index|steps|tasks|length|dataset_(from|to)_index|(data|videos|stats|meta)/.*", re.DOTALL
)


class Episode(NamedTuple):
    number: int
    length: int
    data_path: str
    # For each camera that is a video, its file and the second in that file at which the episode starts.
    videos: dict[str, tuple[str, float]]
    other_fields: dict[str, Any]


@dataclass(frozen=True)
class Layout:
    """What all episodes of a dataset share."""

    root: Confinement
    features: dict[str, dict[str, Any]]
    tasks: dict[int, str]

    def is_video(self, name: str) -> bool:
        return name in self.features and self.features[name]["dtype"] == "video"


def metadata_of(info: dict[str, Any]) -> dict[str, Any]:
    other = info.get(OTHER_METADATA)
    own = {key: info.get(key) for key in ("fps", "robot_type", "features")}
    return own | {key: value for key, value in (other if isinstance(other, dict) else {}).items() if key not in own}


def read_layout(directory: Path, info: dict[str, Any], options: ReadOptions) -> tuple[Layout, list[Episode]]:
    root = Confinement(directory / INFO_PATH, folder=directory)
    try:
        _check_info(info)
        is_v3 = info["codebase_version"] == "v3.0"
        episode_of = _episode_parser(info, is_v3)
    except BaleError as error:
        raise error._with_location(str(directory / INFO_PATH)) from None
    episodes: list[Episode] = []
    for path, rows in _episode_tables(root, is_v3, options):
        episodes += _parse_rows(path, rows, episode_of)
    episodes.sort(key=lambda episode: episode.number)
    stated = info.get("total_episodes")
    if type(stated) is int and len(episodes) < stated:
        cause = f"the dataset has {stated} episodes, but its table of episodes lists only {len(episodes)}"
        options.damage.report(_damage(directory / INFO_PATH, cause, stated - len(episodes)))
    has_tasks = bool(episodes) and "task_index" in info["features"]
    tasks = _read_tasks(root / (TASKS_PATH if is_v3 else "meta/tasks.jsonl"), options) if has_tasks else {}
    return Layout(root, info["features"], tasks), episodes


def _damage(path: Path, cause: str, lost: int) -> Damage:
    return Damage(str(path), None, None, None, cause, lost)


def _check_info(info: dict[str, Any]) -> None:
    if info["codebase_version"] not in _VERSIONS:
        raise FormatError(f"bale reads LeRobot {', '.join(_VERSIONS)}, but not {info['codebase_version']!r:.50}")
    if not is_rate(info.get("fps")):
        raise CorruptError(f"fps must be a positive number, not {info.get('fps')!r:.50}")
    features = info.get("features")
    if not isinstance(features, dict):
        raise CorruptError("the features are missing")
    for name, feature in features.items():
        if not isinstance(feature, dict) or not isinstance(feature.get("dtype"), str):
            raise CorruptError("the feature has no dtype", field=name)


def _count(row: dict[str, Any], key: str) -> int:
    value = row.get(key)
    # pandas turns a column of integers into floats when it joins tables.
    if type(value) not in (int, float) or not 0 <= value < 2**53 or value % 1:  # type: ignore[operator]
        raise CorruptError(f"expected a whole number, not {value!r:.50}", field=key)
    return int(value)  # type: ignore[arg-type]


def _seconds(row: dict[str, Any], key: str) -> float:
    value: Any = row.get(key)
    if type(value) not in (int, float) or not math.isfinite(value):
        raise CorruptError(f"expected a number of seconds, not {value!r:.50}", field=key)
    return float(value)


def _episode_parser(info: dict[str, Any], is_v3: bool) -> Callable[[dict[str, Any]], Episode]:
    cameras = [name for name, feature in info["features"].items() if feature["dtype"] == "video"]
    fields = ("chunk_index", "file_index") if is_v3 else ("episode_chunk", "episode_index")
    data_path = PathTemplate(info, "data_path", fields)
    video_path = PathTemplate(info, "video_path", (*fields, "video_key")) if cameras else data_path
    chunk_size = 1 if is_v3 else max(_count(info, "chunks_size"), 1)

    def place(row: dict[str, Any], prefix: str) -> dict[str, int]:
        if is_v3:
            return {field: _count(row, f"{prefix}/{field}") for field in fields}
        number = _count(row, "episode_index")
        return {"episode_chunk": number // chunk_size, "episode_index": number}

    def episode_of(row: dict[str, Any]) -> Episode:
        videos = {
            name: (
                video_path(video_key=name, **place(row, f"videos/{name}")),
                _seconds(row, f"videos/{name}/from_timestamp") if is_v3 else 0.0,
            )
            for name in cameras
        }
        others = {key: value for key, value in row.items() if not OWN_COLUMN.fullmatch(key)}
        path = data_path(**place(row, "data"))
        return Episode(_count(row, "episode_index"), _count(row, "length"), path, videos, others)

    return episode_of


def _parse_rows(path: Path, rows: list[dict[str, Any]], parse: Callable[[dict[str, Any]], Any]) -> list[Any]:
    parsed: list[Any] = []
    try:
        parsed.extend(map(parse, rows))
    except BaleError as error:
        raise error._with_location(str(path), len(parsed)) from None
    return parsed


def _episode_tables(root: Confinement, is_v3: bool, options: ReadOptions) -> Iterator[tuple[Path, list[Any]]]:
    if not is_v3:
        paths = [root / "meta/episodes.jsonl"]
    else:
        chunks = [f"meta/episodes/{name}" for name in (root / "meta/episodes").names() if name.startswith("chunk-")]
        names = (f"{chunk}/{name}" for chunk in chunks for name in (root / chunk).names())
        paths = [root / name for name in sorted(names) if name.endswith(".parquet") and "/." not in name]
    tables = map_concurrently(lambda path: _read_rows(path, options), paths, MAX_REQUESTS if root.is_remote else 0)
    return zip(paths, tables, strict=True)


def _read_rows(path: Path, options: ReadOptions) -> list[dict[str, Any]]:
    """Return the rows of a table in `meta`, without the statistics, which are most of it."""
    try:
        file = options.open_file(path)
    except FileNotFoundError:
        raise CorruptError("this file of the LeRobot dataset is missing", path=str(path)) from None
    with contextlib.closing(file):
        if path.name.endswith(".parquet"):
            table = DataFile(file, options.max_record_size)
            return table.read([name for name in table.names if not name.startswith("stats/")]).to_pylist()  # type: ignore[no-any-return]
        return _parse_rows(path, list(filter(bytes.strip, file.peek(file.size).splitlines())), _parse_line)  # type: ignore[arg-type]


def _parse_line(line: bytes) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise CorruptError("the line is not a JSON object")
    return row


def _read_tasks(path: Path, options: ReadOptions) -> dict[int, str]:
    def task_of(row: dict[str, Any]) -> tuple[int, str]:
        # pandas gives this name to an index that has none.
        text = row.get("task", row.get("__index_level_0__"))
        if not isinstance(text, str):
            raise CorruptError(f"expected the text of a task, not {text!r:.50}")
        return _count(row, "task_index"), text

    return dict(_parse_rows(path, _read_rows(path, options), task_of))


def episodes_by_split(info: dict[str, Any], episodes: list[Episode]) -> dict[str, list[int]]:
    """Return the positions in `episodes` that each split has. A split is a range of episode numbers, such as "0:50"."""
    splits, found = info.get("splits"), {}
    for name, text in splits.items() if isinstance(splits, dict) else ():
        if match := re.fullmatch(r"\s*(\d{1,18})\s*:\s*(\d{1,18})\s*", str(text)):
            numbers = range(int(match[1]), int(match[2]))
            found[name] = [position for position, episode in enumerate(episodes) if episode.number in numbers]
    return found
