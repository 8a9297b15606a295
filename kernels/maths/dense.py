"""The product of two small dense matrices, near the processor's peak, and the transpose of one."""

import numpy as np

from ..jit import subroutine
from ..layout import Array
from .simd import LANES, TWO_REGISTERS, load, store, transpose_tile

_DEPTH = 128  # rows of the right factor in one pass, so that they stay in the first-level cache


@subroutine
def add_dense_product(left: Array, right: Array, out: Array, columns: int) -> None:
    """Do ``out += left[:len(out), :len(right)] @ right``, for at least ``columns`` columns.

    ``left`` may have any layout. Tiles of six rows fill twelve of AVX2's sixteen registers.
    """
    last = len(out) - 1
    for start in range(0, len(right), _DEPTH):
        depth = np.uint64(start), np.uint64(min(start + _DEPTH, len(right)))
        for n0 in range(0, len(out), 6):
            n1, n2, n3 = min(n0 + 1, last), min(n0 + 2, last), min(n0 + 3, last)
            n4, n5 = min(n0 + 4, last), min(n0 + 5, last)
            for j in range(0, columns, TWO_REGISTERS):
                s0, s1 = load(out, (n0, j), TWO_REGISTERS), load(out, (n1, j), TWO_REGISTERS)
                s2, s3 = load(out, (n2, j), TWO_REGISTERS), load(out, (n3, j), TWO_REGISTERS)
                s4, s5 = load(out, (n4, j), TWO_REGISTERS), load(out, (n5, j), TWO_REGISTERS)
                for k in range(depth[0], depth[1]):
                    shared = load(right, (k, j), TWO_REGISTERS)
                    s0, s1 = s0 + left[n0, k] * shared, s1 + left[n1, k] * shared
                    s2, s3 = s2 + left[n2, k] * shared, s3 + left[n3, k] * shared
                    s4, s5 = s4 + left[n4, k] * shared, s5 + left[n5, k] * shared
                store(out, (n0, j), s0)
                store(out, (n1, j), s1)
                store(out, (n2, j), s2)
                store(out, (n3, j), s3)
                store(out, (n4, j), s4)
                store(out, (n5, j), s5)


@subroutine
def transpose(source: Array, height: int, width: int, target: Array) -> None:
    """Write the transpose of ``source[:height, :width]``, rounded up to whole tiles."""
    for row in range(0, height, LANES):
        for column in range(0, width, LANES):
            transpose_tile(source, (row, column), target, (column, row))
