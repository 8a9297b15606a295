"""The step that every model's bit flips share."""

from ..kernels.devices import Device
from ..kernels.layout import Array


def link_losses(
    device: Device, link: int, width: int, states: Array, odds: Array, weights: Array | None = None
) -> tuple[Array, Array]:
    """Return each row's loss and the visible biases' gradient, leaving the slopes in ``odds``."""
    xp = device.xp
    shares = xp.ones(len(odds), odds.dtype) if weights is None else weights.astype(odds.dtype)
    losses, by_bias = xp.empty(len(odds)), xp.zeros(odds.shape[1], odds.dtype)
    device.links.apply_link(link, width, states, shares, odds, losses, by_bias)
    return losses, by_bias
