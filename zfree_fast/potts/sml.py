"""A Potts model's likelihood, which needs only the rates of the data's features and their pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..kernels.layout import Array
from ..mcmc.correction import matching_shift
from ..mcmc.diagnostics import Gaps, misfit, misses_twice, sampling_slack
from ..mcmc.tempering import AdaptiveReplicas, Wanted
from ..mcmc.weighted_sample import WeightedSample, usual_work
from ..optim.minibatch import check_finite, late_share
from ..runtime.rows import slices
from ..runtime.threads import Threads
from .model import PottsModel
from .modes import excessive_axes, lowered
from .pair_marginals import connected, pair_sums
from .sites import Sites
from .steps import PairSteps

_EPOCH_STEPS = 25
_MOST_EPOCHS = 40  # before the rate starts to fall
_GAIN = 0.004  # the share of the data's correlations that an epoch must gain, or the rate falls
_COOLING = 6, 160  # epochs while it falls: the fewest and the most
_DRAWS_PER_ROW = 16  # over those epochs, so that their noise is less than the data's
_AVERAGED = 0.8  # of them
_LIFETIME = 1024  # sweeps, on average, before a chain starts again from a row
_FEW_SWAPS = 0.02
_SMALL = 64, 512  # columns and features
_ANNEALINGS = 4  # the most
_ANNEALED, _MOST_WORK = 1 << 19, 1 << 38  # sweeps, and multiplications, in each
_SPREAD = 0.1  # how far SML's fields are likely to be out
_SURE = 1e-6


def is_small(sites: Sites) -> bool:
    """Return whether a few temperatures can carry chains between a model's modes."""
    return len(sites) <= _SMALL[0] and sites.n_features <= _SMALL[1]


class Pace(NamedTuple):
    """SML's first rate, its sweeps in a step, and its epochs if it is not to stop by itself."""

    rate: float
    n_sweeps: int
    n_epochs: int | None


