"""An Ising model's likelihood, which needs only the data's single and pairwise marginals."""

import numpy as np

from ..kernels.layout import Array
from ..mcmc.gaps import Gaps, Summary
from ..mcmc.likelihood import Likelihood
from ..mcmc.tempering import Replicas
from ..mcmc.trainer import AdaptiveLearner, Batches
from ..mcmc.weighted_sample import WeightedSample
from ..optim.full_batch import Descent, Penalty
from ..runtime.blocking import Sums, cut
from ..runtime.threads import Threads
from .family import IsingFamily
from .model import IsingModel


class IsingLikelihood(Likelihood):
    """The likelihood at an unscaled family's points. ``joint`` is the edges' pairwise marginals."""

    family: IsingFamily

    def __init__(
        self, family: IsingFamily, joint: Array, data: Summary, penalty: Penalty, engine: Threads
    ) -> None:
        super().__init__(family, data, engine, ridges=(penalty.l2, 0.0))
        self.data, self._joint, self.penalty = data, joint, penalty
        by_coupling = np.append(-joint, engine.device.xp.zeros(1))
        self.by_data = family.pull_back((by_coupling, -family.means))

    def free(self, point: Array) -> Array:
        """Return a mask of the couplings that may move, which an L1 penalty has not removed."""
        return (point[: len(self._joint)] != 0) | (not self.penalty.l1)

    def slope(self, point: Array) -> Array:
        """Return the gradient of the data's mean energy and of the penalty."""
        slope, couplings = self.by_data.copy(), point[: len(self._joint)]
        slope[: len(couplings)] += self.penalty.l2 * couplings
        slope[: len(couplings)] += self.penalty.l1 * np.sign(couplings)
        return slope

    def units(self, point: Array, of_weights: float, of_biases: float) -> Array:
        """Return each coordinate's move, which is none for a coupling that is not `free`."""
        units = super().units(point, of_weights, of_biases)
        units[: len(self._joint)] *= self.free(point)
        return units

    def misses_pairs(self, point: Array, sample: WeightedSample) -> bool:
        """Return whether a free pair's marginal is further off than the penalty explains."""
        model, free = self.family.model(point, np.float32), self.free(point)
        get = self.engine.device.get

        def part(block: Array, weights: Array) -> Sums:
            return 0.0, model.energy_gradient(block, weights)

        own = -self.family.by_edge(self.engine.mean(part, sample.rows, model.blocking)[1][0])
        data, own, couplings = (get(each[free]) for each in (self._joint, own, point[: len(own)]))
        gaps, pull = Gaps.of_rates(data, own), self.penalty.l2 * abs(couplings) + self.penalty.l1
        return bool(gaps.beyond(sample.size, gaps.slack(self.data.weight) + pull).any())


class IsingLearner(AdaptiveLearner):
    """Steps on the data's moments. Only the couplings that are ``free`` move."""

    def __init__(
        self,
        likelihood: IsingLikelihood,
        start: Array,
        replicas: Replicas,
        n_sweeps: int,
        free: Array | int,
    ) -> None:
        descent = Descent(likelihood.family, start, likelihood.penalty)
        super().__init__(descent, replicas, n_sweeps, free)
        self._likelihood = likelihood
        replicas.aim(likelihood.data.marginals)

    def watch(self, batches: Batches, rng: np.random.Generator) -> None:
        """See whether chains from the data's clusters mix."""
        self.replicas.watch(self.model(), self._likelihood.data.centres, rng)

    def gradient(
        self, model: IsingModel, chains: Array, batches: Batches, rng: np.random.Generator
    ) -> tuple[Array, int]:
        """Return the energy's gradient at the data less that at some chains, summed over those."""
        ones = model.device.xp.ones(len(chains))

        def part(index: slice) -> Sums:
            return 0.0, model.energy_gradient(chains[index], ones[index])

        # A block with fewer rows than columns would take longer to add up than to work out.
        blocking = model.blocking._replace(least=max(model.blocking.least, model.width))
        sums = self.replicas.engine.sum(part, cut(len(chains), blocking))[1]
        return len(chains) * self._likelihood.by_data - self.family.pull_back(sums), len(chains)
