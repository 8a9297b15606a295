"""Whether a model's draws have the data's marginals, as they do at the greatest likelihood."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..energy.protocols import ChainModel
from ..kernels.layout import Array
from ..runtime.threads import Threads
from .weighted_sample import WeightedSample, usual_work

_DATA_SIGMAS = 2.5  # A moment-matched fit is within this many standard errors of its data.
_MOST_SLACK = 0.02  # However few the rows, their sampling error excuses no greater gap.
_SUSPICIOUS_GAP = 0.0125  # A greater root mean square gap calls for a second, larger sample.
_NOTABLE_GAP = 0.05  # Users are warned of a greater gap.
_EXTRA_SIGMAS = 1.2  # A real gap is this many standard errors past the largest expected by chance.


class Gaps(NamedTuple):
    """Marginals in the data and in a model, with the variance of one draw's estimate of each."""

    data: Array
    model: Array
    variances: Array

    def beyond_monte_carlo_error(
        self, n_draws: float, slack: Array | float, out_of: int = 0
    ) -> Array:
        """Return where the gap is more than the error of ``n_draws`` and ``slack`` explain.

        The bound is Bernstein's, corrected for ``out_of`` comparisons, or by default for these.
        """
        sigmas = np.sqrt(2 * np.log(2 * (out_of or len(self.data)) + 1)) + _EXTRA_SIGMAS
        error = sigmas * np.sqrt(self.variances / n_draws) + sigmas**2 / 3 / n_draws
        return np.abs(self.model - self.data) > np.hypot(error, slack)


def sampling_slack(variances: Array, n_rows: float) -> Array:
    """Return how far a moment-matched fit to ``n_rows`` rows may miss their means."""
    return np.minimum(_DATA_SIGMAS * np.sqrt(variances.clip(0) / n_rows), _MOST_SLACK)


def _bit_gaps(sample: WeightedSample, marginals: Array) -> tuple[Gaps, Array]:
    """Return the gaps in each marginal and then in their mean, and one row's variance in each.

    The mean shows a small error that every bit shares.
    """
    latest, average = sample.rao_blackwellised_means()
    means, variances = _moments(average, sample.shares)
    overall, overall_variance = _moments(average.mean(axis=1, keepdims=True), sample.shares)
    gaps = Gaps(
        data=np.append(marginals, marginals.mean()),
        model=np.append(means, overall),
        variances=np.append(variances, overall_variance),
    )
    between_rows = _moments(latest.mean(axis=1, keepdims=True), sample.shares)[1]
    of_bits = marginals * (1 - marginals)
    return gaps, np.append(of_bits, between_rows + of_bits.mean() / len(marginals))


def _moments(values: Array, shares: Array) -> tuple[Array, Array]:
    """Return each column's weighted mean and variance."""
    means = np.einsum("n,ni->i", shares, values)
    squares = np.einsum("n,ni,ni->i", shares, values, values)
    return means, np.maximum(squares - means**2, 0)


def misfit(
    model: ChainModel,
    marginals: Array,
    centres: Array,
    n_rows: float,
    engine: Threads,
    rng: np.random.Generator,
    also: Callable[[WeightedSample], bool] = lambda _: False,
) -> WeightedSample | None:
    """Return a sample of a model if it misses the data's marginals, or ``also`` finds fault."""
    for careful in False, True:
        sample = WeightedSample(model, centres, usual_work(model, careful=careful), engine, rng)
        gaps, variances = _bit_gaps(sample, marginals)
        slack = sampling_slack(variances, n_rows)
        if gaps.beyond_monte_carlo_error(sample.count, slack).any() or also(sample):
            return sample
        if np.mean((gaps.model - gaps.data) ** 2) < _SUSPICIOUS_GAP**2:
            break
    return None


def worst_miss(
    model: ChainModel, marginals: Array, centres: Array, engine: Threads
) -> tuple[int, float] | None:
    """Return the bit whose marginal is furthest from the data's, and that marginal, if far."""
    rng = np.random.default_rng(0)
    sample = WeightedSample(model, centres, usual_work(model, careful=False), engine, rng)
    gaps = _bit_gaps(sample, marginals)[0]
    is_far = gaps.beyond_monte_carlo_error(sample.count, _NOTABLE_GAP)
    misses = (is_far * abs(gaps.model - gaps.data))[:-1]
    worst = int(misses.argmax())
    return (worst, float(gaps.model[worst])) if misses.any() else None


def misses_twice(
    model: ChainModel, marginals: Array, centres: Array, engine: Threads, rng: np.random.Generator
) -> bool:
    """Return whether two samples agree that a marginal is far off, and in which direction."""
    sides = np.zeros(len(marginals) + 1)
    for looks in 1, 2:
        sample = WeightedSample(model, centres, usual_work(model, careful=looks > 1), engine, rng)
        gaps = _bit_gaps(sample, marginals)[0]
        is_far = gaps.beyond_monte_carlo_error(sample.size, _NOTABLE_GAP)
        sides += is_far * np.sign(gaps.model - gaps.data)
        if abs(sides).max() < looks:
            return False
    return True
