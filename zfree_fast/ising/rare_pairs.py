"""The least standard error of a coupling whose 2 x 2 table has a nearly empty cell.

No row then has much gradient by the coupling, and no resample fills the cell, so the sandwich and
the bootstrap both collapse. The information that the model expects, with the penalty's, does not.
It is taken with the other couplings known, and so bounds the error from below.
"""

import numpy as np
from scipy.special import expit

from ..inputs.pairs import BLOCK, pair_sums
from ..kernels.layout import Array
from ..mcmc.distribution import Distribution
from ..runtime.rows import Rows, slices

_FEW_ROWS = 10  # With this many in every cell, the rows' own spread can be trusted.


def least_errors(
    model: Distribution, edges: Array, rows: Rows, missing: Array | None, l2: float
) -> Array:
    """Return a bound on each edge's error in 0/1 coding, which is 0 unless a cell is rare."""
    couplings, fields = model.terms
    sums = np.zeros((3, 2, 2, len(edges)))
    for index in slices(len(rows), BLOCK):
        bits = 1.0 * rows.take(index)
        observed = 1.0 if missing is None else ~missing[index]
        chances = expit(bits @ couplings + fields)
        weights = rows.shares(index, 1.0)[:, None] * observed
        terms = chances * (1 - chances), bits, 1 - bits
        sums += [
            [pair_sums(weights * term, observed * side, edges) for side in terms[1:]]
            for term in terms
        ]
    # Each bit's regression on the other has a curvature where that is on, and where it is off.
    with np.errstate(divide="ignore", over="ignore"):
        information = (1 / (1 / sums[0]).sum(axis=0)).mean(axis=0)
        return np.where(sums[1:].min(axis=(0, 1, 2)) < _FEW_ROWS, (information + l2) ** -0.5, 0)
