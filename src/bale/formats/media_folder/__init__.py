"""Images, audio and video that are stored as a file each. bale only reads them.

The catalog finds the files and describes each record by a row of JSON that names them. This package stores those rows
as shards (`shard`), and turns a row into a record by reading the files that it names (`rows`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from bale.errors import FormatError
from bale.formats.base.format import Format
from bale.formats.base.losses import IN_JSON
from bale.formats.base.options import Option
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions
from bale.formats.base.text_options import Delimiter, Encoding, Header, Quote
from bale.io.file import File


class Images(Format):
    name = "images"
    losses = IN_JSON

    @dataclass(frozen=True)
    class Options:
        layout: Annotated[str | None, Option("imagenet: use the field names of TensorFlow's ImageNet models.")] = None
        path_column: Annotated[str | None, Option("The column of a manifest that holds the file paths.")] = None
        classes: Annotated[Sequence[str] | None, Option("A media folder's classes, in order.", metavar="A,B")] = None
        delimiter: Delimiter = None
        quote: Quote = '"'
        header: Header = None
        encoding: Encoding = None

    def sniff(self, probe: Probe) -> bool:
        return False

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        raise FormatError("media are opened by their folder, a glob or a table that lists them", path=files[0].name)


FORMAT = Images()
