"""`Sparse`."""

import operator
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import SchemaError
from bale.values.tensors import is_tensor, tensor_to_array


class Sparse:
    """An array that is zero except for `values[i]` at `indices[i]`, a position on each axis. Repeats add up."""

    __module__ = "bale"

    __slots__ = ("indices", "shape", "values")

    def __init__(self, indices: Any, values: Any, shape: Iterable[int]) -> None:
        self.shape = tuple(map(operator.index, shape))
        self.values: Array = np.asarray(values)
        given = np.asarray(indices)
        if given.size == 0 or (given.ndim == 1 and len(self.shape) == 1):
            given = given.reshape(len(given) if given.ndim == 2 else given.size, len(self.shape))
        if self.values.ndim != 1 or given.shape != (len(self.values), len(self.shape)):
            raise ValueError(
                f"{self.values.shape} values need indices of shape (count, {len(self.shape)}), not {given.shape}"
            )
        if given.size and given.dtype.kind not in "iu":
            raise ValueError(f"indices must be integers, not {given.dtype}")
        self.indices: Array = given.astype(np.int64, copy=False)
        if min(self.shape, default=0) < 0 or (self.indices < 0).any() or (self.indices >= self.shape).any():
            raise ValueError(f"an index lies outside the shape {self.shape}")

    def to_dense(self) -> Array:
        dense = np.zeros(self.shape, self.values.dtype)
        np.add.at(dense, tuple(self.indices.T), self.values)
        return dense

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sparse):
            return NotImplemented
        is_alike = (self.shape, self.values.dtype) == (other.shape, other.values.dtype)
        return is_alike and np.array_equal(self.indices, other.indices) and np.array_equal(self.values, other.values)

    def __repr__(self) -> str:
        return f"<bale.Sparse {self.values.dtype} {self.shape}, {len(self.values):,} values>"


def as_sparse(value: Any) -> Sparse | None:
    """`value` as a `Sparse`, if it is that or SciPy's or torch's equivalent."""
    if isinstance(value, Sparse):
        return value
    if (scipy := sys.modules.get("scipy.sparse")) and scipy.issparse(value):
        matrix = value.tocoo()
        return Sparse(
            np.stack(getattr(matrix, "coords", None) or (matrix.row, matrix.col), 1), matrix.data, matrix.shape
        )
    if is_tensor(value) and "sparse" in str(value.layout):
        tensor = value.detach().to_sparse_coo()
        if tensor.dense_dim():
            raise SchemaError("a sparse tensor with dense axes cannot be stored. Make it dense, or sparse on all axes")
        return Sparse(tensor_to_array(tensor._indices()).T, tensor_to_array(tensor._values()), tensor.shape)
    return None
