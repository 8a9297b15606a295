"""Fitting a sparse Ising network: checks on its regressions, and the fields for its couplings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logit

from ..energy.clusters import cluster, some_rows
from ..inputs.observed import IncompleteRows, Observed
from ..inputs.tables import Table
from ..ising.fit import check_copies, ising_imputation_model
from ..ising.graphs import CompleteGraph
from ..ising.model import IsingModel, from_matrix
from ..kernels.layout import Array
from ..mcmc.correction import matching_shift
from ..mcmc.stochastic_em import by_gibbs, completed
from ..messages import warn
from ..runtime.rows import Rows, slices
from ..runtime.threads import Threads
from .ebic import check_paths
from .exact_fields import MOST_BITS, exact_fields
from .nodewise import TIGHT, Regressions, regress, telling_cells

_IMPUTATION_L2 = 1.0
_SPREAD = 1.0  # how far the fields are likely to be out before their refit
_REFIT_WORK, _REFIT_ROWS = 100, (500, 5000)  # sweeps of one chain for each row, within limits


def regressions(
    data: Rows | IncompleteRows,
    gamma: float,
    min_sum: int | None,
    engine: Threads,
    stream: Callable[[], np.random.Generator],
    report: Callable[[float], None] = lambda _: None,
    tolerance: float = TIGHT,
) -> tuple[Rows, Regressions]:
    """Return the rows, with any holes filled, and each column's regression on the others."""

    def run(rows: Rows, drawn: Any = False, **options: Any) -> Regressions:
        telling = telling_cells(rows, min_sum, drawn) if min_sum else None
        return regress(rows, gamma, engine, telling=telling, tolerance=tolerance, **options)

    def unselected(rows: Rows, drawn: Array) -> IsingModel:
        """Return a pilot of the whole population, which is what the holes were drawn from."""
        couplings = (fits := run(rows, drawn)).couplings("or")
        return from_matrix(couplings, fits.fields(couplings), dtype=np.float32)

    if isinstance(data, Rows):
        return data, run(data, report=report)
    graph, rng = CompleteGraph(data.values.shape[1]), stream()
    imputation_model = (
        unselected if min_sum else ising_imputation_model(graph, _IMPUTATION_L2, engine, data)
    )
    rows, drawn = completed(data, by_gibbs(imputation_model, engine, rng), rng)
    rows = rows if min_sum else rows.merged()
    return rows, run(rows, drawn, report=report, pair_counts=data.pair_counts())


def require_sums(observed: Observed, rows: Rows, min_sum: int) -> None:
    """Raise for a row that cannot have been selected on its sum."""
    marked = observed.marked(rows, 0)
    sums = np.concatenate([marked.take(index).sum(axis=1) for index in marked.chunks()])
    if len(short := np.flatnonzero((sums < min_sum) & (observed.weights(rows.weights) > 0))):
        raise ValueError(
            f"Row {short[0]} of X has {sums[short[0]]:.0f} items on, which is fewer than "
            f"min_sum={min_sum}, and {len(short) - 1} more rows fall short. Drop them, or lower it."
        )


def refitted_fields(
    fits: Regressions,
    couplings: Array,
    rows: Rows,
    engine: Threads,
    stream: Callable[[], np.random.Generator],
    *,
    are_selected: bool,
) -> tuple[Array, Array]:
    """Return the fields of greatest likelihood for some couplings, and the rows' clusters.

    Rows that were selected on their sum lack the model's rates, so the regressions' fields stand.
    """
    marginals, linked, sample = fits.marginals, couplings.any(axis=0), some_rows(rows)
    centres = cluster(sample)
    fields = fits.fields(couplings)
    if are_selected:
        return fields, centres
    fields[~linked & ~fits.rare] = logit(marginals[~linked & ~fits.rare])
    among = couplings[np.ix_(linked, linked)]
    if 0 < len(among) <= MOST_BITS:
        fields[linked] = exact_fields(among, fields[linked], marginals[linked], sample[:, linked])
    elif linked.any():
        model = from_matrix(sparse.csr_array(among), fields[linked], dtype=np.float32)
        work = _REFIT_WORK * model.row_work * np.clip(rows.total_weight, *_REFIT_ROWS)
        target = marginals[linked], centres[:, linked], _SPREAD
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
    check_paths(table, fits.unconverged)


def _check_copies(table: Table, rows: Rows, fits: Regressions) -> None:
    """Warn of copies. A column that has one gives it the steepest slope."""
    linked = np.flatnonzero(fits.slopes.any(axis=1))
    pairs = np.column_stack([linked, np.abs(fits.slopes[linked]).argmax(axis=1)])
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    joint = np.zeros(len(pairs))
    for index in slices(len(rows), 1024):
        joint += rows.shares(index, 1.0) @ rows.take(index)[:, pairs].all(axis=2)
    check_copies(table, pairs, fits.marginals, joint / rows.total_weight)
