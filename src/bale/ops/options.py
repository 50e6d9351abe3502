"""Divides the options of a job that reads and writes between its source and its destination."""

from collections.abc import Collection, Mapping
from typing import Any

from bale.dataset import opening
from bale.formats.base.options import Option, declared_options
from bale.formats.registry import all_read_options


def all_open_options() -> dict[str, Option]:
    """Return the options that `bale.open` declares, followed by those of all formats."""
    common = declared_options(opening.open)
    return {**common, **{name: option for name, option in all_read_options().items() if name not in common}}


def split_options(given: Mapping[str, Any], write_options: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return `(reading, writing)`. `write_options` are the names that the destination's format declares.

    An option that both sides have goes to the destination, or to both if it `is_shared`. Undeclared names go to the
    destination, whose writer takes or refuses them.
    """
    declared = all_open_options()
    reading, writing = {}, {}
    for name, value in given.items():
        option = declared.get(name)
        is_for_writer = option is None or name in write_options or name == "allow_pickle"
        if is_for_writer:
            writing[name] = value
        if option and (option.is_shared or not is_for_writer):
            reading[name] = value
    return reading, writing
