"""Pooling two groups so that only a difference in their networks sets them apart.

If their means differ, a shuffled group is a mixture, and has edges that neither group has. So real
columns are standardised within each group. Other columns cannot be. But where two pairwise models
differ only in their fields, the log-odds of a row's group are linear in its values. Dealing rows
by those odds keeps each group's marginals. This is the conditional permutation test of Berrett,
Wang, Barber and Samworth (2020).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import clone

from ..base.discrete import Discrete
from ..inputs.frames import joined
from ..inputs.tables import Table
from ..ising.reading import read_bits
from ..kernels.layout import Array
from ..messages import warn
from .kinds import CATEGORICAL, REAL, find_kinds, read_mixed

_RIDGE = 0.1  # This keeps the log-odds finite if only one group has some value.
_LEAST_OVERLAP = 0.1  # Deals that move under this share of a shuffle's rows have little power.


class Pool(NamedTuple):
    """A model, the rows of both groups for it, and each row's log-odds of being in the first."""

    model: Any
    X: Any
    log_odds: Array


def pooled(model: Any, X: Any, Y: Any, n_first: int) -> Pool:
    """Return two groups' rows, ready to be dealt."""
    both, fitted = joined(X, Y), model._fitted_type()
    if isinstance(model, Discrete):
        observed, rows = read_bits(model, fitted, both, None, 0.0)
        features = sparse.vstack([sparse.csr_array(rows.take(each)) for each in rows.chunks()])
    else:
        observed = model._observed(fitted, both)
        kinds = find_kinds(X, observed.table, getattr(model, "kinds", REAL))
        values = read_mixed(both, observed.table, kinds, model.missing_values).values
        if observed.missing is not None:
            values[observed.missing] = np.nan
        _align_reals(values, kinds, n_first)
        features, both = _features(values, kinds), Table(values, observed.table.names)
        model = clone(model).set_params(missing_values=None)
        model = model.set_params(kinds=kinds) if hasattr(model, "kinds") else model
    counted = observed.weights(None) > 0
    # A group with more missing values would get a sparser network for that reason alone.
    holes = [] if observed.missing is None else [sparse.csr_array(observed.missing)]
    ones = sparse.csr_array(np.ones((len(counted), 1)))
    design = sparse.hstack([ones, features, *holes], "csr", float)[counted]
    log_odds = np.full(len(counted), -np.inf)
    log_odds[counted] = _log_odds(design, np.flatnonzero(counted) < n_first)
    return Pool(model, both, log_odds)


def _align_reals(values: Array, kinds: Sequence[str], n_first: int) -> None:
    """Give each real column the same mean and spread in both groups, in place."""
    for cells, kind in zip(values.T, kinds, strict=True):
        if kind == REAL:
            scale = np.nanstd(cells)
            for own in cells[:n_first], cells[n_first:]:
                known = ~np.isnan(own)
                own[known] = scale * _standardised(own[known])


def _features(values: Array, kinds: Sequence[str]) -> Any:
    """Return the statistics that go with the other columns' fields, and zeros for missing cells."""
    features = []
    for cells, kind in zip(values.T, kinds, strict=True):
        known = ~np.isnan(cells)
        if kind == CATEGORICAL:
            features += [cells == code for code in np.unique(cells[known])[1:]]
        elif kind != REAL:
            features.append(np.zeros(len(cells)))
            features[-1][known] = _standardised(cells[known])
    return sparse.csr_array(np.reshape(features, (-1, len(values))).T)


def _standardised(cells: Array) -> Array:
    is_constant = not len(cells) or not np.ptp(cells)
    return 0 * cells if is_constant else (cells - cells.mean()) / cells.std()


def _log_odds(features: Any, is_first: Array) -> Array:
    """Return the logistic regression of the rows' groups on some features."""

    def loss(slopes: Array) -> tuple[float, Array]:
        logits = features @ slopes
        value = np.logaddexp(0, logits).sum() - logits @ is_first + _RIDGE / 2 * slopes @ slopes
        return value, (expit(logits) - is_first) @ features + _RIDGE * slopes

    logits = features @ minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x
    if (expit(logits) * expit(-logits)).mean() < _LEAST_OVERLAP * is_first.var():
        warn(
            "The groups' answers differ so much that few rows could belong to either, so the test "
            "has little power. Drop any column that gives the group away, or use more rows."
        )
    return logits
