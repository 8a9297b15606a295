"""Mini-batch steps for any `Family`, each coordinate scaled by its recent gradients."""

import numpy as np

from ..energy.precision import largest
from ..energy.protocols import Energy
from ..kernels.device import Device
from ..kernels.layout import Array
from ..runtime.rows import Rows, slices
from ..runtime.threads import Threads
from .full_batch import Descent, Penalty
from .minibatch import BatchObjective, late_share

_AVERAGING = 8  # steps between updates of the average
_WINDOW = 200  # steps that the mean square gradient remembers
_PINNED = 1e20  # an L1 penalty that no gradient overcomes


class RMSprop:
    """A point that takes steps under a penalty on its first coordinates, times their ``scales``.

    An L1 penalty gives exact zeros. Those coordinates that are not ``free`` stay at zero.
    """

    def __init__(
        self, start: Array, scales: Array, penalty: Penalty, device: Device, free: Array | int = 1
    ) -> None:
        self.point, self._device, self._count = start.copy(), device, 0
        self._history, self._penalties = (device.xp.zeros((n, len(start))) for n in (3, 2))
        self._penalties[0, : len(scales)] = penalty.l2 * scales**2
        self._penalties[1, : len(scales)] = penalty.l1 * scales + _PINNED * (1 - free)

    def step(self, sums: Array, rate: float, n_rows: int, batch_size: int) -> None:
        """Step against a gradient that is summed over some rows."""
        self._count += 1
        settings = rate, 1 / min(self._count, _WINDOW), n_rows, batch_size
        arrays = self.point, sums, self._history, self._penalties
        self._device.adaptive.adaptive_step(*arrays, tuple(map(float, settings)))


class AdaptiveSteps:
    """`Steps` by `RMSprop`, in float32 arithmetic."""

    def __init__(
        self, objective: BatchObjective, descent: Descent, batch_size: int, engine: Threads
    ) -> None:
        family, start, penalty, *_ = descent
        self._family, self._objective, self._engine = family, objective, engine
        self._rule = RMSprop(start, family.scales, penalty, engine.device)
        self.point, self.batch_size = self._rule.point, batch_size

    def epoch(self, rows: Rows, order: Array, rates: Array, key: int) -> None:
        """Take a step for each batch of the rows in ``order``."""
        device = self._engine.device
        for step, batch in enumerate(map(device.put, rows.batches(order, self.batch_size))):
            sums = self._objective.batch_gradient(self.model(), batch, key + step, self._engine)
            self._rule.step(self._family.pull_back(sums), rates[step], len(batch), self.batch_size)

    def largest(self) -> float:
        """Return the greatest magnitude among the coordinates."""
        return largest(self.point)

    def model(self) -> Energy:
        """Return the current model."""
        return self._family.model(self.point, np.float32)


class AveragedSteps:
    """`Steps` that keep the running mean ``point`` of the late ones, out of a ``total``."""

    def __init__(self, steps: AdaptiveSteps, total: int) -> None:
        self._steps, self._total, self._done = steps, total, 0
        self.point, self.batch_size = steps.point.copy(), steps.batch_size
        self.largest, self.model = steps.largest, steps.model

    def epoch(self, rows: Rows, order: Array, rates: Array, key: int) -> None:
        """Take a step for each batch of the rows in ``order``."""
        for part in slices(len(rates), _AVERAGING):
            visits = order[part.start * self.batch_size : part.stop * self.batch_size]
            self._steps.epoch(rows, visits, rates[part], key + part.start)
            start, self._done = self._done, self._done + len(rates[part])
            self.point += late_share(start, self._done, self._total) * (
                self._steps.point - self.point
            )
