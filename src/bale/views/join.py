"""What `concat` and `mix` share: each source keeps its own fields, schema and functions, but not its own labels."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.columns.ragged import lengths_to_offsets
from bale.columns.widening import widenings
from bale.schema.classes import Classes, Relabeling, get_class_names, merge_classes
from bale.views.declared_types import common_types
from bale.views.edit import Edited, FunctionEdit
from bale.views.info import ViewInfo, computed_info
from bale.views.view import View


def by_source(sources: Int64s) -> list[tuple[int, Int64s]]:
    """Each source that occurs, with the places where it does."""
    order = sources.argsort(kind="stable")
    bounds = lengths_to_offsets(np.bincount(sources)).tolist()
    return [(source, order[start:stop]) for source, (start, stop) in enumerate(pairwise(bounds)) if start < stop]


def join(sources: Sequence[View]) -> tuple[list[View], ViewInfo]:
    """The sources with one list of classes and one dtype for each packed field, and the info of the joined view."""
    classes, relabelings = _merged_classes(sources)
    dtypes, casts = widenings([source.info.token_dtypes for source in sources])
    views = []
    for view, *changes in zip(sources, relabelings, casts, strict=True):
        for change in filter(None, changes):
            view = Edited(view, FunctionEdit(change))
        views.append(view)
    infos = [source.info for source in sources]
    declared = [info.declared_types for info in infos]
    return views, computed_info(
        infos,
        metadata=_common_metadata(infos) | ({"classes": classes} if classes else {}),
        schema=infos[0].schema if all(info.schema == infos[0].schema for info in infos) else None,
        declared_types=partial(common_types, declared) if any(declared) else None,
        token_dtypes=dtypes,
        is_typed=any(info.is_typed for info in infos),
        has_one_number_type=all(info.has_one_number_type for info in infos),
        is_joined=True,
    )


def _common_metadata(infos: Sequence[ViewInfo]) -> dict[str, Any]:
    """The items on which all agree that have them."""
    values: dict[Any, list[Any]] = {}
    for info in infos:
        for key, value in info.metadata.items():
            values.setdefault(key, []).append(value)
    return {key: found[0] for key, found in values.items() if len(set(map(repr, found))) == 1}


def _merged_classes(sources: Sequence[View]) -> tuple[Classes, list[Relabeling | None]]:
    own = [get_class_names(source.info.metadata) for source in sources]
    merged, relabelings = merge_classes(own)
    remapped = {path for relabeling in relabelings if relabeling for path in relabeling.tables}
    for number, source in enumerate(sources):
        # A function may have changed the labels already, and then remapping them would make them wrong.
        if source.info.is_mapped and (unsure := remapped & own[number].keys()):
            raise ValueError(
                f"The datasets have different class names for {min(unsure)!r}, and bale cannot tell what the map on "
                f"dataset {number} does to its labels. Join the datasets first and map the result. If the functions "
                'already give common labels, set the same metadata["classes"] on each mapped dataset'
            )
    return merged, relabelings
