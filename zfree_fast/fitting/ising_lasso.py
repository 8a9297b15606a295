"""Fitting a sparse Ising network: checks on its regressions, and the fields for its couplings."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning

from ..data.clusters import cluster, some_rows
from ..data.tables import Table
from ..engines.rows import Rows, slices
from ..engines.threads import Threads
from ..kernels.layout import Array
from ..messages import warn
from ..models.ising import from_matrix
from ..solvers.nodewise import Regressions
from . import feedback
from .exact_fields import MOST_BITS, exact_fields
from .rates import matching_shift

_SPREAD = 1.0  # how far the fields are likely to be out before their refit
_REFIT_WORK, _REFIT_ROWS = 100, (500, 5000)  # sweeps of one chain for each row, within limits


def refitted_fields(
    fits: Regressions,
    couplings: Array,
    rows: Rows,
    engine: Threads,
    stream: Callable[[], np.random.Generator],
) -> tuple[Array, Array]:
    """Return the fields of greatest likelihood for some couplings, and the rows' clusters."""
    rates, linked, sample = fits.rates, couplings.any(axis=0), some_rows(rows)
    centres = cluster(sample)
    # The start gives each column the log-odds that its regression does, at the others' rates.
    fields = fits.intercepts + np.einsum("ij,j->i", fits.slopes - couplings, rates)
    fields[~linked & ~fits.rare] = logit(rates[~linked & ~fits.rare])
    among = couplings[np.ix_(linked, linked)]
    if 0 < len(among) <= MOST_BITS:
        fields[linked] = exact_fields(among, fields[linked], rates[linked], sample[:, linked])
    elif linked.any():
        model = from_matrix(sparse.csr_array(among), fields[linked], dtype=np.float32)
        work = _REFIT_WORK * model.row_work * np.clip(rows.total_weight, *_REFIT_ROWS)
        target = rates[linked], centres[:, linked], _SPREAD
        fields[linked] += matching_shift(model, *target, work, engine, stream())
    return fields, centres


def check_regressions(table: Table, rows: Rows, fits: Regressions) -> None:
    """Warn of columns that are left out, that are copies, or whose paths did not converge."""
    if fits.rare.any():
        warn(
            "Some columns of X are constant, or have only one minority answer (a sample_weight of "
            f"1 is one answer): {table.listing(np.flatnonzero(fits.rare))}. They get no edges, and "
            "a field from their rate with half a count added to each side. Drop them to silence "
            "this warning."
        )
    _check_copies(table, rows, fits)
    check_paths(table, fits)


def _check_copies(table: Table, rows: Rows, fits: Regressions) -> None:
    """Warn of copies. A column that has one gives it the steepest slope."""
    linked = np.flatnonzero(fits.slopes.any(axis=1))
    pairs = np.column_stack([linked, np.abs(fits.slopes[linked]).argmax(axis=1)])
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    joint = np.zeros(len(pairs))
    for index in slices(len(rows), 1024):
        joint += rows.shares(index, 1.0) @ rows.take(index)[:, pairs].all(axis=2)
    feedback.check_copies(table, pairs, fits.rates, joint / rows.total_weight)


def check_paths(table: Table, fits: Regressions) -> None:
    """Warn of regressions that did not converge."""
    if len(columns := np.flatnonzero(fits.unconverged)):
        warn(
            f"The regressions of some columns did not converge: {table.listing(columns)}. "
            "Their edges may be wrong. Narrow the range of sample_weight, or drop these columns.",
            ConvergenceWarning,
        )
