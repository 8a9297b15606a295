"""A Potts model's likelihood, which needs only the data's marginals, single and pairwise."""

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
# The learning rate holds while an epoch explains this much more of the data's correlations.
_MIN_GAIN = 0.004
_MAX_HELD_EPOCHS = 40
# It then falls for long enough to make this many draws for each row, so that the Monte Carlo error
# is less than the data's sampling error.
_DRAWS_PER_ROW = 16
_MIN_FALLING_EPOCHS = 6
_MAX_FALLING_EPOCHS = 160
_AVERAGED_SHARE = 0.8
# A chain starts again from a row after this many sweeps, on average.
_CHAIN_LIFETIME = 1024
# With a smaller share of swaps accepted, the temperatures are too far apart to help.
_MIN_SWAPS = 0.02
_SMALL_SITES = 64
_SMALL_FEATURES = 512
_MAX_ANNEALINGS = 4
_ANNEALING_SWEEPS = 1 << 19
_MAX_ANNEALING_WORK = 1 << 38
# SML's fields are likely to be out by about this much.
_FIELD_ERROR = 0.1
_EPSILON = 1e-6


def is_small(sites: Sites) -> bool:
    """Return whether a few temperatures can carry chains between a model's modes."""
    return len(sites) <= _SMALL_SITES and sites.n_features <= _SMALL_FEATURES


class Pace(NamedTuple):
    """SML's first learning rate, its sweeps in a step, and its epochs, or None to adapt them."""

    rate: float
    n_sweeps: int
    n_epochs: int | None


@dataclass(frozen=True)
class Likelihood:
    """The penalised likelihood of rows of some total ``weight``.

    ``joint`` is their `pair_marginals`, and ``centres`` are the marginals of their clusters.
    """

    joint: Array
    marginals: Array
    centres: Array
    weight: float
    penalties: tuple[float, float]  # for each unit of weight: the couplings', and the fields'
    engine: Threads

    def matches_moments(self, model: PottsModel, rng: np.random.Generator) -> bool:
        """Return whether a model's draws have the data's marginals, single and pairwise."""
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

        The learning rate holds while the fit improves, or for half of a set number of epochs. Then
        it falls to zero, and the steps are averaged.

        Chains keep starting again from the rows. A small subfamily that they had all left would
        otherwise deepen unseen, until it held nearly all of the model's weight.
        """
        rate, n_sweeps, n_epochs = pace
        device, model = self.engine.device, steps.model()
        replicas = AdaptiveReplicas(starts, self.marginals, wanted, self.engine, model.states)
        sums = model.sites.new_matrix(np.float32)
        to_explain = self._squared_covariances(model.sites)

        def epoch(number: int, rates: Array, shares: Array) -> float:
            squares = swaps = 0.0
            for own_rate, share in zip(rates, shares, strict=True):
                model = steps.model()
                if replicas.is_due():
                    replicas.watch(model, self.centres, rng)
                replicas.renew(starts, n_sweeps / _CHAIN_LIFETIME, rng)
                chains = replicas.advance(model, n_sweeps, rng)
                weights = device.xp.full(len(chains), 1 / len(chains))
                pair_sums(model.sites, chains, weights, self.engine, sums, less=self.joint)
                squares += steps.step(sums, own_rate, share)
                swaps += replicas.swaps
            check_finite(steps.largest(), number + 1, rate)
            if swaps < _MIN_SWAPS * len(rates):
                replicas.resize(wanted.mixing)
            return squares / len(rates) / to_explain

        held, gaps = np.full(_EPOCH_STEPS, rate), list[float]()
        for number in range(_MAX_HELD_EPOCHS if n_epochs is None else n_epochs // 2):
            gaps.append(epoch(number, held, 0 * held))
            yield gaps[-1]
            if n_epochs is None and len(gaps) > 2 and gaps[-3] - gaps[-1] < 2 * _MIN_GAIN:
                break
        draws = _EPOCH_STEPS * replicas.sizes.chains
        needed = max(len(gaps), _DRAWS_PER_ROW * self.weight / draws)
        count = int(np.clip(needed, _MIN_FALLING_EPOCHS, _MAX_FALLING_EPOCHS))
        total = _EPOCH_STEPS * (count if n_epochs is None else n_epochs - len(gaps))
        rates = rate * np.linspace(1, 0, total, endpoint=False)
        shares = np.array([late_share(k, k + 1, total, _AVERAGED_SHARE) for k in range(total)])
        for number, index in enumerate(slices(total, _EPOCH_STEPS), len(gaps)):
            yield epoch(number, rates[index], shares[index])

    def corrected(self, model: PottsModel, rng: np.random.Generator) -> PottsModel:
        """Return the model after steps that give its modes their shares, judged by annealing.

        In a large model annealing is noisier than SML, so the fields move only after a clear miss.
        """
        if not is_small(model.sites):
            model = self._without_excess(model, rng)
            if not misses_twice(model, self.marginals, self.centres, self.engine, rng):
                return model
        pull = self.penalties[1] * self.engine.device.get(model.fields)[: len(self.marginals)]
        marginals = np.clip(self.marginals - pull, _EPSILON, 1 - _EPSILON)
        work = usual_work(model, careful=True)
        shift = matching_shift(model, marginals, self.centres, _FIELD_ERROR, work, self.engine, rng)
        return model.tilted(model.sites.zero_sum(shift))

    def _without_excess(self, model: PottsModel, rng: np.random.Generator) -> PottsModel:
        """Return the model with its overweight modes lowered."""
        norm = self._squared_covariances(model.sites) ** 0.5
        work = min(_ANNEALING_SWEEPS * model.row_work, _MAX_ANNEALING_WORK)
        for _ in range(_MAX_ANNEALINGS):
            sample = WeightedSample(model, self.centres, work, self.engine, rng, confirmed=True)
            sample.rao_blackwellised_means()  # Its sweeps separate the copies of a resampled chain.
            axes = excessive_axes(model, sample, self.joint, norm, self.engine)
            if not len(axes):
                break
            model = lowered(model, sample, self.joint, axes)
        return model

    def _squared_covariances(self, sites: Sites) -> float:
        """Return the sum of the squares of the data's covariances between sites, both ways."""
        return 2 * sum(float((part**2).sum()) for part in connected(sites, self.joint)) + _EPSILON

    def _misses_pairs(self, model: PottsModel, sample: WeightedSample) -> bool:
        """Return whether a pair's marginal misses the data's by more than the penalty's pull."""
        device, count = self.engine.device, len(self.marginals)
        shares, out = device.put(sample.shares), model.sites.new_matrix(np.float32)
        joint = pair_sums(model.sites, sample.states, shares, self.engine, out, less=None)
        owners = model.sites.owners
        matrices = self.joint, joint, model.couplings
        for index in slices(count, 256):
            apart = owners[index, None] != owners
            data, own, couplings = (device.get(x[index, :count])[apart] for x in matrices)
            middle = np.clip((data + own) / 2, 0, 1)
            variances = middle * (1 - middle)
            slack = sampling_slack(variances, self.weight) + self.penalties[0] * abs(couplings)
            gaps = Gaps(data, own, variances)
            if gaps.beyond_monte_carlo_error(sample.count, slack, out_of=count**2 // 2).any():
                return True
        return False
