"""The file object through which pyarrow reads the column chunks of a Parquet file."""

import numpy as np

from bale.aliases import ByteArray, Int64s
from bale.io.file import File
from bale.io.file_objects import FileObject


class ChunkReader(FileObject):
    """A file object that can read many chunks in advance, in one call.

    pyarrow asks for each chunk separately and holds the GIL to do so, which adds up in a wide table.
    """

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._data: ByteArray = np.empty(0, np.uint8)
        # For the offset of each preloaded chunk in the file, where it starts and ends in `_data`.
        self._preloaded: dict[int, list[int]] = {}

    def preload(self, extents: Int64s) -> None:
        """Read the (start, end) `extents`, and forget those that were read before."""
        sizes = extents[:, 1] - extents[:, 0]
        ends = sizes.cumsum()
        self._data = self._file.read_extents(extents)
        self._preloaded = dict(zip(extents[:, 0].tolist(), np.stack([ends - sizes, ends], 1).tolist(), strict=True))

    def unload(self) -> None:
        self._data, self._preloaded = np.empty(0, np.uint8), {}

    def read_buffer(self, size: int = -1) -> ByteArray:
        start, end = self._preloaded.get(self._position, (0, 0))
        if not 0 < size <= end - start:
            return super().read_buffer(size)
        self._position += size
        return self._data[start : start + size]
