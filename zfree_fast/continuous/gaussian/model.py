"""The Gaussian: log p(z) = linear.z - z.precision.z / 2 - log Z."""

from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from ...energy.precision import working_dtype
from ...ising.graphs import Graph
from ...ising.model import DenseIsing
from ...kernels.continuous.quadratic import quadratic_forms
from ...kernels.device import Device
from ...kernels.layout import Array
from ...runtime.blocking import Gradients


class Gaussian(DenseIsing):
    """A `Smooth` model. Its energy is an Ising model's, with a diagonal and on real values."""

    def __init__(self, precision: Array, linear: Array, dtype: DTypeLike, device: Device) -> None:
        dtype = working_dtype(dtype, precision, linear)
        super().__init__(device.pad(-precision, dtype), linear, device)
        self._laplacian = -float(precision.diagonal().sum())

    @cached_property
    def _upper(self) -> Array:
        """The triangle whose quadratic form is the energy's."""
        upper = np.triu(-self.couplings[:, : self.width])
        upper.flat[:: self.width + 1] /= 2
        return upper

    def energy(self, block: Array) -> Array:
        """Return each row's -log of the unnormalised density."""
        if self.device.is_gpu:
            return super().energy(block)
        return quadratic_forms(self._upper, self.fields, block).astype(np.float64, copy=False)

    def derivatives(self, block: Array) -> tuple[Array, Array]:
        """Return each row's gradient and Laplacian of log p."""
        device, rows = self.device, self.device.read_only(block, self.dtype)
        scores = device.empty(len(rows), self.width, self.dtype)
        device.products.dense_affine(rows, self.couplings, self.fields, scores, self.width)
        return scores[:, : self.width], device.xp.full(len(rows), self._laplacian)


class GaussianFamily:
    """A `Family` whose points are the precision on a graph's edges, its diagonal and `linear`."""

    def __init__(self, graph: Graph, l2: float) -> None:
        self._graph, xp = graph, graph.device.xp
        self.scales = xp.full(len(graph.edges), (1 + l2) ** -0.5)
        self._sites = xp.arange(graph.n_sites)

    def point(self, precision: Array) -> Array:
        """Return the point of a Gaussian with mean zero."""
        precision = self._graph.device.put(precision)
        pairs, diagonal = precision[tuple(self._graph.ends.T)], precision.diagonal()
        return np.concatenate([pairs / self.scales, diagonal, np.zeros_like(diagonal)])

    def parameters(self, point: Array) -> tuple[Array, Array]:
        """Return the precision and the linear term."""
        size, width = len(self.scales), len(self._sites)
        precision = self._graph.to_dense(self.scales * point[:size], np.float64)[:, :width]
        precision[self._sites, self._sites] = point[size:-width]
        return precision, point[-width:]

    def model(self, point: Array, dtype: DTypeLike) -> Gaussian:
        """Return the model at a point."""
        return Gaussian(*self.parameters(point), dtype, self._graph.device)

    def pull_back(self, gradients: Gradients) -> Array:
        """Return a model's gradient in these coordinates."""
        by_coupling, by_linear = gradients
        pairs = self._graph.tie(by_coupling)
        diagonal = by_coupling[self._sites, self._sites]
        return np.concatenate([-self.scales * pairs, -diagonal, by_linear[: len(self._sites)]])
