"""What the objectives that are a fixed loss for each row share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from ..energy.protocols import Energy
from ..kernels.layout import Array
from ..runtime.blocking import Blocking, Gradients, Sums, cut
from ..runtime.rows import Rows
from ..runtime.threads import Threads

M = TypeVar("M", bound=Energy)


class RowLoss(ABC, Generic[M]):
    """A loss that depends on one row and the model, so that either solver can minimise it."""

    power: int = 1  # A bit with variance v has a curvature of about power * v ** power.
    pace: float = 1.0

    @abstractmethod
    def block_losses(self, model: M, block: Array) -> Array:
        """Return each row's loss."""

    @abstractmethod
    def block_sums(self, model: M, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of the rows' losses, and its gradient."""

    def blocking(self, model: M) -> Blocking:
        """Return how many rows suit one call."""
        return model.blocking

    def fixed_rows(self, rows: Rows, stream: Callable[[], np.random.Generator]) -> Rows:
        """Return the rows that a full-batch solver takes the mean over."""
        return rows

    def losses(self, model: M, rows: Rows, engine: Threads) -> Array:
        """Return each row's loss."""
        return engine.each(partial(self.block_losses, model), rows, self.blocking(model))

    def mean(self, model: M, rows: Rows, engine: Threads) -> Sums:
        """Return the weighted mean loss and its gradient."""
        return engine.mean(partial(self.block_sums, model), rows, self.blocking(model))

    def batch_gradient(self, model: M, batch: Array, _key: int, engine: Threads) -> Gradients:
        """Return the gradient summed over a mini-batch."""

        def part(index: slice) -> Sums:
            ones = engine.device.xp.ones(index.stop - index.start)
            return self.block_sums(model, batch[index], ones)

        return engine.sum(part, cut(len(batch), self.blocking(model)))[1]
