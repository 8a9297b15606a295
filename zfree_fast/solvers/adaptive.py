"""Mini-batch steps for any `Family`, each coordinate scaled by its recent gradients."""

import numpy as np

from ..data.rows import Rows
from ..engines.threads import Threads
from ..kernels.layout import Array
from ..models.precision import largest
from ..models.protocols import Energy, Family
from .full_batch import Penalty
from .minibatch import BatchObjective

_WINDOW = 200  # steps that the mean square gradient remembers


class AdaptiveSteps:
    """`Steps` by RMSprop, in float32 arithmetic, with exact zeros under an L1 penalty."""

    def __init__(
        self,
        family: Family[Energy],
        objective: BatchObjective,
        start: Array,
        penalty: Penalty,
        batch_size: int,
        engine: Threads,
    ) -> None:
        self.point, self.batch_size = start.copy(), batch_size
        self._family, self._objective, self._engine = family, objective, engine
        self._penalties = engine.device.xp.zeros((2, len(start)))
        self._penalties[0, : len(family.scales)] = penalty.l2 * family.scales**2
        self._penalties[1, : len(family.scales)] = penalty.l1 * family.scales
        self._history, self._count = engine.device.xp.zeros((3, len(start))), 0

    def epoch(self, rows: Rows, order: Array, rates: Array, key: int) -> None:
        """Take a step for each batch of the rows in ``order``."""
        device = self._engine.device
        for step, batch in enumerate(map(device.put, rows.batches(order, self.batch_size))):
            self._count += 1
            sums = self._objective.batch_gradient(self.model(), batch, key + step, self._engine)
            settings = rates[step], 1 / min(self._count, _WINDOW), len(batch), self.batch_size
            gradient = self._family.pull_back(sums)
            arrays = self.point, gradient, self._history, self._penalties
            device.adaptive.adaptive_step(*arrays, tuple(map(float, settings)))

    def largest(self) -> float:
        """Return the greatest magnitude among the coordinates."""
        return largest(self.point)

    def model(self) -> Energy:
        """Return the current model."""
        return self._family.model(self.point, np.float32)
