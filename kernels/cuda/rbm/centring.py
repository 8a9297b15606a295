"""The centred gradient step of an RBM."""

from ...rbm.centring import Offsets
from ...rbm.layers import Layers


def centred_step(
    layers: Layers, gradients: Layers, offsets: Offsets, rate: float, l2: float
) -> None:
    """Step against ``gradients`` plus ``l2`` times the weights."""
    (weights, visible_bias, hidden_bias), (by_weight, by_visible, by_hidden) = layers, gradients
    mu, pull, rate = offsets.visible[: len(weights)], by_visible[: len(weights)], float(rate)
    move = by_weight + float(l2) * weights if l2 else by_weight
    move = -rate * (move - mu[:, None] * by_hidden - pull[:, None] * offsets.hidden)
    weights += move
    visible_bias[: len(weights)] -= rate * pull + move @ offsets.hidden
    hidden_bias -= rate * by_hidden + mu @ move
