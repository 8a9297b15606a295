"""An RBM's bit flips straight from the definition: for grey values, and for any finite weights.

``fields`` holds each row's hidden fields. Flipping a value v makes it 1 - v.
"""

from ..jit import inline, kernel
from ..layout import Array
from ..maths.functions import log1p, maximum, minimum, sigmoid, tail
from ..maths.simd import LANES, add_to, full, load, total, where
from ..maths.vector import Lanes


@inline
def _softplus_gain(field: Lanes, shift: Lanes) -> Lanes:
    """Return softplus(field + shift) - softplus(field), even if the sum rounds the shift away."""
    moved = field + shift
    linear = where(minimum(field, moved) > 0, shift, maximum(moved, 0) - maximum(field, 0))
    return linear + (log1p(tail(moved)) - log1p(tail(field)))


@kernel
def direct_flip_odds(
    weights: Array, visible_bias: Array, states: Array, fields: Array, grey_only: bool, out: Array
) -> None:
    """Do `rbm_flips.flip_odds`, for every value or for those other than 0 and 1."""
    for row in range(len(out)):
        for i in range(len(weights)):
            value = states[row, i]
            if grey_only and (value == 0 or value == 1):
                continue
            step, gain = 1 - 2 * value, full(out, 0, LANES)
            for j in range(0, weights.shape[1], LANES):
                shift = step * load(weights, (i, j), LANES)
                gain += _softplus_gain(load(fields, (row, j), LANES), shift)
            delta = step * visible_bias[i] + total(gain)
            out[row, i] = -delta if value > 0.5 else delta


@kernel
def direct_flip_gradients(
    weights: Array, fields: Array, slopes: Array, by_weight: Array, by_field: Array
) -> None:
    """Add the derivatives by weight and by hidden field, given ``slopes[n, i]`` for binary rows."""
    for row in range(len(slopes)):
        for j in range(0, weights.shape[1], LANES):
            field = load(fields, (row, j), LANES)
            before, sums = sigmoid(field), full(fields, 0, LANES)
            for i in range(len(weights)):
                slope, weight = slopes[row, i], load(weights, (i, j), LANES)
                after = sigmoid(field - weight if slope < 0 else field + weight)
                add_to(by_weight, (i, j), slope * after)
                sums += abs(slope) * (after - before)
            add_to(by_field, (row, j), sums)
