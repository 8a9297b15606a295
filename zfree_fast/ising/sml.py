"""An Ising model's likelihood, which needs only the data's single and pairwise marginals."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..energy.precision import largest
from ..kernels.layout import Array
from ..mcmc.bases import picks
from ..mcmc.correction import matching_shift
from ..mcmc.diagnostics import Gaps, misfit, sampling_slack
from ..mcmc.tempering import AdaptiveReplicas, Wanted
from ..mcmc.weighted_sample import WeightedSample, usual_work
from ..optim.adaptive import RMSprop
from ..optim.full_batch import Penalty
from ..optim.minibatch import Schedule, check_finite, late_share
from ..runtime.blocking import Gradients, Sums, cut
from ..runtime.rows import slices
from ..runtime.threads import Threads
from .family import IsingFamily
from .model import IsingModel

_FIELD_ERROR = 0.1  # SML's fields are likely to be out by about this much.
_STARTS = 1024  # A poor fit hands so many of its draws to SML, to start the chains.


@dataclass(frozen=True)
class Likelihood:
    """The penalised likelihood of rows of some total ``weight``, at an unscaled family's points.

    ``joint`` holds the edges' pairwise marginals, and ``free`` marks the couplings that may move.
    Both are on the device. ``centres`` are the marginals of the rows' clusters.
    """

    family: IsingFamily
    joint: Array
    free: Array
    centres: Array
    weight: float
    penalty: Penalty
    engine: Threads

    @property
    def _marginals(self) -> Array:
        return self.engine.device.get(self.family.means)

    def misfits(self, point: Array, rng: np.random.Generator) -> Array | None:
        """Return some draws if their single or pairwise marginals show a poor fit, or else None."""
        model, device = self.family.model(point, np.float32), self.engine.device
        pairs = partial(self._misses_pairs, point)
        sample = misfit(model, self._marginals, self.centres, self.weight, self.engine, rng, pairs)
        if sample is None:
            return None
        return device.get(sample.states)[rng.permutation(picks(sample.shares, _STARTS, rng))]

    def ascend(
        self,
        point: Array,
        starts: Array,
        wanted: Wanted,
        n_sweeps: int,
        schedule: Schedule,
        epoch_steps: int,
        rng: np.random.Generator,
    ) -> Iterator[Array]:
        """Run SML with chains from some states. After each epoch, yield the late steps' mean."""
        family, device = self.family, self.engine.device
        total = schedule.n_epochs * epoch_steps
        steps = RMSprop(point, family.scales, self.penalty, device, self.free)
        mean = point.copy()
        data = family.pull_back((np.append(-self.joint, device.xp.zeros(1)), -family.means))
        replicas = AdaptiveReplicas(starts, self._marginals, wanted, self.engine)

        def take(step: int) -> None:
            model = family.model(steps.point, np.float32)
            if replicas.is_due():
                replicas.watch(model, self.centres, rng)
            chains = replicas.advance(model, n_sweeps, rng)
            own = family.pull_back(self._sums(model, chains, device.xp.ones(len(chains))))
            rate = float(schedule.rates(np.array(step / total)))
            steps.step(len(chains) * data - own, rate, len(chains), len(chains))
            device.adaptive.blend(mean, steps.point, late_share(step, step + 1, total))

        for epoch, numbers in enumerate(slices(total, epoch_steps), 1):
            with np.errstate(over="ignore", invalid="ignore"):
                for step in range(numbers.start, numbers.stop):
                    take(step)
            check_finite(largest(steps.point), epoch, schedule.rate)
            yield np.where(steps.point == 0, 0, mean)

    def corrected(self, point: Array, rng: np.random.Generator) -> Array:
        """Return the point with the same couplings whose draws have the data's marginals."""
        model, device = self.family.model(point, np.float32), self.engine.device
        work = usual_work(model, careful=True)
        shift = matching_shift(
            model, self._marginals, self.centres, _FIELD_ERROR, work, self.engine, rng
        )
        couplings, fields = self.family.parameters(point)
        return self.family.point(couplings, fields + device.put(shift))

    def _misses_pairs(self, point: Array, sample: WeightedSample) -> bool:
        """Return whether a free pair's marginal misses the data's by more than can be explained."""
        model, device = self.family.model(point, np.float32), self.engine.device
        own = -self.family.by_edge(self._sums(model, sample.states, device.put(sample.shares))[0])
        by_edge = self.joint, own, self.family.parameters(point)[0]
        data, own, couplings = (device.get(each[self.free]) for each in by_edge)
        middle = np.clip((data + own) / 2, 0, 1)
        variances = middle * (1 - middle)
        pull = self.penalty.l2 * abs(couplings) + self.penalty.l1
        slack = sampling_slack(variances, self.weight) + pull
        return bool(Gaps(data, own, variances).beyond_monte_carlo_error(sample.count, slack).any())

    def _sums(self, model: IsingModel, states: Array, weights: Array) -> Gradients:
        """Return the gradient of the weighted sum of some states' energies."""

        def part(index: slice) -> Sums:
            return 0.0, model.energy_gradient(states[index], weights[index])

        return self.engine.sum(part, cut(len(states), model.blocking))[1]
