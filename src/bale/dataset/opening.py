"""`bale.open`."""

import dataclasses
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from bale.aliases import MAX_RECORD_SIZE
from bale.damage import DamageLog
from bale.dataset.discovery import expand, files_in
from bale.dataset.sequence import Dataset
from bale.errors import FormatError
from bale.registry import all_formats, format_named, identify
from bale.runtime.progress import Progress
from bale.schema.field import schema_of
from bale.shards.format import Format, ReadsDirectories
from bale.shards.reading import Contents, ReadOptions
from bale.sizes import parse_size
from bale.storage.file_objects import source_of_file
from bale.storage.locating import place_of
from bale.storage.places import Place
from bale.storage.scratch import Scratch
from bale.storage.source import Source
from bale.views.view import View


def open(
    source: Any,
    *,
    format: str | None = None,
    schema: Mapping[str, Any] | Literal["infer", "stored"] | None = None,
    fields: Iterable[str] | None = None,
    split: str | None = None,
    raw: bool = False,
    arrays: Literal["numpy", "torch", "stored"] = "numpy",
    on_damage: Literal["raise", "skip"] = "raise",
    allow_pickle: bool = False,
    max_record_size: int = MAX_RECORD_SIZE,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str = "20GB",
    storage_options: Mapping[str, Any] | None = None,
    **format_options: Any,
) -> Dataset:
    """Open a dataset: a path, a glob, `name@N`, a directory, a URL, a binary file object, or a list of these.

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
    given = None if schema in (None, "infer", "stored") else schema_of(schema)
    options = ReadOptions(
        fields=_checked_fields(fields),
        schema=given,
        raw=raw,
        arrays=arrays,
        allow_pickle=allow_pickle,
        max_record_size=min(max_record_size, 2**60),
        damage=on_damage if isinstance(on_damage, DamageLog) else DamageLog(skips=on_damage == "skip"),
        scratch=Scratch(
            None if cache_dir is None else os.path.expanduser(cache_dir),
            parse_size(cache_size) if isinstance(cache_size, str) else cache_size,
        ),
        storage_options=storage_options,
        extra=format_options | ({} if split is None else {"split": split}),
    )
    found, contents = find_contents(source, None if format is None else format_named(format), options)
    view = View.of(found, contents, options)
    if schema == "infer":
        plain = View.of(found, contents, dataclasses.replace(options, arrays="numpy"))
        plain.check_open(seeks=True)
        view = view.with_schema(plain.inferred_schema(Progress()))
    elif schema == "stored" and contents.stored_schema:
        view = view.with_schema(contents.stored_schema())
    return Dataset(view)


def _checked_fields(fields: Iterable[str] | None) -> tuple[str, ...] | None:
    if fields is None:
        return None
    paths = (fields,) if isinstance(fields, str) else tuple(fields)
    if not all(isinstance(path, str) for path in paths):
        raise TypeError('fields must be names, with nested ones written as "a/b"')
    return paths


def _places(source: Any, options: ReadOptions) -> Iterator[Place | Source]:
    """Existing files and directories, and open files."""
    if isinstance(source, Source):
        yield source
    elif isinstance(source, str | os.PathLike | Place):
        place = source if isinstance(source, Place) else place_of(source, options.storage_options)
        yield from [place] if place.exists() else expand(place, options.damage)
    elif hasattr(source, "read"):
        yield source_of_file(source)
    elif isinstance(source, Iterable) and not isinstance(source, bytes | bytearray | memoryview | Mapping | set):
        for item in source:
            yield from _places(item, options)
    else:
        advice = ". Wrap bytes in io.BytesIO" if isinstance(source, bytes | bytearray | memoryview) else ""
        raise TypeError(f"a source is a path, a binary file or a list of these, not {type(source).__name__}{advice}")


def find_contents(source: Any, format: Format | None, options: ReadOptions) -> tuple[Format, Contents]:
    found: list[tuple[Format, Contents]] = []
    files: list[Source] = []

    def open_files() -> None:
        if files:
            chosen = format or identify(files)
            _check_options(chosen, options)
            found.append((chosen, chosen.open(files.copy(), options)))
            files.clear()

    for item in _places(source, options):
        if isinstance(item, Source):
            files.append(item)
        elif not item.is_directory():
            files.append(options.source_at(item))
        elif laid_out := _discover(item, format, options):
            open_files()
            found.append(laid_out)
        else:
            files.extend(map(options.source_at, files_in(item, options.damage)))
    open_files()
    if not found:
        raise ValueError("the list of sources is empty")
    (first, contents), *others = found
    for other, more in others:
        if other is not first:
            raise FormatError(
                f"one dataset cannot mix {first.name} and {other.name}",
                path=more.shards[0].source.name if more.shards else None,
            )
        contents.shards += more.shards
    return first, contents


def _discover(directory: Place, format: Format | None, options: ReadOptions) -> tuple[Format, Contents] | None:
    for candidate in [format] if format else all_formats():
        if isinstance(candidate, ReadsDirectories) and (contents := candidate.discover(directory, options)):
            _check_options(candidate, options)
            return candidate, contents
    return None


def _check_options(format: Format, options: ReadOptions) -> None:
    if unknown := options.extra.keys() - set(format.read_options):
        known = f". Its options are {', '.join(format.read_options)}" if format.read_options else ""
        raise TypeError(f"reading {format.name} has no option {min(unknown)!r}{known}")
