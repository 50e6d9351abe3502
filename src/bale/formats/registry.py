"""The list of formats, and how to find one from its name, a file's name or a file's bytes.

A format's module is imported when it is first needed. To add a format, add its module to `_MODULES`.
"""

import importlib
from collections.abc import Iterator
from itertools import takewhile

from bale.errors import FormatError
from bale.formats.base.format import Format, Writable, WritesPairs
from bale.formats.base.options import Option
from bale.formats.base.probe import Probe, guess_file_type
from bale.io.file import File
from bale.io.shard_names import CODEC_SUFFIXES, last_suffix, suffixes_of

# Formats are sniffed in this order, so those with the most distinctive signatures come first.
_MODULES = {
    "bale": "balefile",
    "tfrecord": "example.tfrecord",
    "megatron": "megatron",
    "arrayrecord": "example.arrayrecord",
    "dam": "dam",
    "parquet": "table.parquet",
    "arrow": "table.ipc",
    "npy": "arrays.npy",
    "npz": "arrays.npz",
    "safetensors": "arrays.safetensors",
    "webdataset": "webdataset",
    "mds": "mds",
    "litdata": "litdata",
    "jsonl": "text.jsonl",
    "json": "text.json",
    "docarray": "docarray",
    "csv": "text.csv",
    "text": "text.plain",
    "images": "media_folder",
    "lerobot": "lerobot",
}


def format_named(name: str) -> Format:
    if name not in _MODULES:
        raise ValueError(f"There is no format named {name!r}. The formats are {', '.join(_MODULES)}")
    return importlib.import_module(f"bale.formats.{_MODULES[name]}").FORMAT  # type: ignore[no-any-return]


def all_formats() -> Iterator[Format]:
    return map(format_named, _MODULES)


def all_read_options() -> dict[str, Option]:
    """Return every option that some format has for reading. This imports all formats."""
    return {name: option for format in all_formats() for name, option in format.read_options.items()}


def all_write_options() -> dict[str, Option]:
    """Return every option that some format has for writing. This imports all formats."""
    writable = [format for format in all_formats() if isinstance(format, Writable)]
    return {name: option for format in writable for name, option in format.write_options.items()}


def format_by_suffix(name: str) -> Format | None:
    """Return the format that a file name implies, if there is one."""
    matches = (
        format
        for suffix in suffixes_of(name)
        for format in all_formats()
        if suffix in format.suffixes and (not format.is_last_resort or suffix == last_suffix(name))
    )
    return next(matches, None)


def likely_format(name: str) -> Format | None:
    """Like `format_by_suffix`, but fall back on weak suffixes."""
    weak = (format for format in all_formats() if last_suffix(name) in format.weak_suffixes)
    return format_by_suffix(name) or next(weak, None)


def codec_by_suffix(name: str) -> str | None:
    """Return the codec that a file name implies.

    Only suffixes after the format's suffix count. If the name implies no format, only its last suffix counts.
    """
    suffixes, format = suffixes_of(name), format_by_suffix(name)
    last = takewhile(lambda suffix: suffix not in format.suffixes, suffixes) if format else suffixes[:1]
    return next((CODEC_SUFFIXES[suffix] for suffix in last if suffix in CODEC_SUFFIXES), None)


def identify(files: list[File], format_argument: str = "format") -> Format:
    """Return the format of the first file that is not empty.

    The bytes decide, except for text and for empty or damaged files, where the name helps. If the format is unknown,
    the error advises passing `format_argument`.
    """
    for file in files:
        probe = Probe(file)
        if format := _sniff(probe):
            return format
        if not probe.is_empty:
            return _guess(probe, format_argument)
    if format := likely_format(files[0].name):
        return format
    raise FormatError(f"the file is empty, and its name implies no format. Pass {format_argument}=", path=files[0].name)


def _sniff(probe: Probe) -> Format | None:
    for format in all_formats():
        # Text has no signature, so a name that implies a format is more reliable than a text format's guess.
        named = format_by_suffix(probe.file.name) if format.is_text else None
        if named is None:
            if (probe.start or isinstance(format, WritesPairs)) and format.sniff(probe):
                return format
        elif named.is_text and probe.text is not None:
            return named
    return None


def _guess(probe: Probe, format_argument: str) -> Format:
    """Return the format of a file that no format recognized, or raise `FormatError`."""
    name = probe.file.name
    file_type = guess_file_type(probe.head) or guess_file_type(probe.content)
    if file_type is None:
        damaged = next((format for format in all_formats() if format.sniff_damaged(probe)), None)
        if format := damaged or likely_format(name):
            return format
        detail = f"If the start of the file is damaged, pass {format_argument}= to read it anyway"
    elif file_type == "text":
        format = likely_format(name)
        if format and format.is_text:
            return format
        detail = (
            f"It looks like text. Name its format with {format_argument}=, such as text for lines or csv for a table"
        )
    else:
        detail = f"It looks like {file_type}"
    raise FormatError(f"unrecognized format. {detail}", path=name)
