"""How a model's draws compare with the data: in their marginals, their pairs and their clusters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..energy.clusters import Clusters
from ..energy.protocols import ChainModel
from ..energy.states import States
from ..kernels.layout import Array
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .settings import Settings
from .weighted_sample import SAMPLE_CELLS, WeightedSample, usual_sweeps, weighted_sample


class Summary(NamedTuple):
    """The data's marginals, overall and by cluster, their total weight, and any sample of them."""

    marginals: Array
    centres: Array
    weight: float = np.inf
    rows: Array | None = None  # These are states, and not grey values.

    @classmethod
    def of(cls, marginals: Array, centres: Array, rows: Rows, grey: Array) -> "Summary":
        """Return the summary of some rows, with bits that are drawn from a sample of them."""
        bits = np.random.default_rng(0).random(grey.shape, np.float32) < grey
        return cls(marginals, centres, rows.total_weight, bits)


class Gaps(NamedTuple):
    """Means in the data and in a model, with the variance of one chain's estimate of each."""

    data: Array
    model: Array
    variances: Array

    @classmethod
    def of(
        cls, data: Array, statistics: Callable[[Array], Array], sample: WeightedSample
    ) -> "Gaps":
        """Return the gaps in some statistics, which a function gives for a block of states."""
        means, squares = np.zeros((2, len(data)))
        for chains in Rows(sample.path[0]).chunks():
            values = sum(map(statistics, sample.path[:, chains])) / len(sample.path)
            shares = np.exp(sample.logs[chains])
            means += np.einsum("n,ni->i", shares, values)
            squares += np.einsum("n,ni,ni->i", shares, values, values)
        return cls(data, means, np.maximum(squares - means**2, 0))

    @classmethod
    def of_rates(cls, data: Array, model: Array) -> "Gaps":
        """Return the gaps between how often some things happen."""
        middle = np.clip((data + model) / 2, 0, 1)
        return cls(data, model, middle * (1 - middle))

    @property
    def largest(self) -> float:
        """The greatest gap."""
        return float(abs(self.model - self.data).max())

    def beyond(self, n_draws: float, slack: Array | float, out_of: int = 0) -> Array:
        """Return where the gap is more than the error of ``n_draws`` and ``slack`` explain.

        The bound is Bernstein's, corrected for ``out_of`` comparisons, or by default for these.
        """
        sigmas = np.sqrt(2 * np.log(2 * (out_of or len(self.data)) + 1)) + Settings.extra_sigmas
        error = sigmas * np.sqrt(self.variances / n_draws) + sigmas**2 / 3 / n_draws
        return np.abs(self.model - self.data) > np.hypot(error, slack)

    def slack(self, n_rows: float) -> Array:
        """Return how far a moment-matched fit to ``n_rows`` rows may miss these rates."""
        sigmas = np.sqrt(np.maximum(self.data * (1 - self.data), self.variances) / n_rows)
        return np.clip(Settings.data_sigmas * sigmas, 1e-3, Settings.marginal_slack)


def marginal_gaps(kind: States, marginals: Array, sample: WeightedSample) -> Gaps:
    """Return the gaps in each marginal, and then in their mean, which shows a shared error."""

    def statistics(block: Array) -> Array:
        features = kind.indicators(block)
        return np.hstack([features, features.mean(axis=1, keepdims=True)])

    return Gaps.of(np.append(marginals, marginals.mean()), statistics, sample)


def shape_gaps(kind: States, data: Summary, sample: WeightedSample) -> tuple[Gaps, Gaps]:
    """Return the gaps in the clusters' shares, and in the relative variances on their main axes.

    Such a variance is a sum over all pairs, and shows an error that is small in each of them.
    """
    assert data.rows is not None
    clusters = Clusters(data.centres, data.marginals, Settings.n_clusters, Settings.n_axes)
    own = clusters.statistics(kind.indicators(data.rows), are_own=True).mean(axis=0)
    gaps = Gaps.of(own, lambda block: clusters.statistics(kind.indicators(block)), sample)
    shares, spreads = zip(*(np.split(each, [clusters.count]) for each in gaps), strict=True)
    units = 1 + spreads[0]  # An axis with less variance than one bit's says nothing of the modes.
    return Gaps(*shares), Gaps(spreads[0] / units, spreads[1] / units, spreads[2] / units**2)


def worst_miss(
    model: ChainModel, marginals: Array, centres: Array, engine: Threads
) -> tuple[int, float] | None:
    """Return the feature whose marginal is furthest from the data's, and that marginal, if far."""
    rng = np.random.default_rng(0)
    n_sweeps = usual_sweeps(model)
    if model.states.are_few:  # An exact draw costs about a sweep.
        count = min(n_sweeps, SAMPLE_CELLS // model.states.n_features + Settings.probes)
        draws = model.enumeration(engine).draw(count, rng)
        sample = WeightedSample.of_equals(draws[None], centres[:0], n_sweeps)
    else:
        sample = weighted_sample(model, centres, None, n_sweeps, engine, rng)
    gaps = marginal_gaps(model.states, marginals, sample)
    misses = (gaps.beyond(sample.n_draws, Settings.notable_gap) * abs(gaps.model - gaps.data))[:-1]
    worst = int(misses.argmax())
    return (worst, float(gaps.model[worst])) if misses.any() else None
