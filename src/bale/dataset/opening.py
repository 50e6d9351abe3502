"""`bale.open`, and `open_view`, through which bale's own jobs open their sources."""

import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

from bale.catalog.discovery import find_contents
from bale.damage import DamageLog
from bale.dataset.dataset import Dataset
from bale.engine.tracking import with_inferred_schema
from bale.formats.base.format import Format
from bale.formats.base.options import FOLDER_OPTIONS, Option
from bale.formats.base.shard import Contents, ReadOptions
from bale.formats.base.writer import DECLARED_TYPES
from bale.formats.registry import format_named
from bale.io.cache import Cache
from bale.io.scratch import Scratch
from bale.io.urls import redact
from bale.limits import MAX_RECORD_SIZE
from bale.runtime.progress import Progress
from bale.schema.field import parse_schema
from bale.sizes import parse_size
from bale.views.cast import cast, required_paths
from bale.views.declared_types import keeping_types
from bale.views.edit import Edited, FunctionEdit, with_tensors
from bale.views.fields import DropOtherFields, expecting, paths_of
from bale.views.files import Files, leaves_of
from bale.views.info import ViewInfo
from bale.views.view import View

# Scanning less than this again is quicker than it is worth keeping its indexes.
_MIN_SIZE_FOR_USER_CACHE = 64 << 20


def _bytes_in_flag(text: str) -> int:
    return int(text) if text.isdecimal() else parse_size(text)


def _tuning_option(help: str, metavar: str = "SIZE") -> Option:
    return Option(help, metavar, affects_records=False)


def open(
    source: Any,
    *,
    format: str | None = None,
    schema: Mapping[str, Any] | Literal["infer", "stored"] | None = None,
    fields: Iterable[str] | None = None,
    split: Annotated[str | None, Option("A folder's split: train, test or all. TFDS also takes train[:95%].")] = None,
    config: Annotated[str | None, Option("The configuration of a Hub repository.")] = None,
    root: Annotated[
        str | os.PathLike[str] | None, Option("The folder of a manifest's shards, if they are not beside it.", "DIR")
    ] = None,
    raw: Annotated[bool, Option("Read the payloads without decoding them.")] = False,
    arrays: Literal["numpy", "torch", "stored"] = "numpy",
    on_damage: Annotated[Literal["raise", "skip"], Option("Skip damage instead of stopping.", "skip")] = "raise",
    allow_pickle: Annotated[bool, Option("Load and write any pickle. Loading can run code.", is_shared=True)] = False,
    max_record_size: Annotated[
        int, Option("Refuse larger records. Default: 2GiB.", "SIZE", parse=_bytes_in_flag)
    ] = MAX_RECORD_SIZE,
    cache_dir: Annotated[
        str | os.PathLike[str] | None, _tuning_option("Keep indexes and downloads in this folder.", "DIR")
    ] = None,
    cache_size: Annotated[int | str, _tuning_option("The size limit of the cache.")] = "20GB",
    memory: Annotated[int | str, _tuning_option("The memory budget for reading.")] = "512MB",
    read_ahead: Annotated[int | str, _tuning_option("Memory for prefetching remote files.")] = "256MB",
    storage_options: Mapping[str, Any] | None = None,
    **format_options: Any,
) -> Dataset:
    """Open a dataset in any supported format.

    The format and the compression are detected from the contents. Checksums are always verified. `cache_size`, `memory`
    and `read_ahead` take a number of bytes, or text such as `"256MB"` or `"1GiB"`.

    Args:
        source: A path, a directory, a URL, a glob, a brace pattern such as `train-{000..127}.tar`, a numbered set such
            as `train@3.tfrecord`, a manifest, a binary file object, or a list of these.
        format: The name of the format, such as `"tfrecord"`, if it should not be detected.
        schema: A dict that maps field names to types or `Field`s, `"infer"` to infer a schema from the records, or
            `"stored"` to use the schema that the files declare.
        fields: Read only these fields. `"a/b"` is the field `b` inside `a`.
        split: The split of a directory or repository, such as `"train"`, or `"all"`. TFDS directories also accept
            slices such as `"train[:95%]"`.
        config: The configuration of a Hugging Face dataset.
        root: The folder that holds a manifest's shards, if they are not beside the manifest.
        raw: Return each record's bytes without decoding them.
        arrays: `"numpy"` for NumPy arrays, `"torch"` for tensors, or `"stored"` for whichever was written.
        on_damage: `"raise"` raises `CorruptError`. `"skip"` warns, continues, and lists each loss in `Dataset.damage`.
        allow_pickle: Load pickles that are not plain data. This can run any code, so use it only for trusted files.
        max_record_size: Refuse records of more bytes than this. The default is 2 GiB.
        cache_dir: A folder that keeps indexes, decompressed copies and downloaded shards between runs.
        cache_size: The size limit of the cache.
        memory: The memory budget of one loop or `Loader`. It never changes the records or their order.
        read_ahead: How much of `memory` may be used to prefetch remote files. At most half of `memory` is used.
        storage_options: Settings for remote storage, such as credentials or an endpoint.
        **format_options: Options of one format, such as `delimiter` for CSV. Each format's page lists its options.

    Examples:
        >>> bale.write("reviews.parquet", [{"text": "good", "label": 1}, {"text": "bad", "label": 0}])
        2
        >>> with bale.open("reviews.parquet", fields=["text"]) as dataset:
        ...     dataset[1]
        {'text': 'bad'}
    """
    arguments = locals()
    return Dataset(open_view(source, {name: arguments[name] for name in OPEN_DEFAULTS} | format_options))


