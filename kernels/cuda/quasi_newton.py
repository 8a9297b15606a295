"""The vector work of L-BFGS. The two-loop recursion keeps its inner products on the device."""

import numpy as np

from ..layout import Array


def _dot(left: Array, right: Array) -> float:
    return float((left * right).sum(dtype=np.float64))


def combine(scale: float, vector: Array, amount: float, term: Array, out: Array) -> None:
    """Write ``scale * (vector + amount * term)``, in the arithmetic of ``vector``."""
    out[:] = scale * (vector + amount * term.astype(vector.dtype, copy=False))


def along_step(
    points: tuple[Array, Array], gradients: tuple[Array, Array], slope: Array
) -> tuple[float, float, float]:
    """Return the step's inner products with ``slope``, the change in gradient, and itself."""
    step = points[1] - points[0]
    return _dot(step, slope), _dot(step, gradients[1] - gradients[0]), _dot(step, step)


def add_ridge(l2: float, scales: Array, point: Array, gradient: Array) -> float:
    """Return ``l2 / 2 * sum((scales * point[:len(scales)]) ** 2)``, and add its gradient."""
    weights = scales * point[: len(scales)]
    gradient[: len(scales)] += l2 * scales * weights
    return l2 / 2 * _dot(weights, weights)


def two_loops(
    pairs: tuple[Array, Array, Array], rows: Array, amounts: Array, vector: Array
) -> None:
    """Multiply ``vector`` by the inverse Hessian that some steps and gradient changes imply."""
    (steps, changes, agreements), order, kept = pairs, rows.tolist(), []
    for row in reversed(order):
        kept.append(steps[row] @ vector / float(agreements[row]))
        vector -= kept[-1] * changes[row]
    vector *= float(agreements[order[-1]]) / (changes[order[-1]] @ changes[order[-1]])
    for row in order:
        vector += (kept.pop() - changes[row] @ vector / float(agreements[row])) * steps[row]
