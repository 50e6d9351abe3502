"""Recognizes DocArray files from their first bytes. They have no magic number, so these checks are heuristics."""

import base64
import binascii
import re

from bale.errors import BaleError, CorruptError
from bale.formats.base.probe import Probe, guess_file_type
from bale.formats.base.shard import Shard
from bale.formats.docarray.shards import StreamShard, is_stream_header
from bale.formats.docarray.wire import parse_fields
from bale.io.compression.streams import codec_of
from bale.io.file import File
from bale.io.file_objects import MemoryFile

# Base64 text whose first characters encode a stream header, a pickle, a protobuf field, JSON or a codec's magic.
_BASE64 = re.compile(rb"(\xef\xbb\xbf)?\s*(AQAA|AgAA|gA|C[g-v]|W[13]|BCJN|Qlpo|/Td6|H4sI)[A-Za-z0-9+/=\s]*")


def first_field(content: bytes) -> bytes | None:
    """Return the value of the length-delimited protobuf field at the start of `content`, which may be cut short."""
    found = re.match(rb"[\x0a\x12\x1a\x22]([\x80-\xff]{0,4}[\x00-\x7f])", content)
    if not found:
        return None
    size = sum((byte & 127) << 7 * index for index, byte in enumerate(found[1]))
    return content[found.end() : found.end() + size]


def is_docarray(probe: Probe) -> bool:
    """Return whether the file starts like a DocArray stream, pickle, JSON array or protobuf array."""
    if is_stream_header(probe.start):
        head = probe.file.peek(20)
        is_empty_stream = not any(head[1:9])
        if is_empty_stream:
            return len(head) == 9
        # The first document starts at byte 13, with a protobuf tag, a pickle's first byte or a codec's magic.
        return head[13:14] in b"\x0a\x80\x12\x1a\x22\x82\x8a" or bool(codec_of(head[13:]))
    content = probe.content
    if content[:1] == b"\x80":
        return b"docarray" in content[:200]
    if content.startswith(b'[{"id":'):
        # Several arrays on separate lines are JSON Lines.
        return b"]\n[" not in content
    first = first_field(content)
    if (
        not first
        or first[0] not in b"\x0a\x12\x1a\x22\x82\x8a"
        or guess_file_type(content[:1000]) not in (None, "text")
    ):
        return False
    try:
        # A very long first document may not be complete in the probe, so it cannot be parsed.
        return len(first) > 60_000 or (bool(parse_fields(first)) and content[:4] != b"\n\n\n\n")
    except BaleError:
        return False


def from_base64(file: File, text: bytes) -> File:
    """Decode base64 `text` into a file in memory that has the same name as `file`."""
    try:
        return MemoryFile(
            base64.b64decode(b"".join(text.removeprefix(b"\xef\xbb\xbf").split()), validate=True), file.name
        )
    except binascii.Error as error:
        raise CorruptError(f"the base64 text is cut off or damaged: {error}", path=file.name) from None


def is_base64(probe: Probe) -> bool:
    return not is_stream_header(probe.start) and _BASE64.fullmatch(probe.head) is not None


def is_version_2(shard: Shard) -> bool:
    """Return whether the shard is DocArray v2. A copy must keep the version, because v1 would move fields into tags."""
    content = Probe(shard.file).content
    if isinstance(shard, StreamShard) and content[:1] == b"\2":
        return True
    first = content[13 : 13 + int.from_bytes(content[9:13])] if isinstance(shard, StreamShard) else first_field(content)
    # The first document may be longer than the probe, so only its start is examined.
    return (
        (first_field(first or b"") or b"").startswith(b"\x0a")
        or content[:1] == b"["
        or b"fields_set__" in content
        or b"unpickle_doc" in content
    )
