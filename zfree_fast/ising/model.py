"""The Ising model in 0/1 coding: log p(x) = h.x + sum over i < j of J_ij x_i x_j - log Z."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.special import logit

from ..energy.axes import main_axes
from ..energy.enumeration import BitEnumeration
from ..energy.precision import largest, working_dtype
from ..energy.protocols import Backward, Energy, Subsets
from ..energy.states import Bits
from ..kernels.bits import links, subsets_direct
from ..kernels.bits.exchange import Temperatures
from ..kernels.bits.tempering import Chains, Path
from ..kernels.device import CPU, Device
from ..kernels.ising import few_chains, kept_fields
from ..kernels.ising import subsets as ising_subsets
from ..kernels.ising.bit_energies import bit_energies
from ..kernels.ising.couplings import Adjacency
from ..kernels.ising.kept_fields import Kept
from ..kernels.ising.sweep_choice import SETTLING_STEPS, Kernel, Run, depends_on_flips, quickest
from ..kernels.layout import Array, padded
from ..kernels.maths.simd import PANEL
from ..runtime.blocking import CALL_WORK, Blocking, Gradients, Sums
from ..runtime.interrupts import short_calls
from ..runtime.threads import Threads
from .graphs import Graph, stored_edges


class IsingModel(Energy, ABC):
    """A `BinaryModel` built on a few operations, which depend on how the couplings are stored."""

    n_hidden, chain_group = 0, PANEL
    _degree: float | None = None  # A graph's sites have so many neighbours, on average.

    def __init__(
        self, fields: Array, dtype: np.dtype[Any], row_work: int, most: int, device: Device
    ) -> None:
        self.width, self.dtype, self.device = len(fields), dtype, device
        self.fields = device.pad(fields, dtype)
        self.row_work = row_work + 32 * len(self.fields)
        blocking = Blocking(least=max(64, (1 << 22) // self.row_work), most=most, multiple=64)
        self.blocking = blocking.on(device, 4 * len(self.fields), self.row_work)

    @abstractmethod
    def _local_fields(self, states: Array) -> Array:
        """Return ``states @ couplings + fields``: each bit's log-odds given the rest."""

    @abstractmethod
    def _pair_sums(self, states: Array, slopes: Array) -> Array:
        """Return the couplings' gradient, given the derivative by each local field."""

    @abstractmethod
    def _sweep(self, spins: Array, key: int, steps: tuple[int, int], first: int) -> None:
        """Run Gibbs sweeps on sites by chains."""

    @abstractmethod
    def _sweep_kept(self, chains: Kept, key: int, steps: tuple[int, int], first: int) -> None:
        """Run Gibbs sweeps on chains that keep their local fields."""

    @abstractmethod
    def _within(self, kept: Array, fields: Array) -> "IsingModel":
        """Return the model with some fields, and the couplings among the sites of a mask."""

    @abstractmethod
    def _adjacency(self) -> Adjacency:
        """Return the couplings in CSR form."""

    @abstractmethod
    def _flat_couplings(self) -> Array:
        """Return the couplings as a vector, in the order of their gradient."""

    @abstractmethod
    def _places(self, first: Array, second: Array) -> Array:
        """Return where pairs of sites are in the flattened couplings, and in their gradient."""

    def energy_gradient(self, block: Array, weights: Array) -> Gradients:
        """Return the gradient of the weighted sum of energies."""
        return self._backward(self.device.pad(block, self.dtype), weights)

    def linearised(self, block: Array) -> tuple[Array, Backward]:
        """Return `energy`, and `energy_gradient` as a function of the weights."""
        states, sums = self.device.pad(block, self.dtype), self.device.xp.empty(len(block))
        self.device.ising.energies(states, self._local_fields(states), self.fields, sums)
        return sums, partial(self._backward, states)

    def _backward(self, states: Array, weights: Array) -> Gradients:
        slopes, sums = self.device.empty_like(states), np.empty_like(self.fields)
        self.device.products.scale_rows(states, (-0.5 * weights).astype(self.dtype), slopes, sums)
        return self._pair_sums(states, slopes), 2 * sums

    def gibbs(self, block: Array, key: int, n_steps: int, first: int) -> Array:
        """Return the chains after ``n_steps`` sweeps over the sites in order.

        Three kernels draw alike. Where the quickest depends on how often spins flip, the first few
        sweeps of a long run find that out.
        """
        if self.device.is_gpu or not n_steps:
            return self._in_panels(block, key, range(n_steps), first)
        run = Run(self.width, self._degree, self.dtype.itemsize, len(block), n_steps)
        sweeps = self._sweeps_by(quickest(run))
        if not depends_on_flips(run):
            return sweeps(block, key, range(n_steps), first)
        before = sweeps(block, key, range(SETTLING_STEPS - 1), first)
        after = sweeps(before, key, range(SETTLING_STEPS - 1, SETTLING_STEPS), first)
        sweeps = self._sweeps_by(quickest(run, flip_rate=float(np.mean(before != after))))
        return sweeps(after, key, range(SETTLING_STEPS, n_steps), first)

    def _sweeps_by(self, kernel: Kernel) -> Callable[[Array, int, range, int], Array]:
        if kernel is Kernel.KEPT_FIELDS and self._can_keep_fields:
            return self._by_flips
        return self._in_vectors if kernel is Kernel.FEW_CHAINS else self._in_panels

    @cached_property
    def _can_keep_fields(self) -> bool:
        return largest(self._flat_couplings()) <= kept_fields.coupling_limit(self.dtype)

    def _calls(self, steps: range, n_chains: int) -> Iterator[tuple[int, int]]:
        """Yield the bounds of each call's steps. No kernel takes much longer than whole panels."""
        for part in short_calls(len(steps), self.row_work, padded(n_chains), self.device):
            yield steps.start + part.start, steps.start + part.stop

    def _in_panels(self, block: Array, key: int, steps: range, first: int) -> Array:
        transposed = self.device.products.transposed
        spins = transposed(self.device.pad(block, self.dtype))[: self.width]
        for bounds in self._calls(steps, len(block)):
            self._sweep(spins, key, bounds, first)
        return transposed(spins)[: len(block), : self.width]

    def _in_vectors(self, block: Array, key: int, steps: range, first: int) -> Array:
        spins = CPU.zeros(self.width, len(block), self.dtype, multiple=few_chains.FEW)
        spins[:, : len(block)] = block.T
        graph, fields = self._adjacency(), self.fields[: self.width]
        for bounds in self._calls(steps, len(block)):
            few_chains.graph_sweeps(graph, fields, spins, key, bounds, first)
        return spins[:, : len(block)].T

    def _by_flips(self, block: Array, key: int, steps: range, first: int) -> Array:
        states = CPU.pad(block, self.dtype)
        chains = Kept(states, CPU.empty_like(states), steps.start)
        for bounds in self._calls(steps, len(block)):
            self._sweep_kept(chains, key, bounds, first)
        return states[:, : self.width]

    def temper(self, block: Array, free: Array, path: Path) -> Chains:
        """Return chains that have taken a path from these rows, with only ``free`` bits drawn."""
        device = self.device
        states, mask = device.pad(block, self.dtype), device.pad(free, self.dtype)
        chains = Chains(states, mask, device.zeros_like(states), device.xp.zeros(len(block)))
        path = path._replace(bases=device.pad(path.bases, self.dtype))
        device.tempering.ising_path(self._for_chains(), self.fields[: self.width], chains, path)
        live = np.s_[:, : self.width]
        return Chains(states[live], free, chains.sums[live], chains.log_weights)

    def _for_chains(self) -> Any:
        """Return the couplings as the kernels of `temper` and `exchange` take them."""
        return self._adjacency()

    def given(self, row: Array, free: Array) -> "IsingModel":
        """Return the model of a row's ``free`` bits, given its others."""
        fields = self.log_odds(self.device.put(np.where(free, 0, row)[None]))[0]
        return self._within(free, fields[self.device.put(np.flatnonzero(free))])

    def mean_field(self, marginals: Array) -> Array:
        """Return the fields of independent bits with each row's marginals."""
        return logit(marginals)

    def seeds(self, most: int) -> Array:
        """Return all off, all on, and the signs of the couplings' leading eigenvectors."""

        def times(rows: Array) -> Array:
            pulls = self.log_odds(self.device.put(rows)) - self.fields[: self.width]
            return self.device.get(pulls).astype(np.float64)

        axes = np.vstack([np.ones(self.width), main_axes(times, self.width, max(1, most // 16))[1]])
        return np.vstack([axes > 0, axes < 0]).astype(np.float64)

    def exchange(self, states: Array, temperatures: Temperatures) -> Array:
        """Step (replicas, temperatures, padded sites) in place. Count the swaps into the model."""
        rows = states.reshape(-1, states.shape[2]).astype(self.dtype, copy=False)
        swaps, fields = self.device.xp.zeros(len(states), self.dtype), self.fields[: self.width]
        self.device.exchange.ising_exchange(self._for_chains(), fields, rows, temperatures, swaps)
        states[:] = rows.reshape(states.shape)
        return swaps

    def log_odds(self, block: Array) -> Array:
        """Return each bit's log-odds of being on, given the rest of its row."""
        return self._local_fields(self.device.pad(block, self.dtype))[:, : self.width]

    @property
    def states(self) -> Bits:
        """The space of the model's states."""
        return Bits(self.width)

    def enumeration(self, engine: Threads, /) -> BitEnumeration:
        """Return the weights of all the states, which must be few."""
        return BitEnumeration(self, engine)

    def site_losses(self, block: Array) -> Array:
        """Return each row's sum of -log p(a bit | the rest)."""
        return self.flip_losses(links.PSEUDOLIKELIHOOD, block)

    def flip_losses(self, link: int, block: Array) -> Array:
        """Return each row's sum of ``link`` over its bit flips."""
        states = self.device.pad(block, self.dtype)
        odds = self._local_fields(states)
        return self.device.links.link_losses(link, self.width, states, odds, None)[0]

    def flip_sums(self, link: int, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of `flip_losses`, and its gradient."""
        states = self.device.pad(block, self.dtype)
        slopes = self._local_fields(states)
        losses, by_field = self.device.links.link_losses(link, self.width, states, slopes, weights)
        by_coupling = self._pair_sums(states, slopes)
        return self.device.sums.weighted_sum(losses, weights), (by_coupling, by_field)

    def subset_losses(self, subsets: Subsets, block: Array) -> Array:
        """Return each row's sum of -log p(a subset's bits | the rest)."""
        states = self.device.pad(block, self.dtype)
        return self._conditionals(subsets, states, self.device.xp.empty(0))[0]

    def subset_sums(self, subsets: Subsets, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of `subset_losses`, and its gradient."""
        states = self.device.pad(block, self.dtype)
        losses, slopes, inner = self._conditionals(subsets, states, weights)
        slopes = self.device.products.transposed(slopes)[: len(block)]
        by_coupling, sums = self._pair_sums(states, slopes), self.device.sums
        for places, by_inner in inner:
            by_place = by_inner.astype(self.dtype).ravel()
            sums.add_at(by_coupling.reshape(-1), places.ravel(), by_place)
        return sums.weighted_sum(losses, weights), (by_coupling, sums.column_sums(slopes))

    def _conditionals(
        self, subsets: Subsets, states: Array, weights: Array
    ) -> tuple[Array, Array, list[tuple[Array, Array]]]:
        """Return the losses, their slopes as sites by rows, and the gradients within subsets.

        Each of those gradients comes with its couplings' places in `_flat_couplings`.
        """
        device, transposed = self.device, self.device.products.transposed
        places = [self._places(sites[:, :, None], sites[:, None, :]) for sites in subsets]
        flat = self._flat_couplings()
        inner = [flat[each] for each in places]
        reach = max(float(abs(each).sum(axis=(1, 2)).max()) for each in inner) / 8
        dtype = self.dtype if reach <= ising_subsets.reach_limit(self.dtype) else np.float64
        spins = transposed(states).astype(dtype, copy=False)
        fields = transposed(self._local_fields(states)).astype(dtype, copy=False)
        losses, slopes = device.xp.zeros(spins.shape[1], dtype), device.zeros_like(spins)
        weights = device.pad(weights, dtype)
        by_inner = [device.xp.zeros(each.shape, dtype) for each in inner]
        for sites, couplings, out in zip(subsets, inner, by_inner, strict=True):
            couplings = couplings.astype(dtype, copy=False)
            if device.is_gpu or reach > ising_subsets.reach_limit(dtype):
                subsets_direct.ising_conditionals(
                    sites, couplings, spins, fields, weights, device, losses, (slopes, out)
                )
            else:
                work = ising_subsets.new_work(sites.shape[1], dtype)
                ising_subsets.conditionals(
                    sites, couplings, spins, fields, weights, work, losses, (slopes, out)
                )
        parts = list(zip(places, by_inner, strict=True))
        return losses[: len(states)], slopes.astype(self.dtype, copy=False), parts

    def tilted(self, shift: Array) -> Self:
        """Return the model with a vector added to the fields."""
        model = copy(self)
        model.fields = self.fields + self.device.pad(shift, self.dtype)
        return model

    def frozen(self) -> Self:
        """Return this model, since each step of a solver makes a new one."""
        return self

    def narrowest(self) -> Self:
        """Return this model, since it has one layer."""
        return self

    def visible_means(self, block: Array) -> Array:
        """Return the block unchanged, since every unit is visible."""
        return block


class DenseIsing(IsingModel):
    """Couplings in a padded matrix. A pair's derivative is the sum of its two gradient entries."""

    def __init__(self, couplings: Array, fields: Array, device: Device) -> None:
        # A block's floats take 2 MB, or a few times the gradient that it has to add up anyway.
        roomy = max((1 << 19) // couplings.shape[1], 4 * len(couplings))
        most = min(CALL_WORK // couplings.size, roomy, 4096)
        super().__init__(fields, couplings.dtype, couplings.size, max(256, most), device)
        self.couplings = couplings

    def energy(self, block: Array) -> Array:
        """Return each row's -log of the unnormalised probability. Floats need not be bits."""
        if self.device.is_gpu or block.dtype != bool:
            return super().energy(block)
        return bit_energies(self.couplings, self.fields, block)

    def flip_sums(self, link: int, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of `flip_losses`, and its gradient, from one fused kernel."""
        parameters = self.couplings, self.fields
        losses, gradients = self.device.ising.complete_flips(link, parameters, block, weights)
        return self.device.sums.weighted_sum(losses, weights), gradients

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

    def _sweep_kept(self, chains: Kept, key: int, steps: tuple[int, int], first: int) -> None:
        kept_fields.complete_sweeps(self.couplings, self.fields, chains, key, steps, first)

    def _within(self, kept: Array, fields: Array) -> "DenseIsing":
        sites = self.device.put(np.flatnonzero(kept))
        couplings = self.device.pad(self.couplings[sites[:, None], sites], self.dtype)
        return DenseIsing(couplings, fields, self.device)

    def _adjacency(self) -> Adjacency:
        return self.device.ising.complete_adjacency(self.couplings)

    def _for_chains(self) -> Any:
        return self._adjacency() if self.device.is_gpu else self.couplings

    def _flat_couplings(self) -> Array:
        return self.couplings.reshape(-1)

    def _places(self, first: Array, second: Array) -> Array:
        return first * self.couplings.shape[1] + second


class GraphIsing(IsingModel):
    """Couplings and their gradient as one value for each edge, and a last for unlinked pairs."""

    def __init__(self, graph: Graph, couplings: Array, fields: Array) -> None:
        most = max(64, min(2048, (1 << 16) // graph.n_sites))
        super().__init__(fields, couplings.dtype, 2 * len(couplings), most, graph.device)
        self.graph, self._by_edge = graph, couplings
        self._csr = graph.with_values(couplings)
        self._degree = 2 * len(couplings) / max(1, graph.n_sites)

    def _flat_couplings(self) -> Array:
        return np.concatenate([self._by_edge, self.device.xp.zeros(1, self.dtype)])

    def _local_fields(self, states: Array) -> Array:
        if not self.device.is_gpu and len(states) < few_chains.FEW:
            out = CPU.zeros_like(states)
            kept_fields.sum_fields(self._csr, self.fields[: self.width], states, out)
            return out
        spins = self.device.products.transposed(states)
        out = self.device.zeros_like(spins)
        self.device.ising.graph_fields(self._csr, self.fields[: self.width], spins, out)
        return self.device.products.transposed(out)[: len(states)]

    def _pair_sums(self, states: Array, slopes: Array) -> Array:
        out = self.device.xp.zeros(len(self._by_edge) + 1, self.dtype)
        transposed = self.device.products.transposed
        self.device.ising.edge_sums(self.graph.ends, transposed(states), transposed(slopes), out)
        return out

    def _sweep(self, spins: Array, key: int, steps: tuple[int, int], first: int) -> None:
        fields = self.fields[: self.width]
        self.device.ising.graph_sweeps(self._csr, fields, spins, key, steps, first)

    def _sweep_kept(self, chains: Kept, key: int, steps: tuple[int, int], first: int) -> None:
        kept_fields.graph_sweeps(self._csr, self.fields[: self.width], chains, key, steps, first)

    def _within(self, kept: Array, fields: Array) -> "GraphIsing":
        edges = self.device.put(np.flatnonzero(kept[self.graph.edges].all(axis=1)))
        return GraphIsing(self.graph.within(kept, self.device), self._by_edge[edges], fields)

    def _adjacency(self) -> Adjacency:
        return self._csr

    def _places(self, first: Array, second: Array) -> Array:
        return self.graph.find(first, second)


def from_matrix(
    couplings: Any, fields: Array, device: Device = CPU, dtype: DTypeLike | None = None
) -> IsingModel:
    """Return the model with checked couplings, dense or sparse, by default in their own dtype."""
    dtype = dtype or fields.dtype
    if not sparse.issparse(couplings):
        dtype = working_dtype(dtype, couplings, fields)
        return DenseIsing(device.pad(couplings, dtype), fields, device)
    graph = Graph(len(fields), stored_edges(couplings), device)
    values = couplings[graph.edges[:, 0], graph.edges[:, 1]] if len(graph.edges) else np.empty(0)
    dtype = working_dtype(dtype, values, fields)
    return GraphIsing(graph, device.put(values.astype(dtype)), fields)
