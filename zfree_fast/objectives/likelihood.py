"""The exact likelihood, for a model whose partition function has a closed form."""

from ..energy.protocols import Normalised
from ..kernels.layout import Array
from ..runtime.blocking import Sums
from .row_loss import RowLoss


class ExactLikelihood(RowLoss[Normalised]):
    """The mean of -log p, up to a constant."""

    def block_losses(self, model: Normalised, block: Array) -> Array:
        """Return each row's loss."""
        return model.energy(block) + model.log_partition_sums[0]

    def block_sums(self, model: Normalised, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of the rows' losses, and its gradient."""
        energies, backward = model.linearised(block)
        log_z, by_log_z = model.log_partition_sums
        gradients, mass = backward(weights), float(weights.sum())
        for gradient, part in zip(gradients, by_log_z, strict=False):
            gradient += mass * part
        return float((energies * weights).sum()) + mass * log_z, gradients
