"""From each bit's log-odds given the rest to a bit-flip loss, for any model."""

import numpy as np

from ...bits.links import PSEUDOLIKELIHOOD
from ...layout import Array
from ..maths.functions import HALF, TWO, ZERO, sigmoid, softplus
from ..runtime import WARP, cuda, kernel, on_warps, warp_sum


@kernel
def _link_rows(
    link: int, width: int, states: Array, weights: Array, odds: Array, losses: Array
) -> None:
    thread = cuda.grid(1)
    for row in range(thread // WARP, len(odds), cuda.gridsize(1) // WARP):
        loss = ZERO
        for column in range(thread % WARP, width, WARP):
            on = states[row, column] > HALF
            delta = -odds[row, column] if on else odds[row, column]
            slope = sigmoid(delta)
            if link == PSEUDOLIKELIHOOD:
                loss += softplus(delta)
            else:
                loss += slope * slope
                slope = TWO * slope * slope * sigmoid(-delta)
            odds[row, column] = weights[row] * (-slope if on else slope)
        losses[row] = warp_sum(loss)


def apply_link(
    link: int, width: int, states: Array, weights: Array, odds: Array, losses: Array, sums: Array
) -> None:
    """Write each row's unweighted loss, and turn ``odds`` into the weighted loss's derivative."""
    unwidened = weights.copy()
    on_warps(_link_rows, len(odds), link, width, states, weights, odds, unwidened)
    losses[:], odds[:, width:] = unwidened, 0
    sums += odds.sum(axis=0, dtype=np.float64)


def logistic_terms(scores: Array, weights: Array) -> float:
    """Return the weighted sum of softplus over padded scores, and replace each by its slope."""
    terms = np.logaddexp(scores, 0)
    scores[:] = weights * np.exp(scores - terms)
    return (weights * terms).sum()
