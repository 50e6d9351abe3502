"""Which format a name or some bytes mean."""

import importlib
from collections.abc import Iterator
from itertools import takewhile

from bale.errors import FormatError
from bale.formats.base.format import Format
from bale.formats.base.probe import Probe, guess_file_type
from bale.io.file import File
from bale.io.shard_names import CODEC_SUFFIXES, last_suffix, suffixes_of

# In the order of sniffing: the stronger a format's signature, the earlier it stands.
_MODULES = {
    "bale": "balefile",
    "tfrecord": "example.tfrecord",
    "arrayrecord": "example.arrayrecord",
    "dam": "dam",
    "parquet": "table.parquet",
    "arrow": "table.ipc",
    "webdataset": "webdataset",
    "mds": "mds",
    "litdata": "litdata",
    "jsonl": "text.jsonl",
    "json": "text.json",
    "docarray": "docarray",
    "csv": "text.csv",
    "text": "text.plain",
    "images": "media_folder",
}


def format_named(name: str) -> Format:
    if name not in _MODULES:
        raise ValueError(f"there is no format named {name!r}. The formats are {', '.join(_MODULES)}")
    return importlib.import_module(f"bale.formats.{_MODULES[name]}").FORMAT  # type: ignore[no-any-return]


def all_formats() -> Iterator[Format]:
    return map(format_named, _MODULES)


def format_by_suffix(name: str) -> Format | None:
    matches = (format for suffix in suffixes_of(name) for format in all_formats() if suffix in format.suffixes)
    return next(matches, None)


def likely_format(name: str) -> Format | None:
    """Like `format_by_suffix`, with weak suffixes too."""
    weak = (format for format in all_formats() if last_suffix(name) in format.weak_suffixes)
    return format_by_suffix(name) or next(weak, None)


def codec_by_suffix(name: str) -> str | None:
    """Only what follows the format's suffix counts, or the very last suffix if there is none."""
    suffixes, format = suffixes_of(name), format_by_suffix(name)
    last = takewhile(lambda suffix: suffix not in format.suffixes, suffixes) if format else suffixes[:1]
    return next((CODEC_SUFFIXES[suffix] for suffix in last if suffix in CODEC_SUFFIXES), None)


def identify(sources: list[File]) -> Format:
    """The format of the first file that holds anything. Only empty or damaged files are judged by their name."""
    for source in sources:
        probe = Probe(source)
        named = None
        for format in all_formats():
            # Text has no signature. If its name says what it is, no guess may overrule that.
            if (
                format.is_text
                and (named := named or format_by_suffix(source.name))
                and named.is_text
                and probe.text is not None
            ):
                return named
            if probe.start and format.sniff(probe) and not (format.is_text and named):
                return format
        if probe.is_empty:
            continue
        looks = guess_file_type(probe.head) or guess_file_type(probe.content)
        if looks == "text" and (found := likely_format(source.name)) and found.is_text:
            return found
        if looks is None:
            found = next((format for format in all_formats() if format.sniff_damaged(probe)), None)
            if found := found or likely_format(source.name):
                return found
        cause = f"it looks like {looks}" if looks else "pass format= if it is one, and damaged at its start"
        if looks == "text":
            cause += ". Name its format with format=, such as text for lines or csv for a table"
        raise FormatError(f"this is in no format that bale reads: {cause}", path=source.name)
    if found := likely_format(sources[0].name):
        return found
    raise FormatError("the file is empty, and its name tells no format. Pass format=", path=sources[0].name)
