"""Tying the two entries that a square matrix has for each pair of sites."""

import numpy as np

from ..jit import kernel, subroutine
from ..layout import Array

_TILE = 16  # A tile and its mirror image stay in the first-level cache.


@kernel
def symmetrise(matrix: Array, scale: float, out: Array) -> None:
    """Write ``scale * (matrix + matrix.T)`` with a zero diagonal. ``matrix`` may be padded."""
    size, factor = len(out), out.dtype.type(scale)
    for top in range(0, size, _TILE):
        for left in range(0, size, _TILE):
            for i in range(np.uint64(top), np.uint64(min(top + _TILE, size))):
                for j in range(np.uint64(left), np.uint64(min(left + _TILE, size))):
                    out[i, j] = factor * (matrix[i, j] + matrix[j, i])
    for site in range(size):
        out[site, site] = 0


@subroutine
def mirror(matrix: Array) -> None:
    """Copy the entries above the diagonal to their places below it."""
    size = len(matrix)
    for top in range(0, size, _TILE):
        for left in range(0, top + 1, _TILE):
            for row in range(top, min(top + _TILE, size)):
                i = np.uint64(row)
                for j in range(np.uint64(left), np.uint64(min(left + _TILE, row))):
                    matrix[i, j] = matrix[j, i]
