"""Opens the files of a config as its dataset card says.

The parameters of a config are those of the datasets library's builders, most of which pass them on to pandas. Each one
becomes a read option or a change to the records' fields, or has no effect on the records, or is refused.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

from bale.catalog import hub
from bale.catalog.features import Features, FieldEdit, class_names, conversions_for, parse_features
from bale.errors import DataWarning, FormatError
from bale.formats.base.format import Format, HoldsTables
from bale.formats.base.shard import Contents, ReadOptions
from bale.formats.registry import format_named
from bale.io.file import File
from bale.schema.classes import get_class_names
from bale.schema.field import Field, Schema

# The key under which a config's read options hold its `CardFields`. No format has an option of this name.
FIELDS_KEY = "card_fields"

# The parameters that are bale's options, possibly under another name. If two set the same option, the later one wins.
_RENAMED = {
    "sep": "delimiter",
    "delimiter": "delimiter",
    "quotechar": "quote",
    "encoding": "encoding",
    "field": "field",
    "sample_by": "sample_by",
}
_FOLLOWED = {*_RENAMED, "header", "names", "column_names", "skiprows", "quoting", "columns", "usecols"}
_FOLLOWED |= {"drop_labels", "drop_metadata"}
# These only describe the config, or tune the speed of the datasets library, or ask for what bale does anyway.
_WITHOUT_EFFECT = {
    *("name", "version", "description", "engine", "verbose", "memory_map", "float_precision", "chunksize"),
    *("batch_size", "block_size", "use_threads", "decode_num_threads", "fragment_scan_options", "warn_bad_lines"),
    *("skipinitialspace", "keep_default_na", "na_filter", "on_mixed_types", "newlines_in_values"),
}
# Any value of these but None or the default, which is given here, changes the records in a way that bale cannot.
_UNSUPPORTED: dict[str, Any] = {
    **dict.fromkeys(["prefix", "converters", "true_values", "false_values", "nrows", "na_values", "thousands"]),
    **dict.fromkeys(["escapechar", "comment", "dialect", "date_format", "filters", "metadata_filenames"]),
    "index_col": False,
    "mangle_dupe_cols": True,
    "skip_blank_lines": True,
    "decimal": ".",
    "lineterminator": "\n",
    "error_bad_lines": True,
    "skipfooter": 0,
    "doublequote": True,
    "encoding_errors": "strict",
    "on_bad_lines": "error",
    "on_bad_files": "error",
    "keep_linebreaks": False,
}
# The values of `quoting`, from Python's csv module.
_QUOTE_MINIMAL, _QUOTE_ALL, _QUOTE_NONE = 0, 1, 3


class CardFields(NamedTuple):
    """What a card says about the fields of a config's records."""

    readme: str
    features: Features
    # The only columns to read, if the card names any.
    columns: list[str] | None


def read_options_of(config: hub.Config, readme: str) -> dict[str, Any]:
    """Return the read options that a config asks for. A parameter that bale cannot follow is a `FormatError`."""
    parameters = config.parameters
    for key, value in parameters.items():
        if key in _UNSUPPORTED:
            if value is not None and (type(value), value) != (type(_UNSUPPORTED[key]), _UNSUPPORTED[key]):
                raise _refusal(key, value, readme)
        elif key not in _FOLLOWED and key not in _WITHOUT_EFFECT:
            warnings.warn(f"{readme}: ignored the config's unknown parameter {key!r:.100}", DataWarning, stacklevel=2)

    options: dict[str, Any] = {}
    for key, name in _RENAMED.items():
        # pandas takes the two characters \t as a regular expression for a tab.
        value = "\t" if parameters.get(key) == r"\t" else parameters.get(key)
        if value is None:
            continue
        if not isinstance(value, str) or (name in ("delimiter", "quote") and len(value) != 1):
            raise _refusal(key, value, readme)
        options[name] = value
    quoting = parameters.get("quoting")
    if quoting == _QUOTE_NONE:
        options["quote"] = ""
    elif quoting not in (None, _QUOTE_MINIMAL, _QUOTE_ALL):
        raise _refusal("quoting", quoting, readme)
    options |= _header_options(parameters, readme)

    columns = _names(parameters, "columns", readme) or _names(parameters, "usecols", readme)
    features = parse_features(config.features, readme) if config.features else {}
    if parameters.get("drop_labels"):
        options["drop_labels"] = True
    elif "label" in class_names(features):
        options["classes"] = class_names(features)["label"]
    if options or features or columns:
        options[FIELDS_KEY] = CardFields(readme, features, columns)
    return options


def _refusal(key: str, value: Any, readme: str) -> FormatError:
    # YAML's aliases can make a small card hold a list that is far too large to print.
    shown = "..." if isinstance(value, list | dict) else repr(value)
    cause = f"bale cannot follow the config's `{key}: {shown:.100}`. To read its files without that, open them by name"
    return FormatError(cause, path=readme)


def _names(parameters: dict[str, Any], key: str, readme: str) -> list[str] | None:
    names = parameters.get(key)
    if names is not None and not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise _refusal(key, names, readme)
    return names