@dataclass(frozen=True)
class Likelihood:
    """The penalised likelihood of rows of some total ``weight``.

    ``joint`` is their `pair_marginals`, and ``centres`` are the rates of their clusters.
    """

    joint: Array
    marginals: Array
    centres: Array
    weight: float
    penalties: tuple[float, float]  # for each unit of weight: the couplings', and the fields'
    engine: Threads

    def matches_moments(self, model: PottsModel, rng: np.random.Generator) -> bool:
        """Return whether a model's draws have the data's rates and pair rates."""
        pairs = partial(self._misses_pairs, model)
        return not misfit(model, self.marginals, self.centres, self.weight, self.engine, rng, pairs)

    def ascend(
        self,
        steps: PairSteps,
        starts: Array,
        wanted: Wanted,
        pace: Pace,
        rng: np.random.Generator,
    ) -> Iterator[float]:
        """Run SML from some rows. After each epoch, yield the share of correlations still missed.

        The rate holds while the fit improves, or for half of a set number of epochs. Then it falls
        to zero, and the steps are averaged.

        Chains keep starting again from the rows. A small subfamily that they had all left would
        otherwise deepen unseen, until it held nearly all of the model's weight.
        """
        (rate, n_sweeps, n_epochs), device, model = pace, self.engine.device, steps.model()
        replicas = AdaptiveReplicas(starts, self.marginals, wanted, self.engine, model.states)
        sums, spread = model.sites.new_matrix(np.float32), self._spread(model.sites)

        def epoch(number: int, rates: Array, shares: Array) -> float:
            squares = swaps = 0.0
            for own_rate, share in zip(rates, shares, strict=True):
                model = steps.model()
                if replicas.is_due():
                    replicas.watch(model, self.centres, rng)
                replicas.renew(starts, n_sweeps / _LIFETIME, rng)
                chains = replicas.advance(model, n_sweeps, rng)
                weights = device.xp.full(len(chains), 1 / len(chains))
                pair_sums(model.sites, chains, weights, self.engine, sums, less=self.joint)
                squares += steps.step(sums, own_rate, share)
                swaps += replicas.swaps
            check_finite(steps.largest(), number + 1, rate)
            if swaps < _FEW_SWAPS * len(rates):  # the levels are too far apart to help
                replicas.resize(wanted.mixing)
            return squares / len(rates) / spread

        held, gaps = np.full(_EPOCH_STEPS, rate), list[float]()
        for number in range(_MOST_EPOCHS if n_epochs is None else n_epochs // 2):
            gaps.append(epoch(number, held, 0 * held))
            yield gaps[-1]
            if n_epochs is None and len(gaps) > 2 and gaps[-3] - gaps[-1] < 2 * _GAIN:
                break
        draws = _EPOCH_STEPS * replicas.sizes.chains
        count = int(np.clip(max(len(gaps), _DRAWS_PER_ROW * self.weight / draws), *_COOLING))
        total = _EPOCH_STEPS * (count if n_epochs is None else n_epochs - len(gaps))
        rates = rate * np.linspace(1, 0, total, endpoint=False)
        shares = np.array([late_share(k, k + 1, total, _AVERAGED) for k in range(total)])
        for number, index in enumerate(slices(total, _EPOCH_STEPS), len(gaps)):
            yield epoch(number, rates[index], shares[index])

    def corrected(self, model: PottsModel, rng: np.random.Generator) -> PottsModel:
        """Return the model after steps that give its modes their shares, judged by annealing.

        That is noisier than SML in a large model, whose fields are corrected only for a sure miss.
        """
        if not is_small(model.sites):
            model = self._without_excess(model, rng)
            if not misses_twice(model, self.marginals, self.centres, self.engine, rng):
                return model
        pull = self.penalties[1] * self.engine.device.get(model.fields)[: len(self.marginals)]
        marginals, work = (
            np.clip(self.marginals - pull, _SURE, 1 - _SURE),
            usual_work(model, careful=True),
        )
        shift = matching_shift(model, marginals, self.centres, _SPREAD, work, self.engine, rng)
        return model.tilted(model.sites.zero_sum(shift))

    def _without_excess(self, model: PottsModel, rng: np.random.Generator) -> PottsModel:
        norm, work = self._spread(model.sites) ** 0.5, min(_ANNEALED * model.row_work, _MOST_WORK)
        for _ in range(_ANNEALINGS):
            sample = WeightedSample(model, self.centres, work, self.engine, rng, confirmed=True)
            sample.rao_blackwellised_means()  # in which the copies of a chain part
            axes = excessive_axes(model, sample, self.joint, norm, self.engine)
            if not len(axes):
                break
            model = lowered(model, sample, self.joint, axes)
        return model

    def _spread(self, sites: Sites) -> float:
        """Return the sum of the squares of the data's covariances between sites, both ways."""
        return 2 * sum(float((part**2).sum()) for part in connected(sites, self.joint)) + _SURE

    def _misses_pairs(self, model: PottsModel, sample: WeightedSample) -> bool:
        """Return whether a pair's rate misses the data's by more than the penalty's pull."""
        device, count = self.engine.device, len(self.marginals)
        arguments = sample.states, device.put(sample.shares), self.engine
        joint = pair_sums(model.sites, *arguments, model.sites.new_matrix(np.float32), None)
        owners, matrices = model.sites.owners, (self.joint, joint, model.couplings)
        for index in slices(count, 256):
            apart = owners[index, None] != owners
            data, own, couplings = (device.get(x[index, :count])[apart] for x in matrices)
            middle = np.clip((data + own) / 2, 0, 1)
            variances = middle * (1 - middle)
            slack = sampling_slack(variances, self.weight) + self.penalties[0] * abs(couplings)
            if (
                Gaps(data, own, variances)
                .beyond_monte_carlo_error(sample.count, slack, count**2 // 2)
                .any()
            ):
                return True
        return False
