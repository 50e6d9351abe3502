"""Class names: merging the lists of several sources, and changing their labels to match.

A dataset's `metadata["classes"]` maps the path of a field to a list of names, which the field's integers index.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bale.aliases import Array, Int64s
from bale.columns.leaves import FieldPath, with_leaves
from bale.columns.model import Arrays, Column, Numbers, Objects
from bale.errors import SchemaError
from bale.values.tensors import array_to_tensor, is_tensor, tensor_to_array

Classes = dict[str, list[Any]]


def classes_in(metadata: Mapping[str, Any]) -> Classes:
    """Metadata is the user's to fill, so whatever is not a list of names is ignored."""
    found = metadata.get("classes")
    pairs = found.items() if isinstance(found, dict) else ()
    return {path: list(names) for path, names in pairs if isinstance(path, str) and isinstance(names, list | tuple)}


class Relabeling:
    """Changes one source's labels into those of a merged list. `tables` has the new label for each old one."""

    def __init__(self, tables: dict[str, Int64s]) -> None:
        self.tables = tables

    def record(self, record: Any, path: str = "") -> Any:
        table = self.tables.get(path)
        if isinstance(record, dict):
            prefix = f"{path}/" if path else ""
            if not any(own.startswith(prefix) for own in self.tables):
                return record
            return {name: self.record(value, f"{prefix}{name}") for name, value in record.items()}
        if type(record) in (list, tuple):
            return type(record)(self.record(item, path) for item in record)
        if table is None:
            return record
        if type(record) in (int, float):
            return _relabeled(np.array(record), table, path).item()
        if is_tensor(record):
            return array_to_tensor(_relabeled(tensor_to_array(record), table, path))
        if isinstance(record, np.generic):
            return _relabeled(np.array(record), table, path)[()]
        return _relabeled(record, table, path) if isinstance(record, np.ndarray) else record

    def column(self, column: Column) -> Column:
        return with_leaves(column, self._leaf)

    def _leaf(self, steps: FieldPath, leaf: Column) -> Column:
        path = "/".join(str(step) for step in steps if step is not None)
        if path not in self.tables:
            return leaf
        if isinstance(leaf, Numbers | Arrays):
            return replace(leaf, values=_relabeled(leaf.values, self.tables[path], path))
        return Objects(self.record(leaf.values, path)) if isinstance(leaf, Objects) else leaf


def _relabeled(labels: Array, table: Int64s, path: str) -> Array:
    """Negative labels stand for "no label", and stay as they are."""
    if labels.dtype.kind not in "iuf":
        return labels
    has_label = labels >= 0
    old = labels[has_label]
    if len(unknown := old[(old >= len(table)) | (old % 1 != 0)]):
        raise SchemaError(
            f"The label {unknown[0]} has no name among the {len(table)} classes of its source", field=path
        )
    new = table[old.astype(np.int64)]
    if (new.astype(labels.dtype) != new).any():
        raise SchemaError(f"The merged class list needs the label {new.max()}, which {labels.dtype} lacks", field=path)
    result = labels.copy()
    result[has_label] = new
    return result


def merge_classes(sources: Sequence[Classes]) -> tuple[Classes, list[Relabeling | None]]:
    """One list for each field, and how each source's labels change. The first list keeps its labels."""
    # A list may have a name twice, as ImageNet's has "crane", so a class is a name and its count so far.
    labels: dict[str, dict[tuple[str, int], int]] = {}
    merged: Classes = {}
    relabelings: list[Relabeling | None] = []
    for number, classes in enumerate(sources):
        if number and classes == sources[number - 1]:
            relabelings.append(relabelings[-1])
            continue
        tables = {}
        for path, names in classes.items():
            known, counts, table = labels.setdefault(path, {}), Counter[str](), []
            merged.setdefault(path, [])
            for name in names:
                counts[str(name)] += 1
                table.append(known.setdefault((str(name), counts[str(name)]), len(known)))
                if len(known) > len(merged[path]):
                    merged[path].append(name)
            if table != list(range(len(table))):
                tables[path] = np.array(table)
        relabelings.append(Relabeling(tables) if tables else None)
    return merged, relabelings
