"""Coordinates in which a Gaussian RBM is quick to fit."""

import numpy as np
from numpy.typing import DTypeLike

from ..kernels.devices import Device
from ..kernels.layout import Array
from .protocols import Gradients
from .ridges import HIDDEN_UNIT, RidgeModel

_MOST_LOG_PRECISION = 40  # so that no trial step overflows float32


class GaussianRBMFamily:
    """A `Family` for standardised data, with the hidden units centred on one half.

    A point is the weights, the hidden units' fields at the centre, that centre, and the visible
    log-precisions. The fields then set the modes' shares, which most methods see only faintly, and
    a step in anything else leaves those shares nearly alone.
    """

    def __init__(self, n_hidden: int, width: int, l2: float, device: Device) -> None:
        self._n_hidden, self._width, self._device = n_hidden, width, device
        self._step = (0.25 + l2) ** -0.5
        self.scales = device.xp.full(n_hidden * width, self._step)

    def point(self, weights: Array, precision: float) -> Array:
        """Return the point with these weights, symmetric about the origin."""
        zeros = np.zeros(self._n_hidden + self._width)
        logs = np.full(self._width, np.log(precision))
        return self._device.put(np.concatenate([weights.ravel() / self._step, zeros, logs]))

    def parameters(self, point: Array) -> tuple[Array, Array, Array, Array]:
        """Return the weights, fields, centre and precisions."""
        size = len(self.scales)
        weights = self._step * point[:size].reshape(-1, self._width)
        centre, logs = point[size + self._n_hidden :].reshape(2, -1)
        precisions = np.exp(np.clip(logs, -_MOST_LOG_PRECISION, _MOST_LOG_PRECISION))
        return weights, point[size : size + self._n_hidden], centre, precisions

    def model(self, point: Array, dtype: DTypeLike) -> RidgeModel:
        """Return the model at a point, and keep the point for `pull_back`."""
        self._at = weights, fields, centre, precisions = self.parameters(point)
        offsets = fields - np.einsum("ji,i->j", weights, centre)
        parameters = weights, offsets, precisions * centre, precisions
        return RidgeModel(HIDDEN_UNIT, parameters, dtype, self._device)

    def pull_back(self, gradients: Gradients) -> Array:
        """Return the latest model's gradient in these coordinates."""
        weights, _, centre, precisions = self._at
        by_weight, by_offset, by_linear, by_precision = gradients
        by_weight = self._step * (by_weight - np.outer(by_offset, centre))
        by_centre = precisions * by_linear - np.einsum("j,ji->i", by_offset, weights)
        by_log = precisions * (by_precision + centre * by_linear)
        return np.concatenate([by_weight.ravel(), by_offset, by_centre, by_log])
