"""The WebDataset format, as in webdataset 1.0: a tar archive in which adjacent members with one key form a record.

`shard` finds the records in an archive and describes its layout. `labels` maps a member's name to a field and a kind of
value. `decoder` and `encoder` convert between members and values, and use `arrays` for the array formats.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from bale import _core
from bale.formats.base.format import Writable
from bale.formats.base.losses import Loss
from bale.formats.base.payloads import Decoder, RawDecoder
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents as Contents
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.base.writer import Encoder, ShardWriter, WriteOptions
from bale.formats.webdataset.labels import KEY
from bale.formats.webdataset.shard import BLOCK_SIZE, PADDED_SIZE, TarShard, begins_with_header
from bale.io.compression.streams import with_compression
from bale.io.file import File
from bale.io.shard_names import last_suffix
from bale.io.sinks import Sink

_CODECS_BY_SUFFIX = {"tgz": "gzip", "tbz2": "bz2", "txz": "lzma"}


class _TarWriter(ShardWriter):
    _size = 0

    def extend(self, payloads: list[bytes]) -> None:
        self.sink.write(data := b"".join(payloads))
        self._size += len(data)

    def finish(self) -> None:
        self.sink.write(bytes(2 * BLOCK_SIZE + -(self._size + 2 * BLOCK_SIZE) % PADDED_SIZE))
        super().finish()


class WebDataset(Writable):
    name = "webdataset"
    suffixes = ("tar", *_CODECS_BY_SUFFIX)
    compressions = ("gzip", "bz2", "lzma", "zstd", "lz4")
    may_hold_other_things = True
    has_portable_payloads = True
    writes_times_as_text = True
    losses = frozenset({Loss.TIMES, Loss.ADDED_FIELDS})
    added_fields = (KEY,)

    def sniff(self, probe: Probe) -> bool:
        return begins_with_header(probe.head) or (probe.codec is not None and begins_with_header(probe.content))

    def sniff_damaged(self, probe: Probe) -> bool:
        return _core.tar_find_header(probe.content) is not None

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        # Sniffing imports every format, and the decoder is slow to import.
        from bale.formats.webdataset.decoder import MemberDecoder

        decoder: Decoder = RawDecoder() if options.raw else MemberDecoder(options)
        return partial(TarShard, options=options, decoder=decoder)

    def options_in_name(self, name: str) -> dict[str, Any]:
        codec = _CODECS_BY_SUFFIX.get(last_suffix(name))
        return {"compression": codec} if codec else {}

    def encoder(self, options: WriteOptions) -> Encoder:
        from bale.formats.webdataset.encoder import MemberEncoder, RawMembers

        return RawMembers() if options.raw else MemberEncoder(options.allow_pickle)

    def writer(self, sink: Sink, options: WriteOptions) -> ShardWriter:
        return _TarWriter(with_compression(sink, options.compression))


FORMAT = WebDataset()
