"""TensorFlow's serialized tensors."""

import numpy as np

from bale import _core
from bale.columns.model import Arrays
from bale.columns.shaping import arrays_of_shapes
from bale.errors import FormatError, SchemaError
from bale.values.tensors import dtype_named


def parse_tensors(messages: _core.Spans, max_size: int) -> Arrays:
    """Tensors of one dtype and rank. String tensors give arrays of bytes objects."""
    try:
        dtype, shapes, values = messages.tensors(max_size)
    except FormatError as error:
        raise SchemaError(f"the bytes are not a serialized tensor ({error.cause})") from None
    if isinstance(values, _core.Spans):
        return arrays_of_shapes(np.fromiter(values.to_list(is_text=False), object, len(values)), shapes)
    return arrays_of_shapes(values.view(dtype_named(dtype)), shapes)
