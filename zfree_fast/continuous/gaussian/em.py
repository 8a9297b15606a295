"""A Gaussian's moments from incomplete rows, by exact EM: full-information maximum likelihood."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ...inputs.observed import IncompleteRows
from ...kernels.layout import Array
from ...messages import warn
from ...runtime.rows import Rows
from .conditionals import Conditionals

# EM stops when no standardised mean or covariance moves by this much.
_TOL = 1e-7
_MOST_STEPS = 3000
# A method that reads rows, and not moments, gets this many draws of each.
_COMPLETIONS = 8


class Expected(NamedTuple):
    """The mean and the covariance that the complete rows are expected to have, and such rows."""

    mean: Array
    covariance: Array
    rows: Rows


def expected(
    data: IncompleteRows, precision_for: Callable[[Array], Array], rng: np.random.Generator | None
) -> Expected:
    """Run EM, given its M step from correlations to a precision. No column may be constant.

    With ``rng``, the rows are a stack of draws. Without it, missing values are conditional means.
    """
    missing, shares = data.missing, data.weights / data.weights.sum()
    observed = shares[:, None] * ~missing
    centre = np.average(data.values, axis=0, weights=observed)
    scales = np.average((data.values - centre) ** 2, axis=0, weights=observed) ** 0.5
    values = (data.values - centre) / scales
    mean, covariance = 0 * centre, np.eye(len(centre))
    for _ in range(_MOST_STEPS):
        spreads = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
        given = Conditionals(values - mean, missing, precision_for(covariance / spreads) / spreads)
        rows, spread = given.expectations(shares)
        origin, last = mean, covariance
        move = shares @ rows
        mean = origin + move
        covariance = rows.T * shares @ rows + spread - np.outer(move, move)
        if max(abs(move).max(), abs(covariance - last).max()) < _TOL:
            break
    else:
        warn(
            f"EM did not converge in {_MOST_STEPS} steps, since some columns are seldom observed "
            "together. Drop the emptiest columns, or leave such pairs out of graph.",
            ConvergenceWarning,
        )
    weights = data.weights
    if rng is not None:
        rows = np.stack([given.draws(rng) for _ in range(_COMPLETIONS)], axis=1).reshape(
            -1, len(mean)
        )
        weights = np.repeat(weights / _COMPLETIONS, _COMPLETIONS)
    stack = Rows(centre + scales * (origin + rows), weights, epoch=len(values))
    return Expected(centre + scales * mean, covariance * np.outer(scales, scales), stack)
