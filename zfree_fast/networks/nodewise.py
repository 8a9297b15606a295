"""Neighbourhood selection: a lasso regression for each column, with its penalty chosen by EBIC."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..kernels import layout
from ..kernels.layout import Array
from ..kernels.solvers.bit_columns import ROWS_PER_WORD, Columns
from ..kernels.solvers.lasso_path import N_POINTS, ROWS_A_TURN, Choices, Terms, advance, new_walk
from ..runtime.interrupts import interruptible
from ..runtime.rows import Rows, slices
from ..runtime.threads import Threads
from .ebic import Evidence, penalty_ratio, price

# The optimality conditions may be violated by this share of the penalty, in a fit and a resample.
TIGHT = 1e-6
RESAMPLED = 1e-4
_ONE_ROW = 1 + 1e-6  # The margin allows for rounding.
_PACKED_CELLS = 1 << 20  # At most so many cells are decoded at once.
_TASK_CELLS = 1 << 14  # A task's regressions read at least so many cells, to repay the hand-over.
_CALL_WORK = 1 << 29  # A kernel call reads at most so many cells, so that Ctrl-C works.


class Regressions(NamedTuple):
    """Each column's chosen regression on the others, in 0/1 coding."""

    slopes: Array
    intercepts: Array
    penalties: Array
    marginals: Array
    rare: Array  # This marks the columns that were left out.
    unconverged: Array  # This marks those with a point on their path that did not converge.
    n_points: int  # This is the length of the longest path.

    def couplings(self, rule: str) -> Array:
        """Average each pair's two slopes: always, or for ``"and"`` only if neither is zero."""
        means, chosen = (self.slopes + self.slopes.T) / 2, self.slopes != 0
        return means if rule == "or" else np.where(chosen & chosen.T, means, 0)

    def fields(self, couplings: Array) -> Array:
        """Return fields that give each column its regression's log-odds, at the others' means."""
        return self.intercepts + np.einsum("ij,j->i", self.slopes - couplings, self.marginals)


