"""CSV and TSV files. bale reads them, but does not write them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from bale.formats.base.format import Format
from bale.formats.base.losses import IN_JSON, Loss
from bale.formats.base.options import Option, Switch
from bale.formats.base.probe import HEAD_SIZE, Probe
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.text_options import Delimiter, Encoding, Header, Quote
from bale.formats.text.csv.dialect import Head, looks_like_table
from bale.formats.text.csv.shard import csv_shard_opener, csv_shards
from bale.io.file import File


class Csv(Format):
    name = "csv"
    suffixes = ("csv", "tsv")
    is_text = True
    losses = IN_JSON | {Loss.NONES}

    @dataclass(frozen=True)
    class Options:
        delimiter: Delimiter = None
        quote: Quote = '"'
        header: Header = None
        skip_lines: Annotated[
            int | None, Option("The number of lines above a CSV table, such as a title.", metavar="N", minimum=0)
        ] = None
        encoding: Encoding = None
        keep_empty_rows: Annotated[
            bool | None,
            Option(
                "Keep the empty rows of a CSV file, even at its end.",
                switches=(Switch("--drop-empty-rows", False, "Drop all empty rows of a CSV file."),),
            ),
        ] = None

    def sniff(self, probe: Probe) -> bool:
        text = probe.text or ""
        if text.lstrip()[:1] in ("", "{", "[", "<") or probe.suffix in ("json", "txt", "text"):
            return False
        return looks_like_table(Head(text.encode(), is_whole=len(probe.content) < HEAD_SIZE))

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        _refuse_raw(options)
        return csv_shard_opener(options, shared_facts)

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        _refuse_raw(options)
        return Contents(csv_shards(files, options))


def _refuse_raw(options: ReadOptions) -> None:
    if options.raw:
        raise ValueError("The rows of a CSV file have no raw form")


FORMAT = Csv()
