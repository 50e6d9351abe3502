"""Type aliases that all layers share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
ByteArray: TypeAlias = NDArray[np.uint8]
Int64s: TypeAlias = NDArray[np.int64]
# Byte ranges, as an array of shape (n, 2). Each row is a start and an exclusive end.
Extents: TypeAlias = NDArray[np.int64]
Buffer: TypeAlias = bytes | bytearray | memoryview | ByteArray
