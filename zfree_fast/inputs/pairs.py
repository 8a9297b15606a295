"""Pairs of columns whose link the observed values cannot identify.

Two items may be on different forms. Or a follow-up question is put only after one answer to its
gate, so that their link cannot be told from its own mean. Imputed values would let it drift freely.
"""

import numpy as np

from ..kernels.layout import Array
from ..runtime.rows import slices

BLOCK = 1024  # Sums over pairs take this many rows, and gather this many pairs, at once.
_SPARSE = 1 / 64  # With a smaller share of all the pairs, gathering beats a matrix product.
_ROUNDING = 1e-10


def pair_sums(first: Array, second: Array, pairs: Array) -> Array:
    """Return ``first[:, i] @ second[:, j]`` in a row for the pairs (i, j), and one for (j, i)."""
    if len(pairs) >= _SPARSE * first.shape[1] ** 2:
        return (first.T @ second)[pairs.T, pairs.T[::-1]]
    out = np.empty((2, len(pairs)))
    for index in slices(len(pairs), BLOCK):
        ends = pairs[index].T
        out[:, index] = np.einsum("nkm,nkm->km", first[:, ends], second[:, ends[::-1]])
    return out


def unidentified(values: Array, missing: Array, pairs: Array) -> Array:
    """Return the pairs of varying columns of which one is constant wherever both are observed."""
    origin = values[missing.argmin(axis=0), np.arange(values.shape[1])].astype(float)
    sums, varies = np.zeros((3, 2, len(pairs))), np.zeros(len(origin), bool)
    for index in slices(len(values), BLOCK):
        observed = 1.0 * ~missing[index]
        moves = observed * (values[index] - origin)
        sums += [pair_sums(each, observed, pairs) for each in (observed, moves, moves**2)]
        varies |= moves.any(axis=0)
    counts, totals, squares = sums
    are_flat = totals**2 >= (1 - _ROUNDING) * counts * squares
    return pairs[are_flat.any(axis=0) & varies[pairs].all(axis=1)]
