"""Annealing from several base distributions at once: each cluster of the data, and the uniform.

On one path, a mode that forms late is found by few chains or by none. A path from that mode's own
marginals keeps it throughout, and the one from the uniform finds modes where there are no data.
The paths are combined by multiple importance sampling with the power heuristic (Veach and Guibas,
1995): a chain counts as far as its end seems to have come from its own base.

Each run prepares the next. It shows where the chains and the temperatures are needed, and a chain
that outweighs the rest marks a mode that needs a base of its own.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from ..energy.protocols import DiscreteModel
from ..kernels.layout import Array
from ..runtime.threads import Threads
from .modes import local_marginals
from .population import Part, Population, starting_fields
from .settings import Settings

_POWERS = 2.0 ** -np.arange(2, 10)


class Run(NamedTuple):
    """Annealed chains, and what they showed."""

    chains: Population
    betas: Array
    value: float  # This is log Z.
    stderr: float
    shares: Array  # These are the chains' normalised weights.
    masses: Array  # These are their sums within each base.
    variance: float  # This is of the log-weights within a base, without any resampling.
    roughness: Array  # With n steps, a segment adds roughness ** 2 / n to that variance.

    @property
    def states(self) -> Array:
        """The chains' states, on the host."""
        return self.chains.engine.device.get(self.chains.states)

    def drawn(self, count: int, rng: np.random.Generator) -> Array:
        """Return some states of equal weight."""
        return self.states[picks(self.shares, count, rng)]

    def heaviest(self) -> Array:
        """Return the few chains, if any, that outweigh the rest or would with full credit."""
        plain = self.chains.log_weights - self.value - np.log(5 * len(self.shares))
        shares = np.maximum(self.shares, np.exp(np.minimum(plain, 50)))
        limit = max(Settings.heavy_share, 8 / len(shares))
        return np.argsort(-shares)[: min(np.count_nonzero(shares > limit), Settings.snapshots)]


def picks(shares: Array, count: int, rng: np.random.Generator) -> Array:
    """Return ``count`` indices in proportion to their shares, by systematic resampling."""
    points = (np.arange(count) + rng.uniform(0.001, 0.999)) / count
    return np.searchsorted(np.cumsum(shares), points)


