"""The matrices that kernels work on: C-ordered, aligned, and zero-padded to whole panels."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .simd import PANEL

Array = NDArray[Any]


def padded(length: int) -> int:
    """Round up to a multiple of `PANEL`."""
    return -(-length // PANEL) * PANEL


def empty(rows: int, columns: int, dtype: DTypeLike) -> Array:
    """Allocate a matrix whose padded rows each start on a cache line."""
    size = rows * padded(columns) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    skip = -memory.ctypes.data % 64
    return np.ndarray((rows, padded(columns)), dtype, memory, skip)


def zeros(rows: int, columns: int, dtype: DTypeLike) -> Array:
    """Allocate as `empty` does, and clear."""
    matrix = empty(rows, columns, dtype)
    matrix.fill(0)
    return matrix


def empty_like(matrix: Array) -> Array:
    """Do `empty` for a padded matrix's shape and dtype."""
    return empty(len(matrix), matrix.shape[1], matrix.dtype)


def zeros_like(matrix: Array) -> Array:
    """Do `zeros` for a padded matrix's shape and dtype."""
    return zeros(len(matrix), matrix.shape[1], matrix.dtype)


def pad(values: Array, dtype: DTypeLike) -> Array:
    """Copy a vector or matrix of any layout and dtype into a padded one."""
    if values.ndim == 1:
        return pad(values[None], dtype).reshape(-1)
    rows, columns = values.shape
    matrix = empty(rows, columns, dtype)
    matrix[:, :columns] = values
    matrix[:, columns:] = 0
    return matrix
