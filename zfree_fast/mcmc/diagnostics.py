"""Whether a model's draws have the data's rates, as those of greatest likelihood do."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ..energy.protocols import ChainModel
from ..kernels.layout import Array
from ..runtime.threads import Threads
from .partition import digest
from .weighted_sample import WeightedSample, usual_work

_DATA_SIGMAS = 2.5  # a sound fit is nearer its own data than a second sample would be
_MOST_SLACK = 0.02  # however few the rows
_SUSPICIOUS = 0.0125  # a root mean square gap that calls for a second look
_NOTABLE = 0.05  # a gap that users are told of
_SURE = 1.2  # standard deviations beyond the largest that is to be expected


class Gaps(NamedTuple):
    """Some rates in the data and in a model, and the variance of one draw's part in the latter."""

    data: Array
    model: Array
    variances: Array

    def beyond_monte_carlo_error(
        self, n_draws: float, slack: Array | float, out_of: int = 0
    ) -> Array:
        """Return where the gap is more than so many draws, and some ``slack``, would explain.

        These may be only some ``out_of`` the gaps that are looked at.
        """
        sigmas = np.sqrt(2 * np.log(2 * (out_of or len(self.data)) + 1)) + _SURE
        luck = sigmas * np.sqrt(self.variances / n_draws) + sigmas**2 / 3 / n_draws  # Bernstein's
        return np.abs(self.model - self.data) > np.hypot(luck, slack)


def sampling_slack(variances: Array, n_rows: float) -> Array:
    """Return how far a sound fit to so many rows may miss their means."""
    return np.minimum(_DATA_SIGMAS * np.sqrt(variances / n_rows), _MOST_SLACK)


def _bit_gaps(sample: WeightedSample, marginals: Array) -> tuple[Gaps, Array]:
    """Return the gaps in each bit's rate and then in their mean, and those means' variances.

    The mean shows a small error that every bit shares.
    """
    (latest, average), shares = sample.rao_blackwellised_means(), sample.shares
    (own, noise), (mean, mean_noise), (_, mean_spread) = (
        _moments(each, shares)
        for each in (average, *(x.mean(axis=1, keepdims=True) for x in (average, latest)))
    )
    spread = marginals * (1 - marginals)
    gaps = Gaps(
        np.append(marginals, marginals.mean()), np.append(own, mean), np.append(noise, mean_noise)
    )
    return gaps, np.append(spread, mean_spread + spread.mean() / len(marginals))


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
    """Return a sample of a model if it misses so many rows' rates, or ``also`` finds fault."""
    for careful in False, True:
        sample = WeightedSample(model, centres, usual_work(model, careful=careful), engine, rng)
        gaps, variances = _bit_gaps(sample, marginals)
        if gaps.beyond_monte_carlo_error(
            sample.count, sampling_slack(variances, n_rows)
        ).any() or also(sample):
            return sample
        if np.mean((gaps.model - gaps.data) ** 2) < _SUSPICIOUS**2:
            break
    return None


def worst_miss(
    model: ChainModel, marginals: Array, centres: Array, engine: Threads
) -> tuple[int, float] | None:
    """Return the bit whose rate is furthest from the data's, and that rate, if it is surely far."""
    rng = np.random.default_rng(0)
    sample = WeightedSample(model, centres, usual_work(model, careful=False), engine, rng)
    gaps = _bit_gaps(sample, marginals)[0]
    misses = (gaps.beyond_monte_carlo_error(sample.count, _NOTABLE) * abs(gaps.model - gaps.data))[
        :-1
    ]
    worst = int(misses.argmax())
    return (worst, float(gaps.model[worst])) if misses.any() else None


def misses_twice(
    model: ChainModel, marginals: Array, centres: Array, engine: Threads, rng: np.random.Generator
) -> bool:
    """Return whether two samples agree that a rate is far from the data's, and on which side."""
    sides = np.zeros(len(marginals) + 1)
    for looks in 1, 2:
        sample = WeightedSample(model, centres, usual_work(model, careful=looks > 1), engine, rng)
        gaps = _bit_gaps(sample, marginals)[0]
        sides += gaps.beyond_monte_carlo_error(sample.size, _NOTABLE) * np.sign(
            gaps.model - gaps.data
        )
        if abs(sides).max() < looks:
            return False
    return True


class Unchecked(NamedTuple):
    """A fit by a method that need not give the model the data's rates."""

    sums: bytes  # which tell whether the parameters are still the fit's
    warning: str | None = None  # empty if it has those rates, and None until that is known

    @classmethod
    def of(cls, arrays: tuple[Array, ...]) -> Self:
        """Return the doubt about some parameters."""
        return cls(digest(*(np.float32(array.sum(dtype=np.float64)) for array in arrays)))

    def is_of(self, arrays: tuple[Array, ...]) -> bool:
        """Return whether it is still about some parameters."""
        return self.sums == self.of(arrays).sums
