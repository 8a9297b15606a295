"""Matrix products that skip the zeros of the left factor.

A row of bits times a matrix is a sum of that matrix's rows, and grey images are mostly zeros too.
Each output element adds its terms in index order, so no split of the work changes a result.
"""

import numpy as np

from ..jit import ZERO, inline, kernel, subroutine
from ..layout import Array, empty
from ..numba_private import trailing_zeros
from .dense import add_dense_product, transpose
from .simd import (
    LANES,
    PANEL,
    TWO_REGISTERS,
    count_ones,
    full,
    load,
    pack,
    scratch,
    store,
    total,
    transpose_tile,
    widen,
)

_DEPTH = 256  # rows of the right factor in one pass, so that a byte can number them
_HEIGHT = 32  # rows of the left factor that share a panel of the right one while it is in cache
_DENSE_HEIGHT = 96  # rows of a dense product that are summed while they are in cache
_WORDS = _DEPTH // PANEL
_DENSE = 0.3  # the share of non-zeros from which skipping the zeros no longer pays
_ONE = np.uint64(1)


@inline
def _nonzeros(matrix: Array, row: int, column: int, length: int) -> np.uint64:
    """Return a bit for each non-zero in a panel, of which ``length`` values are wanted."""
    bits: np.uint64 = pack(load(matrix, (row, column), PANEL) != 0)
    return bits if length >= PANEL else bits & ((_ONE << np.uint64(length)) - _ONE)


@inline
def _add_dense(left: Array, first: int, right: Array, out: Array) -> None:
    """Multiply zeros too, in tiles of four rows that share each load of ``right``."""
    last = len(out) - 1
    for j in range(0, out.shape[1], TWO_REGISTERS):
        for n0 in range(0, len(out), 4):
            n1, n2, n3 = min(n0 + 1, last), min(n0 + 2, last), min(n0 + 3, last)
            s0, s1 = load(out, (n0, j), TWO_REGISTERS), load(out, (n1, j), TWO_REGISTERS)
            s2, s3 = load(out, (n2, j), TWO_REGISTERS), load(out, (n3, j), TWO_REGISTERS)
            for k in range(len(right)):
                shared, i = load(right, (k, j), TWO_REGISTERS), np.uint64(first + k)
                s0, s1 = s0 + left[n0, i] * shared, s1 + left[n1, i] * shared
                s2, s3 = s2 + left[n2, i] * shared, s3 + left[n3, i] * shared
            store(out, (n0, j), s0)
            store(out, (n1, j), s1)
            store(out, (n2, j), s2)
            store(out, (n3, j), s3)


