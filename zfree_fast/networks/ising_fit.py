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
from ..mcmc.gaps import Summary
from ..mcmc.missing.stochastic_em import by_gibbs, completed
from ..messages import warn
from ..runtime.rows import Rows, slices
from ..runtime.threads import Threads
from .ebic import check_paths
from .exact_fields import MOST_BITS, exact_fields
from .nodewise import TIGHT, Regressions, informative_cells, regress

_IMPUTATION_L2 = 1.0
_FIELD_ERROR = 1.0  # The regressions' fields are likely to be out by about this much.
# Refitting the fields costs so many sweeps of one chain for each row, within these limits on rows.
_REFIT_SWEEPS = 100
_FEWEST_REFIT_ROWS = 500
_MOST_REFIT_ROWS = 5000


def regressions(
    data: Rows | IncompleteRows,
    gamma: float,
    min_sum: int | None,
    engine: Threads,
    stream: Callable[[], np.random.Generator],
    report: Callable[[float], None] = lambda _: None,
    tolerance: float = TIGHT,
) -> tuple[Rows, Regressions]:
    """Return the rows, with missing values imputed, and each column's regression on the others."""

    def run(rows: Rows, imputed: Any = False, **options: Any) -> Regressions:
        informative = informative_cells(rows, min_sum, imputed) if min_sum else None
        return regress(rows, gamma, engine, informative=informative, tolerance=tolerance, **options)

    def unselected(rows: Rows, imputed: Array) -> IsingModel:
        """Return an imputation model of the whole population, before selection on the sum."""
        fits = run(rows, imputed, pair_counts=np.where(pair_counts, rows.total_weight, 0))
        couplings = fits.couplings("or")
        return from_matrix(couplings, fits.fields(couplings), dtype=np.float32)

    if isinstance(data, Rows):
        return data, run(data, report=report)
    graph, rng = CompleteGraph(data.values.shape[1]).without(data.unidentified()), stream()
    pair_counts = data.pair_counts()
    imputation_model = (
        unselected if min_sum else ising_imputation_model(graph, _IMPUTATION_L2, engine, data)
    )
    rows, imputed = completed(data, by_gibbs(imputation_model, engine, rng), rng)
    rows = rows if min_sum else rows.merged()
    return rows, run(rows, imputed, report=report, pair_counts=pair_counts)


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

    Rows selected on their sum lack the model's marginals, so the regressions' fields stand.
    """
    marginals, linked = fits.marginals, couplings.any(axis=0)
    sample = some_rows(rows)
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
        n_rows = np.clip(rows.total_weight, _FEWEST_REFIT_ROWS, _MOST_REFIT_ROWS)
        data, n_sweeps = Summary(marginals[linked], centres[:, linked]), _REFIT_SWEEPS * int(n_rows)
        fields[linked] += matching_shift(model, data, _FIELD_ERROR, n_sweeps, engine, stream())
    return fields, centres


def check_regressions(table: Table, rows: Rows, fits: Regressions) -> None:
    """Warn of columns that are left out, that are copies, or whose paths did not converge."""
    if fits.rare.any():
        warn(
            "Some columns of X are constant, or have only one minority value (a sample_weight of "
            f"1 is one row): {table.listing(np.flatnonzero(fits.rare))}. They get no edges, and "
            "a field from their mean with half a count added to each side. Drop them to silence "
            "this warning."
        )
    _check_copies(table, rows, fits)
    check_paths(table, fits.unconverged)


def _check_copies(table: Table, rows: Rows, fits: Regressions) -> None:
    """Warn of copies, checking only each column's steepest slope, which is where one would be."""
    linked = np.flatnonzero(fits.slopes.any(axis=1))
    pairs = np.column_stack([linked, np.abs(fits.slopes[linked]).argmax(axis=1)])
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    joint = np.zeros(len(pairs))
    for index in slices(len(rows), 1024):
        joint += rows.shares(index, 1.0) @ rows.take(index)[:, pairs].all(axis=2)
    check_copies(table, pairs, fits.marginals, joint / rows.total_weight)
