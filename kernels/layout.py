"""The matrices that kernels work on: C-ordered, aligned, and zero-padded to whole panels."""

from ctypes import addressof, c_char
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .maths.simd import PANEL

Array = NDArray[Any]

_BOOL = np.dtype(bool)


def padded(length: int, multiple: int = PANEL) -> int:
    """Round up to a multiple."""
    return -(-length // multiple) * multiple


def empty(rows: int, columns: int, dtype: DTypeLike, multiple: int = PANEL) -> Array:
    """Allocate a matrix whose padded rows each start on a cache line."""
    columns += -columns % multiple
    memory = np.empty(rows * columns + 64, dtype)
    address = addressof(c_char.from_buffer(memory.data))  # NumPy's way is four times as slow.
    return np.ndarray((rows, columns), dtype, memory, -address % 64)


def zeros(rows: int, columns: int, dtype: DTypeLike, multiple: int = PANEL) -> Array:
    """Allocate as `empty` does, and clear."""
    matrix = empty(rows, columns, dtype, multiple)
    matrix.fill(0)
    return matrix


def read_only(values: Array, dtype: DTypeLike) -> Array:
    """Return a C-ordered, unwritable view or copy. Numba compiles again for each other kind."""
    if getattr(values, "dtype", None) is _BOOL and np.dtype(dtype) == np.uint8:
        values = values.view(np.uint8)
    view = np.asarray(values, dtype, "C")
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view
