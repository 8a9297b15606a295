"""The vector work of L-BFGS, in as few passes over memory as it allows.

Vectors are float32 or float64, and only those of `two_loops` are padded.
"""

from .jit import inline, kernel, subroutine
from .layout import Array
from .simd import LANES, PANEL, full, load, load_before, store, store_before, total, widen
from .vector import Lanes


@inline
def _wide(vector: Array, start: int) -> Lanes:
    return widen(load_before(vector, start, len(vector), LANES))


@kernel
def combine(scale: float, vector: Array, amount: float, term: Array, out: Array) -> None:
    """Write ``scale * (vector + amount * term)``, in float64 arithmetic."""
    for k in range(len(vector)):
        out[k] = scale * (vector[k] + amount * term[k])


@kernel
def along_step(
    points: tuple[Array, Array], gradients: tuple[Array, Array], slope: Array
) -> tuple[float, float, float]:
    """Return the step's inner products with ``slope``, the change in gradient, and itself."""
    expected = bend = square = widen(full(slope, 0, LANES))
    for k in range(0, len(slope), LANES):
        step = _wide(points[1], k) - _wide(points[0], k)
        expected += step * _wide(slope, k)
        bend += step * (_wide(gradients[1], k) - _wide(gradients[0], k))
        square += step * step
    return total(expected), total(bend), total(square)


@kernel
def add_ridge(l2: float, scales: Array, point: Array, gradient: Array) -> float:
    """Return ``l2 / 2 * sum((scales * point[:len(scales)]) ** 2)``, and add its gradient."""
    squares, size = widen(full(point, 0, LANES)), len(scales)
    for k in range(0, size, LANES):
        scale = load_before(scales, k, size, LANES)
        weight = scale * load_before(point, k, size, LANES)
        store_before(gradient, k, size, load_before(gradient, k, size, LANES) + l2 * scale * weight)
        squares += widen(weight) * widen(weight)
    return l2 / 2 * total(squares)


@subroutine
def _add_and_dot(vector: Array, scale: float, amount: float, term: Array, other: Array) -> float:
    """Do ``vector = scale * (vector + amount * term)``, and return ``vector @ other``."""
    sums = full(vector, 0, PANEL)
    for k in range(0, len(vector), PANEL):
        moved = scale * (load(vector, k, PANEL) + amount * load(term, k, PANEL))
        store(vector, k, moved)
        sums += moved * load(other, k, PANEL)
    return float(total(sums))


@kernel
def two_loops(
    pairs: tuple[Array, Array, Array], rows: Array, amounts: Array, vector: Array
) -> None:
    """Multiply ``vector`` by the inverse Hessian that some steps and gradient changes imply.

    ``pairs`` holds the steps, the changes and their inner products, and ``rows`` lists them from
    the oldest. Each pass over ``vector`` applies one correction and measures the next.
    """
    steps, changes, agreements = pairs
    newest = changes[rows[-1]]
    scale = agreements[rows[-1]] / _add_and_dot(newest, 1.0, 0.0, newest, newest)
    amount, term = 0.0, newest
    for row in rows[::-1]:
        amounts[row] = _add_and_dot(vector, 1.0, amount, term, steps[row]) / agreements[row]
        amount, term = -amounts[row], changes[row]
    for row in rows:
        overlap = _add_and_dot(vector, scale, amount, term, changes[row]) / agreements[row]
        scale, amount, term = 1.0, amounts[row] - overlap, steps[row]
    _add_and_dot(vector, 1.0, amount, term, term)
