"""The vector work of L-BFGS, in as few passes over memory as it allows.

Vectors are float32 or float64, and only those of `add_and_dot` are padded.
"""

import numpy as np

from ..jit import inline, kernel
from ..layout import Array
from ..maths.functions import maximum, minimum
from ..maths.simd import (
    LANES,
    PANEL,
    full,
    load,
    load_before,
    peak,
    store,
    store_before,
    total,
    where,
    widen,
)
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
def advance(
    l1: Array, start: Array, slope: Array, amount: float, direction: Array, out: Array
) -> None:
    """Write ``start + amount * direction``, but stop at zero any weight under ``l1``."""
    for k in range(len(out)):
        out[k] = start[k] + amount * direction[k]
    for k in range(len(l1)):
        side = start[k] if start[k] != 0 else -slope[k]
        out[k] = out[k] if (side > 0) & (out[k] > 0) | (side < 0) & (out[k] < 0) else 0


@kernel
def remember(
    l1: Array,
    scale: float,
    start: Array,
    end: Array,
    before: Array,
    after: Array,
    step: Array,
    change: Array,
) -> None:
    """Write multiples of a step and of its change in gradient, which is 0 for a pinned weight."""
    for k in range(len(start)):
        step[k] = scale * (np.float64(end[k]) - start[k])
    for k in range(len(start)):
        change[k] = scale * (np.float64(after[k]) - before[k])
    for k in range(len(l1)):
        change[k] = change[k] if step[k] != 0 else 0


@kernel
def measure(
    l2: float,
    scales: Array,
    l1: Array,
    point: Array,
    gradient: Array,
    slope: Array,
    start: Array,
    before: Array,
    old_slope: Array,
) -> tuple[float, ...]:
    """Add the ridge to a point's gradient, write the least subgradient, and measure the step there.

    The penalty is ``l2 / 2 * sum((scales * x) ** 2) + l1 @ abs(x)``, on the point's first entries.
    Return the slope's greatest magnitude, or NaN unless it is finite, and the penalty. Then come
    inner products: the step's with ``old_slope``, the change in gradient, and itself; and that
    change's with the gradient and itself.
    """
    size, top = len(point), full(point, 0, LANES)
    missing = top
    squares = absolutes = expected = bend = square = overlap = turn = widen(top)
    for k in range(0, size, LANES):
        x, after = load_before(point, k, size, LANES), load_before(gradient, k, size, LANES)
        if k < len(scales):
            scale = load_before(scales, k, len(scales), LANES)
            weight = scale * x
            after += l2 * scale * weight
            squares += widen(weight) * widen(weight)
            store_before(gradient, k, size, after)
        least = after
        if k < len(l1):
            bound = load_before(l1, k, len(l1), LANES)
            pull = where(x > 0, bound, -bound)
            least += where(x != 0, pull, -minimum(maximum(after, -bound), bound))
            absolutes += widen(pull * x)
        store_before(slope, k, size, least)
        top, missing = maximum(top, maximum(least, -least)), missing + 0 * least
        step, change = widen(x) - _wide(start, k), widen(after) - _wide(before, k)
        expected += step * _wide(old_slope, k)
        bend += step * change
        square += step * step
        overlap += change * widen(after)
        turn += change * change
    products = total(expected), total(bend), total(square), total(overlap), total(turn)
    penalty = l2 / 2 * total(squares) + total(absolutes)
    return (float(peak(top) + total(missing)), penalty, *products)


@kernel
def add_and_dot(vector: Array, scale: float, amount: float, term: Array, other: Array) -> float:
    """Do ``vector = scale * (vector + amount * term)``, and return ``vector @ other``."""
    sums = full(vector, 0, PANEL)
    for k in range(0, len(vector), PANEL):
        moved = scale * (load(vector, k, PANEL) + amount * load(term, k, PANEL))
        store(vector, k, moved)
        sums += moved * load(other, k, PANEL)
    return float(total(sums))
