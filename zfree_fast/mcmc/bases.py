"""Annealing from several base distributions at once: each cluster of the data, and the uniform.

On one path, a mode that forms late is found by few chains or by none. A path from that mode's own
marginals keeps it throughout, and the one from the uniform finds modes where there are no data.
The paths are combined by multiple importance sampling with the power heuristic (Veach and Guibas,
1995). Any power leaves the estimate of Z unbiased, so several are tried.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ..energy.protocols import DiscreteModel
from ..kernels.layout import Array
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .population import CLEAR_LEAD, Population, starting_fields

_LEAST_CHAINS = 6  # Each cluster gets at least this many chains.
_UNIFORM_SHARE = 1 / 8  # About this share of the chains, or more, start from the uniform.
_CLUSTERED_DRAWS = 1024  # `confirm` clusters this many draws to look for new modes.
_CONFIRMING_CHAINS = 64  # Each new mode gets this many chains.
_NOTABLE_MASS = 0.02  # A mode or a base with less probability is not worth confirming.
_MOST_GROWTH = 2.0  # A base whose mass has grown by a greater factor is run again.
_NEW_MODE_NATS = 0.7  # A new mode's base fits it better than any old one by this much a column.
_LOW_POWER = 0.1  # A power of 1 favours a state's nearest base, and 0 treats all the bases alike.
_CLOSE_UNITS = 48  # Up to this many units, the bases overlap enough for 1 to be the safest power.


class Pool(NamedTuple):
    """The chains of every base distribution, combined by the power heuristic."""

    value: float  # log Z
    stderr: float
    shares: Array  # each chain's normalised weight
    masses: Array  # the sum of those for each base
    power: float

    def beats(self, other: "Pool") -> bool:
        """Return whether this has found a mode that the other lost, or agrees and is far surer.

        A power that credits a base with modes that it seldom reaches is mostly too low. It is far
        too high, with too small an error, if one chain does reach one and then outweighs the rest.
        The lower the power, the greater that Monte Carlo error.
        """
        lead = self.value - other.value
        error = 2 * (self.stderr + other.stderr)
        margin = min(CLEAR_LEAD, 2 * error) if self.power > other.power else CLEAR_LEAD
        found = self.power > 0 and lead > error + margin
        return found or (abs(lead) < error and 2 * self.stderr < other.stderr)


def picks(shares: Array, count: int, rng: np.random.Generator) -> Array:
    """Return ``count`` indices in proportion to their shares, by systematic resampling."""
    points = (np.arange(count) + rng.uniform(0.001, 0.999)) / count
    return np.searchsorted(np.cumsum(shares), points)


class BaseDistributions:
    """The paths to a model from the uniform, and from the first ``centres`` that get chains."""

    def __init__(
        self, model: DiscreteModel, centres: Array, n_chains: int, engine: Threads
    ) -> None:
        self.model = model
        self.n_chains = n_chains
        self._engine = engine
        self.bases = starting_fields(model, centres[: max(1, n_chains // _LEAST_CHAINS - 1)])

    def populate(self, rng: np.random.Generator, masses: Array | None = None) -> Population:
        """Return chains at the bases. If the bases' masses are known, half follow them."""
        shares = np.ones(len(self.bases))
        shares[-1] = max(1, _UNIFORM_SHARE * len(shares))
        shares /= shares.sum()
        shares = shares if masses is None else (shares + masses) / 2
        ends = np.rint(np.cumsum(shares) * (self.n_chains - len(shares))).astype(int)
        return Population(self.model, self.bases, np.diff(ends, prepend=0) + 1, self._engine, rng)

    def confirm(
        self,
        chains: Population,
        n_steps: int,
        rng: np.random.Generator,
        earlier: Array | None = None,
    ) -> None:
        """Add bases, and annealed chains, wherever Monte Carlo error may have inflated a mode.

        A mode far from every base is reached by few chains, so its marginals become a new base.
        A base with far more than its ``earlier`` mass is run again, with more chains.
        """
        pool = self.pool(chains)
        states = self.model.states
        draws = self._engine.device.get(chains.states)[picks(pool.shares, _CLUSTERED_DRAWS, rng)]
        found = starting_fields(self.model, states.clusters(Rows(draws)))[:-1]
        own = states.log_chances(found, draws)
        labels = own.argmax(axis=1)
        rises = own.max(axis=1) - self.log_chances(draws).max(axis=1)
        counts, gains = (np.bincount(labels, each, len(found)) for each in (None, rises))
        is_far = gains > _NEW_MODE_NATS * self.model.width * counts
        found = found[is_far & (counts > _NOTABLE_MASS * _CLUSTERED_DRAWS)]
        limits = np.inf if earlier is None else np.maximum(_NOTABLE_MASS, _MOST_GROWTH * earlier)
        grown = pool.masses > limits
        sizes = np.r_[np.full(len(found), _CONFIRMING_CHAINS), 3 * chains.sizes[grown]]
        if len(sizes):
            bases = np.vstack([found, self.bases[grown]])
            more = Population(self.model, bases, sizes, self._engine, rng)
            more.anneal(n_steps)
            chains.join(more)
            self.bases = np.vstack([self.bases, bases])

    def reverse_ais(self, rows: Array, betas: Array, rng: np.random.Generator) -> Array:
        """Return the log Z that each row implies, on the way back to its nearest base."""
        labels = self.log_chances(rows).argmax(axis=1)
        order = labels.argsort(kind="stable")
        used, sizes = np.unique(labels, return_counts=True)
        chains = Population(self.model, self.bases[used], sizes, self._engine, rng)
        return chains.warm(rows[order], betas)[order.argsort()]

    def log_chances(self, states: Array) -> Array:
        """Return each state's log-probability under each base. The arrays are on the host."""
        return self.model.states.log_chances(self.bases, states)

    def pool(self, chains: Population) -> Pool:
        """Combine annealed chains by the safest power, unless another clearly beats it."""
        chances = self.log_chances(self._engine.device.get(chains.states)).T.copy()
        chances -= chances.max(axis=0)
        own = chances[chains.groups, np.arange(len(chains.groups))]
        sizes = chains.sizes
        safest = float(np.clip(_CLOSE_UNITS / self.bases.shape[1], _LOW_POWER, 1))
        pools = []
        for power in dict.fromkeys([safest, 1.0, _LOW_POWER, 0.0]):
            mixture = np.einsum("k,kn->n", sizes.astype(chances.dtype), np.exp(power * chances))
            logs = chains.log_weights + power * own - np.log(mixture)
            shares = np.exp(logs - logs.max())
            value = logs.max() + np.log(shares.sum())
            shares /= shares.sum()
            masses, squares = (np.bincount(chains.groups, x) for x in (shares, shares**2))
            spreads = (sizes * squares - (sizes > 1) * masses**2) / np.maximum(sizes - 1, 1)
            variance = max(0, (spreads + masses**2 * chains.waste / sizes).sum())
            pools.append(Pool(float(value), float(variance**0.5), shares, masses, power))
        return reduce(lambda best, pool: pool if pool.beats(best) else best, pools)
