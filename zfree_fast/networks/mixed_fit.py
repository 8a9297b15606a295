"""A network of real, count and categorical columns, by the recipe of R's mgm.

Haslbeck and Waldorp (2020), "mgm: Estimating time-varying mixed graphical models in
high-dimensional data", Journal of Statistical Software 93(8).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..inputs.observed import IncompleteRows
from ..inputs.real import ROUNDING
from ..kernels import layout
from ..kernels.layout import Array
from ..kernels.solvers.lasso_path import N_POINTS
from ..kernels.solvers.regression import LINEAR, LOGISTIC, POISSON
from ..mcmc.missing.stochastic_em import completed
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .ebic import Evidence, penalty_ratio, price
from .kinds import CATEGORICAL, COUNT, REAL
from .mice import by_matching
from .mixed_paths import Design, best_point

_FAMILIES = {REAL: LINEAR, COUNT: POISSON, CATEGORICAL: LOGISTIC}


class Neighbourhoods(NamedTuple):
    """What each column's regression found, in a row for each."""

    strengths: Array
    signs: Array  # A pair that has several slopes has the sign 0.
    penalties: Array
    constant: Array
    unconverged: Array

    def edges(self, rule: str) -> tuple[Array, Array]:
        """Return the weights and the signs of the pairs that both regressions chose, or either."""
        chosen = self.strengths > 0
        kept = chosen & chosen.T if rule == "and" else chosen | chosen.T
        signs = np.sign(self.signs + self.signs.T).astype(np.int8)
        return kept * (self.strengths + self.strengths.T) / 2, kept * signs


def _targets(cells: Array, kind: str, shares: Array, n_rows: float) -> Array:
    """Return a row for each class of a column, or its values, or nothing if it is constant."""
    if kind == CATEGORICAL:
        levels = np.unique(cells)
        return 1.0 * (cells == levels[: len(levels) * (len(levels) > 1), None])
    if np.ptp(cells) <= ROUNDING * abs(cells).max():
        return np.empty((0, len(cells)))
    if kind == COUNT:
        return cells[None]
    centred = cells - np.einsum("n,n", shares, cells)
    variance = np.einsum("n,n,n", shares, centred, centred) * n_rows / max(n_rows - 1, n_rows / 2)
    return centred[None] / variance**0.5


def _design(predictors: Array, shares: Array) -> tuple[Design, Array]:
    """Return some rows of predictors standardised, and their standard deviations."""
    predictors -= np.einsum("jn,n->j", predictors, shares)[:, None]
    scales = np.einsum("jn,jn,n->j", predictors, predictors, shares) ** 0.5
    padded = layout.zeros(len(predictors) + 2, len(shares), np.float64)
    padded[:-2, : len(shares)], padded[-1, : len(shares)] = predictors / scales[:, None], shares
    padded[-2] = 1
    return Design(padded[:-1], padded[-1]), scales


def neighbourhoods(
    data: Rows | IncompleteRows,
    kinds: list[str],
    gamma: float,
    engine: Threads,
    stream: Callable[[], np.random.Generator],
    report: Callable[[float], None],
) -> Neighbourhoods:
    """Regress each column on the others. Categories are codes, of which the least has no slope."""
    width, are_categories = len(kinds), np.array(kinds) == CATEGORICAL
    if isinstance(data, IncompleteRows):
        evidence = Evidence.of(data.pair_counts(), data.weights.sum())
        rng = stream()
        rows = completed(data, by_matching(data, are_categories, rng), rng)[0]
    else:
        evidence, rows = Evidence.complete(data.total_weight, width), data.counted()
    values, total = np.asfortranarray(rows.take(slice(None))), rows.total_weight
    shares = rows.shares(slice(0, len(rows)), 1.0) / total
    targets = [
        _targets(cells, kind, shares, total) for cells, kind in zip(values.T, kinds, strict=True)
    ]
    blocks = [each[1:] if len(each) > 1 else each for each in targets]
    sizes = np.array(list(map(len, blocks)))
    design, scales = _design(np.vstack(blocks), shares)
    owners = np.arange(width).repeat(sizes)
    strengths, signs = np.zeros((2, width, width))
    out = Neighbourhoods(strengths, signs, np.zeros(width), sizes == 0, np.zeros(width, bool))

    def regress(node: int) -> None:
        n_rows, n_predictors = evidence.n_rows[node], max(1, int((owners != node).sum()))
        penalty_factor = np.where(owners == node, np.inf, evidence.penalty_factor[node, owners])
        own = blocks[node] if sizes[node] == 1 else targets[node]
        choice = best_point(
            design,
            _FAMILIES[kinds[node]],
            own,
            penalty_factor,
            n_cases=n_rows,
            price=float(price(n_rows, n_predictors, gamma)),
            ratio=penalty_ratio(n_rows, n_predictors, N_POINTS),
        )
        # Two classes share one logistic regression, and each has half of its slopes.
        slopes = choice.slopes / scales / (2 if len(targets[node]) == 2 else 1)
        least = np.linalg.norm(slopes, axis=1) * (np.log(n_predictors) / n_rows) ** 0.5
        slopes[abs(slopes) < least[:, None]] = 0
        out.strengths[node] = np.bincount(owners, abs(slopes).mean(axis=0) / sizes[owners], width)
        if sizes[node] == 1:
            out.signs[node] = np.bincount(owners, np.sign(slopes[0]), width) * (sizes == 1)
        out.penalties[node], out.unconverged[node] = choice.penalty, not choice.converged
        report(choice.penalty)

    widest_first = np.argsort(-sizes, kind="stable")
    engine.run([partial(regress, node) for node in widest_first if sizes[node]])
    return out
