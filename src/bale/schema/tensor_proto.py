"""Parsing of TensorFlow's `TensorProto` messages, which `tf.io.serialize_tensor` produces."""

import numpy as np

from bale import _core
from bale.columns.model import Arrays
from bale.columns.shapes import arrays_from_shapes
from bale.errors import FormatError, SchemaError
from bale.values.tensors import dtype_from_name


def parse_tensors(messages: _core.Spans, max_size: int) -> Arrays:
    """Parse tensors of one dtype and rank into a column. String tensors become arrays of `bytes` objects."""
    try:
        dtype, shapes, values = messages.tensors(max_size)
    except FormatError as error:
        raise SchemaError(f"the bytes are not a serialized tensor ({error.cause})") from None
    if isinstance(values, _core.Spans):
        return arrays_from_shapes(np.fromiter(values.to_list(is_text=False), object, len(values)), shapes)
    return arrays_from_shapes(values.view(dtype_from_name(dtype)), shapes)
