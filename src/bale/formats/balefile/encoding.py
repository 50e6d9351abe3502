"""The byte layout of a `.bale` file, version 1. docs/spec-bale.md is the full specification.

A file is a 16-byte header followed by frames. A frame is a 32-byte header and a payload padded to a multiple of 8
bytes, each with a CRC-32C. The kinds of frame are:

    RECORD      one message
    GROUP       several messages, compressed together
    METADATA    the dataset's metadata, as a message
    PAGE        a part of the index: the offsets of some RECORD frames
    GROUP_PAGE  a part of the index: the offsets and first records of some GROUP frames
    DIRECTORY   the offset of the previous directory, then the offset, size and first record of each page
    TRAILER     the last 64 bytes of a finished file, which point to the directory and the metadata
"""

import struct
from typing import NamedTuple

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents
from bale.errors import CorruptError, FormatError
from bale.io.compression.codecs import compress, decompress
from bale.io.file import File

MAGIC = b"\x89bale\r\n\x1a"
VERSION = 1
FILE_HEADER_SIZE, FRAME_HEADER_SIZE, TRAILER_SIZE = 16, 32, 64
RECORD, GROUP, METADATA, PAGE, GROUP_PAGE, DIRECTORY, TRAILER = range(1, 8)
CODECS = (None, "zstd", "lz4")
GROUP_SIZE = 64 << 10
BAD_CHECKSUM = "a frame's checksum does not match. `bale repair` can save the intact records"
# The columns of the frame tables that the core returns. START and END delimit the payload.
KIND, CODEC, COUNT, FIRST, START, END = range(6)

# The identity is the magic, the version, the required flags and the optional flags. The trailer repeats it.
_IDENTITY = struct.Struct("<8sHBB")
_TRAILER = struct.Struct("<12sB3xQQ")
_CURRENT_IDENTITY = _IDENTITY.pack(MAGIC, VERSION, 0, 0)
FILE_HEADER = _CURRENT_IDENTITY + _core.crc32c(_CURRENT_IDENTITY).to_bytes(4, "little")


def padded(size: int) -> int:
    """Round `size` up to a multiple of 8."""
    return size + -size % 8


def upgrade_error(problem: str, path: str) -> FormatError:
    """Return the error for a file written by a newer bale. `problem` completes the sentence "the file ..."."""
    return FormatError(f"the file {problem}, which this version of bale cannot read. Upgrade bale", path=path)


def check_identity(identity: bytes, path: str) -> None:
    """Raise `FormatError` if the file has a version or a required flag that this reader does not know."""
    _, version, required_flags, _ = _IDENTITY.unpack_from(identity)
    if version != VERSION:
        raise upgrade_error(f"is of version {version}", path)
    if required_flags:
        raise upgrade_error(f"has the flags {required_flags:#x}", path)


def is_file_header(head: bytes, path: str) -> bool:
    """Return whether `head` begins with an intact file header. Raises `FormatError` if a newer bale is needed."""
    is_intact = head[:8] == MAGIC and head[12:16] == _core.crc32c(head[:12]).to_bytes(4, "little")
    if is_intact:
        check_identity(head, path)
    return is_intact


class Frame(NamedTuple):
    """An intact frame. `records` and `first` are the record count and the first record number in its header."""

    kind: int
    records: int
    first: int
    payload: ByteArray


def read_frame(file: File, offset: int, size: int | None = None) -> Frame | None:
    """Read the frame at `offset`, or return None if it is not intact. Passing its `size` saves one read."""
    if size is None and 0 <= offset <= file.size - FRAME_HEADER_SIZE:
        header = _core.bale_read_header(file.read(offset, offset + FRAME_HEADER_SIZE), offset)
        size = header and FRAME_HEADER_SIZE + padded(header[4])
    if size is None or not 0 <= offset < offset + size <= file.size:
        return None
    data = file.read(offset, offset + size)
    intact_frames = _core.bale_check_frames(data, np.array([[offset, offset + size]]))
    if not len(intact_frames):
        return None
    kind, _, count, first, start, end = intact_frames[0].tolist()
    return Frame(kind, count, first, data[start:end])


class Trailer(NamedTuple):
    """The frame that ends a finished file.

    `directory` and `metadata` are the offsets of those frames, and `metadata` is 0 if the file has none. `end` is the
    offset just after the trailer.
    """

    records: int
    codec: int
    directory: int
    metadata: int
    end: int = 0

    def payload(self) -> bytes:
        return _TRAILER.pack(_CURRENT_IDENTITY, self.codec, self.directory, self.metadata)


def read_trailer(file: File, end: int) -> Trailer | None:
    """Read the trailer that ends at the offset `end`, or return None if there is no intact one."""
    frame = read_frame(file, end - TRAILER_SIZE, TRAILER_SIZE)
    if frame is None or frame.kind != TRAILER or len(frame.payload) != _TRAILER.size:
        return None
    identity, codec, directory, metadata = _TRAILER.unpack(frame.payload.tobytes())
    check_identity(identity, file.name)
    return Trailer(frame.first, codec, directory, metadata, end)


def find_last_trailer(file: File) -> Trailer | None:
    """Search backwards for the last intact trailer, as is needed after an interrupted append."""
    end = file.size
    while end > TRAILER_SIZE:
        start = max(0, end - (1 << 20))
        data = file.read(start, end).tobytes()
        position = len(data)
        while (position := data.rfind(MAGIC, 0, position)) >= 0:
            if trailer := read_trailer(file, start + position + _TRAILER.size):
                return trailer
        # Overlap the reads, because the magic may straddle two of them.
        end = start + len(MAGIC) if start else 0
    return None


def encode_group(messages: list[bytes], codec: str) -> tuple[int, bytes]:
    """Return the codec number and the payload of a GROUP frame. The number is 0 if compression saves nothing.

    Before compression, the payload is a u64 size for each message, followed by the padded messages.
    """
    sizes = np.array([len(message) for message in messages], "<u8")
    uncompressed = b"".join(
        [sizes.tobytes(), *(part for message in messages for part in (message, bytes(-len(message) % 8)))]
    )
    compressed = compress(uncompressed, codec)
    return (CODECS.index(codec), compressed) if len(compressed) < len(uncompressed) else (0, uncompressed)


def decode_group(payload: Buffer, codec: int, count: int, max_record_size: int, path: str) -> tuple[ByteArray, Extents]:
    """Decompress the payload of a GROUP frame. Returns the bytes and the extents of the `count` messages in them."""
    if codec >= len(CODECS):
        raise upgrade_error(f"uses codec {codec}", path)
    name = CODECS[codec]
    data = np.frombuffer(decompress(payload, name, max_record_size + 4 * GROUP_SIZE) if name else payload, np.uint8)
    # An impossible count becomes a negative size, which the check below rejects.
    sizes = data[: 8 * count].view("<i8") if 0 < 8 * count <= len(data) else np.array([-1])
    padded_sizes = (sizes + 7) // 8 * 8
    starts = np.cumsum(padded_sizes) - padded_sizes + 8 * count
    if sizes.min() < 0 or sizes.max() > len(data) or starts[-1] + padded_sizes[-1] != len(data):
        raise CorruptError("the sizes in a group of records do not add up")
    return data, np.stack([starts, starts + sizes], 1)