def _pack(rows: Rows, kept: Array, flipped: Array, marginals: Array) -> Columns:
    """Pack some columns of the rows that count, with the ``flipped`` ones inverted."""
    weights = rows.shares(slice(0, len(rows)), 1.0) / rows.total_weight
    counted = np.flatnonzero(weights)
    shares = layout.zeros(1, len(counted), np.float64, ROWS_PER_WORD)[0]
    shares[: len(counted)] = weights[counted]
    bits = np.empty((len(shares) // ROWS_PER_WORD, 8 * (len(kept) + 1)), np.uint8)
    for blocks in slices(len(bits), max(1, _PACKED_CELLS // (ROWS_PER_WORD * rows.width))):
        values = rows.take(counted[blocks.start * ROWS_PER_WORD : blocks.stop * ROWS_PER_WORD])
        table = np.ones((len(bits[blocks]) * ROWS_PER_WORD, len(kept) + 1), bool)
        table[: len(values), :-1] = values[:, kept] != flipped
        by_column = table.reshape(-1, ROWS_PER_WORD, len(kept) + 1).transpose(0, 2, 1)
        bits[blocks] = np.packbits(by_column.ravel(), bitorder="little").reshape(-1, bits.shape[1])
    return Columns(bits, shares, np.append(marginals, 1.0))


def _walk_paths(
    tasks: list[tuple[slice, Callable[[], Columns]]],
    terms: Terms,
    engine: Threads,
    report: Callable[[float], None],
) -> Choices:
    """Walk the paths of each task's columns, on its weights. Any other column has no slopes."""
    width = len(terms.prices)
    out = Choices(
        slopes=np.zeros((width, width + 1)),
        penalties=np.zeros(width),
        scores=np.full(width, np.inf),
        lengths=np.zeros(width, np.int64),
        unconverged=np.zeros(width, bool),
    )

    def task(nodes: slice, weighted: Callable[[], Columns]) -> None:
        columns = weighted()
        walk = new_walk(columns, nodes.start)
        turns = max(1, _CALL_WORK // (len(columns.weights) * len(columns.marginals) * ROWS_A_TURN))
        for _ in interruptible(itertools.count()):
            advance(columns, walk, nodes.stop, terms, turns, out)
            if out.lengths[nodes.stop - 1]:
                break
        for score in out.scores[nodes]:
            report(score / 2)

    engine.run([partial(task, nodes, weighted) for nodes, weighted in tasks])
    return out


def informative_cells(rows: Rows, min_sum: int, imputed: Array | bool = False) -> Array:
    """Return a mask of the cells that could have been off, in rows that were selected on their sum.

    If the other observed values fall short, the cell must be on, and says nothing of its item.
    """
    observed = rows.take(slice(None)).astype(bool) & np.logical_not(imputed)
    return observed.sum(axis=1, keepdims=True) - observed >= min_sum


class _Selected:
    """Each regression's own rows: those in which its cell is one of the `informative_cells`."""

    def __init__(self, rows: Rows, kept: Array, flipped: Array, informative: Array) -> None:
        weights = rows.shares(slice(0, len(rows)), 1.0)
        counted = np.flatnonzero(weights)
        bits = rows.take(counted).astype(bool)
        self._weights = (weights[:, None] * informative)[np.ix_(counted, kept)].T
        self.n_rows = self._weights.sum(axis=1)
        on, off = (self._weights @ (bits[:, kept] == side) for side in (~flipped, flipped))
        self.minority = np.minimum(on, off).diagonal()
        self.log_odds = np.log((on + 0.5) / (off + 0.5)).diagonal()
        # A predictor that is constant in these rows has no gradient, so any scale will do.
        self._marginals = np.divide(on, on + off, np.full(on.shape, 0.5), where=on * off > 0)

    def columns(self, whole: Columns, node: int) -> Columns:
        weights = layout.zeros(1, len(whole.weights), np.float64, ROWS_PER_WORD)[0]
        weights[: self._weights.shape[1]] = self._weights[node] / self.n_rows[node]
        return Columns(whole.bits, weights, np.append(self._marginals[node], 1.0))


def regress(
    rows: Rows,
    gamma: float,
    engine: Threads,
    report: Callable[[float], None] = lambda _: None,
    *,
    pair_counts: Array | None = None,
    informative: Array | None = None,
    tolerance: float = TIGHT,
) -> Regressions:
    """Regress each column on the others, leaving out those with at most one minority value.

    ``report`` is called with each column's loss. If the rows are completions, ``pair_counts`` is
    the weight of those that observe each pair. Only the ``informative`` cells are predicted.
    """
    marginals, n_rows = rows.means(), rows.total_weight
    minority = np.minimum(marginals, 1 - marginals)
    n_observed = n_rows if pair_counts is None else pair_counts.diagonal()
    rare = minority * n_observed <= _ONE_ROW
    kept = np.flatnonzero(~rare)
    # Sums over the minority's rows do not cancel, however rare it is.
    flipped, width = marginals[kept] > 0.5, len(kept)
    columns = _pack(rows, kept, flipped, minority[kept])
    counts, penalty_factor = Evidence.complete(n_rows, width)
    if pair_counts is not None and width:
        counts, penalty_factor = Evidence.of(pair_counts[np.ix_(kept, kept)], n_rows)
    size = -(-_TASK_CELLS // (len(columns.weights) * len(columns.marginals)))
    tasks: list[tuple[slice, Callable[[], Columns]]] = [
        (x, lambda: columns) for x in slices(width, size)
    ]
    if selected := None if informative is None else _Selected(rows, kept, flipped, informative):
        counts = np.maximum(counts * selected.n_rows / n_rows, 1)
        nodes = np.flatnonzero(selected.minority > _ONE_ROW).tolist()
        tasks = [(slice(k, k + 1), partial(selected.columns, columns, k)) for k in nodes]
    ratios = np.array([penalty_ratio(count, width - 1, N_POINTS) for count in counts])
    terms = Terms(ratios, price(counts, width - 1, gamma), penalty_factor, tolerance)
    best = _walk_paths(tasks, terms, engine, report)
    if selected:
        best.slopes[best.lengths == 0, -1] = selected.log_odds[best.lengths == 0]

    signs = np.where(flipped, -1.0, 1.0)
    slopes, penalties = np.zeros((rows.width, rows.width)), np.zeros(rows.width)
    # Adding zero turns -0.0 into 0.0.
    slopes[np.ix_(kept, kept)] = signs[:, None] * best.slopes[:, :-1] * signs + 0.0
    intercepts = np.log(marginals * n_rows + 0.5) - np.log((1 - marginals) * n_rows + 0.5)
    intercepts[kept] = signs * best.slopes.sum(axis=1, where=np.append(flipped, True))
    penalties[kept] = best.penalties
    unconverged = np.isin(np.arange(rows.width), kept[best.unconverged])
    n_points = int(best.lengths.max(initial=1))
    return Regressions(slopes, intercepts, penalties, marginals, rare, unconverged, n_points)
