"""The centred gradient step of an RBM.

Centring writes the energy in v - mu and h - lambda, steps in those coordinates, and maps the step
back. With plain steps dW, db and dc, the weights move by S = dW - mu dc' - db lambda', the visible
biases by db - S lambda, and the hidden biases by dc - S' mu. Zero offsets give the plain step.
"""

from typing import NamedTuple

from ..jit import kernel
from ..layout import Array
from ..maths.simd import PANEL, add_to, full, load, store, total
from .layers import Layers


class Offsets(NamedTuple):
    """The centring offsets mu and lambda, with zeros for padding."""

    visible: Array
    hidden: Array


@kernel
def centred_step(
    layers: Layers, gradients: Layers, offsets: Offsets, rate: float, l2: float
) -> None:
    """Step against ``gradients`` plus ``l2`` times the weights."""
    weights, visible_bias, hidden_bias = layers
    by_weight, by_visible, by_hidden = gradients
    for i in range(len(weights)):
        mean, pull, shift = offsets.visible[i], by_visible[i], full(weights, 0, PANEL)
        for j in range(0, weights.shape[1], PANEL):
            weight, offset = load(weights, (i, j), PANEL), load(offsets.hidden, j, PANEL)
            plain = load(by_weight, (i, j), PANEL) + l2 * weight
            move = -rate * (plain - mean * load(by_hidden, j, PANEL) - pull * offset)
            store(weights, (i, j), weight + move)
            add_to(hidden_bias, j, -mean * move)
            shift += move * offset
        visible_bias[i] -= rate * pull + total(shift)
    for j in range(0, len(hidden_bias), PANEL):
        add_to(hidden_bias, j, -rate * load(by_hidden, j, PANEL))
