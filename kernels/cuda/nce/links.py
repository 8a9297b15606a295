"""From scores, already less log q, to the two NCE losses and their derivatives."""

import math

from ...layout import Array
from ...nce.links import NceOptions
from ..maths.functions import LOWEST, ZERO, sigmoid, softplus
from ..runtime import WARP, cuda, kernel, on_warps, warp_max, warp_sum


@kernel
def _ranking(count: int, scores: Array, weights: Array, losses: Array) -> None:
    lane = cuda.grid(1) % WARP
    for row in range(cuda.grid(1) // WARP, len(losses), cuda.gridsize(1) // WARP):
        positive, top, sums = scores[row, count], LOWEST, ZERO
        for k in range(lane, count, WARP):
            top = max(top, scores[row, k])
        top = warp_max(top)
        top = top if top > LOWEST else ZERO
        for k in range(lane, count, WARP):
            sums += math.exp(scores[row, k] - top)
        sums = warp_sum(sums)
        margin = top - positive + math.log(sums) if sums > ZERO else LOWEST
        slope = weights[row] * sigmoid(margin)
        scale = slope / sums if sums > ZERO else ZERO
        for k in range(lane, count, WARP):
            scores[row, k] = scale * math.exp(scores[row, k] - top)
        if lane == 0:
            scores[row, count], losses[row] = -slope, softplus(margin) + ZERO * (sums + positive)


@kernel
def _binary(count: int, log_count: float, scores: Array, weights: Array, losses: Array) -> None:
    lane = cuda.grid(1) % WARP
    for row in range(cuda.grid(1) // WARP, len(losses), cuda.gridsize(1) // WARP):
        sums = ZERO
        for k in range(lane, count, WARP):
            log_ratio = scores[row, k] - log_count
            sums += softplus(log_ratio)
            scores[row, k] = weights[row] * sigmoid(log_ratio)
        sums = warp_sum(sums)
        if lane == 0:
            margin = log_count - scores[row, count]
            scores[row, count] = -weights[row] * sigmoid(margin)
            losses[row] = sums + softplus(margin) + ZERO * margin


def link_rows(options: NceOptions, scores: Array, weights: Array, losses: Array) -> None:
    """Do the CPU's `link_row` for every row, with the positive's score in column K."""
    count, unwidened = options.n_negatives, weights.copy()
    if options.ranking:
        on_warps(_ranking, len(losses), count, scores, weights, unwidened)
    else:
        log_count = scores.dtype.type(math.log(count))
        on_warps(_binary, len(losses), count, log_count, scores, weights, unwidened)
    losses[:] = unwidened
