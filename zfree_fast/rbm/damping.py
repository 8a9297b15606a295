"""Shorter steps for an RBM along the directions in which very many columns vary together.

A plain step changes the log-odds of two clusters by about the rate times their squared distance.
From some hundred bits apart, that throws the chains out of one cluster or both, faster than
tempering brings them back. So such directions get the steps that they would if they were whitened.
"""

import numpy as np

from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.rbm.layers import Layers

_STIFF = 6.0  # the variance along one direction, past which damping starts
_LEVEL = 500  # a damped direction's variance times the hidden units, each of which adds to a step
_BIASES = 16  # the units that the visible biases count for


def are_distant(centres: Array, marginals: Array) -> bool:
    """Return whether some clusters lie hundreds of bits apart."""
    return bool(_spectrum(centres, marginals)[0].max() > _STIFF)


def are_islands(centres: Array, marginals: Array) -> bool:
    """Return whether some clusters are distant, and account for most of the data's variance."""
    between = ((centres - marginals) ** 2).sum() / len(centres)
    return bool(2 * between > (marginals * (1 - marginals)).sum()) and are_distant(
        centres, marginals
    )


def _spectrum(centres: Array, marginals: Array) -> tuple[Array, Array, Array]:
    """Return the variance along each axis of some centres, the axes as mixes, and what they mix."""
    points = (centres - marginals) / len(centres) ** 0.5
    variances, mixes = np.linalg.eigh(np.einsum("ai,bi->ab", points, points))
    return variances, mixes, points


class Damper:
    """Takes back most of each move along the main axes of some clusters' ``centres``."""

    def __init__(
        self, centres: Array, marginals: Array, layers: Layers, n_hidden: int, device: Device
    ) -> None:
        variances, mixes, points = _spectrum(centres, marginals)
        level = _LEVEL / (n_hidden + _BIASES)
        kept = (variances > max(level, 1)) & (variances.max() > _STIFF)
        axes = np.einsum("ak,ai->ki", mixes[:, kept], points) / variances[kept, None] ** 0.5
        self.is_needed, self._layers, self._device = bool(kept.any()), layers, device
        if self.is_needed:
            self._axes = device.pad(axes, np.float32)
            by_axis = level / variances[kept] - 1, np.einsum("ki,i->k", axes, marginals)
            self._undoing, self._means = (
                device.put(x.astype(np.float32))[:, None] for x in by_axis
            )
            self._before = self._along()

    def damp(self) -> Array:
        """Shorten the moves since the last call, and return what the hidden biases then need."""
        (weights, visible, _), now = self._layers, self._along()
        by_weight, by_bias = (
            self._undoing * (a - b) for a, b in zip(now, self._before, strict=True)
        )
        self._device.products.add_transposed_product(self._axes, 0, by_weight, weights)
        visible += (by_bias * self._axes).sum(axis=0)
        self._before = now[0] + by_weight, now[1] + by_bias
        return -(self._means * by_weight).sum(axis=0)

    def _along(self) -> tuple[Array, Array]:
        """Return the weights and the visible biases along each axis."""
        (weights, visible, hidden), device = self._layers, self._device
        out = device.empty(len(self._axes), len(hidden), np.float32)
        device.products.affine(self._axes, 0, weights, np.zeros_like(hidden), out)
        return out, (self._axes * visible).sum(axis=1, keepdims=True)
