"""Tables whose network would be an artefact: a total beside its items, or a correlation matrix."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..inputs.observed import IncompleteRows
from ..inputs.tables import Table
from ..kernels.layout import Array
from ..messages import warn
from ..runtime.rows import Rows, dense

# A combination of standardised columns has less variance than this if it is an exact total, which
# may be in float32, or if it is a rounded mean.
_EXACT = 1e-12
_NEAR = 2e-3
_SPARE_ROWS = 10  # With fewer rows than this beyond its columns, a table may be singular by chance.
_MOST_ITEMS = 50  # With few complete rows, a total is sought among this many of its correlates.


def refuse_correlations(table: Table, missing: Array | None = None) -> None:
    """Raise for a correlation or covariance matrix, or one triangle of it, in place of rows."""
    n_rows, width = table.values.shape
    if n_rows != width or width < 3 or not table.is_numeric:
        return
    matrix = np.where(
        False if missing is None else missing, np.nan, dense(table.values, slice(None))
    )
    if (np.isfinite(diagonal := matrix.diagonal()) & (diagonal > 0)).all():
        scaled = (matrix / diagonal**0.5 / diagonal[:, None] ** 0.5).round(6)
        is_one = not ((abs(scaled) > 1) | (abs(scaled - scaled.T) > 1e-5)).any()
        if is_one and (scaled % 1 > 0).any():
            raise ValueError(
                "X is a correlation or covariance matrix, but it must have a row for each person "
                "or case. Pass the table that the matrix was computed from."
            )


def _involved(correlation: Array, n_rows: int, tolerance: float) -> Array:
    """Return the columns in any combination that has almost no variance, with a total first."""
    variances, axes = np.linalg.eigh(correlation)
    by_chance = (1 - (len(axes) / n_rows) ** 0.5) ** 2  # Independent columns reach about this.
    flat = axes[:, variances < max(_EXACT, tolerance * by_chance)]
    loadings = (flat**2).sum(axis=1)
    return np.argsort(-loadings)[: (loadings > tolerance / 4).sum()]


def _candidates(values: Array, missing: Array) -> Iterator[Array]:
    """Yield sets of columns that have enough complete rows: all, or else each one's correlates."""
    if (~missing.any(axis=1)).sum() >= values.shape[1] + _SPARE_ROWS:
        yield np.arange(values.shape[1])
        return
    observed = 1.0 * ~missing
    centred = observed * (values - (observed * values).sum(axis=0) / observed.sum(axis=0).clip(1))
    squares = (centred**2).T @ observed
    for sizes in abs(centred.T @ centred) / np.maximum(squares**0.5 * squares.T**0.5, 1e-300):
        order = np.argsort(-sizes)[:_MOST_ITEMS]
        n_complete = np.logical_and.accumulate(~missing[:, order], axis=1).sum(axis=0)
        yield order[n_complete > np.arange(len(order)) + _SPARE_ROWS]


def _collinear(values: Array, missing: Array, tolerance: float) -> Array:
    """Return some columns that are collinear in all the rows that observe them, if any are."""
    keys = np.einsum("nj,j->n", values, np.cos(np.arange(values.shape[1])))
    if len(distinct := np.unique(keys, return_index=True)[1]) <= values.shape[1]:
        values, missing = values[distinct], missing[distinct]  # Repeats do not make up for so few.
    for columns in _candidates(values, missing):
        while len(columns) > 1:
            rows = values[np.ix_(~missing[:, columns].any(axis=1), columns)]
            kept = np.flatnonzero(rows.std(axis=0) > _EXACT * abs(rows[0]))
            if len(kept) == len(columns):
                kept = _involved(np.corrcoef(rows.T), len(rows), tolerance)
            if len(kept) == len(columns):
                return columns[kept]
            columns = columns[kept]
    return np.empty(0, int)


def check_collinearity(
    table: Table,
    data: Rows | IncompleteRows,
    *,
    correlation: Array | None = None,
    are_categories: Array | None = None,
    is_sparse: bool = True,
) -> None:
    """Raise for collinear columns. If the network ``is_sparse``, warn of those that nearly are.

    The ``correlation`` of complete rows saves reading many. Categories get only a warning.
    """
    if isinstance(data, IncompleteRows):
        find = partial(_collinear, data.values, data.missing)
    elif correlation is None or data.n_counted < _SPARE_ROWS * data.width:
        values = data.counted().take(slice(None))
        find = partial(_collinear, values, np.zeros(values.shape, bool))
    else:
        find = partial(_involved, correlation, data.n_counted)
    advice = "A total or a mean beside its items distorts all their edges, so drop one of these."
    if len(columns := find(_EXACT)) and (
        are_categories is None or not are_categories[columns].all()
    ):
        raise ValueError(f"Some columns of X are collinear: {table.listing(columns)}. {advice}")
    if is_sparse and len(columns := find(_NEAR)):
        warn(f"Some columns of X are collinear, or nearly so: {table.listing(columns)}. {advice}")
