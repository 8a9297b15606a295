"""Steps towards the independent components of a small table, which NumPy is slow to set up.

Columns, and the rows' shares, are padded with zeros to whole panels.
"""

import math

import numpy as np

from ..jit import kernel, subroutine
from ..layout import Array
from ..maths.functions import exp_or_zero, maximum
from ..maths.simd import LANES, PANEL, TWO_REGISTERS, full, load, scratch, store, total, where
from .projections import potential, potential_derivatives

MOST_FEATURES = LANES  # In `fixed_point`, each row of a square matrix is one vector.
_STRETCH = 8 * PANEL  # So many rows are added up in their own precision.
_MOST_POLAR_STEPS = 50  # These raise a singular value of 1e-7 to 1.


@subroutine
def _dot(kept: Array, column: Array) -> float:
    sums = full(kept, 0, TWO_REGISTERS)
    for n in range(0, len(column), TWO_REGISTERS):
        sums += load(kept, n, TWO_REGISTERS) * load(column, n, TWO_REGISTERS)
    return total(sums)


@subroutine
def _orthogonalise(matrix: Array) -> bool:
    """Move to the nearest orthogonal matrix by Newton and Schulz's steps, unless it is singular."""
    gram, width, squares = scratch(np.float64, LANES, LANES), len(matrix), full(matrix, 0, LANES)
    for i in range(width):
        squares += load(matrix, (i, 0), LANES) * load(matrix, (i, 0), LANES)
    scale = 1 / math.sqrt(total(squares))
    for i in range(width):
        store(matrix, (i, 0), scale * load(matrix, (i, 0), LANES))
    for _ in range(_MOST_POLAR_STEPS):
        trace = 0.0
        for i in range(width):
            row = full(matrix, 0, LANES)
            for k in range(width):
                row += matrix[k, i] * load(matrix, (k, 0), LANES)
            store(gram, (i, 0), row)
            trace += gram[i, i]
        if trace > width - 1e-12:  # No singular value is over 1.
            return True
        for i in range(width):
            row = 1.5 * load(matrix, (i, 0), LANES)
            for k in range(width):
                row -= 0.5 * matrix[i, k] * load(gram, (k, 0), LANES)
            store(matrix, (i, 0), row)
    return False


@subroutine
def _add_pulls(slopes: Array, columns: Array, shares: Array, pulls: Array) -> float:
    """Add the weighted sum of tanh(slopes @ z) z to ``pulls``, and return that of 1 - tanh ** 2."""
    kept, bend = scratch(np.float32, 1, _STRETCH)[0], 0.0
    for top in range(0, len(shares), _STRETCH):
        length, bends = min(_STRETCH, len(shares) - top), full(shares, 0, PANEL)
        for n in range(0, length, PANEL):
            u, share = full(shares, 0, PANEL), load(shares, top + n, PANEL)
            for j in range(len(columns)):
                u += 2 * slopes[j] * load(columns, (j, top + n), PANEL)
            small = exp_or_zero(-maximum(u, -u))
            tanh = where(u < 0, small - 1, 1 - small) / (1 + small)
            store(kept, n, share * tanh)
            bends += share * (1 - tanh * tanh)
        bend += total(bends)
        for j in range(len(columns)):
            pulls[j] += _dot(kept, columns[j, top : top + length])
    return bend


@kernel
def fixed_point(
    weights: Array, slope: float, columns: Array, shares: Array, covariance: Array
) -> float:
    """Take FastICA's step in place, and return the least cosine of a row with its last value.

    If the step has no nearest rotation, leave the weights as they are and return NaN.
    """
    width = len(weights)
    moved, slopes = scratch(np.float64, LANES, LANES)[:width], scratch(np.float32, 1, LANES)[0]
    for i in range(width):
        for j in range(width):
            slopes[j] = slope * weights[i, j]
        store(moved, (i, 0), full(moved, 0, LANES))
        bend = slope * _add_pulls(slopes, columns, shares, moved[i])
        for k in range(width):
            for j in range(width):
                moved[i, j] -= bend * weights[i, k] * covariance[k, j]
    if not _orthogonalise(moved):
        return math.nan
    least = 1.0
    for i in range(width):
        cosine = 0.0
        for j in range(width):
            cosine += weights[i, j] * moved[i, j]
            weights[i, j] = moved[i, j]
        least = min(least, abs(cosine))
    return least


@kernel
def add_source_sums(
    shapes: Array,
    gains: Array,
    fields: Array,
    columns: Array,
    shares: Array,
    pulls: Array,
    bends: Array,
) -> float:
    """Return the weighted sum of every g(u_i), given the ``fields`` u of a square model's experts.

    Add that of g'(u_i) z_j to ``pulls[i, j]``, and that of g''(u_i) u_j ** 2 to ``bends[i, j]``.
    """
    kept, value = scratch(fields.dtype, 2, _STRETCH), 0.0
    for top in range(0, len(shares), _STRETCH):
        length = min(_STRETCH, len(shares) - top)
        for i in range(len(fields)):
            shape, gain = shapes[i], fields.dtype.type(gains[i])
            sums = full(fields, 0, LANES)
            for n in range(0, length, LANES):
                u, share = load(fields, (i, top + n), LANES), load(shares, top + n, LANES)
                slope, bend, _ = potential_derivatives(shape, gain, u)
                sums += share * potential(shape, u)
                store(kept, (0, n), share * slope)
                store(kept, (1, n), share * bend)
            value += gains[i] * total(sums)
            for j in range(len(fields)):
                first = second = full(fields, 0, TWO_REGISTERS)
                for n in range(0, length, TWO_REGISTERS):
                    other = load(fields, (j, top + n), TWO_REGISTERS)
                    column = load(columns, (j, top + n), TWO_REGISTERS)
                    first += load(kept, (0, n), TWO_REGISTERS) * column
                    second += load(kept, (1, n), TWO_REGISTERS) * (other * other)
                pulls[i, j] += total(first)
                bends[i, j] += total(second)
    return value


@kernel
def precondition(weights: Array, bends: Array, least: float, vector: Array, work: Array) -> None:
    """Apply Picard's inverse Hessian in place to a matrix laid flat. ``work`` is of its shape.

    Each block [[bends[i, j], 1], [1, bends[j, i]]] is shifted to eigenvalues from ``least`` up.
    """
    width = len(weights)
    for i in range(width):
        for j in range(width):
            relative = 0.0
            for k in range(width):
                relative += vector[i * width + k] * weights[j, k]
            work[i, j] = relative
    for i in range(width):
        work[i, i] /= max(bends[i, i] + 1, least)
        for j in range(i):
            lowest = (bends[i, j] + bends[j, i] - math.hypot(bends[i, j] - bends[j, i], 2)) / 2
            own, other = bends[i, j] + max(least - lowest, 0), bends[j, i] + max(least - lowest, 0)
            below, above = work[i, j] / (own * other - 1), work[j, i] / (own * other - 1)
            work[i, j], work[j, i] = other * below - above, own * above - below
    for i in range(width):
        for j in range(width):
            step = 0.0
            for k in range(width):
                step += work[i, k] * weights[k, j]
            vector[i * width + j] = step
