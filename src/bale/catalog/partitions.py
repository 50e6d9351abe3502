"""Hive partitions: a folder named `key=value` stands for a column that the files below it leave out."""

import re
from dataclasses import replace
from typing import Any

from bale.columns.model import Column, Objects
from bale.columns.paths import is_dict_column
from bale.formats.base.shard import Contents

Partition = dict[str, Any]
_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def partition_of(path: str) -> Partition:
    """Return the keys and values in the folders of a relative path."""
    if "=" not in path:
        return {}
    from urllib.parse import unquote  # Slow to import.

    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(key): None if value == _NULL else unquote(value) for key, sign, value in pairs if key and sign}


def with_partitions(contents: Contents, partitions: list[Partition]) -> Contents:
    """Add each shard's partition to its records. A key's values become integers if all of them can."""
    pairs = [(key, value) for partition in partitions for key, value in partition.items() if value is not None]
    texts = {key for key, value in pairs if not _INTEGER.fullmatch(value)}
    typed = [
        {key: value if value is None or key in texts else int(value) for key, value in own.items()}
        for own in partitions
    ]
    earlier = contents.edits or [[] for _ in typed]
    return replace(
        contents, edits=[[_PartitionColumns(own), *edits] for own, edits in zip(typed, earlier, strict=True)]
    )


class _PartitionColumns:
    """Adds a partition's columns to records. If a file stores such a column too, the file's values are kept."""

    def __init__(self, partition: Partition) -> None:
        self.partition = partition

    def record(self, record: Any) -> Any:
        if isinstance(record, dict):
            record.update({key: value for key, value in self.partition.items() if key not in record})
        return record

    def column(self, records: Column) -> Column:
        if (
            not is_dict_column(records)
            or records.key_order is not None
            or records.fields.keys() & self.partition.keys()
        ):
            return Objects(list(map(self.record, records.to_list())))
        added: dict[Any, Column] = {key: Objects([value] * len(records)) for key, value in self.partition.items()}
        return replace(records, fields=records.fields | added)
