"""`Sparse`, a sparse array in coordinate (COO) format, and conversion from the sparse types of SciPy and torch."""

import operator
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import SchemaError
from bale.values.tensors import is_tensor, tensor_to_array


class Sparse:
    """A sparse array in coordinate form, which is zero everywhere except at `indices`.

    Args:
        indices: Integers of shape (count, rank). Row `i` holds the coordinates of `values[i]`.
        values: The values, of shape (count,). Values with the same coordinates are added.
        shape: The shape of the dense array.

    Examples:
        >>> bale.Sparse([[0, 1], [2, 0]], [1.5, 2.5], (3, 2))
        <bale.Sparse float64 (3, 2), 2 values>
    """

    __module__ = "bale"

    __slots__ = ("indices", "shape", "values")

    def __init__(self, indices: Any, values: Any, shape: Iterable[int]) -> None:
        self.shape = tuple(map(operator.index, shape))
        self.values: Array = np.asarray(values)
        rank = len(self.shape)
        coordinates = np.asarray(indices)
        # Indices may be given flat if there are none, or if the array has one axis.
        if coordinates.size == 0 or (coordinates.ndim == 1 and rank == 1):
            count = len(coordinates) if coordinates.ndim == 2 else coordinates.size
            coordinates = coordinates.reshape(count, rank)
        if self.values.ndim != 1 or coordinates.shape != (len(self.values), rank):
            raise ValueError(
                f"values of shape {self.values.shape} need indices of shape (count, {rank}), not {coordinates.shape}"
            )
        if coordinates.size and coordinates.dtype.kind not in "iu":
            raise ValueError(f"indices must be integers, not {coordinates.dtype}")
        self.indices: Array = coordinates.astype(np.int64, copy=False)
        if min(self.shape, default=0) < 0 or (self.indices < 0).any() or (self.indices >= self.shape).any():
            raise ValueError(f"An index lies outside the shape {self.shape}")

    def to_dense(self) -> Array:
        """Return the equivalent dense NumPy array.

        Examples:
            >>> bale.Sparse([1, 3], [7, 9], (5,)).to_dense()
            array([0, 7, 0, 9, 0])
        """
        dense = np.zeros(self.shape, self.values.dtype)
        np.add.at(dense, tuple(self.indices.T), self.values)
        return dense

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sparse):
            return NotImplemented
        if self.shape != other.shape or self.values.dtype != other.values.dtype:
            return False
        return np.array_equal(self.indices, other.indices) and np.array_equal(self.values, other.values)

    def __repr__(self) -> str:
        return f"<bale.Sparse {self.values.dtype} {self.shape}, {len(self.values):,} values>"


def as_sparse(value: Any) -> Sparse | None:
    """Return `value` as a `Sparse` if it is one, or is a sparse array of SciPy or torch. Otherwise return None."""
    if isinstance(value, Sparse):
        return value
    scipy = sys.modules.get("scipy.sparse")
    if scipy and scipy.issparse(value):
        matrix = value.tocoo()
        coordinates = getattr(matrix, "coords", None) or (matrix.row, matrix.col)
        return Sparse(np.stack(coordinates, 1), matrix.data, matrix.shape)
    if is_tensor(value) and "sparse" in str(value.layout):
        tensor = value.detach().to_sparse_coo()
        if tensor.dense_dim():
            raise SchemaError("a sparse tensor with dense axes cannot be stored. Make it dense, or sparse on all axes")
        return Sparse(tensor_to_array(tensor._indices()).T, tensor_to_array(tensor._values()), tensor.shape)
    return None
