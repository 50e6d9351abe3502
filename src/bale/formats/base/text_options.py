"""The options for reading text. They have a module of their own because a media folder's manifest takes them too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from bale.formats.base.options import Option, Switch

Delimiter = Annotated[
    str | None,
    Option("The CSV delimiter. Default: detected.", metavar="CHAR", parse=lambda text: "\t" if text == r"\t" else text),
]
Quote = Annotated[str | None, Option("The CSV quote character. If empty, quotes are plain text.", metavar="CHAR")]
Header = Annotated[
    bool | Sequence[str] | None,
    Option(
        "The column names of a CSV file that has no header.",
        metavar="A,B",
        switches=(
            Switch("--no-header", False, "The first row of a CSV file is a record."),
            Switch("--has-header", True, "The first row of a CSV file is the header, whatever it holds."),
        ),
    ),
]
Encoding = Annotated[str | None, Option("The encoding of text that is not UTF-8 or UTF-16, such as cp1252.")]


@dataclass(frozen=True)
class TextOptions:
    encoding: Encoding = None
