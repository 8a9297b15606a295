"""The figures by which users compare a model's draws with some rows."""

from typing import NamedTuple

import numpy as np

from ..energy.clusters import Clusters, overlaps, some_rows
from ..energy.states import States
from ..kernels.layout import Array
from ..runtime.memory import require_memory
from ..runtime.rows import Rows
from .settings import Settings


class Diagnosis(NamedTuple):
    """How a model's draws compare with some rows."""

    marginal_error: float
    pair_correlation: float
    pair_slope: float
    misplaced: float


def bit_covariances(rows: Rows) -> Array:
    """Return the covariance of each pair of columns, in the order of their upper triangle."""
    width, means = rows.width, rows.means()
    require_memory(32 * width**2, f"Comparing the pairs of {width:,} columns", "Use fewer.")
    sums = np.zeros((width, width))
    for index in rows.chunks():
        block = (rows.take(index) - means).T
        sums += overlaps(block * rows.shares(index, rows.total_weight), block)
    return sums[np.triu_indices(width, 1)]


def agreement(data: Array, drawn: Array) -> tuple[float, float]:
    """Return the Pearson correlation of two sets of covariances and the slope, or NaNs."""
    if not (data.size and np.ptp(data)):
        return np.nan, np.nan
    (variance, covariance), (_, drawn_variance) = np.cov(data, drawn)
    pearson = covariance / np.sqrt(variance * drawn_variance) if drawn_variance else 0.0
    return float(pearson), float(covariance / variance)


def diagnosis(kind: States, rows: Rows, draws: Rows, pairs: tuple[float, float]) -> Diagnosis:
    """Return the figures for some states and draws, given their pairs' `agreement`."""
    marginals, rng = kind.marginals(rows), np.random.default_rng(0)
    clusters = Clusters(kind.clusters(rows), marginals, Settings.n_clusters, 1)

    def shares(own: Rows) -> Array:
        points = kind.indicators(some_rows(own, kind.n_features, times=8))
        bits = (rng.random(points.shape) < points).astype(np.float32)
        return clusters.statistics(bits, are_own=own is rows)[:, :-1].mean(axis=0)

    error = abs(kind.marginals(draws) - marginals).max()
    return Diagnosis(float(error), *pairs, float(abs(shares(draws) - shares(rows)).sum() / 2))
