"""Generalised pseudolikelihood."""

from collections.abc import Sequence

import numpy as np

from ..kernels.devices import Device
from ..kernels.layout import Array
from ..models.protocols import CALL_WORK, Blocking, Model, Sums
from .row_loss import RowLoss


class Blocks(RowLoss[Model]):
    """The sum over some subsets of the variables of -log p(their bits | the rest)."""

    power = 1

    def __init__(self, subsets: Sequence[Array], device: Device) -> None:
        sizes = [len(subset) for subset in subsets]
        self.subsets = [
            device.put(np.array([each for each in subsets if len(each) == size], np.int64))
            for size in sorted(set(sizes))
        ]
        self.n_states = sum(1 << size for size in sizes)
        self.pace = len(np.unique(np.concatenate(subsets))) / sum(sizes)  # overlaps add curvature

    def blocking(self, model: Model) -> Blocking:
        """Return the model's own sizes, lowered for the work on the states."""
        if model.device.is_gpu:
            return model.blocking
        work = model.row_work + 4 * self.n_states * (1 + 2 * model.n_hidden)
        multiple = max(16, model.blocking.multiple)
        most = max(multiple, min(model.blocking.most, 1024, CALL_WORK // work))
        return Blocking(max(multiple, (1 << 22) // work), most, multiple)

    def block_losses(self, model: Model, block: Array) -> Array:
        """Return each row's loss."""
        return model.subset_losses(self.subsets, block)

    def block_sums(self, model: Model, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of the rows' losses, and its gradient."""
        return model.subset_sums(self.subsets, block, weights)
