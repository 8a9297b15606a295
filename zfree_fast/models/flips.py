"""The step that every model's bit flips share."""

import numpy as np

from ..kernels.layout import Array
from ..kernels.links import apply_link


def link_losses(
    link: int, width: int, states: Array, odds: Array, weights: Array | None = None
) -> tuple[Array, Array]:
    """Return each row's loss and the visible biases' gradient, leaving the slopes in ``odds``."""
    shares = np.ones(len(odds), odds.dtype) if weights is None else weights.astype(odds.dtype)
    losses, by_bias = np.empty(len(odds)), np.zeros(odds.shape[1], odds.dtype)
    apply_link(link, width, states, shares, odds, losses, by_bias)
    return losses, by_bias