@dataclass(frozen=True)
class Annealer:
    """The paths to a model from some ``bases``, of which the last is the uniform."""

    model: DiscreteModel
    bases: Array
    n_chains: int
    engine: Threads
    masses: Array | None = None  # If the bases' shares of Z are known, half the chains follow them.
    roughness: Array = field(default_factory=lambda: np.ones(Settings.segments))

    @classmethod
    def start(cls, model: DiscreteModel, centres: Array, usual: int, engine: Threads) -> Self:
        """Return the paths from some centres, with the ``usual`` chains or enough for them all."""
        needed = Settings.chains_per_base * (len(centres) + 1)
        n_chains = int(np.clip(needed, usual, Settings.growth * usual))
        kept = centres[: max(1, n_chains // Settings.chains_per_base - 1)]
        return cls(model, starting_fields(model, kept), n_chains, engine)

    def with_chains(self, n_chains: int) -> Self:
        """Return the annealer with so many chains, less its lightest bases if those are too few."""
        assert self.masses is not None
        heaviest = np.argsort(-self.masses[:-1], kind="stable")[: max(1, n_chains // 3)]
        kept = np.append(np.sort(heaviest), -1)
        return replace(self, bases=self.bases[kept], masses=self.masses[kept], n_chains=n_chains)

    def after(self, run: Run, rng: np.random.Generator) -> Self:
        """Return the annealer that has learned from one of its runs."""
        heavy = run.heaviest()
        learned = replace(self, masses=run.masses, roughness=run.roughness)
        return learned.also_from(run.states[heavy], rng) if len(heavy) else learned

    def also_from(self, states: Array, rng: np.random.Generator) -> Self:
        """Return the annealer with a base around each of some states."""
        added = starting_fields(self.model, local_marginals(self.model, states, self.engine, rng))
        assert self.masses is not None
        bases = np.vstack([added[:-1], self.bases])
        masses = np.r_[np.full(len(states), Settings.heavy_share), self.masses]
        return replace(self, bases=bases, masses=masses).with_chains(self.n_chains)

    def _populate(self, rng: np.random.Generator) -> Population:
        shares = np.ones(len(self.bases))
        shares[-1] = max(1, Settings.uniform_share * len(shares))
        shares /= shares.sum()
        shares = shares if self.masses is None else shares + self.masses
        ends = np.rint(np.cumsum(shares) / shares.sum() * (self.n_chains - len(shares))).astype(int)
        part = Part(self.model, self.bases, np.diff(ends, prepend=0) + 1)
        return Population([part], self.engine, rng)

    def run(self, n_steps: int, rng: np.random.Generator, *, resamples: bool = True) -> Run:
        """Anneal once."""
        chains, roughness = self._populate(rng), self.roughness
        # Steps in proportion to roughness give the least variance; some are spread evenly.
        shares = np.cumsum(np.r_[0, roughness + roughness.mean() / 4 + 1e-12])
        ends = 1 - np.linspace(1, 0, Settings.segments + 1) ** 1.5  # Modes form late.
        betas = np.interp(np.linspace(0, shares[-1], n_steps + 1)[1:], shares, ends)
        parts = np.split(betas, np.searchsorted(betas, ends[1:-1], "right"))
        variances = np.zeros((len(parts), len(chains.sizes)))
        with self.engine.stage("annealing", n_steps, "temperature") as advance:
            for part, own in zip(parts, variances, strict=True):
                before = chains.log_weights.copy()
                chains.run(part)
                advance(len(part))
                own += chains.variances(chains.log_weights - before)
                if resamples and len(part):
                    chains.resample(most_waste=1)
        logs = chains.log_weights + self._credits(chains) - np.log(chains.sizes)[chains.groups]
        shares, sizes = softmax(logs), chains.sizes
        masses, squares = (np.bincount(chains.groups, x) for x in (shares, shares**2))
        spreads = (sizes * squares - (sizes > 1) * masses**2) / np.maximum(sizes - 1, 1)
        error = max(0, (spreads + masses**2 * chains.waste / sizes).sum()) ** 0.5
        by_part = (variances * masses).sum(axis=1)
        variance = chains.robust_variance(logs) + float(np.log1p(chains.waste) @ masses)
        roughness = np.sqrt(by_part * list(map(len, parts)))
        value = float(logsumexp(logs))
        return Run(chains, betas, value, error, shares, masses, variance, roughness)

    def _credits(self, chains: Population) -> Array:
        """Return the log of each chain's base's part in the state that it has reached.

        Any power leaves Z unbiased. One that is too high wastes the chains that wander, and one
        that is too low credits bases with modes that they seldom reach. So the clusters get four
        times the power that best tells which of them the chains came from. The uniform's chains
        reach few modes, so it keeps a fixed power.
        """
        groups, numbers = chains.groups, np.arange(len(chains.groups))
        chances = self.log_chances(self.engine.device.get(chains.states)).astype(np.float64)
        priors = np.log(chains.sizes / len(groups))

        def among_clusters(power: float, some: Array) -> Array:
            logs = log_softmax(power * chances[some, :-1] + priors[:-1], axis=1)
            return logs[np.arange(len(some)), groups[some]]

        near = numbers[groups < len(priors) - 1]
        some = near[:: 1 + len(near) // 512]
        # A few chains that cross between distant modes must not decide it.
        floors = priors[groups[some]] - 2
        power = 4 * max(_POWERS, key=lambda p: np.maximum(among_clusters(p, some), floors).sum())
        fixed = np.clip(Settings.close_units / self.bases.shape[1], Settings.low_power, 1)
        logs = log_softmax(fixed * chances + priors, axis=1)
        credits = logs[:, -1].copy()
        credits[near] = logsumexp(logs[near, :-1], axis=1) + among_clusters(power, near)
        return credits

    def reverse_ais(self, rows: Array, betas: Array, rng: np.random.Generator) -> Array:
        """Return the log Z that each row implies, on the way back to its nearest base."""
        labels = self.log_chances(rows).argmax(axis=1)
        order = labels.argsort(kind="stable")
        used, sizes = np.unique(labels, return_counts=True)
        chains = Population([Part(self.model, self.bases[used], sizes)], self.engine, rng)
        return chains.warm(rows[order], betas)[order.argsort()]

    def log_chances(self, states: Array) -> Array:
        """Return each state's log-probability under each base. The arrays are on the host."""
        return self.model.states.log_chances(self.bases, states)
