"""Neighbourhood selection: a lasso regression for each column, with its penalty chosen by EBIC."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..engines.interrupts import interruptible
from ..engines.rows import Rows, slices
from ..engines.threads import Threads
from ..kernels import layout
from ..kernels.layout import Array
from ..kernels.solvers.bit_columns import ROWS_PER_WORD, Columns
from ..kernels.solvers.lasso_path import N_POINTS, ROWS_A_TURN, Choices, advance, new_walk

_PACKED_CELLS = 1 << 20  # decoded at once
_TASK_CELLS = 1 << 14  # of the table, times the columns in a task: enough to repay a hand-over
_CALL_WORK = 1 << 29  # cells that a kernel call may read, so that Ctrl-C is answered


class Regressions(NamedTuple):
    """Each column's chosen regression on the others, in 0/1 coding."""

    slopes: Array
    intercepts: Array
    penalties: Array
    rates: Array
    rare: Array  # whether a column was left out
    unconverged: Array  # whether its path has a point that did not converge
    n_points: int  # on the longest path
    loss: float  # the sum of the EBICs, over twice the rows

    def couplings(self, rule: str) -> Array:
        """Average each pair's two slopes: always, or for ``"and"`` only if neither is zero."""
        means, chosen = (self.slopes + self.slopes.T) / 2, self.slopes != 0
        return means if rule == "or" else np.where(chosen & chosen.T, means, 0)


def _pack(rows: Rows, kept: Array, flipped: Array, rates: Array) -> Columns:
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
    return Columns(bits, shares, np.append(rates, 1.0))


def _walk_paths(
    columns: Columns, n_rows: float, gamma: float, engine: Threads, report: Callable[[float], None]
) -> Choices:
    width = len(columns.rates) - 1
    out = Choices(
        slopes=np.zeros((width, width + 1)),
        penalties=np.zeros(width),
        scores=np.full(width, np.inf),
        lengths=np.zeros(width, np.int64),
        unconverged=np.zeros(width, bool),
    )
    ratio = (1e-2 if n_rows < width - 1 else 1e-4) ** (1 / (N_POINTS - 1))
    price = (math.log(n_rows) + 2 * gamma * math.log(max(1, width - 1))) / n_rows
    cells = len(columns.weights) * len(columns.rates)
    turns = max(1, _CALL_WORK // (cells * ROWS_A_TURN))

    def task(nodes: slice) -> None:
        walk = new_walk(columns, nodes.start)
        for _ in interruptible(itertools.count()):
            advance(columns, walk, nodes.stop, ratio, price, turns, out)
            if out.lengths[nodes.stop - 1]:
                break
        for score in out.scores[nodes]:
            report(score / 2)

    engine.run([partial(task, nodes) for nodes in slices(width, -(-_TASK_CELLS // cells))])
    return out


def regress(
    rows: Rows, gamma: float, engine: Threads, report: Callable[[float], None] = lambda _: None
) -> Regressions:
    """Regress each column on the others, leaving out those with at most one minority answer.

    ``report`` is called with each column's loss.
    """
    rates, n_rows = rows.means(), rows.total_weight
    minority = np.minimum(rates, 1 - rates)
    rare = minority * n_rows <= 1 + 1e-6  # the margin is for rounding
    kept = np.flatnonzero(~rare)
    # Sums over the minority's rows do not cancel, however rare it is.
    flipped = rates[kept] > 0.5
    columns = _pack(rows, kept, flipped, minority[kept])
    best = _walk_paths(columns, n_rows, gamma, engine, report)

    signs = np.where(flipped, -1.0, 1.0)
    slopes, penalties = np.zeros((rows.width, rows.width)), np.zeros(rows.width)
    slopes[np.ix_(kept, kept)] = signs[:, None] * best.slopes[:, :-1] * signs + 0.0  # no -0.0
    intercepts = np.log(rates * n_rows + 0.5) - np.log((1 - rates) * n_rows + 0.5)
    intercepts[kept] = signs * best.slopes.sum(axis=1, where=np.append(flipped, True))
    penalties[kept] = best.penalties
    unconverged = np.isin(np.arange(rows.width), kept[best.unconverged])
    n_points, loss = int(best.lengths.max(initial=1)), float(best.scores.sum() / 2)
    return Regressions(slopes, intercepts, penalties, rates, rare, unconverged, n_points, loss)
