"""What every model's bit flips and subsets share."""

from ..engines.blocking import CALL_WORK, Blocking
from ..kernels.device import Device
from ..kernels.layout import Array
from .protocols import BinaryModel, Subsets


def link_losses(
    device: Device, link: int, width: int, states: Array, odds: Array, weights: Array | None = None
) -> tuple[Array, Array]:
    """Return each row's loss and the visible biases' gradient, leaving the slopes in ``odds``."""
    xp = device.xp
    shares = xp.ones(len(odds), odds.dtype) if weights is None else weights.astype(odds.dtype)
    losses, by_bias = xp.empty(len(odds)), xp.zeros(odds.shape[1], odds.dtype)
    device.links.apply_link(link, width, states, shares, odds, losses, by_bias)
    return losses, by_bias


def subset_blocking(model: BinaryModel, subsets: Subsets) -> Blocking:
    """Return a model's own block sizes, lowered for the work on some subsets' states."""
    if model.device.is_gpu:
        return model.blocking
    n_states = sum(len(each) << each.shape[1] for each in subsets)
    work = model.row_work + 4 * n_states * (1 + 2 * model.n_hidden)
    multiple = max(16, model.blocking.multiple)
    most = max(multiple, min(model.blocking.most, 1024, CALL_WORK // work))
    return Blocking(max(multiple, (1 << 22) // work), most, multiple)
