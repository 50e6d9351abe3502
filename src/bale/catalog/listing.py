"""Lists everything below a folder as relative paths, and describes such paths in messages."""

import warnings
from collections.abc import Iterator, Mapping

from bale.errors import DataWarning, FormatError
from bale.formats.registry import format_by_suffix
from bale.io.paths import Path
from bale.io.remote import warm_up
from bale.io.shard_names import is_media, is_sidecar, last_suffix

# `walk` appends this to the path of a subfolder that is a dataset with an index of its own.
WHOLE_DATASET = "/."
_IGNORED_FOLDERS = ("__MACOSX", "__pycache__")


def walk(folder: Path, prefix: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the relative paths of the files below `folder` that are not hidden, sorted by name within each folder.

    An empty subfolder is yielded with a final slash. A subfolder that is a dataset of its own is not entered, and is
    yielded with the ending `WHOLE_DATASET`.
    """
    canonical = folder.canonical
    if canonical in ancestors:  # A link leads back to a folder that is being listed.
        return
    all_names = folder.names()
    names = sorted(name for name in all_names if not name.startswith(".") and name not in _IGNORED_FOLDERS)
    is_lerobot = bool(ancestors) and {"meta", "data"} <= set(names) and "info.json" in (folder / "meta").names()
    if ancestors and (is_lerobot or _has_index(names) or ".nv-meta" in all_names or table_format_of(folder, all_names)):
        yield prefix[:-1] + WHOLE_DATASET
        return
    if ancestors and not names:
        yield prefix
    # Media files are the bulk of large folders, so their names are trusted, which saves a system call for each.
    subfolders = {name for name in names if not is_media(name) and (folder / name).is_directory()}
    if folder.is_remote:
        warm_up(lambda name: (folder / name).names(), subfolders)
    for name in names:
        if name in subfolders:
            yield from walk(folder / name, f"{prefix}{name}/", (*ancestors, canonical))
        else:
            yield prefix + name


def _has_index(names: list[str]) -> bool:
    """Return whether these are the names in a folder of MDS, LitData, TFDS or Hugging Face's `save_to_disk`."""
    if "dataset_dict.json" in names or ("features.json" in names and "dataset_info.json" in names):
        return True
    if "state.json" in names and any(last_suffix(name) in ("arrow", "arrows") for name in names):
        return True
    if "index.json" not in names or any(map(is_media, names)):
        return False
    formats = (format_by_suffix(name) for name in names if not is_sidecar(name))
    return all(format is None or format.is_last_resort or format.name == "mds" for format in formats)


def table_format_of(folder: Path, names: list[str]) -> str | None:
    """Return "Delta", "Iceberg" or "Hudi" if the folder is such a table, whose log says which rows are current."""
    if "_delta_log" in names:
        return "Delta"
    if ".hoodie" in names:
        return "Hudi"
    if "metadata" in names and any(".metadata.json" in name for name in (folder / "metadata").names()):
        return "Iceberg"
    return None


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def without_suffix(path: str) -> str:
    return path.rpartition(".")[0]


def mixed_data_error(directory: Path, groups: Mapping[str, list[str]], advice: str) -> FormatError:
    """Return the error for a folder that holds unlike data. `groups` has the paths of each kind of data."""
    found = [
        f"{kind} ({paths[0]!r}{f' and {len(paths) - 1:,} more' if len(paths) > 1 else ''})"
        for kind, paths in groups.items()
    ]
    return FormatError(f"the folder mixes unlike data: {', '.join(found)}. {advice}", path=str(directory))


def warn_of_files(directory: Path, paths: list[str], reason: str) -> None:
    """Warn that `paths` were left out, if there are any. `reason` follows the word "which"."""
    if paths:
        files = repr(paths[0]) if len(paths) == 1 else f"{len(paths)} files, such as {paths[0]!r}"
        warnings.warn(f"{directory}: left out {files}, which {reason}", DataWarning, stacklevel=6)
