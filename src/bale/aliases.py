"""Type aliases and limits that all layers share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
ByteArray: TypeAlias = NDArray[np.uint8]
Int64s: TypeAlias = NDArray[np.int64]
# Half-open ranges of byte offsets, with shape (n, 2).
Extents: TypeAlias = NDArray[np.int64]
Buffer: TypeAlias = bytes | bytearray | memoryview | ByteArray

MAX_DEPTH = 100
MAX_RECORD_SIZE = 2**31
