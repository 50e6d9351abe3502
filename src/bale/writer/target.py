"""Works out the format, its options and the shard size from a destination's name and the writer's arguments."""

from dataclasses import dataclass, replace
from typing import Any

from bale.formats.base.format import Writable, WritesDirectories
from bale.formats.base.options import describe_unknown_option
from bale.formats.base.writer import DECLARED_TYPES, ShardWriter, WriteOptions
from bale.formats.registry import codec_by_suffix, format_by_suffix, format_named
from bale.io.sinks import Sink
from bale.sizes import parse_rows_or_bytes


@dataclass(frozen=True)
class Target:
    """How a dataset is written. `max_records` and `max_bytes` limit each shard."""

    format: Writable
    options: WriteOptions
    max_records: int | None = None
    max_bytes: int | None = None

    @property
    def is_sharded(self) -> bool:
        return self.max_records is not None or self.max_bytes is not None

    @property
    def is_directory(self) -> bool:
        return isinstance(self.format, WritesDirectories)

    def shard_writer(self, sink: Sink, schema: Any = None) -> ShardWriter:
        """Return a writer of one shard. If that fails, `sink` is abandoned."""
        try:
            return self.format.writer(sink, replace(self.options, schema=schema))
        except BaseException:
            sink.abandon()
            raise

    def inheriting(self, metadata: dict[str, Any]) -> "Target":
        """Return this target with a source's `metadata`. If it has its own, it inherits only the Arrow types."""
        if not self.format.holds_metadata:
            return self
        own = self.options.metadata
        declared = {key: value for key, value in metadata.items() if key == DECLARED_TYPES}
        return replace(self, options=replace(self.options, metadata=metadata if own is None else {**own, **declared}))

    def description(self) -> dict[str, Any]:
        """Return the arguments of `target_of` that recreate this target, as far as JSON can hold them."""
        plain = {name: value for name, value in self.options.extra.items() if isinstance(value, str | int)}
        return {
            "format": self.format.name,
            "compression": self.options.compression or "none",
            "shard_size": f"{self.max_bytes}B" if self.max_bytes else self.max_records,
            **plain,
        }


def format_to_write(name: str, format: str | None, protocol: str | None) -> Writable:
    """Return the format called `format`, or else the one that the file name or a DocArray protocol implies."""
    chosen = format_by_suffix(name) if format is None else format_named(format)
    if chosen is None and not protocol:
        subject = f"The name {name!r}" if name else "A file object"
        raise ValueError(f"{subject} implies no format. Pass format=, or use a name such as train.tfrecord")
    chosen = chosen or format_named("docarray")
    if not isinstance(chosen, Writable):
        raise ValueError(f"bale reads {chosen.name}, but does not write it")
    return chosen


def target_of(
    name: str,
    /,
    *,
    format: str | None = None,
    compression: str | None = None,
    shard_size: int | str | None = None,
    raw: bool = False,
    metadata: Any = None,
    allow_pickle: bool = False,
    **extra: Any,
) -> Target:
    """Validate the arguments of a writer whose destination is called `name`. `extra` has the format's own options."""
    chosen = format_to_write(name, format, extra.get("protocol"))
    if unknown := extra.keys() - chosen.write_options.keys():
        raise TypeError(describe_unknown_option(f"Writing {chosen.name}", min(unknown), chosen.write_options))
    implied = {"compression": codec_by_suffix(name)} | chosen.options_in_name(name)
    implied_codec = implied.pop("compression")
    extra = implied | {option: value for option, value in extra.items() if value is not None}
    codec = implied_codec if compression is None else compression.lower()
    codec = None if codec in ("none", "") else codec
    if codec is not None and codec not in chosen.compressions:
        choices = ", ".join([*(choice for choice in chosen.compressions if ":" not in choice), "none"])
        raise ValueError(f"{chosen.name} cannot be compressed with {codec!r}. The choices are {choices}")
    if metadata and not chosen.holds_metadata:
        raise ValueError(f"{chosen.name} has no place for metadata. Write a .bale file, or leave it out")
    if shard_size is None and isinstance(chosen, WritesDirectories):
        shard_size = chosen.default_shard_size
    return Target(
        chosen,
        WriteOptions(codec, raw, metadata, allow_pickle, extra, bool(codec or compression)),
        *parse_rows_or_bytes(shard_size, "shard_size"),
    )
