"""The matrices that kernels work on: C-ordered, aligned, and zero-padded to whole panels."""

from ctypes import addressof, c_char
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .maths.simd import PANEL

Array = NDArray[Any]


def padded(length: int, multiple: int = PANEL) -> int:
    """Round up to a multiple."""
    return -(-length // multiple) * multiple


def empty(rows: int, columns: int, dtype: DTypeLike, multiple: int = PANEL) -> Array:
    """Allocate a matrix whose padded rows each start on a cache line."""
    columns = padded(columns, multiple)
    memory = np.empty(rows * columns * np.dtype(dtype).itemsize + 64, np.uint8)
    address = addressof(c_char.from_buffer(memory.data))  # NumPy's way is four times as slow.
    return np.ndarray((rows, columns), dtype, memory, -address % 64)


def zeros(rows: int, columns: int, dtype: DTypeLike, multiple: int = PANEL) -> Array:
    """Allocate as `empty` does, and clear."""
    matrix = empty(rows, columns, dtype, multiple)
    matrix.fill(0)
    return matrix


def read_only(values: Array, dtype: DTypeLike) -> Array:
    """Return a C-ordered, unwritable view or copy. Numba compiles again for each other kind."""
    if np.dtype(dtype) == np.uint8 and getattr(values, "dtype", None) == np.bool_:
        values = values.view(np.uint8)
    view = np.asarray(values, dtype, order="C")
    view = view.view() if view.flags.aligned else view.copy()
    view.flags.writeable = False
    return view
