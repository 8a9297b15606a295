"""The Ising model in 0/1 coding: log p(x) = h.x + sum over i < j of J_ij x_i x_j - log Z."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from ..data.parameters import stored_edges
from ..data.rows import slices
from ..kernels.devices import CPU, Device
from ..kernels.layout import Array
from .flips import link_losses
from .graphs import Graph
from .precision import working_dtype
from .protocols import Blocking, Gradients, Sums

_CALL_WORK = 1 << 31  # multiplications in one call of a Gibbs kernel, so that Ctrl-C is answered
_TILE_ROWS = 128


class IsingModel(ABC):
    """A `Model` built on three operations, which depend on how the couplings are stored."""

    def __init__(
        self, fields: Array, dtype: np.dtype[Any], row_work: int, most: int, device: Device
    ) -> None:
        self.width, self.dtype, self.fields = len(fields), dtype, device.pad(fields, dtype)
        self.device = device
        self._row_work = row_work + 32 * len(self.fields)
        blocking = Blocking(least=max(64, (1 << 22) // self._row_work), most=most, multiple=64)
        self.blocking = blocking.on(device, 4 * len(self.fields), self._row_work)

    @abstractmethod
    def _local_fields(self, states: Array) -> Array:
        """Return ``states @ couplings + fields``: each bit's log-odds given the rest."""

    @abstractmethod
    def _pair_sums(self, states: Array, slopes: Array) -> Array:
        """Return the couplings' gradient, given the derivative by each local field."""

    @abstractmethod
    def _sweep(self, spins: Array, key: int, steps: tuple[int, int], first: int) -> None:
        """Run Gibbs sweeps on sites by chains."""

    def energy(self, block: Array) -> Array:
        """Return each row's energy."""
        states = self.device.pad(block, self.dtype)
        halves = self._local_fields(states)[:, : self.width] + self.fields[: self.width]
        return -0.5 * (states[:, : self.width] * halves).sum(axis=1, dtype=np.float64)

    def energy_gradient(self, block: Array, weights: Array) -> Gradients:
        """Return the gradient of the weighted sum of energies."""
        states = self.device.pad(block, self.dtype)
        slopes = states * (-0.5 * weights[:, None]).astype(self.dtype)
        return self._pair_sums(states, slopes), 2 * slopes.sum(axis=0)

    def gibbs(self, block: Array, key: int, n_steps: int, first: int) -> Array:
        """Return the chains after ``n_steps`` sweeps over the sites in order."""
        spins = self.device.pad(block.T, self.dtype)
        most = _CALL_WORK * self.device.speed // (self._row_work * spins.shape[1])
        for steps in slices(n_steps, max(1, most)):
            self._sweep(spins, key, (steps.start, steps.stop), first)
        return spins[:, : len(block)].T

    def flip_losses(self, link: int, block: Array) -> Array:
        """Return each row's sum of ``link`` over its bit flips."""
        states = self.device.pad(block, self.dtype)
        return link_losses(self.device, link, self.width, states, self._local_fields(states))[0]

    def flip_sums(self, link: int, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of `flip_losses`, and its gradient."""
        states = self.device.pad(block, self.dtype)
        slopes = self._local_fields(states)
        losses, by_field = link_losses(self.device, link, self.width, states, slopes, weights)
        return float((losses * weights).sum()), (self._pair_sums(states, slopes), by_field)


class DenseIsing(IsingModel):
    """Couplings in a padded matrix. A pair's derivative is the sum of its two gradient entries."""

    def __init__(self, couplings: Array, fields: Array, device: Device) -> None:
        most = min((1 << 29) // couplings.size, (1 << 19) // couplings.shape[1], 4096)
        super().__init__(fields, couplings.dtype, couplings.size, max(256, most), device)
        self.couplings = couplings

    def flip_sums(self, link: int, block: Array, weights: Array) -> Sums:
        """Do the same in one kernel: the steps are too short to return to Python between them."""
        device, losses = self.device, self.device.xp.empty(len(block))
        height = len(block) if device.is_gpu else min(len(block), _TILE_ROWS)
        work = self.device.zeros(2 * height, self.width, self.dtype)
        gradients = (
            self.device.zeros(self.width, self.width, self.dtype),
            np.zeros_like(self.fields),
        )
        bits, shares = device.read_only(block, np.uint8), weights.astype(self.dtype)
        parameters, tiles = (self.couplings, self.fields), (work[:height], work[height:])
        self.device.ising.complete_flips(link, parameters, bits, shares, tiles, losses, gradients)
        return float((losses * weights).sum()), gradients

    def _local_fields(self, states: Array) -> Array:
        out = self.device.empty_like(states)
        self.device.products.affine(states, 0, self.couplings, self.fields, out)
        return out

    def _pair_sums(self, states: Array, slopes: Array) -> Array:
        out = self.device.zeros(self.width, self.width, self.dtype)
        self.device.products.add_transposed_product(states, 0, slopes, out)
        return out

    def _sweep(self, spins: Array, key: int, steps: tuple[int, int], first: int) -> None:
        self.device.ising.complete_sweeps(self.couplings, self.fields, spins, key, steps, first)


class GraphIsing(IsingModel):
    """Couplings and their gradient as one value an edge."""

    def __init__(self, graph: Graph, couplings: Array, fields: Array) -> None:
        most = max(64, min(2048, (1 << 16) // graph.n_sites))
        super().__init__(fields, couplings.dtype, 2 * len(couplings), most, graph.device)
        self.graph, self._adjacency = graph, graph.with_values(couplings)

    def _local_fields(self, states: Array) -> Array:
        spins = self.device.products.transposed(states)
        out = self.device.zeros_like(spins)
        self.device.ising.graph_fields(self._adjacency, self.fields[: self.width], spins, out)
        return self.device.products.transposed(out)[: len(states)]

    def _pair_sums(self, states: Array, slopes: Array) -> Array:
        out = self.device.xp.empty(len(self.graph.edges), self.dtype)
        self.device.ising.edge_sums(
            self.graph.ends,
            self.device.products.transposed(states),
            self.device.products.transposed(slopes),
            out,
        )
        return out

    def _sweep(self, spins: Array, key: int, steps: tuple[int, int], first: int) -> None:
        self.device.ising.graph_sweeps(
            self._adjacency, self.fields[: self.width], spins, key, steps, first
        )


def from_matrix(couplings: Any, fields: Array, device: Device = CPU) -> IsingModel:
    """Return the model with checked couplings, dense or sparse."""
    if not sparse.issparse(couplings):
        dtype = working_dtype(fields.dtype, couplings, fields)
        return DenseIsing(device.pad(couplings, dtype), fields, device)
    graph = Graph(len(fields), stored_edges(couplings), device)
    values = couplings[graph.edges[:, 0], graph.edges[:, 1]] if len(graph.edges) else np.empty(0)
    dtype = working_dtype(fields.dtype, values, fields)
    return GraphIsing(graph, device.put(values.astype(dtype)), fields)
