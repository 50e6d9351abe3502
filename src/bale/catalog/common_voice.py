"""Common Voice's layout: a folder `clips`, and beside it a tab-separated table for each split.

The tables overlap: `validated.tsv` has the clips of `train.tsv`, `dev.tsv` and `test.tsv`, and more.
"""

import re
from dataclasses import replace

from bale.catalog.listing import folder_of, name_of, without_suffix
from bale.catalog.media import Entry, MediaFolder, entries_of, manifest_shards
from bale.formats.base.shard import Contents
from bale.formats.base.text import decode_text
from bale.io.confinement import Confinement
from bale.io.file import File
from bale.io.paths import Path
from bale.io.split_names import group_by_split, standard_split_name

CLIPS = "clips"
_TABLES = ("train.tsv", "dev.tsv", "test.tsv", "validated.tsv", "other.tsv", "invalidated.tsv")


def find_tables(paths: list[str]) -> list[str]:
    """Return the tables among `paths` that lie beside a folder of clips."""
    tables = [path for path in paths if name_of(path) in _TABLES]
    folders = set(map(folder_of, paths)) if tables else set()
    tables = [path for path in tables if path.removesuffix(name_of(path)) + CLIPS in folders]
    return sorted(tables, key=lambda path: _TABLES.index(name_of(path)))


def open_dataset(folder: MediaFolder, tables: list[str]) -> Contents:
    """Return the clips of the chosen splits. A clip that several of them list is returned once."""
    splits = group_by_split(tables, lambda path: standard_split_name(without_suffix(name_of(path))))
    entries: list[Entry] = []
    seen: set[str] = set()
    for table in folder.choice.select(tables, splits):
        path = folder.path / table
        listed = read_table(folder, path.open(), Confinement(path), folder_of(table))
        entries += [entry for entry in listed if entry.path not in seen]
        seen.update(entry.path for entry in listed)
    return Contents(manifest_shards(entries))


def is_table(file: File) -> bool:
    """Return whether a file starts with the header of a Common Voice table."""
    return {"path", "sentence"} <= set(re.findall(r"\w+", _header_of(file)))


def read_table(folder: MediaFolder, file: File, root: Path | Confinement, subfolder: str = "") -> list[Entry]:
    # Common Voice does not quote its cells, and sentences have unbalanced quotes. Spreadsheets do quote them.
    header = _header_of(file)
    dialect = {"delimiter": "\t", "quote": ""} if "\t" in header and '"' not in header else {}
    folder = replace(folder, options=replace(folder.options, extra=dialect | dict(folder.options.extra)))
    return entries_of(folder.read_manifest(file, root, CLIPS), subfolder)


def _header_of(file: File) -> str:
    return next(iter(decode_text(file.peek(4096), errors="replace").strip().splitlines()), "")
