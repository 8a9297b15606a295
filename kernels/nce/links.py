"""From scores, already less log q, to the two NCE losses and their derivatives.

A score of minus infinity drops its negative. A NaN anywhere reaches the loss.
"""

import math
from typing import NamedTuple

from ..jit import inline
from ..layout import Array
from ..maths.functions import exp_or_zero, log, log1p, maximum, minimum
from ..maths.simd import LANES, first, full, lane_numbers, load, peak, store, total, where
from ..maths.vector import Lanes


class NceOptions(NamedTuple):
    """Which loss to take."""

    ranking: bool  # or binary
    mask_hits: bool  # whether to drop the negatives that equal their positive
    n_negatives: int


@inline
def _softplus_and_slope(x: Lanes) -> tuple[Lanes, Lanes]:
    small = exp_or_zero(minimum(x, -x))
    return maximum(x, 0) + log1p(small), where(x > 0, 1, small) / (1 + small)


@inline
def _ranking(
    scores: Array, places: range, positive: Lanes, weight: Lanes, one_row: bool
) -> tuple[Lanes, Lanes]:
    """Use softplus(logsumexp(negatives) - positive), in which nothing cancels."""
    top, sums = full(scores, -math.inf, LANES), full(scores, 0, LANES)
    for place in places:
        top = maximum(load(scores, place, LANES), top)
    top = full(top, peak(top), LANES) if one_row else top
    top = where(top > -math.inf, top, 0)
    for place in places:
        term = exp_or_zero(load(scores, place, LANES) - top)
        store(scores, place, term)
        sums += term
    sums = full(sums, total(sums), LANES) if one_row else sums
    loss, slope = _softplus_and_slope(where(sums > 0, top - positive + log(sums), -math.inf))
    scale = weight * slope / maximum(sums, 1)
    for place in places:
        store(scores, place, scale * load(scores, place, LANES))
    return loss + 0 * (sums + positive), -weight * slope


@inline
def _binary(
    scores: Array, places: range, positive: Lanes, weight: Lanes, one_row: bool, log_count: float
) -> tuple[Lanes, Lanes]:
    sums = full(scores, 0, LANES)
    for place in places:
        term, slope = _softplus_and_slope(load(scores, place, LANES) - log_count)
        store(scores, place, weight * slope)
        sums += term
    sums = full(sums, total(sums), LANES) if one_row else sums
    loss, slope = _softplus_and_slope(log_count - positive)
    return loss + sums + 0 * positive, -weight * slope


@inline
def link_lanes(
    options: NceOptions, scores: Array, places: range, positive: Lanes, weight: Lanes, one_row: bool
) -> tuple[Lanes, Lanes]:
    """Return the loss and the weighted derivative by the positive; leave the others in ``scores``.

    The negatives' scores are the vectors at ``places``. Each lane is a row, unless ``one_row``.
    """
    if options.ranking:
        return _ranking(scores, places, positive, weight, one_row)
    return _binary(scores, places, positive, weight, one_row, math.log(options.n_negatives))


@inline
def link_row(options: NceOptions, scores: Array, positive: float, weight: float) -> float:
    """Do `link_lanes` for one row of K scores. The derivative by the positive goes in column K."""
    count = options.n_negatives
    last = (count - 1) & -LANES
    live = lane_numbers(LANES) < count - last
    store(scores, last, where(live, load(scores, last, LANES), -math.inf))
    positives, weights = full(scores, positive, LANES), full(scores, weight, LANES)
    loss, slope = link_lanes(options, scores, range(0, count, LANES), positives, weights, True)
    scores[count] = first(slope)
    return first(loss)
