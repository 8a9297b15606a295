"""What the extended BIC charges for each slope or edge, when some values may be missing.

An imputed value is no evidence. So each pair of columns counts only the rows that observe both: its
sampling noise is that much greater, and its penalty and its price rise to match. Missing values in
the other columns add some noise too. Discounting by the square root of the observed share is a rule
of thumb, with which false edges were no commoner than with complete rows in simulations.
"""

from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..inputs.tables import Table
from ..kernels.layout import Array
from ..messages import warn

_LEAST_SHARE = 1e-6  # An unidentified pair has this share of the rows, so no gain repays it.


class Evidence(NamedTuple):
    """The rows that observe each column's best-known pair, and each pair's penalty factor."""

    n_rows: Array
    penalty_factor: Array

    @classmethod
    def of(cls, pair_counts: Array, n_rows: float) -> "Evidence":
        """Return the evidence, given the weight of the rows that observe each pair, and of all."""
        counts = np.maximum(pair_counts, _LEAST_SHARE * pair_counts.max())
        counts *= (pair_counts.diagonal().mean() / n_rows) ** 0.5
        best = counts.max(axis=1, where=~np.eye(len(counts), dtype=bool), initial=counts.min())
        return cls(best, np.sqrt(best[:, None] / counts))

    @classmethod
    def complete(cls, n_rows: float, width: int) -> "Evidence":
        """Return the evidence of rows with no missing values."""
        return cls(np.full(width, n_rows), np.ones((width, width)))


def price(n_rows: Array | float, n_predictors: float, gamma: float) -> Array:
    """Return what EBIC charges for a slope, on the scale of twice a row's mean loss."""
    return (np.log(np.maximum(n_rows, 2)) + 2 * gamma * np.log(max(1, n_predictors))) / n_rows


def penalty_ratio(n_rows: float, n_predictors: int, n_points: int) -> float:
    """Return each penalty on a regression's path over the one before, as glmnet has it."""
    return float((1e-2 if n_rows < n_predictors else 1e-4) ** (1 / (n_points - 1)))


def check_paths(table: Table, unconverged: Array) -> None:
    """Warn of the columns whose regressions did not converge."""
    if len(columns := np.flatnonzero(unconverged)):
        warn(
            f"The regressions of some columns did not converge: {table.listing(columns)}. "
            "Their edges may be wrong. Narrow the range of sample_weight, or drop these columns.",
            ConvergenceWarning,
        )
