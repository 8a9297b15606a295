"""Products of experts, each a density of mean 0 and variance 1 along one direction."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..kernels.devices import Device
from ..kernels.layout import Array
from ..kernels.ridges import ABSOLUTE, LOG_COSH, LOG_QUADRATIC
from .protocols import Gradients
from .ridges import Ridge, RidgeModel

_SHARPNESS = 16  # of the rounded kink: the log-density moves by at most 0.09, within 0.1 of it


class Expert(NamedTuple):
    """The density exp(ridge(rate * s)) of a source s, and its integral over rate * s."""

    ridge: Ridge
    rate: float
    area: float

    def model(self, weights: Array, dtype: DTypeLike, device: Device) -> RidgeModel:
        """Return the product over the sources ``weights @ z``."""
        offsets, none = (device.xp.zeros(size) for size in weights.shape)
        parameters = self.rate * device.put(weights), offsets, none, none
        return RidgeModel(self.ridge, parameters, dtype, device)

    def differentiable(self) -> "Expert":
        """Return this expert, with any kink rounded off so that a solver can see across it."""
        if self.ridge.shape != ABSOLUTE:
            return self
        ridge = Ridge(LOG_COSH, self.ridge.gain / _SHARPNESS)
        return Expert(ridge, self.rate * _SHARPNESS, math.nan)

    def draw(self, shape: tuple[int, int], rng: np.random.Generator) -> Array:
        """Return independent sources."""
        if self.ridge.shape == LOG_QUADRATIC:
            freedom = -2 * self.ridge.gain - 1
            return rng.standard_t(freedom, shape) / (self.rate * math.sqrt(freedom))
        standard = rng.logistic if self.ridge.shape == LOG_COSH else rng.laplace
        return standard(size=shape) / self.rate


EXPERTS = {
    "logistic": Expert(Ridge(LOG_COSH, -1.0), math.pi / math.sqrt(3), 4.0),
    "student": Expert(Ridge(LOG_QUADRATIC, -2.5), math.sqrt(0.5), 4 / 3),  # 4 degrees of freedom
    "laplace": Expert(Ridge(ABSOLUTE, -1.0), math.sqrt(2), 2.0),
}


class ExpertsFamily:
    """A `Family` for whitened data: a point is the weights.

    The location stays at the data's mean, which is the model's too. If it were free, score matching
    would pair experts into walls along the edges of real data, and leave other directions flat.
    """

    def __init__(self, expert: Expert, n_experts: int, width: int, device: Device) -> None:
        self._expert, self._device, self._width = expert.differentiable(), device, width
        self.scales = device.xp.ones(n_experts * width)

    def model(self, point: Array, dtype: DTypeLike) -> RidgeModel:
        """Return the model at a point."""
        return self._expert.model(point.reshape(-1, self._width), dtype, self._device)

    def pull_back(self, gradients: Gradients) -> Array:
        """Return a model's gradient in these coordinates."""
        return self._expert.rate * gradients[0].astype(np.float64).ravel()
