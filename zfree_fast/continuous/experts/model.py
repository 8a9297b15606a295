"""Products of experts, each a density of mean 0 and variance 1 along one direction."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...kernels.continuous.projections import ABSOLUTE, FLAT_TOP, LOG_COSH, LOG_QUADRATIC
from ...kernels.device import Device
from ...kernels.layout import Array
from ...runtime.blocking import Gradients, Sums
from ..projections import Potential, ProjectionModel

# A solver sees Laplace's kink rounded, which moves the log-density by at most 0.09, within 0.1.
_KINK_STEEPNESS = 16


class Expert(NamedTuple):
    """The density exp(gain * shape(u)) of u = inverse_scale * s, for a source s."""

    shape: int
    gain: float
    inverse_scale: float
    area: float  # its integral over u
    draw: Callable[[np.random.Generator, int], Array]  # values of u


def _two_normals(rng: np.random.Generator, size: int) -> Array:
    return 2 * (rng.standard_normal(size) + rng.choice([-1, 1], size))


EXPERTS = {
    "logistic": Expert(LOG_COSH, -1, math.pi / 3**0.5, 4, lambda rng, n: rng.logistic(size=n)),
    "student": Expert(
        LOG_QUADRATIC, -2.5, 0.5**0.5, 4 / 3, lambda rng, n: rng.standard_t(4, n) / 2
    ),
    "laplace": Expert(ABSOLUTE, -1, 2**0.5, 2, lambda rng, n: rng.laplace(size=n)),
    # This mixes two normals that are as far apart as they can be with one mode.
    "flat": Expert(FLAT_TOP, 0.5, 8**0.5, math.sqrt(8 * math.pi * math.e), _two_normals),
}


class Experts:
    """A row of `EXPERTS` for each source. ``smooth`` rounds any kink, for a solver."""

    def __init__(self, names: Iterable[str], *, smooth: bool = False) -> None:
        self._each = [EXPERTS[name] for name in names]
        shapes, gains, inverse_scales, areas = np.array([each[:4] for each in self._each]).T
        self.log_area = float(
            np.log(areas / inverse_scales).sum()
        )  # the integral over all the sources
        rounded = smooth & (shapes == ABSOLUTE)
        steepness = np.where(rounded, _KINK_STEEPNESS, 1)
        self.potential = Potential(np.where(rounded, LOG_COSH, shapes), gains / steepness)
        self.inverse_scales = inverse_scales * steepness

    def model(self, weights: Array, dtype: DTypeLike, device: Device) -> "Product":
        """Return the product over the sources ``weights @ z``."""
        slopes = device.put(self.inverse_scales)[:, None] * device.put(weights)
        offsets, none = (device.xp.zeros(size) for size in weights.shape)
        return Product(self.potential, (slopes, offsets, none, none), dtype, device)

    def draw(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return independent sources."""
        sources = np.empty((len(self._each), n_rows))
        for source, each in zip(sources, self._each, strict=True):
            np.divide(each.draw(rng, n_rows), each.inverse_scale, out=source)
        return sources.T


class Product(ProjectionModel):
    """A product of experts, which is `Normalised` if it is square."""

    @cached_property
    def log_partition_sums(self) -> Sums:
        """-log |det(weights)|, which is log Z up to a constant, and its gradient."""
        weights = self.device.get(self.projections.weights).astype(np.float64)
        volume = np.linalg.slogdet(weights)[1]
        slopes = -np.linalg.inv(weights).T if np.isfinite(volume) else np.zeros_like(weights)
        return -float(volume), (self.device.put(slopes.astype(self.dtype)),)


class ExpertsFamily:
    """A `Family` for whitened data: a point is the weights.

    The location stays at the data's mean, which is the model's too. If it were free, score matching
    would pair experts into walls along the edges of real data, and leave other directions flat.
    """

    def __init__(self, names: Iterable[str], width: int, device: Device) -> None:
        self._experts, self._device, self._width = Experts(names, smooth=True), device, width
        self._inverse_scales = device.put(self._experts.inverse_scales)[:, None]
        self.scales = device.xp.ones(len(self._inverse_scales) * width)

    def model(self, point: Array, dtype: DTypeLike) -> Product:
        """Return the model at a point."""
        return self._experts.model(point.reshape(-1, self._width), dtype, self._device)

    def pull_back(self, gradients: Gradients) -> Array:
        """Return a model's gradient in these coordinates."""
        return (self._inverse_scales * gradients[0].astype(np.float64)).ravel()
