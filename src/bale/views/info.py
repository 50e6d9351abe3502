"""What is known about a view's records without reading them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bale.formats.base.format import Format
from bale.formats.base.losses import Loss
from bale.formats.base.shard import ReadOptions
from bale.schema.field import Schema


@dataclass(frozen=True)
class ViewInfo:
    # The options with which the first source was opened.
    options: ReadOptions = field(default_factory=ReadOptions)
    # The format in which the records are stored. None if they are computed, or come from several datasets.
    format: Format | None = None
    format_name: str = ""
    # What the formats of the sources cannot record.
    losses: frozenset[Loss] = frozenset()
    metadata: dict[str, Any] = field(default_factory=dict)
    schema: Schema | None = None
    # The paths that `fields=` named. Batches have a column for each, even before a record has the field.
    fields: tuple[str, ...] | None = None
    # Gives the Arrow types of a table's columns, in the form that `DECLARED_TYPES` holds.
    declared_types: Callable[[], bytes | None] | None = None
    # The options with which the same format writes a dataset like this one.
    write_hints: dict[str, Any] = field(default_factory=dict)
    # The source and its options as the command takes them, for advice.
    source_arguments: str = ""
    splits: tuple[str, ...] = ()
    # The dtype of each packed field.
    token_dtypes: Mapping[str, np.dtype[Any]] = field(default_factory=dict)
    # Whether the records carry their types and shapes. If not, a schema can tell more than the records do.
    is_typed: bool = True
    # Whether 1 and 2.5 are of one type, as in JSON.
    has_one_number_type: bool = False
    has_checksums: bool = False
    # Whether the records are just what their payloads hold, so that the payloads can be copied instead.
    is_unchanged: bool = False
    # Whether reading calls the user's functions, which must not run on other threads unless the user asked for that.
    is_mapped: bool = False
    is_joined: bool = False
    wants_tensors: bool = False


def computed_info(parents: Sequence[ViewInfo], **changes: Any) -> ViewInfo:
    """For a view whose records are in no file."""
    if len({parent.wants_tensors for parent in parents}) > 1:
        raise ValueError('Some of the datasets were opened with arrays="torch", and others were not')
    info = ViewInfo(
        options=replace(max((parent.options for parent in parents), key=lambda options: options.memory), fields=None),
        format_name="+".join(sorted({name for parent in parents for name in parent.format_name.split("+")})),
        losses=frozenset().union(*(parent.losses for parent in parents)),
        is_mapped=any(parent.is_mapped for parent in parents),
        wants_tensors=parents[0].wants_tensors,
    )
    return replace(info, **changes)
