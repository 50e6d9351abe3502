"""Merging the class names of several datasets, and relabeling their records to match.

A dataset's `metadata["classes"]` maps a field's path to a list of class names. The field's integer labels are indices
into that list.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bale.aliases import Array, Int64s
from bale.columns.leaves import FieldPath, map_leaves
from bale.columns.model import Arrays, Column, Numbers, Objects
from bale.errors import SchemaError
from bale.values.tensors import array_to_tensor, is_tensor, tensor_to_array

Classes = dict[str, list[Any]]


def get_class_names(metadata: Mapping[str, Any]) -> Classes:
    """Return the class names in a dataset's metadata. Users can put anything there, so invalid entries are ignored."""
    classes = metadata.get("classes")
    pairs = classes.items() if isinstance(classes, dict) else ()
    return {path: list(names) for path, names in pairs if isinstance(path, str) and isinstance(names, list | tuple)}


def renamed_classes(metadata: Mapping[str, Any], new_path: Callable[[str], str | None]) -> dict[str, Any]:
    """Return a copy of the metadata with each list of class names under its field's new path, or dropped for None."""
    if not (classes := get_class_names(metadata)):
        return dict(metadata)
    renamed = {new: names for path, names in classes.items() if (new := new_path(path))}
    others = {key: value for key, value in metadata.items() if key != "classes"}
    return others | {"classes": renamed} if renamed else others


class Relabeling:
    """Converts one source's labels to indices into the merged class lists.

    `tables[path][old]` is the new label for the label `old` of the field at `path`.
    """

    def __init__(self, tables: dict[str, Int64s]) -> None:
        self.tables = tables

    def record(self, record: Any, path: str = "") -> Any:
        """Return `record` with its labels converted. `path` is its location if it is a nested value."""
        table = self.tables.get(path)
        if isinstance(record, dict):
            prefix = f"{path}/" if path else ""
            if not any(label_path.startswith(prefix) for label_path in self.tables):
                return record
            return {name: self.record(value, f"{prefix}{name}") for name, value in record.items()}
        if type(record) in (list, tuple):
            return type(record)(self.record(item, path) for item in record)
        if table is None:
            return record
        if type(record) in (int, float):
            return _relabel(np.array(record), table, path).item()
        if is_tensor(record):
            return array_to_tensor(_relabel(tensor_to_array(record), table, path))
        if isinstance(record, np.generic):
            return _relabel(np.array(record), table, path)[()]
        return _relabel(record, table, path) if isinstance(record, np.ndarray) else record

    def column(self, column: Column) -> Column:
        """Return `column` with its labels converted."""
        return map_leaves(column, self._relabel_leaf)

    def _relabel_leaf(self, steps: FieldPath, leaf: Column) -> Column:
        path = "/".join(str(step) for step in steps if step is not None)
        if path not in self.tables:
            return leaf
        if isinstance(leaf, Numbers | Arrays):
            return replace(leaf, values=_relabel(leaf.values, self.tables[path], path))
        return Objects(self.record(leaf.values, path)) if isinstance(leaf, Objects) else leaf


def _relabel(labels: Array, table: Int64s, path: str) -> Array:
    """Look up `labels` in `table`. A negative label means "no label", and stays unchanged."""
    if labels.dtype.kind not in "iuf":
        return labels
    has_label = labels >= 0
    old = labels[has_label]
    unknown = old[(old >= len(table)) | (old % 1 != 0)]
    if len(unknown):
        raise SchemaError(
            f"the label {unknown[0]} has no name among the {len(table)} classes of its source", field=path
        )
    new = table[old.astype(np.int64)]
    if (new.astype(labels.dtype) != new).any():
        raise SchemaError(
            f"the merged class list needs the label {new.max()}, which does not fit {labels.dtype}", field=path
        )
    result = labels.copy()
    result[has_label] = new
    return result


def merge_classes(sources: Sequence[Classes]) -> tuple[Classes, list[Relabeling | None]]:
    """Merge the sources' class names into one list for each field. The first list keeps its labels.

    Returns the merged lists, and for each source a `Relabeling`, or None if its labels stay the same.
    """
    # A name can occur twice in one list, as "crane" does in ImageNet. So a class is identified by its name and by which
    # occurrence of that name it is.
    labels: dict[str, dict[tuple[str, int], int]] = {}
    merged: Classes = {}
    relabelings: list[Relabeling | None] = []
    for index, classes in enumerate(sources):
        if index and classes == sources[index - 1]:
            relabelings.append(relabelings[-1])
            continue
        tables = {}
        for path, names in classes.items():
            known = labels.setdefault(path, {})
            merged.setdefault(path, [])
            occurrences = Counter[str]()
            table = []
            for name in names:
                occurrences[str(name)] += 1
                identity = str(name), occurrences[str(name)]
                table.append(known.setdefault(identity, len(known)))
                if len(known) > len(merged[path]):
                    merged[path].append(name)
            if table != list(range(len(table))):
                tables[path] = np.array(table)
        relabelings.append(Relabeling(tables) if tables else None)
    return merged, relabelings
