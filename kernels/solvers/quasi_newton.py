"""The vector work of L-BFGS, in as few passes over memory as it allows.

Vectors are float32 or float64, and only those of `add_and_dot` are padded.
"""

from ..jit import inline, kernel
from ..layout import Array
from ..maths.simd import LANES, PANEL, full, load, load_before, store, store_before, total, widen
from ..maths.vector import Lanes


@inline
def _wide(vector: Array, start: int) -> Lanes:
    return widen(load_before(vector, start, len(vector), LANES))


@kernel
def combine(scale: float, vector: Array, amount: float, term: Array, out: Array) -> None:
    """Write ``scale * (vector + amount * term)``, in float64 arithmetic."""
    for k in range(len(vector)):
        out[k] = scale * (vector[k] + amount * term[k])


@kernel
def combine_three(a: float, first: Array, b: float, second: Array, c: float, third: Array) -> None:
    """Do ``first = a * first + b * second + c * third``, in the arithmetic of ``first``."""
    size = len(first)
    for k in range(0, size, LANES):
        sums = a * load_before(first, k, size, LANES) + b * load_before(second, k, size, LANES)
        store_before(first, k, size, sums + c * load_before(third, k, size, LANES))


@kernel
def along_step(
    start: Array, end: Array, before: Array, after: Array, slope: Array
) -> tuple[float, float, float, float, float]:
    """Return inner products: the step's with ``slope``, the change in gradient, and itself.

    That change's follow, with ``after`` and with itself.
    """
    expected = bend = square = overlap = turn = widen(full(slope, 0, LANES))
    for k in range(0, len(slope), LANES):
        step, change = _wide(end, k) - _wide(start, k), _wide(after, k) - _wide(before, k)
        expected += step * _wide(slope, k)
        bend += step * change
        square += step * step
        overlap += change * _wide(after, k)
        turn += change * change
    return total(expected), total(bend), total(square), total(overlap), total(turn)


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


@kernel
def add_and_dot(vector: Array, scale: float, amount: float, term: Array, other: Array) -> float:
    """Do ``vector = scale * (vector + amount * term)``, and return ``vector @ other``."""
    sums = full(vector, 0, PANEL)
    for k in range(0, len(vector), PANEL):
        moved = scale * (load(vector, k, PANEL) + amount * load(term, k, PANEL))
        store(vector, k, moved)
        sums += moved * load(other, k, PANEL)
    return float(total(sums))
