"""CSV and TSV files. They are read, not written."""

from bale.formats.base.format import Format
from bale.formats.base.losses import IN_JSON, Loss
from bale.formats.base.probe import HEAD_SIZE, Probe
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.text.csv.dialect import Head, looks_like_table
from bale.formats.text.csv.shard import csv_shards
from bale.io.file import File


class Csv(Format):
    name = "csv"
    suffixes = ("csv", "tsv")
    read_options = ("delimiter", "quote", "header", "skip_lines", "encoding", "keep_empty_rows")
    is_text = True
    losses = IN_JSON | {Loss.NONES}

    def sniff(self, probe: Probe) -> bool:
        text = probe.text or ""
        if text.lstrip()[:1] in ("", "{", "[", "<") or probe.suffix in ("json", "txt", "text"):
            return False
        return looks_like_table(Head(text.encode(), is_whole=len(probe.content) < HEAD_SIZE))

    def open(self, sources: list[File], options: ReadOptions) -> Contents:
        if options.raw:
            raise ValueError("the rows of a CSV file have no raw form")
        return Contents(list[Shard](csv_shards(sources, options)))


FORMAT = Csv()
