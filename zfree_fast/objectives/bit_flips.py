"""Pseudolikelihood and ratio matching, which are one sum over bit flips with two links."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..energy.protocols import BinaryModel, subset_blocking
from ..kernels.bits import links
from ..kernels.device import Device
from ..kernels.layout import Array
from ..runtime.blocking import Blocking, Sums
from .row_loss import RowLoss


@dataclass
class BitFlips(RowLoss[BinaryModel]):
    """The sum over bits of a link of log p(the row with that bit flipped) - log p(the row)."""

    link: int
    power: int
    pace: float

    def __post_init__(self) -> None:
        if self.link not in links.LINKS:  # A kernel would take it for ratio matching.
            raise ValueError(f"The kernels have no link {self.link}.")

    def block_losses(self, model: BinaryModel, block: Array) -> Array:
        """Return each row's loss."""
        return model.flip_losses(self.link, block)

    def block_sums(self, model: BinaryModel, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of the rows' losses, and its gradient."""
        return model.flip_sums(self.link, block, weights)


PSEUDOLIKELIHOOD = BitFlips(links.PSEUDOLIKELIHOOD, power=1, pace=1)
RATIO_MATCHING = BitFlips(links.RATIO_MATCHING, power=2, pace=4)  # Its loss is flatter.


class SubsetConditionals(RowLoss[BinaryModel]):
    """Generalised pseudolikelihood: the sum over subsets of -log p(their bits | the rest)."""

    power = 1

    def __init__(self, subsets: Sequence[Array], device: Device) -> None:
        sizes = [len(subset) for subset in subsets]
        self.subsets = [
            device.put(np.array([each for each in subsets if len(each) == size], np.int64))
            for size in sorted(set(sizes))
        ]
        self.pace = len(np.unique(np.concatenate(subsets))) / sum(sizes)  # Overlaps add curvature.

    def blocking(self, model: BinaryModel) -> Blocking:
        """Return the model's own sizes, lowered for the work on the states."""
        return subset_blocking(model, self.subsets)

    def block_losses(self, model: BinaryModel, block: Array) -> Array:
        """Return each row's loss."""
        return model.subset_losses(self.subsets, block)

    def block_sums(self, model: BinaryModel, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of the rows' losses, and its gradient."""
        return model.subset_sums(self.subsets, block, weights)
