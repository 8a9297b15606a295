"""The leading eigenvectors of a matrix that is known only through its products."""

from collections.abc import Callable

import numpy as np

from ..kernels.layout import Array

_POWER_ITERATIONS = 6


def main_axes(apply: Callable[[Array], Array], size: int, count: int) -> tuple[Array, Array]:
    """Return about the greatest eigenvalues of a symmetric matrix, and their unit vectors as rows.

    ``apply`` multiplies some rows by it. This is subspace iteration, with the same start each time.
    """
    images = np.random.default_rng(0).normal(size=(min(count, size), size))
    for _ in range(_POWER_ITERATIONS):
        squares, mixes = np.linalg.eigh(np.einsum("ai,bi->ab", images, images))
        kept = squares > 1e-9 * squares.max()
        axes = np.einsum("ak,ai->ki", mixes[:, kept] / squares[kept] ** 0.5, images)
        if not len(axes):
            return np.zeros(0), axes
        images = apply(axes)
    values, mixes = np.linalg.eigh(np.einsum("ai,bi->ab", axes, images))
    return values[::-1], np.einsum("ak,ai->ki", mixes[:, ::-1], axes)
