"""Shorter steps for an RBM along the directions in which very many columns vary together.

A plain step changes the log-odds of two clusters by about the learning rate times their squared
distance. From some hundred bits apart, that throws the chains out of one cluster or both, faster
than tempering brings them back. So such directions get the steps that they would if whitened.
"""

from typing import NamedTuple

import numpy as np

from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.rbm.layers import Layers

_STIFF_VARIANCE = 6.0  # Damping starts once the clusters' variance along some axis is greater.
# An axis is damped to this variance over the number of hidden units, since each adds to a step.
_VARIANCE_BUDGET = 500
_BIAS_UNITS = 16  # The visible biases add as much to a step as so many hidden units do.


def are_distant(centres: Array, marginals: Array) -> bool:
    """Return whether some clusters lie hundreds of bits apart."""
    return bool(_spectrum(centres, marginals).variances.max() > _STIFF_VARIANCE)


def are_islands(centres: Array, marginals: Array) -> bool:
    """Return whether some clusters are distant, and account for most of the data's variance."""
    between = ((centres - marginals) ** 2).sum() / len(centres)
    total = (marginals * (1 - marginals)).sum()
    return bool(2 * between > total) and are_distant(centres, marginals)


class _Spectrum(NamedTuple):
    """The principal axes of some clusters' centres."""

    variances: Array
    mixes: Array  # Each column gives an axis as a combination of the points.
    points: Array


def _spectrum(centres: Array, marginals: Array) -> _Spectrum:
    points = (centres - marginals) / len(centres) ** 0.5
    variances, mixes = np.linalg.eigh(np.einsum("ai,bi->ab", points, points))
    return _Spectrum(variances, mixes, points)


class Damper:
    """Takes back most of each move along the main axes of some clusters' ``centres``."""

    def __init__(
        self, centres: Array, marginals: Array, layers: Layers, n_hidden: int, device: Device
    ) -> None:
        variances, mixes, points = _spectrum(centres, marginals)
        target = _VARIANCE_BUDGET / (n_hidden + _BIAS_UNITS)
        kept = (variances > max(target, 1)) & (variances.max() > _STIFF_VARIANCE)
        axes = np.einsum("ak,ai->ki", mixes[:, kept], points) / variances[kept, None] ** 0.5
        self.is_needed = bool(kept.any())
        self._layers, self._device = layers, device
        if self.is_needed:
            self._axes = device.pad(axes, np.float32)
            undoing = target / variances[kept] - 1
            means = np.einsum("ki,i->k", axes, marginals)
            self._undoing = device.put(undoing.astype(np.float32))[:, None]
            self._means = device.put(means.astype(np.float32))[:, None]
            self._before = self._along()

    def damp(self) -> Array:
        """Shorten the moves since the last call, and return what the hidden biases then need."""
        weights, visible, _ = self._layers
        now = self._along()
        by_weight = self._undoing * (now[0] - self._before[0])
        by_bias = self._undoing * (now[1] - self._before[1])
        self._device.products.add_transposed_product(self._axes, 0, by_weight, weights)
        visible += (by_bias * self._axes).sum(axis=0)
        self._before = now[0] + by_weight, now[1] + by_bias
        return -(self._means * by_weight).sum(axis=0)

    def _along(self) -> tuple[Array, Array]:
        """Return the weights and the visible biases along each axis."""
        weights, visible, hidden = self._layers
        out = self._device.empty(len(self._axes), len(hidden), np.float32)
        self._device.products.affine(self._axes, 0, weights, np.zeros_like(hidden), out)
        return out, (self._axes * visible).sum(axis=1, keepdims=True)
