"""Pseudolikelihood and ratio matching: one sum over bit flips, with two links."""

from dataclasses import dataclass

from ..kernels import links
from ..kernels.layout import Array
from ..models.protocols import Model, Sums
from .row_loss import RowLoss


@dataclass
class BitFlips(RowLoss[Model]):
    """The sum over bits of a link of log p(the row with that bit flipped) - log p(the row)."""

    link: int
    power: int
    pace: float

    def block_losses(self, model: Model, block: Array) -> Array:
        """Return each row's loss."""
        return model.flip_losses(self.link, block)

    def block_sums(self, model: Model, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of the rows' losses, and its gradient."""
        return model.flip_sums(self.link, block, weights)


PSEUDOLIKELIHOOD = BitFlips(links.PSEUDOLIKELIHOOD, power=1, pace=1)
RATIO_MATCHING = BitFlips(links.RATIO_MATCHING, power=2, pace=4)  # it is flatter
