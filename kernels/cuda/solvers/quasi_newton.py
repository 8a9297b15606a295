"""The vector work of L-BFGS."""

import numpy as np

from ...layout import Array
from ..arrays import get, xp


def _dot(left: Array, right: Array) -> float:
    return float((left * right).sum(dtype=np.float64))


def combine(scale: float, vector: Array, amount: float, term: Array, out: Array) -> None:
    """Write ``scale * (vector + amount * term)``, in the arithmetic of ``vector``."""
    out[:] = scale * (vector + amount * term.astype(vector.dtype, copy=False))


def combine_three(a: float, first: Array, b: float, second: Array, c: float, third: Array) -> None:
    """Do ``first = a * first + b * second + c * third``."""
    first *= a
    first += b * second + c * third


def along_step(
    start: Array, end: Array, before: Array, after: Array, slope: Array
) -> tuple[float, ...]:
    """Return the inner products that the line search and the curvature need, in one wait."""
    step, change = end - start, after - before
    pairs = (step, slope), (step, change), (step, step), (change, after), (change, change)
    return tuple(get(xp.stack([(x * y).sum(dtype=np.float64) for x, y in pairs])).tolist())


def add_ridge(l2: float, scales: Array, point: Array, gradient: Array) -> float:
    """Return ``l2 / 2 * sum((scales * point[:len(scales)]) ** 2)``, and add its gradient."""
    weights = scales * point[: len(scales)]
    gradient[: len(scales)] += l2 * scales * weights
    return l2 / 2 * _dot(weights, weights)


def add_and_dot(vector: Array, scale: float, amount: float, term: Array, other: Array) -> float:
    """Do ``vector = scale * (vector + amount * term)``, and return ``vector @ other``.

    The result stays on the device, and may come back as a factor, so that the host never waits.
    """
    vector += amount * term
    vector *= scale
    return vector @ other