@inline
def _add_sparse(left: Array, first: int, masks: Array, right: Array, out: Array) -> None:
    """Add the rows of ``right`` that each row's masks pick."""
    lists, counts = scratch(np.uint8, _HEIGHT, _DEPTH), scratch(np.uint64, 1, _HEIGHT)
    for row in range(len(out)):
        count = np.uint64(0)
        for word in range((len(right) + PANEL - 1) // PANEL):
            bits = masks[row, word]
            while bits:
                lists[row, count] = np.uint64(word * PANEL) + trailing_zeros(bits)
                count, bits = count + _ONE, bits & (bits - _ONE)
        counts[0, row] = count
    for j in range(0, out.shape[1], PANEL):
        for row in range(len(out)):
            sums = load(out, (row, j), PANEL)
            for entry in range(counts[0, row]):
                k = lists[row, entry]
                sums += left[row, np.uint64(first + k)] * load(right, (k, j), PANEL)
            store(out, (row, j), sums)


@subroutine
def add_product(left: Array, first: int, right: Array, out: Array) -> None:
    """Do ``out += left[:len(out), first:first + len(right)] @ right``."""
    masks = scratch(np.uint64, _HEIGHT, _WORDS)
    for start in range(0, len(right), _DEPTH):
        strip, corner = right[start : start + _DEPTH], first + start
        for top in range(0, len(out), _HEIGHT):
            factors, sums, nonzeros = left[top:], out[top : top + _HEIGHT], 0
            for row in range(len(sums)):
                for offset in range(0, len(strip), PANEL):
                    bits = _nonzeros(factors, row, corner + offset, len(strip) - offset)
                    masks[row, offset // PANEL] = bits
                    nonzeros += count_ones(bits)
            if nonzeros > _DENSE * (len(sums) + 2) * len(strip):
                _add_dense(factors, corner, strip, sums)
            else:
                _add_sparse(factors, corner, masks, strip, sums)


@kernel
def affine(left: Array, first: int, right: Array, bias: Array, out: Array) -> None:
    """Do ``out = left[:len(out), first:first + len(right)] @ right + bias``."""
    for row in range(len(out)):
        for column in range(0, out.shape[1], PANEL):
            store(out, (row, column), load(bias, column, PANEL))
    add_product(left, first, right, out)


@kernel
def dense_affine(left: Array, right: Array, bias: Array, out: Array, columns: int) -> None:
    """Do `affine` in at least so many columns, for a ``left`` with no padding and few zeros."""
    for top in range(0, len(out), _DENSE_HEIGHT):
        sums = out[top : top + _DENSE_HEIGHT]
        for row in range(len(sums)):
            for column in range(0, out.shape[1], PANEL):
                store(sums, (row, column), load(bias, column, PANEL))
        add_dense_product(left[top:], right, sums, columns)


@kernel
def add_transposed_product(left: Array, first: int, right: Array, out: Array) -> None:
    """Do ``out += left[:, first:first + len(out)].T @ right``; `LANES` divides ``first``."""
    tile = scratch(left.dtype, LANES, _DEPTH)
    for start in range(0, len(left), _DEPTH):
        stop = min(start + _DEPTH, len(left))
        for top in range(0, len(out), LANES):
            for row in range(start, stop, LANES):
                transpose_tile(left, (row, first + top), tile, (0, row - start))
            add_product(tile, ZERO, right[start:stop], out[top : top + LANES])


@kernel
def bits_affine(bits: Array, width: int, right: Array, bias: Array, out: Array, first: int) -> None:
    """Write ``bits[:, :width] @ right[:, :width].T + bias`` to ``out``, from column ``first`` on.

    ``right`` is transposed a tile at a time, into the first-level cache, so no second copy is kept.
    """
    tile = scratch(right.dtype, PANEL, PANEL)
    for j in range(min(PANEL, width)):  # a short last panel leaves some columns unwritten
        store(tile, (j, 0), full(tile, 0, PANEL))
    for top in range(0, len(right), PANEL):
        for start in range(0, width, PANEL):
            for i in range(0, min(PANEL, len(right) - top), LANES):
                for j in range(0, min(PANEL, width - start), LANES):
                    transpose_tile(right, (top + i, start + j), tile, (j, i))
            for row in range(len(out)):
                at = row, first + top
                sums = load(out, at, PANEL) if start else load(bias, top, PANEL)
                rest = _nonzeros(bits, row, start, width - start)
                while rest:
                    sums += load(tile, (trailing_zeros(rest), 0), PANEL)
                    rest &= rest - _ONE
                store(out, at, sums)


@kernel
def add_row_dots(matrix: Array, vector: Array, out: Array) -> None:
    """Do ``out += matrix @ vector``, for an ``out`` of float64."""
    for row in range(len(matrix)):
        sums = full(out, 0, LANES)
        for column in range(0, matrix.shape[1], LANES):
            sums += widen(load(matrix, (row, column), LANES) * load(vector, column, LANES))
        out[row] += total(sums)


@kernel
def scale_rows(matrix: Array, factors: Array, out: Array, sums: Array) -> None:
    """Write ``factors[:, None] * matrix`` to ``out``, which may be it, and the column sums too."""
    for column in range(0, matrix.shape[1], PANEL):
        totals = full(matrix, 0, PANEL)
        for row in range(len(matrix)):
            scaled = factors[row] * load(matrix, (row, column), PANEL)
            store(out, (row, column), scaled)
            totals += scaled
        store(sums, column, totals)


@kernel
def _transpose(source: Array, out: Array) -> None:
    transpose(source, len(source), len(out), out)


def transposed(source: Array) -> Array:
    """Return the transpose of a padded matrix, padded with zeros."""
    out = empty(source.shape[1], len(source), source.dtype)
    _transpose(source, out)
    out[:, len(source) :] = 0
    return out