def _header_options(parameters: dict[str, Any], readme: str) -> dict[str, Any]:
    """Translate pandas' `skiprows`, `header` and `names` to `skip_lines` and `header`."""
    skipped, header = parameters.get("skiprows") or 0, parameters.get("header", "infer")
    names = _names(parameters, "column_names", readme) or _names(parameters, "names", readme)
    if isinstance(skipped, list) and skipped == list(range(len(skipped))):
        skipped = len(skipped)
    if type(skipped) is not int or skipped < 0:
        raise _refusal("skiprows", skipped, readme)
    if header in ("infer", None):
        options: dict[str, Any] = {"skip_lines": skipped, "header": names or header is not None}
        return options if skipped or names or header is None else {}
    if type(header) is not int or header < 0:
        raise _refusal("header", header, readme)
    # Given names replace those of the header row.
    return {"skip_lines": skipped + header + bool(names), "header": names or True}


def format_for(identified: Format, options: dict[str, Any]) -> Format:
    """Return the format to read with. One JSON object looks like JSON Lines, and a document may look like anything."""
    if identified.name == "jsonl" and options.get("field") is not None:
        return format_named("json")
    return format_named("text") if identified.is_text and options.get("sample_by") else identified


def open_files(format: Format, files: list[File], options: ReadOptions, card: CardFields | None) -> Contents:
    """Return what `format.open` does, with the fields that the card declares."""
    if card is None or options.raw:
        return format.open(files, options)
    if format.name == "csv":
        options, stored = _csv_options(format, files, options, card)
        contents = format.open(files, options)
        return _with_fields(contents, format, card, stored)
    if isinstance(format, HoldsTables) and card.columns and options.fields is None:
        options = replace(options, fields=tuple(card.columns))
    contents = format.open(files, options)
    return _with_fields(contents, format, card, _arrow_types(contents) if isinstance(format, HoldsTables) else None)


def with_card_fields(format: Format, contents: Contents, card: CardFields | None) -> Contents:
    """Return the contents of a media folder with the fields that the card declares."""
    return contents if card is None else _with_fields(contents, format, card, None)


def _csv_options(
    format: Format, files: list[File], options: ReadOptions, card: CardFields
) -> tuple[ReadOptions, dict[str, Any] | None]:
    """Return options that name and type the columns as datasets would, and the columns of the first file."""
    first: Any = format.open(files[:1], options).shards[0]
    names = first.layout.names
    if options.extra.get("header") is False:
        names = [str(number) for number in range(len(names))]
        options = replace(options, extra={**options.extra, "header": names})
    # Otherwise a cell such as 1.10 would become a number before it is converted to the declared type.
    schema: Schema = {name: Field(str) for name, (kind, _) in card.features.items() if kind in ("str", "labels")}
    options = replace(options, schema=schema | (options.schema or {}) or None)
    return options, dict.fromkeys(names) or None


def _arrow_types(contents: Contents) -> dict[str, Any]:
    """Return the Arrow type of each column of the first table, or None for a column in one of bale's own encodings."""
    table = cast(Any, contents.shards[0]).table_schema
    return {name: None if name in table.layout else table.arrow.field(name).type for name in table.full_layout}


def _with_fields(contents: Contents, format: Format, card: CardFields, stored: dict[str, Any] | None) -> Contents:
    """Add the card's class names, and an edit if the records need one. `stored` has the files' columns, if known."""
    features = {name: feature for name, feature in card.features.items() if name in (card.columns or [name])}
    missing = _missing_columns(contents, card, stored)
    edit = FieldEdit(conversions_for(features, format, stored, card.readme))
    if stored is not None and (card.columns or (features and format.is_text)):
        edit.dropped = [name for name in stored if name not in (card.columns or features)]
    elif format.name == "text" and len(features) == 1 and "text" not in features:
        edit.renamed = {"text": next(iter(features))}
    edit.conversions |= dict.fromkeys(missing, ("any", None))
    edit.fills_missing = bool(missing) or format.name in ("json", "jsonl")

    classes = get_class_names(contents.metadata) | class_names(features)
    if classes:
        contents = replace(contents, metadata=contents.metadata | {"classes": classes})
    if not (edit.conversions or edit.dropped or edit.renamed):
        return contents
    edits = [[*shard_edits, edit] for shard_edits in contents.edits or [[] for _ in contents.shards]]
    changed = {*edit.conversions, *edit.dropped}
    stored_schema = contents.stored_schema and partial(_schema_without, contents.stored_schema, changed)
    declared_types = contents.declared_types and partial(_types_without, contents.declared_types, changed)
    return replace(contents, edits=edits, stored_schema=stored_schema, declared_types=declared_types)


def _missing_columns(contents: Contents, card: CardFields, stored: dict[str, Any] | None) -> list[str]:
    """Return the declared columns that the first file lacks. Raise if they seem to be there under other names."""
    if stored is None:
        return []
    # A folder named `key=value` adds a column later.
    missing = [
        name
        for name in card.columns or card.features
        if name not in stored and f"{name}=" not in contents.shards[0].file.name
    ]
    if missing and (card.columns or stored.keys() - card.features.keys()):
        cause = f"the card declares the column {missing[0]!r:.100}, but the files have {', '.join(stored):.300}"
        raise FormatError(f"{cause}. Correct the card, or open the data files by name", path=card.readme)
    return missing


def _schema_without(stored_schema: Callable[[], Schema], names: set[str]) -> Schema:
    return {name: field for name, field in stored_schema().items() if name not in names}


def _types_without(declared_types: Callable[[], bytes | None], names: set[str]) -> bytes | None:
    from bale.columns.arrow.declared_schema import DeclaredSchema  # pyarrow is slow to import.

    data = declared_types()
    return data and DeclaredSchema.from_bytes(data).select_and_rename(lambda name: name not in names, {}).to_bytes()
