"""Writes records as the frames of a `.bale` file.

Each index page is written as soon as it is full, between the record frames, so memory does not grow with the file.
"""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Buffer
from bale.errors import BaleError
from bale.formats.balefile import encoding
from bale.formats.balefile.encoding import Trailer
from bale.formats.base.writer import Encoder, ShardWriter
from bale.io.sinks import Sink

_FRAMES_PER_PAGE = 4096
# Arrays and bytes of at least this size are written straight from the record's memory, without a copy.
_MIN_ZERO_COPY_SIZE = 256 << 10


class MessageEncoder(Encoder):
    """Encodes each record as a message. The payload is `bytes`, or a list of buffers if it has large values."""

    def __init__(self, allow_pickle: bool) -> None:
        self._allow_pickle = allow_pickle

    def record(self, record: Any) -> Any:
        return _core.dump_for_file(record, self._allow_pickle, _MIN_ZERO_COPY_SIZE)

    def size_of(self, payload: Any) -> int:
        return encoding.padded(len(payload) if type(payload) is bytes else sum(map(len, payload)))


def encode_metadata(metadata: Any) -> bytes | None:
    """Encode the dataset's metadata as a message, or return None if there is no metadata."""
    if metadata is not None and not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}")
    try:
        return _core.dumps(dict(metadata)) if metadata else None
    except BaleError as error:
        raise error._within("metadata") from None


class FrameWriter(ShardWriter):
    """Writes a new file, or appends to a file that ends with the trailer `previous`."""

    def __init__(self, sink: Sink, codec: str | None, metadata: bytes | None, previous: Trailer | None = None) -> None:
        super().__init__(sink)
        self._codec, self._previous = codec, previous
        self._offset = previous.end if previous else encoding.FILE_HEADER_SIZE
        self._count = previous.records if previous else 0
        self._metadata_offset = previous.metadata if previous else 0
        self._directory = [previous.directory if previous else 0]
        self._group: list[bytes] = []
        self._group_size = 0
        if previous is None:
            sink.write(encoding.FILE_HEADER)
        if metadata:
            self._metadata_offset = self._write_frame(encoding.METADATA, [metadata])
        self._begin_page()

    def _begin_page(self) -> None:
        # The offset and first record of each frame in this page. The last item describes the frame to be written next.
        self._offsets, self._firsts = [self._offset], [self._count]

    def _write_frame(
        self, kind: int, parts: list[Buffer], count: int = 0, first: int | None = None, codec: int = 0
    ) -> int:
        """Write one frame whose payload is the concatenated `parts`, and return its offset."""
        offset, size, crc = self._offset, sum(map(len, parts)), 0
        parts = [*parts, bytes(-size % 8)]
        for part in parts:
            crc = _core.crc32c(part, crc)
        self.sink.write(
            _core.bale_new_header(kind, codec, count, self._count if first is None else first, size, crc, offset)
        )
        for part in parts:
            self.sink.write(part)
        self._offset += encoding.FRAME_HEADER_SIZE + encoding.padded(size)
        return offset

    def _add_to_index(self, ends: list[int], records: int) -> None:
        """Add the frames just written to the current page. They end at `ends` and hold `records` records in total."""
        self._offset, self._count = ends[-1], self._count + records
        self._offsets += ends
        if self._codec:
            self._firsts.append(self._count)
        if len(self._offsets) > _FRAMES_PER_PAGE:
            self._write_page()

    def extend(self, payloads: list[Any]) -> None:
        if self._codec:
            for payload in payloads:
                self._add_to_group(payload if type(payload) is bytes else b"".join(payload))
            return
        for payload_type, same_type in groupby(payloads, type):
            pending = list(same_type)
            while pending:
                if payload_type is bytes:
                    room_in_page = _FRAMES_PER_PAGE + 1 - len(self._offsets)
                    frames, ends = _core.bale_record_frames(pending[:room_in_page], self._count, self._offset)
                    self.sink.write(frames)
                else:
                    self._write_frame(encoding.RECORD, pending[0], 1)
                    ends = [self._offset]
                self._add_to_index(ends, len(ends))
                del pending[: len(ends)]

    def _add_to_group(self, message: bytes) -> None:
        size = 8 + encoding.padded(len(message))
        if self._group_size + size > encoding.GROUP_SIZE:
            self._write_group()
        self._group.append(message)
        self._group_size += size

    def _write_group(self) -> None:
        if self._group and self._codec:
            codec, payload = encoding.encode_group(self._group, self._codec)
            self._write_frame(encoding.GROUP, [payload], len(self._group), codec=codec)
            self._add_to_index([self._offset], len(self._group))
            self._group, self._group_size = [], 0

    def _write_page(self) -> None:
        if len(self._offsets) > 1:
            first = self._firsts[0]
            kind = encoding.GROUP_PAGE if self._codec else encoding.PAGE
            numbers = self._offsets + self._firsts if self._codec else self._offsets
            offset = self._write_frame(kind, [np.array(numbers, "<u8").tobytes()], self._count - first, first)
            self._directory += [offset, self._offset - offset, first]
            self._begin_page()

    def flush(self) -> None:
        self._write_group()
        self.sink.flush()

    def finish(self) -> None:
        self._write_group()
        self._write_page()
        # An append that added nothing leaves the file unchanged.
        if self._previous is None or self._offset > self._previous.end:
            directory = self._write_frame(encoding.DIRECTORY, [np.array(self._directory, "<u8").tobytes()])
            if self._previous:
                # Flush first, so that a power cut cannot leave a trailer whose frames never reached the disk.
                self.sink.flush()
            trailer = Trailer(self._count, encoding.CODECS.index(self._codec), directory, self._metadata_offset)
            self._write_frame(encoding.TRAILER, [trailer.payload()])
        self.sink.close()
