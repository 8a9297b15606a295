"""Annealing from several base distributions at once: each cluster of the data, and the uniform.

On one path, a mode that forms late is found by few chains or by none. A path from that mode's own
marginals keeps it throughout, and the one from the uniform finds modes where there are no data.
The paths are combined by multiple importance sampling with the power heuristic (Veach and Guibas,
1995). A power of 1 favours a state's nearest base, and 0 treats all the bases alike. Any power
leaves the estimate of Z unbiased, so several are tried.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ..energy.protocols import DiscreteModel
from ..kernels.layout import Array
from ..runtime.threads import Threads
from .population import Population, starting_fields
from .settings import Settings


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
        margin = (
            min(Settings.clear_lead, 2 * error) if self.power > other.power else Settings.clear_lead
        )
        found = self.power > 0 and lead > error + margin
        return found or (abs(lead) < error and 2 * self.stderr < other.stderr)


class Run(NamedTuple):
    """Annealed chains, and what they showed about their path."""

    chains: Population
    pool: Pool
    betas: Array
    roughness: Array  # With n steps, a segment adds roughness ** 2 / n to a log-weight's variance.

    def drawn(self, count: int, rng: np.random.Generator) -> Array:
        """Return some states of equal weight, on the host."""
        states = self.chains.model.device.get(self.chains.states)
        return states[picks(self.pool.shares, count, rng)]


def picks(shares: Array, count: int, rng: np.random.Generator) -> Array:
    """Return ``count`` indices in proportion to their shares, by systematic resampling."""
    points = (np.arange(count) + rng.uniform(0.001, 0.999)) / count
    return np.searchsorted(np.cumsum(shares), points)


def chains_for(centres: Array, usual: int) -> int:
    """Return the ``usual`` number of chains, or more if some centres would otherwise get none."""
    needed = Settings.chains_per_base * (len(centres) + 1)
    return int(np.clip(needed, usual, Settings.growth * usual))


class Annealer:
    """The paths to a model from the uniform, and from the first ``centres`` that get chains."""

    def __init__(
        self, model: DiscreteModel, centres: Array, n_chains: int, engine: Threads
    ) -> None:
        self.model = model
        self.n_chains = n_chains
        self._engine = engine
        self.bases = starting_fields(
            model, centres[: max(1, n_chains // Settings.chains_per_base - 1)]
        )

    def populate(self, rng: np.random.Generator, masses: Array | None = None) -> Population:
        """Return chains at the bases. If the bases' masses are known, half follow them."""
        shares = np.ones(len(self.bases))
        shares[-1] = max(1, Settings.uniform_share * len(shares))
        shares /= shares.sum()
        shares = shares if masses is None else (shares + masses) / 2
        ends = np.rint(np.cumsum(shares) * (self.n_chains - len(shares))).astype(int)
        return Population(self.model, self.bases, np.diff(ends, prepend=0) + 1, self._engine, rng)

    def run(
        self,
        n_steps: int,
        rng: np.random.Generator,
        last: Run | None = None,
        *,
        resamples: bool = True,
    ) -> Run:
        """Anneal once, placing the chains and the temperatures by what the ``last`` run showed."""
        chains = self.populate(rng, last.pool.masses if last else None)
        roughness = last.roughness if last else np.ones(Settings.segments)
        # Steps in proportion to roughness give the least variance; some are spread evenly.
        shares = np.cumsum(np.r_[0, roughness + roughness.mean() / 4 + 1e-12])
        ends = np.linspace(0, 1, Settings.segments + 1)
        betas = np.interp(np.linspace(0, shares[-1], n_steps + 1)[1:], shares, ends)
        parts = np.split(betas, np.searchsorted(betas, ends[1:-1], "right"))
        variances = np.zeros((len(parts), len(chains.sizes)))
        for part, own in zip(parts, variances, strict=True):
            before = chains.log_weights.copy()
            chains.run(part)
            rises = chains.log_weights - before
            rises -= (np.bincount(chains.groups, rises) / chains.sizes)[chains.groups]
            own += np.bincount(chains.groups, rises**2) / chains.sizes
            if resamples and len(part):
                chains.resample(most_waste=1)
        pool = self.pool(chains)
        by_part = (variances * pool.masses).sum(axis=1)
        return Run(chains, pool, betas, np.sqrt(by_part * list(map(len, parts))))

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
        safest = float(np.clip(Settings.close_units / self.bases.shape[1], Settings.low_power, 1))
        pools = []
        for power in dict.fromkeys([safest, 1.0, Settings.low_power, 0.0]):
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