# The options that every format takes, with their defaults.
OPEN_DEFAULTS: Mapping[str, Any] = open.__kwdefaults__ or {}


def open_view(source: Any, options: Mapping[str, Any], **how: Any) -> View:
    """Open `source` with the `options` of `bale.open`. For the other arguments, see `open_contents`."""
    return open_contents(source, options, **how)[2]


def open_contents(
    source: Any,
    options: Mapping[str, Any],
    *,
    reads_every_split: bool = False,
    prefers_byte_records: bool = False,
    format_argument: str = "format",
    unused: dict[str, str] | None = None,
    needs_seeking: Callable[[Format], bool] | None = None,
) -> tuple[Format, Contents, View]:
    """Open `source`, and return what was found together with its view.

    `ReadOptions` describes the first three keyword arguments, and `find_contents` the other two.
    """
    given = {**OPEN_DEFAULTS, **options}
    read_options = replace(
        _validate(given),
        reads_every_split=reads_every_split,
        prefers_byte_records=prefers_byte_records,
        format_argument=format_argument,
    )
    named = None if given["format"] is None else format_named(given["format"])
    format, contents = find_contents(source, named, read_options, unused=unused, needs_seeking=needs_seeking)
    if defaults := {name: value for name, value in contents.default_options.items() if given[name] is None}:
        given |= defaults
        with_defaults = _validate(given)
        read_options = replace(read_options, fields=with_defaults.fields, schema=with_defaults.schema)
    view = view_of_contents(format, contents, format.applicable(read_options), _source_arguments(source, given))
    is_large = sum(files.known_size or 0 for files in leaves_of(view)) >= _MIN_SIZE_FOR_USER_CACHE
    read_options.scratch.uses_user_cache = is_large and _bytes_in(given["cache_size"]) > 0
    if given["schema"] == "infer":
        view.check_open(seeks=True)
        view = with_inferred_schema(view, Progress())
    elif given["schema"] == "stored" and contents.stored_schema:
        view = cast(view, contents.stored_schema(), is_stored=True)
    elif read_options.schema is not None:
        view = cast(view, read_options.schema)
    return format, contents, with_tensors(view) if given["arrays"] == "torch" else view


def _source_arguments(source: Any, given: Mapping[str, Any]) -> str:
    """Return the source and its split as a shell command would name them, if it is one name."""
    if not isinstance(source, str) or "://" not in source:
        return ""
    import shlex

    flags = [word for name in FOLDER_OPTIONS if given[name] is not None for word in (f"--{name}", str(given[name]))]
    return shlex.join([redact(source), *flags])


def _validate(given: Mapping[str, Any]) -> ReadOptions:
    schema, fields, arrays, on_damage = given["schema"], given["fields"], given["arrays"], given["on_damage"]
    if arrays not in ("numpy", "torch", "stored"):
        raise ValueError(f'arrays must be "numpy", "torch" or "stored", not {arrays!r}')
    if on_damage not in ("raise", "skip") and not isinstance(on_damage, DamageLog):
        raise ValueError(f'on_damage must be "raise" or "skip", not {on_damage!r}')
    if given["raw"] and (schema is not None or fields is not None):
        raise ValueError("raw=True gives undecoded bytes, so it takes neither schema= nor fields=")
    if operator.index(given["max_record_size"]) < 0:
        raise ValueError("max_record_size cannot be negative")
    cache = None
    if given["cache_dir"] is not None:
        cache = Cache(os.path.expanduser(given["cache_dir"]), _bytes_in(given["cache_size"]))
    memory = _bytes_in(given["memory"])
    format_options = {name: value for name, value in given.items() if name not in OPEN_DEFAULTS}
    folder_options = {name: given[name] for name in FOLDER_OPTIONS if given[name] is not None}
    return ReadOptions(
        fields=None if fields is None else paths_of(fields, "fields"),
        schema=None if schema in (None, "infer", "stored") else parse_schema(schema),
        raw=given["raw"],
        arrays=arrays,
        allow_pickle=given["allow_pickle"],
        max_record_size=min(given["max_record_size"], 2**60),
        damage=on_damage if isinstance(on_damage, DamageLog) else DamageLog(skips=on_damage == "skip"),
        scratch=Scratch(cache),
        memory=memory,
        read_ahead=min(_bytes_in(given["read_ahead"]), memory // 2),
        storage_options=given["storage_options"],
        root=None if given["root"] is None else os.fspath(given["root"]),
        extra=format_options | folder_options,
    )


def _bytes_in(size: int | str) -> int:
    count = parse_size(size) if isinstance(size, str) else int(size)
    if count < 0:
        raise ValueError(f"A size cannot be negative, as {size} is")
    return count


def view_of_contents(format: Format, contents: Contents, options: ReadOptions, source_arguments: str = "") -> View:
    """Return a view of the shards' records, with `fields=` applied."""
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
        source_arguments=source_arguments,
        splits=tuple(contents.splits),
        is_typed=format.is_typed or contents.is_typed,
        has_one_number_type=format.has_one_number_type,
        has_checksums=format.has_checksums or contents.has_checksums,
        is_unchanged=options.fields is None and not contents.edits,
    )
    edits = contents.edits and [list(map(FunctionEdit, shard_edits)) for shard_edits in contents.edits]
    files = Files(contents.shards, info, edits)
    view = expecting(files, [*(options.fields or ()), *required_paths(options.schema, options.selection)])
    if options.fields is None or format.selects_fields:
        return view
    return Edited(view, DropOtherFields(options.fields))
