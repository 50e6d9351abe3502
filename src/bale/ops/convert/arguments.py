"""Sorts a conversion's options into those for the source and those for the destination."""

from collections.abc import Collection, Mapping
from typing import Any

from bale.dataset.opening import OPEN_DEFAULTS
from bale.formats.registry import all_read_options
from bale.io.resolve import resolve_path
from bale.ops.fingerprints import fingerprint
from bale.ops.options import all_open_options, split_options
from bale.writer.target import format_to_write


class Arguments:
    """`reading` has options of `bale.open`, and `writing` has arguments of `target_of`."""

    def __init__(self, dest: Any, options: Mapping[str, Any]) -> None:
        self._given = _without_defaults(options)
        remaining = self._given.copy()
        self.storage_options = remaining.pop("storage_options", None)
        self.raw: bool = remaining.pop("raw", False)
        projection = {name: remaining.pop(name) for name in ("fields", "schema") if name in remaining}

        # This is None if the destination is a file object.
        self.dest = None if hasattr(dest, "write") else resolve_path(dest, self.storage_options)
        self.dest_name = self.dest.name if self.dest else ""
        self.format = format_to_write(self.dest_name, remaining.get("format"), remaining.get("protocol"))
        reading, self.writing = split_options(remaining, self.format.write_options)
        self.reading = projection | reading

    def options_to_read_back(self) -> dict[str, Any]:
        """Return the options with which the result is opened to check it."""
        shared = {name: value for name, value in self.writing.items() if name in self.reading}
        kept = {name: value for name, value in self._given.items() if name in ("storage_options", "max_record_size")}
        return {"format": self.format.name, **shared, **kept}

    def fingerprints(self, excluded: Collection[str]) -> dict[str, Any]:
        """Return a fingerprint of each option that must stay the same when the conversion is resumed."""
        tuning = [name for name, option in all_open_options().items() if not option.affects_records]
        ignored = {"storage_options", *tuning, *excluded}
        return {name: fingerprint([value]) for name, value in self._given.items() if name not in ignored}


def _without_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the options whose values mean the same as leaving them out."""
    # For a format's option with another default, None is a choice: quote=None turns quoting off.
    takes_none = {name for name, option in all_read_options().items() if option.default is not None}
    given = {}
    for name, value in options.items():
        default = OPEN_DEFAULTS.get(name)
        if value is None and name not in takes_none:
            continue
        if default is None or value != default:
            given[name] = value
    return given
