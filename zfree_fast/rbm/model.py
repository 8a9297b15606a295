"""The binary RBM: log p(v) = b.v + sum over j of softplus(c_j + w_j.v) - log Z."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import logit

from ..energy.enumeration import BitEnumeration
from ..energy.precision import largest, working_dtype
from ..energy.protocols import Backward, Energy, Markov, Subsets
from ..energy.states import Bits
from ..kernels.bits import links, subsets_direct
from ..kernels.bits.exchange import Temperatures
from ..kernels.bits.tempering import Chains, Path
from ..kernels.device import CPU, Device
from ..kernels.layout import Array, padded
from ..kernels.maths.simd import LANES, PANEL
from ..kernels.rbm import sparse_rows
from ..kernels.rbm import subsets as rbm_subsets
from ..kernels.rbm.flip_sums import flip_sums
from ..kernels.rbm.flips import weight_limit
from ..kernels.rbm.layers import Layers
from ..mcmc.likelihood import Tiltable
from ..runtime.blocking import Blocking, Gradients, Sums
from ..runtime.interrupts import short_calls
from ..runtime.memory import require_result
from ..runtime.rows import Rows, slices
from ..runtime.threads import Threads

_FEW_CHAINS = 4  # For so few, transposing the weights would take longer than a step.
_SPARSE_WORK = 1 << 24  # A block of sparse rows takes about so many multiplications.


def pad_layers(
    weights: Array, visible: Array, hidden: Array, dtype: DTypeLike, device: Device = CPU
) -> Layers:
    """Copy visible-by-hidden weights and the two biases into the kernels' layout."""
    return device.pad(weights, dtype), device.pad(visible, dtype), device.pad(hidden, dtype)


def cut_layers(layers: Sequence[Array], n_hidden: int, device: Device) -> Layers:
    """Return the weights and the two biases on the host, without their padding."""
    weights, visible, hidden = map(device.get, layers)
    return weights[:, :n_hidden], visible[: len(weights)], hidden[:n_hidden]


class Machine(Tiltable, Markov, Protocol):
    """An RBM with any visible layer, as its training sees it."""

    layers: Layers

    def hidden_means(self, block: Array) -> Array:
        """Return each hidden unit's probability of being on."""


Build = Callable[[Layers, int, Device], Machine]  # Its second argument is the hidden units.


