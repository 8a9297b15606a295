"""The ``sample_weight`` argument: how many times each row counts."""

from typing import Any

import numpy as np

from ..kernels.layout import Array
from ..kernels.placement import holding
from .labels import require_same_rows
from .masks import unmasked

# A penalty this small beside the weights' sum must have been scaled along with them.
_SLIGHT_PENALTY = 0.05


def read_weights(sample_weight: Any, n_rows: int, X: Any = None) -> Array | None:
    """Check ``sample_weight``: one finite, non-negative number a row, not all zero."""
    if sample_weight is None:
        return None
    require_same_rows(X, sample_weight, "sample_weight")
    weights = np.asarray(holding(sample_weight).get(unmasked(sample_weight)), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but there are {n_rows} rows. "
            "Pass one weight for each row."
        )
    wrong = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(wrong):
        raise ValueError(
            f"sample_weight is {weights[wrong[0]]} for row {wrong[0]}, and no weight may be "
            "negative, masked, NaN or infinite. Use 0 to leave a row out."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some row a positive weight.")
    with np.errstate(over="ignore"):
        if not np.isfinite(weights.sum()):
            raise ValueError("The sum of sample_weight overflows. Scale the weights down.")
    return weights


def _are_shares(weights: Array) -> bool:
    return bool(weights.max() < 1 < np.count_nonzero(weights) and weights.sum() < 2)


def refuse_shares(weights: Array | None, penalty: float) -> None:
    """Raise if a penalty is to be weighed against shares of 1, which lack the sample's size.

    Sixteen of them may stand for sixteen people, or for a million people's distinct rows.
    """
    if weights is not None and _are_shares(weights) and penalty > _SLIGHT_PENALTY * weights.sum():
        raise ValueError(
            f"sample_weight adds up to {weights.sum():.3g}, but a weight is how many times its row "
            "counts, so the penalty would outweigh the data. Scale the weights to add up to the "
            "number of observations, as sample_weight / sample_weight.mean() does if each row is "
            "one."
        )


def read_counts(sample_weight: Any, n_rows: int, X: Any, penalty: float) -> Array | None:
    """Check a fit's ``sample_weight``, whose sum is the sample's size."""
    weights = read_weights(sample_weight, n_rows, X)
    refuse_shares(weights, penalty)
    if weights is None or penalty or not _are_shares(weights):
        return weights
    return weights / weights.sum() * np.count_nonzero(weights)
