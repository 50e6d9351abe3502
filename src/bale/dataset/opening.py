"""`bale.open`."""

import operator
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal

from bale.catalog.discovery import find_contents
from bale.catalog.folders import FOLDER_OPTIONS
from bale.damage import DamageLog
from bale.dataset.dataset import Dataset
from bale.engine.tracking import with_inferred_schema
from bale.formats.base.format import Format
from bale.formats.base.shard import Contents, ReadOptions
from bale.formats.base.writer import DECLARED_TYPES
from bale.formats.registry import format_named
from bale.io.cache import Cache
from bale.io.scratch import Scratch
from bale.limits import MAX_RECORD_SIZE
from bale.runtime.progress import Progress
from bale.schema.field import parse_schema
from bale.sizes import parse_size
from bale.views.cast import cast, required_paths
from bale.views.declared_types import keeping_types
from bale.views.edit import Edited, FunctionEdit, with_tensors
from bale.views.fields import DropOtherFields, expecting, paths_of
from bale.views.files import Files
from bale.views.info import ViewInfo
from bale.views.view import View

# The options that say what to read in a source, and how, for the jobs that also take those of writing.
SOURCE_OPTIONS = (
    *FOLDER_OPTIONS,
    *("delimiter", "quote", "header", "keep_empty_rows", "encoding", "path_column", "classes", "block_size"),
    *("skip_lines", "cache_dir", "cache_size", "memory", "read_ahead", "on_damage"),
)
# How the commands that only inspect data set `ReadOptions.reads_every_split`. It is no name that a caller could give.
READS_EVERY_SPLIT = "reads every split"


def open(
    source: Any,
    *,
    format: str | None = None,
    schema: Mapping[str, Any] | Literal["infer", "stored"] | None = None,
    fields: Iterable[str] | None = None,
    split: str | None = None,
    config: str | None = None,
    raw: bool = False,
    arrays: Literal["numpy", "torch", "stored"] = "numpy",
    on_damage: Literal["raise", "skip"] = "raise",
    allow_pickle: bool = False,
    max_record_size: int = MAX_RECORD_SIZE,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str = "20GB",
    memory: int | str = "512MB",
    read_ahead: int | str = "256MB",
    storage_options: Mapping[str, Any] | None = None,
    **format_options: Any,
) -> Dataset:
    """Open a dataset: a path, a glob or braces, `name@N`, a directory, a URL, a binary file object, or a list of these.

    The format and the compression are found from the bytes. Checksums are always verified.
    """
    if arrays not in ("numpy", "torch", "stored"):
        raise ValueError(f'arrays must be "numpy", "torch" or "stored", not {arrays!r}')
    if on_damage not in ("raise", "skip") and not isinstance(on_damage, DamageLog):
        raise ValueError(f'on_damage must be "raise" or "skip", not {on_damage!r}')
    if raw and (schema is not None or fields is not None):
        raise ValueError("raw=True gives undecoded bytes, so it takes neither schema= nor fields=")
    if operator.index(max_record_size) < 0:
        raise ValueError("max_record_size cannot be negative")
    reads_every_split = format_options.pop(READS_EVERY_SPLIT, False)
    given = None if schema in (None, "infer", "stored") else parse_schema(schema)
    options = ReadOptions(
        fields=None if fields is None else paths_of(fields, "fields"),
        schema=given,
        raw=raw,
        arrays=arrays,
        allow_pickle=allow_pickle,
        max_record_size=min(max_record_size, 2**60),
        damage=on_damage if isinstance(on_damage, DamageLog) else DamageLog(skips=on_damage == "skip"),
        scratch=Scratch(None if cache_dir is None else Cache(os.path.expanduser(cache_dir), _bytes_in(cache_size))),
        memory=_bytes_in(memory),
        read_ahead=min(_bytes_in(read_ahead), _bytes_in(memory) // 2),
        storage_options=storage_options,
        reads_every_split=reads_every_split,
        extra=format_options
        | {name: value for name, value in (("split", split), ("config", config)) if value is not None},
    )
    found, contents = find_contents(source, None if format is None else format_named(format), options)
    view = view_of_contents(found, contents, options)
    if schema == "infer":
        view.check_open(seeks=True)
        view = with_inferred_schema(view, Progress())
    elif schema == "stored" and contents.stored_schema:
        view = cast(view, contents.stored_schema(), is_stored=True)
    elif given is not None:
        view = cast(view, given)
    return Dataset(with_tensors(view) if arrays == "torch" else view)


def _bytes_in(size: int | str) -> int:
    count = parse_size(size) if isinstance(size, str) else int(size)
    if count < 0:
        raise ValueError(f"a size cannot be negative, as {size} is")
    return count


def view_of_contents(format: Format, contents: Contents, options: ReadOptions) -> View:
    """The shards' records, with `fields=` applied."""
    metadata = dict(contents.metadata)
    carried_types = metadata.pop(DECLARED_TYPES, None)
    declared_types = partial(bytes, carried_types) if isinstance(carried_types, bytes) else contents.declared_types
    info = ViewInfo(
        options=options,
        format=format,
        format_name=format.name,
        losses=format.losses,
        metadata=metadata,
        fields=options.fields,
        declared_types=keeping_types(declared_types, options.selection),
        write_hints=contents.write_hints,
        splits=tuple(contents.splits),
        is_typed=format.is_typed or contents.is_typed,
        has_one_number_type=format.has_one_number_type,
        has_checksums=format.has_checksums or contents.has_checksums,
        is_unchanged=options.fields is None and not contents.edits,
    )
    edits = contents.edits and [list(map(FunctionEdit, own)) for own in contents.edits]
    files = Files(contents.shards, info, edits)
    view = expecting(files, [*(options.fields or ()), *required_paths(options.schema, options.selection)])
    if options.fields is None or format.selects_fields:
        return view
    return Edited(view, DropOtherFields(options.fields))
