"""Stochastic steps on a Potts model's likelihood, in coordinates where the features are white.

The curvature by the couplings is about the features' covariance, once for each side. So a step is
the centred gradient with a rough inverse of that covariance on both sides: each feature is scaled,
and the few axes along which whole subfamilies differ are damped. Those would otherwise limit the
learning rate, and they are where the chains lag most.
"""

from functools import partial

import numpy as np

from ..energy.axes import main_axes
from ..energy.precision import largest
from ..kernels.layout import Array
from ..kernels.potts.pairs import Move
from ..optim.minibatch import AVERAGED, BatchObjective, late_share
from ..runtime.blocking import Gradients, Sums
from ..runtime.rows import Rows, slices
from ..runtime.threads import Threads
from .model import PottsModel
from .pair_marginals import site_tasks, times

# This is added to each feature's variance, since a single chain can make a rare one's gradient.
_VARIANCE_FLOOR = 0.02
_N_AXES = 16
# Damping leaves at most this much curvature for each site. The square root of the total is the
# ceiling on the eigenvalues of the features' correlations.
_CURVATURE_PER_SITE = 0.7
_MIN_CEILING = 1.5
# The fields' learning rate is this share of the couplings'.
_FIELD_RATE = 0.7


class PairSteps:
    """A model that moves in place, and the running mean of its parameters.

    ``joint`` is the data's `pair_marginals`, and ``penalties`` are those of the couplings and of
    the fields, for each unit of weight.
    """

    def __init__(
        self, start: PottsModel, joint: Array, penalties: tuple[float, float], engine: Threads
    ) -> None:
        self._sites = start.sites
        self._penalties, self._engine = penalties, engine
        self._couplings = start.couplings
        self._mean = engine.device.zeros_like(start.couplings)
        self._means = means = engine.device.get(joint.diagonal()).astype(np.float64)
        ceiling = max((_CURVATURE_PER_SITE * start.width) ** 0.5, _MIN_CEILING)
        # The penalties add curvature too.
        floor = max(_VARIANCE_FLOOR, (2 * penalties[0]) ** 0.5 / ceiling, penalties[1])
        variances = np.maximum(means * (1 - means), 0) + floor
        scales = (np.arange(len(means)) < start.sites.n_features) / np.sqrt(variances)

        def correlated(axes: Array) -> Array:
            axes = axes * scales
            overlaps = np.einsum("ki,i->k", axes, means)[:, None]
            return (self._times(axes, joint) - overlaps * means) * scales

        values, axes = main_axes(correlated, len(means), _N_AXES)
        self._ceiling = max(ceiling, values[-1] if len(values) == _N_AXES else 0)
        stiff = values > self._ceiling
        self._gains = scales**2
        self._axes = axes[stiff] * scales * np.sqrt(1 - self._ceiling / values[stiff, None])
        self._probes = np.vstack([means, self._axes])
        self._images = self._times(self._probes, self._couplings)
        self._centred = engine.device.get(start.fields)[: len(means)] + self._images[0]
        self._mean_centred = self._centred.copy()

    def model(self) -> PottsModel:
        """Return the present model, which the next step overwrites."""
        return self._model(self._couplings, self._centred - self._images[0])

    def averaged(self) -> PottsModel:
        """Return the model at the running mean, and take no more steps."""
        couplings = self._couplings
        np.add(self._mean, self._mean.T, out=couplings)  # rounding leaves the two halves unequal
        couplings /= 2
        pulls = self._times(self._probes[:1], couplings)[0]
        return self._model(couplings, self._mean_centred - pulls)

    def largest(self) -> float:
        """Return the greatest magnitude among the fields, which every coupling moves."""
        return largest(self._centred - self._images[0])

    def step(self, sums: Array, rate: float, share: float) -> float:
        """Step against the mean gradient by each pair of features, whose diagonal is the fields'.

        The result has a ``share`` in the running mean. Return the centred gradient's square.
        """
        l2, l2_fields = self._penalties
        device = self._engine.device
        means, gains, axes = self._means, self._gains, self._axes
        fields = self._zero_sum(self._centred - self._images[0])
        slopes = device.get(sums.diagonal()) + l2_fields * fields
        on_slopes, on_means = (np.einsum("ki,i->k", axes, x)[:, None] for x in (slopes, means))
        along = self._times(axes, sums) + l2 * self._images[1:]
        along -= on_slopes * means + on_means * slopes
        among = np.einsum("ai,bi->ab", along, axes)
        undone = along * gains - np.einsum("ab,bi->ai", among / 2, axes)
        pad = partial(device.pad, dtype=np.float32)
        left, right = pad(np.vstack([undone, axes])), pad(np.vstack([axes, undone]))
        length = float(rate / self._ceiling**2)
        move = Move(
            pad(slopes), pad(means), pad(gains), left, right, float(l2), length, float(share)
        )
        matrices = sums, self._couplings, self._mean
        tasks = site_tasks(self._sites, 0)

        def part(k: slice) -> Sums:
            starts, ends = self._sites.layout[0], tasks[k.start]
            return device.potts_pairs.move_pairs(matrices, starts, ends, move), ()

        squares = self._engine.sum(part, slices(len(tasks), 1))[0]
        whitened = gains * slopes - (on_slopes * axes).sum(axis=0)
        self._centred -= _FIELD_RATE * rate / self._ceiling * whitened
        self._mean_centred += share * (self._centred - self._mean_centred)
        self._images = self._times(self._probes, self._couplings)
        return squares

    def _times(self, rows: Array, matrix: Array) -> Array:
        return times(rows, matrix, self._engine.device)

    def _zero_sum(self, fields: Array) -> Array:
        count, out = self._sites.n_features, np.zeros_like(fields)
        out[:count] = self._sites.zero_sum(fields[:count])
        return out

    def _model(self, couplings: Array, fields: Array) -> PottsModel:
        fields = self._engine.device.pad(self._zero_sum(fields), np.float32)
        return PottsModel(self._sites, couplings, fields)


class BatchSteps:
    """`Steps` on mini-batches by `PairSteps`, whose late ones out of a ``total`` are averaged."""

    def __init__(
        self,
        objective: BatchObjective,
        rule: PairSteps,
        batch_size: int,
        total: int,
        engine: Threads,
    ) -> None:
        self._objective = objective
        self._rule, self._engine = rule, engine
        self.batch_size = batch_size
        self._done, self._total = 0, total
        self.largest, self.model = rule.largest, rule.model

    def epoch(self, rows: Rows, order: Array, rates: Array, key: int) -> None:
        """Take a step for each batch of the rows in ``order``."""
        device = self._engine.device
        for step, batch in enumerate(map(device.put, rows.batches(order, self.batch_size))):
            model = self.model()
            sums: Gradients = self._objective.batch_gradient(model, batch, key + step, self._engine)
            np.divide(sums[0], self.batch_size, out=sums[0])
            share = late_share(self._done, self._done + 1, (1 - AVERAGED) * self._total)
            self._rule.step(sums[0], rates[step], share)
            self._done += 1
