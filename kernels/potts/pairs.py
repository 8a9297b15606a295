"""How often features occur together, and the step that moves couplings by the gap in that.

Features are as in `conditionals`. A call has some sites' rows of a matrix, so threads share none.
"""

from typing import NamedTuple

import numpy as np

from ..jit import kernel
from ..layout import Array
from ..maths.simd import PANEL, full, load, store, total


class Move(NamedTuple):
    """The step ``rate * (outer(gains, gains) * G - left.T @ right)``, which is subtracted.

    G is the centred gradient, ``sums + l2 * couplings - outer(slopes, means) - its transpose``.
    """

    slopes: Array
    means: Array
    gains: Array
    left: Array
    right: Array
    l2: float
    rate: float
    share: float  # of the new couplings in their running mean


@kernel
def add_pairs(features: Array, weights: Array, sites: tuple[int, int], out: Array) -> None:
    """Add each row's weight for each pair of its features. It is a histogram, and so is scalar."""
    for site in range(sites[0], sites[1]):
        for row in range(len(features)):
            line, weight = out[features[row, site]], weights[row]
            for other in range(features.shape[1]):
                line[features[row, other]] += weight


@kernel
def move_pairs(
    matrices: tuple[Array, Array, Array], starts: Array, sites: tuple[int, int], move: Move
) -> float:
    """Move the couplings and their mean, given the sums, and return the sum of G's squares."""
    (sums, couplings, mean), squares = matrices, 0.0
    slopes, means, gains, left, right, l2, rate, share = move
    for site in range(sites[0], sites[1]):
        low, high, own_squares = starts[site], starts[site + 1], full(sums, 0, PANEL)
        for row in range(np.uint64(low), np.uint64(high)):
            for column in range(0, sums.shape[1], PANEL):
                old = load(couplings, (row, column), PANEL)
                step = load(sums, (row, column), PANEL) + l2 * old
                step -= slopes[row] * load(means, column, PANEL)
                step -= means[row] * load(slopes, column, PANEL)
                own_squares += step * step
                step *= gains[row] * load(gains, column, PANEL)
                for k in range(len(left)):
                    step -= left[k, row] * load(right, (k, column), PANEL)
                new = old - rate * step
                store(couplings, (row, column), new)
                if share:
                    blend = (1 - share) * load(mean, (row, column), PANEL) + share * new
                    store(mean, (row, column), blend)
            couplings[row, low:high] = mean[row, low:high] = 0
        squares += total(own_squares)
    return squares