class RBM(Energy):
    """A `BinaryModel` whose gradients are padded and ordered like its ``layers``."""

    chain_group = PANEL

    def __init__(self, layers: Layers, n_hidden: int, device: Device) -> None:
        dtype = working_dtype(layers[0].dtype, *layers)
        self.layers = layers if dtype == layers[0].dtype else pad_layers(*layers, dtype, device)
        self.weights, self.visible_bias, self.hidden_bias = self.layers
        self.width, self.n_hidden = len(self.weights), n_hidden
        self.device, self.dtype = device, dtype
        n_units = len(self.visible_bias) + len(self.hidden_bias)
        self.row_work = self.weights.size + 32 * n_units
        most = min(max((1 << 25) // self.weights.size, 128), 1024)
        most = min(most, max(32, (1 << 29) // self.weights.size))
        blocking = Blocking(max(16, (1 << 22) // self.weights.size), most, multiple=4)
        self.blocking = blocking.on(device, row_cells=3 * n_units, row_work=8 * self.weights.size)
        self._limit = weight_limit(dtype)
        self._extreme = dtype == np.float64 and largest(self.weights) > self._limit
        self._cached_growth: Array | None = None
        self._cached_network: Any = None
        self._cached_transpose: RBM | None = None

    @classmethod
    def from_components(
        cls,
        components: Array,
        visible: Array,
        hidden: Array,
        device: Device = CPU,
        dtype: DTypeLike | None = None,
    ) -> "RBM":
        """Return the model with checked parameters in scikit-learn's layout."""
        dtype = working_dtype(dtype, components, visible, hidden) if dtype else components.dtype
        return cls(pad_layers(components.T, visible, hidden, dtype, device), len(hidden), device)

    def _growth(self) -> Array:
        # Threads may each build it; cached_property would lock all instances before Python 3.12.
        if self._cached_growth is None:
            growth = self.device.empty_like(self.weights)
            self.device.rbm_flips.fill_growth(self.weights, growth)
            self._cached_growth = growth
        return self._cached_growth

    def _network(self) -> Any:
        if self._cached_network is None:
            self._cached_network = self.device.rbm.for_chains(self.layers, self.n_hidden)
        return self._cached_network

    def _fields(self, block: Array) -> tuple[Array, Array]:
        states = self.device.pad(block, self.dtype)
        fields = self.device.empty(len(block), self.n_hidden, self.dtype)
        self.device.products.affine(states, 0, self.weights, self.hidden_bias, fields)
        return states, fields

    def _flip_odds(self, states: Array, fields: Array) -> Array:
        if self._extreme:
            odds = self.device.zeros_like(states)
            self.device.rbm_flips_direct.direct_flip_odds(
                self.weights, self.visible_bias, states, fields, False, odds
            )
        else:
            odds, terms = self.device.empty_like(states), self.device.rbm_flips.empty_terms(fields)
            self.device.rbm_flips.flip_odds(
                self.n_hidden,
                self._limit,
                self._growth(),
                self.visible_bias,
                states,
                fields,
                terms,
                odds,
            )
        return odds

    def through_fields(self, states: Array, by_field: Array, by_weight: Array) -> Array:
        """Add the hidden fields' part to the weights' gradient; return the hidden biases'."""
        self.device.products.add_transposed_product(states, 0, by_field, by_weight)
        by_hidden = self.device.sums.column_sums(by_field)
        by_weight[:, self.n_hidden :] = by_hidden[self.n_hidden :] = 0
        return by_hidden

    def hidden_means(self, block: Array) -> Array:
        """Return each hidden unit's probability of being on."""
        fields = self._fields(block)[1]
        self.device.rbm.activate(fields)
        return fields[:, : self.n_hidden]

    def transform(self, rows: Rows, dtype: DTypeLike, engine: Threads) -> Array:
        """Return the `hidden_means` of all the rows. Sparse ones cost only their non-zeros."""
        if self.device.is_gpu or not rows.is_sparse:
            out = engine.new_result(rows, self.n_hidden, dtype)
            return engine.apply(lambda block, _: self.hidden_means(block), rows, self.blocking, out)
        require_result((len(rows), self.n_hidden), np.dtype(dtype).itemsize)
        out = np.empty((len(rows), self.n_hidden), self.dtype)

        def part(index: slice) -> None:
            block, means = rows.take_sparse(index, self.dtype), out[index]
            sparse_rows.hidden_means(block, self.weights, self.hidden_bias, means)

        chunks = rows.sparse_chunks(_SPARSE_WORK // len(self.hidden_bias))
        engine.run([partial(part, index) for index in chunks])
        return out.astype(dtype, copy=False)

    def energy_gradient(self, block: Array, weights: Array) -> Gradients:
        """Return the gradient of the weighted sum of free energies."""
        return self._backward(*self._fields(block), weights)

    def linearised(self, block: Array) -> tuple[Array, Backward]:
        """Return the free energies, and their gradient as a function of weights, to call once."""
        states, fields = self._fields(block)
        sums = self.device.xp.empty(len(block))
        self.device.rbm.softplus_sums(fields, self.n_hidden, sums)
        self.device.products.add_row_dots(states, self.visible_bias, sums)
        return -sums, partial(self._backward, states, fields)

    def _backward(self, states: Array, by_field: Array, weights: Array) -> Gradients:
        products, shares = self.device.products, -weights.astype(self.dtype)
        by_weight = self.device.zeros_like(self.weights)
        by_visible, by_hidden = np.empty_like(self.visible_bias), np.empty_like(self.hidden_bias)
        self.device.rbm.activate(by_field)
        by_field[:, self.n_hidden :] = 0
        products.scale_rows(by_field, shares, by_field, by_hidden)
        products.add_transposed_product(states, 0, by_field, by_weight)
        products.scale_rows(states, shares, states, by_visible)
        return by_weight, by_visible, by_hidden

    def gibbs(self, block: Array, key: int, n_steps: int, first: int) -> Array:
        """Return the visible states after ``n_steps`` draws of each layer."""
        states, kernels = self.device.pad(block, self.dtype), self.device.rbm
        if n_steps == 1 and (len(block) > _FEW_CHAINS or self.device.is_gpu):
            kernels.gibbs_step(self.layers, self.n_hidden, states, key, first)
        else:
            network = self._network()
            for steps in short_calls(n_steps, self.weights.size, len(block), self.device):
                kernels.gibbs_steps(
                    network, self.n_hidden, states, key, (steps.start, steps.stop), first
                )
        return states[:, : self.width]

    def temper(self, block: Array, free: Array, path: Path) -> Chains:
        """Return chains that have taken a path from these rows, with only ``free`` bits drawn."""
        device = self.device
        if not device.is_gpu and (grey := ~free & (block != 0) & (block != 1)).any():
            return self._temper_grey(block, free, grey, path)
        states, mask = device.pad(block, self.dtype), device.pad(free, self.dtype)
        chains = Chains(states, mask, device.zeros_like(states), device.xp.zeros(len(block)))
        by_layer = path.bases[:, : self.width], path.bases[:, self.width :]
        bases = np.concatenate([device.pad(each, self.dtype) for each in by_layer], axis=1)
        path = path._replace(bases=bases)
        device.tempering.rbm_path(self._network(), self.n_hidden, chains, path)
        visible = np.s_[:, : self.width]
        return Chains(states[visible], free, chains.sums[visible], chains.log_weights)

    def _temper_grey(self, block: Array, free: Array, grey: Array, path: Path) -> Chains:
        """Do `temper` with clamped grey values, though the CPU's kernel holds states as bits.

        Each run of chains that share grey values gets one more visible unit, which is clamped on in
        those chains alone. Its parameters are the grey units' own, summed with those values.
        """
        values = np.where(grey, block, 0)
        is_first = np.r_[True, (values[1:] != values[:-1]).any(axis=1)]
        if len(shares := values[is_first]) > PANEL:  # Every chain pays for every added unit.
            parts = []
            for at in slices(len(block), PANEL):
                own_path = path._replace(labels=path.labels[at], first=path.first + at.start)
                parts.append(self.temper(block[at], free[at], own_path))
            return Chains(*map(np.concatenate, zip(*parts, strict=True)))
        added = is_first.cumsum()[:, None] == 1 + np.arange(len(shares))
        weights, visible, hidden = cut_layers(self.layers, self.n_hidden, CPU)
        weights, visible = np.r_[weights, shares @ weights], np.r_[visible, shares @ visible]
        wider = RBM.from_components(weights.T, visible, hidden)
        visible_bases, hidden_bases = np.split(path.bases, [self.width], axis=1)
        path = path._replace(bases=np.c_[visible_bases, visible_bases @ shares.T, hidden_bases])
        chains = wider.temper(np.c_[block - values, added], np.c_[free, added & False], path)
        own = np.s_[:, : self.width]
        return Chains(chains.states[own] + values, free, chains.sums[own], chains.log_weights)

    def given(self, row: Array, free: Array) -> "RBM":
        """Return the model of a row's ``free`` units, given its others, which may be grey."""
        device, units = self.device, self.device.put(np.flatnonzero(free))
        hidden = self._fields(device.put(np.where(free, 0, row)[None]))[1][0]
        layers = pad_layers(
            self.weights[units], self.visible_bias[units], hidden, self.dtype, device
        )
        return RBM(layers, self.n_hidden, device)

    def mean_field(self, marginals: Array) -> Array:
        """Return the biases of independent bits with each row's marginals, then hidden fields."""
        hidden = self.device.get(self._fields(marginals)[1])[:, : self.n_hidden]
        return np.hstack([logit(marginals), hidden])

    def seeds(self, most: int) -> Array:
        """Return all off, all on, and what the strongest hidden units each favour and oppose."""
        weights = self.device.get(self.weights)[:, : self.n_hidden]
        strongest = np.argsort(-np.einsum("ij,ij->j", weights, weights))[: most // 2 - 1]
        axes = np.vstack([np.ones(self.width), weights[:, strongest].T])
        return (1 + np.sign(np.vstack([axes, -axes]))) / 2

    def exchange(self, states: Array, temperatures: Temperatures) -> Array:
        """Step (replicas, temperatures, hidden units) in place. Count the swaps into the model."""
        device, hidden = self.device, states.reshape(-1, states.shape[2])
        if hidden.dtype != self.dtype:  # Extreme weights have raised the model's precision.
            base = temperatures.base.astype(self.dtype)
            betas = temperatures.betas.astype(self.dtype)
            precise = states.astype(self.dtype, order="C")
            swaps = self.exchange(precise, temperatures._replace(base=base, betas=betas))
            states[:] = precise
            return swaps
        swaps = device.xp.zeros(len(states), self.dtype)
        work = device.zeros(len(hidden), self.width, self.dtype)
        device.exchange.rbm_exchange(self.layers, self.n_hidden, hidden, temperatures, swaps, work)
        return swaps

    def log_odds(self, block: Array) -> Array:
        """Return each bit's log-odds of being on, given the rest. Grey v flips to 1 - v."""
        return self._states_and_odds(block)[1][:, : self.width]

    def _states_and_odds(self, block: Array) -> tuple[Array, Array]:
        states, fields = self._fields(block)
        odds = self._flip_odds(states, fields)
        if not self._extreme and block.dtype != bool and ((block != 0) & (block != 1)).any():
            self.device.rbm_flips_direct.direct_flip_odds(
                self.weights, self.visible_bias, states, fields, True, odds
            )
        return states, odds

    @property
    def states(self) -> Bits:
        """The space of the model's states."""
        return Bits(self.width, self.n_hidden)

    def enumeration(self, engine: Threads, /) -> BitEnumeration:
        """Return the weights of all the states, which must be few."""
        return BitEnumeration(self, engine)

    def site_losses(self, block: Array) -> Array:
        """Return each row's sum of -log p(a bit | the rest)."""
        return self.flip_losses(links.PSEUDOLIKELIHOOD, block)

    def flip_losses(self, link: int, block: Array) -> Array:
        """Return each row's sum of ``link`` over its flips, which take a grey value v to 1 - v."""
        states, odds = self._states_and_odds(block)
        return self.device.links.link_losses(link, self.width, states, odds, None)[0]

    def flip_sums(self, link: int, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of `flip_losses` over binary rows, and its gradient."""
        if not (self.device.is_gpu or self._extreme):
            losses, gradients = flip_sums(
                link, self.layers, self._growth(), self.n_hidden, self._limit, block, weights
            )
            return self.device.sums.weighted_sum(losses, weights), gradients
        states, fields = self._fields(block)
        slopes = self._flip_odds(states, fields)
        losses, by_visible = self.device.links.link_losses(
            link, self.width, states, slopes, weights
        )
        by_field = self.device.zeros_like(fields)
        if self._extreme:
            by_weight = self.device.zeros_like(self.weights)
            self.device.rbm_flips_direct.direct_flip_gradients(
                self.weights, fields, slopes, by_weight, by_field
            )
        else:
            by_weight = self.device.empty_like(self.weights)
            by_site = self.device.products.transposed(slopes)
            self.device.rbm_flips.flip_gradients(
                self.n_hidden, self._limit, self._growth(), fields, by_site, by_weight, by_field
            )
        by_hidden = self.through_fields(states, by_field, by_weight)
        return self.device.sums.weighted_sum(losses, weights), (by_weight, by_visible, by_hidden)

    def subset_losses(self, subsets: Subsets, block: Array) -> Array:
        """Return each row's sum of -log p(a subset's bits | the rest)."""
        model = self._precise_for(subsets)
        states, fields = model._fields(block)
        return model._conditionals(subsets, states, fields, self.device.xp.empty(0))[0]

    def subset_sums(self, subsets: Subsets, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of `subset_losses`, and its gradient."""
        model = self._precise_for(subsets)
        states, fields = model._fields(block)
        losses, gradients = model._conditionals(subsets, states, fields, weights)
        by_weight, by_visible, by_field = gradients
        by_field = self.device.products.transposed(by_field)[: len(block)]
        by_hidden = model.through_fields(states, by_field, by_weight)
        return self.device.sums.weighted_sum(losses, weights), (by_weight, by_visible, by_hidden)

    def _can_factorise(self, subsets: Subsets) -> bool:
        size = max(sites.shape[1] for sites in subsets)
        return largest(self.weights) <= rbm_subsets.largest_weight(size, self.dtype)

    def _precise_for(self, subsets: Subsets) -> "RBM":
        if self.dtype == np.float64 or self._can_factorise(subsets):
            return self
        return RBM(pad_layers(*self.layers, np.float64, self.device), self.n_hidden, self.device)

    def _conditionals(
        self, subsets: Subsets, states: Array, fields: Array, weights: Array
    ) -> tuple[Array, Layers]:
        """Return the losses, and their gradients by weight, visible bias and transposed field."""
        device, n_rows = self.device, padded(len(states), LANES)
        spins, fields = map(device.products.transposed, (states, fields))
        losses, shares = device.xp.zeros(n_rows, self.dtype), device.pad(weights, self.dtype)
        by_visible = np.zeros_like(self.visible_bias)
        gradients = device.zeros_like(self.weights), by_visible, device.zeros_like(fields)
        direct = device.is_gpu or (self.dtype == np.float64 and not self._can_factorise(subsets))
        for sites in subsets:
            if direct:
                data = spins, fields[: self.n_hidden]
                subsets_direct.rbm_conditionals(
                    sites, self.layers, data, shares[:n_rows], device, losses, gradients
                )
            else:
                work = rbm_subsets.new_work(sites.shape[1], self.n_hidden, n_rows, self.dtype)
                rbm_subsets.conditionals(
                    sites, self.layers, (spins, fields), shares, work, losses, gradients
                )
        return losses[: len(states)], gradients

    def tilted(self, shift: Array) -> "RBM":
        """Return the model with a vector added to the visible biases."""
        visible = self.visible_bias + self.device.pad(shift, self.dtype)
        return RBM((self.weights, visible, self.hidden_bias), self.n_hidden, self.device)

    def frozen(self) -> "RBM":
        """Return a model with a copy of the layers."""
        return RBM(pad_layers(*self.layers, self.dtype, self.device), self.n_hidden, self.device)

    def narrowest(self) -> "RBM":
        """Return this model, or the one with its layers exchanged if it has fewer hidden units."""
        return self if self.width <= self.n_hidden else self.transposed()

    def transposed(self) -> "RBM":
        """Return the model with its layers exchanged."""
        if self._cached_transpose is None:
            weights = self.weights[:, : self.n_hidden]
            visible, hidden = self.hidden_bias[: self.n_hidden], self.visible_bias[: self.width]
            self._cached_transpose = RBM.from_components(weights, visible, hidden, self.device)
        return self._cached_transpose

    def visible_means(self, block: Array) -> Array:
        """Return each visible unit's probability of being on, given states of `narrowest`."""
        return block if self.width <= self.n_hidden else self.narrowest().hidden_means(block)
