"""Reductions that NumPy does well enough, and that a GPU needs kernels for."""

import numpy as np

from ..jit import kernel
from ..layout import Array
from .functions import maximum
from .simd import LANES, full, load_before, peak, total, where


def column_sums(matrix: Array) -> Array:
    """Return ``matrix.sum(axis=0)``."""
    return matrix.sum(axis=0)


def weighted_sum(values: Array, weights: Array) -> float:
    """Return the inner product of two vectors, without BLAS, whose threads would spin."""
    return float(np.add.reduce(values * weights))


@kernel
def _magnitude(values: Array) -> float:
    top = missing = full(values, 0, LANES)
    for start in range(0, len(values), LANES):
        some = load_before(values, start, len(values), LANES)
        top, missing = maximum(top, maximum(some, -some)), where(some != some, some, missing)
    return abs(float(peak(top) + total(missing)))


def magnitudes(arrays: tuple[Array, ...]) -> list[float]:
    """Return each array's greatest magnitude, or NaN if it has one, with no temporary array."""
    return [
        _magnitude(each.reshape(-1))
        if each.dtype == np.float32 and each.flags.carray
        else abs(float(np.maximum(each.max(initial=0), -each.min(initial=0))))
        for each in arrays
    ]


def add_at(out: Array, places: Array, values: Array) -> None:
    """Do ``np.add.at`` on a vector, adding the values for one place in their order."""
    np.add.at(out, places, values)
