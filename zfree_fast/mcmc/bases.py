"""Annealing from several starts at once: each cluster of the data, and fair coins.

On one path, a mode that forms late is found by few chains or by none. A path from that mode's own
rates keeps it throughout, and the one from fair coins finds modes where there are no data. Each
path is a stratum, which answers for the states near its start. Any division of the states among
the strata leaves the estimate of Z unbiased (Veach and Guibas, 1995), so several are tried.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ..energy.protocols import DiscreteModel
from ..kernels.layout import Array
from ..runtime.rows import Rows
from ..runtime.threads import Threads
from .population import CLEAR_LEAD, Population, starting_fields

_LEAST_CHAINS = 6  # for a cluster
_FAIR_SHARE = 1 / 8  # of the chains, at least
_DRAWS, _CONFIRMING = 1024, 64  # that are clustered, and the chains of each new stratum
_GROWN = 2.0
_HEAVY, _FAR = 0.02, 0.7  # a new mode's share, and its nats for each column from the old starts
_SOFT = 0.1  # a division's sharpness: 1 gives each state to its nearest start, and 0 shares it out
_CLOSE_UNITS = 48  # up to which the starts are close enough for 1 to be the safest


class Pool(NamedTuple):
    """What the strata say together."""

    value: float  # log Z
    stderr: float
    shares: Array  # each chain's; they add up to 1
    masses: Array  # each stratum's
    power: float

    def beats(self, other: "Pool") -> bool:
        """Return whether this has found a mode that the other lost, or agrees and is far surer.

        A division that asks a stratum for modes that it seldom reaches is mostly too low. It is far
        too high, with too small an error, if one lucky chain does reach one and then takes over its
        stratum. The softer the division, the more that luck counts.
        """
        lead, doubt = self.value - other.value, 2 * (self.stderr + other.stderr)
        margin = min(CLEAR_LEAD, 2 * doubt) if self.power > other.power else CLEAR_LEAD
        found = self.power > 0 and lead > doubt + margin
        return found or (abs(lead) < doubt and 2 * self.stderr < other.stderr)


def picks(shares: Array, count: int, rng: np.random.Generator) -> Array:
    """Return the numbers of some chains in proportion to their shares: systematic resampling."""
    points = (np.arange(count) + rng.uniform(0.001, 0.999)) / count
    return np.searchsorted(np.cumsum(shares), points)


class BaseDistributions:
    """The paths to a model from as many of some rates as ``n_chains`` allows, the first first."""

    def __init__(
        self, model: DiscreteModel, centres: Array, n_chains: int, engine: Threads
    ) -> None:
        self.model, self.n_chains, self._engine = model, n_chains, engine
        self.bases = starting_fields(model, centres[: max(1, n_chains // _LEAST_CHAINS - 1)])

    def populate(self, rng: np.random.Generator, masses: Array | None = None) -> Population:
        """Return hot chains. If the strata's masses are known, half of the chains follow them."""
        shares = np.ones(len(self.bases))
        shares[-1] = max(1, _FAIR_SHARE * len(shares))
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
        """Add strata, and cooled chains, wherever luck may have given a mode too much weight.

        A mode far from every start is reached by few chains, so it gets a path from its own rates.
        A stratum with far more than its ``earlier`` mass is run again, with more chains.
        """
        pool, states = self.pool(chains), self.model.states
        draws = self._engine.device.get(chains.states)[picks(pool.shares, _DRAWS, rng)]
        found = starting_fields(self.model, states.clusters(Rows(draws)))[:-1]
        own, old = states.log_chances(found, draws), self.log_chances(draws)
        labels, rises = own.argmax(axis=1), own.max(axis=1) - old.max(axis=1)
        counts, gains = (np.bincount(labels, each, len(found)) for each in (None, rises))
        found = found[(counts > _HEAVY * _DRAWS) & (gains > _FAR * self.model.width * counts)]
        grown = pool.masses > (np.inf if earlier is None else np.maximum(_HEAVY, _GROWN * earlier))
        sizes = np.r_[np.full(len(found), _CONFIRMING), 3 * chains.sizes[grown]]
        if len(sizes):
            bases = np.vstack([found, self.bases[grown]])
            more = Population(self.model, bases, sizes, self._engine, rng)
            more.anneal(n_steps)
            chains.join(more)
            self.bases = np.vstack([self.bases, bases])

    def warmed(self, rows: Array, betas: Array, rng: np.random.Generator) -> Array:
        """Return the log Z that each row implies, on the way back to its nearest start."""
        labels = self.log_chances(rows).argmax(axis=1)
        order, (used, sizes) = labels.argsort(kind="stable"), np.unique(labels, return_counts=True)
        chains = Population(self.model, self.bases[used], sizes, self._engine, rng)
        return chains.warm(rows[order], betas)[order.argsort()]

    def log_chances(self, states: Array) -> Array:
        """Return each state's log-probability at each start. Both are on the host."""
        return self.model.states.log_chances(self.bases, states)

    def pool(self, chains: Population) -> Pool:
        """Combine cooled chains by the safest division, unless another clearly beats it."""
        chances = self.log_chances(self._engine.device.get(chains.states)).T.copy()
        chances -= chances.max(axis=0)
        own, sizes = chances[chains.groups, np.arange(len(chains.groups))], chains.sizes
        safest, pools = float(np.clip(_CLOSE_UNITS / self.bases.shape[1], _SOFT, 1)), []
        for power in dict.fromkeys([safest, 1.0, _SOFT, 0.0]):
            claims = np.einsum("k,kn->n", sizes.astype(chances.dtype), np.exp(power * chances))
            logs = chains.log_weights + power * own - np.log(claims)
            shares = np.exp(logs - logs.max())
            value, shares = logs.max() + np.log(shares.sum()), shares / shares.sum()
            masses, squares = (np.bincount(chains.groups, x) for x in (shares, shares**2))
            spreads = (sizes * squares - (sizes > 1) * masses**2) / np.maximum(sizes - 1, 1)
            variance = max(0, (spreads + masses**2 * chains.waste / sizes).sum())
            pools.append(Pool(float(value), float(variance**0.5), shares, masses, power))
        return reduce(lambda best, pool: pool if pool.beats(best) else best, pools)
