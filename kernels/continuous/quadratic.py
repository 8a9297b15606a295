"""A Gaussian's energies, in half of the multiplications that a whole matrix product would take.

A vector's lanes are a tile's rows, so the triangle is followed closely at any width.
"""

import numpy as np

from ..jit import kernel
from ..layout import Array, padded, read_only, zeros
from ..maths.dense import add_dense_product, transpose
from ..maths.simd import LANES, full, load, scratch, store
from .projections import TILE, read_tile

_STRIP = 6  # This many rows of the triangle make one of the product's register tiles.


@kernel
def _forms(
    upper: Array, linear: Array, rows: Array, tile: Array, columns: Array, out: Array
) -> None:
    width, room = len(upper), scratch(upper.dtype, _STRIP, TILE)
    for top in range(0, len(rows), TILE):
        read_tile(rows, top, tile)
        transpose(tile, TILE, width, columns)
        sums = full(out, 0, TILE)
        for i in range(0, width, _STRIP):
            pulls = room[: min(_STRIP, width - i)]
            for k in range(len(pulls)):
                store(pulls, (k, 0), full(out, -linear[i + k], TILE))
            add_dense_product(upper[i:, i:], columns[i:width], pulls, TILE)
            for k in range(len(pulls)):
                sums += load(pulls, (k, 0), TILE) * load(columns, (i + k, 0), TILE)
        store(out, top, sums)


def quadratic_forms(upper: Array, linear: Array, rows: Array) -> Array:
    """Return ``z @ upper @ z - linear @ z`` for each row z, given an upper triangular matrix."""
    dtype = upper.dtype
    tile = zeros(TILE, len(upper), dtype, LANES)
    columns, out = zeros(tile.shape[1], TILE, dtype), np.empty(padded(len(rows)), dtype)
    _forms(upper, linear, read_only(rows, dtype), tile, columns, out)
    return out[: len(rows)]
