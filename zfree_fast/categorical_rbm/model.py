"""The categorical RBM: a binary RBM's log p, for rows in which each column has one feature on."""

from functools import partial

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import logsumexp, softmax

from ..energy.protocols import Backward, Energy
from ..kernels.bits.exchange import Temperatures
from ..kernels.bits.tempering import Chains, Path
from ..kernels.categorical.chains import BLOCK
from ..kernels.categorical.columns import Network
from ..kernels.device import Device
from ..kernels.layout import Array
from ..kernels.maths.philox import new_key
from ..kernels.rbm.layers import Layers
from ..rbm.model import RBM
from ..runtime.blocking import Gradients, Sums
from ..runtime.interrupts import short_calls
from ..runtime.rows import Generated, Rows, to_bits
from ..runtime.threads import Threads
from .states import Columns


class CategoricalModel(Energy):
    """A `Machine` whose blocks are rows of codes. It has a visible unit for each feature."""

    chain_group = BLOCK

    def __init__(self, states: Columns, layers: Layers, n_hidden: int, device: Device) -> None:
        self._one_hot = bits = RBM(layers, n_hidden, device)
        self.states, self.width, self.n_hidden = states, len(states.sizes), n_hidden
        self.layers, self.dtype, self.device = bits.layers, bits.dtype, device
        self.row_work, self.blocking = bits.row_work, bits.blocking._replace(multiple=BLOCK // 4)
        self.network = Network(*self.layers, n_hidden, device.put(states.starts))

    def _fields(self, block: Array) -> tuple[Array, Array]:
        codes = block.astype(np.uint16, order="C")
        fields = self.device.empty(len(block), self.n_hidden, self.dtype)
        self.device.categorical.hidden_fields(self.network, codes, fields)
        return codes, fields

    def hidden_means(self, block: Array) -> Array:
        """Return each hidden unit's probability of being on."""
        self.device.rbm.activate(fields := self._fields(block)[1])
        return fields[:, : self.n_hidden]

    def transform(self, rows: Rows, dtype: DTypeLike, engine: Threads) -> Array:
        """Return the `hidden_means` of all the rows."""
        out = np.empty((len(rows), self.n_hidden), dtype)
        return engine.apply(lambda block, _: self.hidden_means(block), rows, self.blocking, out)

    def linearised(self, block: Array) -> tuple[Array, Backward]:
        """Return the free energies, and their gradient as a function of weights."""
        sums = self.device.xp.empty(len(block))
        self.device.rbm.softplus_sums(self._fields(block)[1], self.n_hidden, sums)
        sums += self.network.visible_bias[self.states.places(block)[1]].sum(1, np.float64)
        return -sums, partial(self.energy_gradient, block)

    def energy_gradient(self, block: Array, weights: Array) -> Gradients:
        """Return the gradient of the weighted sum of free energies."""
        return self._one_hot.energy_gradient(self.states.indicators(block), weights)

    def log_conditionals(self, block: Array) -> Array:
        """Return each feature's log-probability, given the other columns of its row."""
        logits = self.device.categorical_flips.column_logits(self.network, *self._fields(block))
        return self._normalised(logits, self.device.categorical.log_totals(self.network, logits))

    def site_losses(self, block: Array) -> Array:
        """Return each row's sum of -log p(a column's state | the rest)."""
        return self.states.cell_losses(self, block).sum(axis=1, dtype=np.float64)

    def site_sums(self, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of `site_losses`, and its gradient."""
        device, logs, rows = self.device, self.log_conditionals(block), self._fields(block)
        losses = -logs[self.states.places(block)].sum(axis=1, dtype=np.float64)
        one_hot = device.pad(self.states.indicators(block), self.dtype)
        slopes = device.pad(np.exp(logs), self.dtype) - one_hot
        slopes *= weights.astype(self.dtype)[:, None]
        by_weight, by_field = device.zeros_like(self.layers[0]), device.zeros_like(rows[1])
        device.categorical_flips.pull_back(self.network, *rows, slopes, by_weight, by_field)
        by_hidden = self._one_hot.through_fields(one_hot, by_field, by_weight)
        gradients = by_weight, device.sums.column_sums(slopes), by_hidden
        return device.sums.weighted_sum(losses, weights), gradients

    def gibbs(self, block: Array, key: int, n_steps: int, first: int) -> Array:
        """Return the codes after ``n_steps`` draws of each layer."""
        codes, kernels = block.astype(np.uint16, order="C"), self.device.categorical_chains
        for steps in short_calls(n_steps, self.row_work, len(block), self.device):
            kernels.gibbs_steps(self.network, codes, key, (steps.start, steps.stop), first)
        return codes

    def temper(self, block: Array, free: Array, path: Path) -> Chains:
        """Return chains that took a path from these rows, with only ``free`` columns drawn."""
        device, codes = self.device, block.astype(np.uint16, order="C")
        by_layer = np.split(path.bases, [self.states.n_features], axis=1)
        bases = np.concatenate([device.pad(each, self.dtype) for each in by_layer], axis=1)
        mask, path = device.read_only(free, np.uint8), path._replace(bases=bases)
        log_weights = device.categorical_chains.take_path(self.network, codes, mask, path)
        return Chains(codes, free, device.xp.zeros(1), log_weights)

    def exchange(self, states: Array, temperatures: Temperatures) -> Array:
        """Step (replicas, temperatures, hidden units) in place. Count the swaps into the model."""
        hidden = states.astype(self.dtype, order="C").reshape(-1, states.shape[2])
        base = np.concatenate([temperatures.base.astype(self.dtype), 0 * self.layers[2]])
        temperatures = temperatures._replace(base=base, betas=temperatures.betas.astype(self.dtype))
        swaps = self.device.categorical_chains.exchange(self.network, hidden, temperatures)
        states[:] = hidden.reshape(states.shape)
        return swaps

    def given(self, row: Array, free: Array) -> "CategoricalModel":
        """Return the model of a row's ``free`` columns, given its others."""
        bits = self._one_hot.given(self.states.indicators(row[None])[0], free[self.states.owners])
        columns = Columns(self.states.sizes[free], self.n_hidden)
        return CategoricalModel(columns, bits.layers, self.n_hidden, self.device)

    def mean_field(self, marginals: Array) -> Array:
        """Return the fields of independent columns with each row's marginals, then hidden ones."""
        bases = self._one_hot.mean_field(marginals)
        bases[:, : self.states.n_features] = self.states.independent_fields(marginals)
        return bases

    def seeds(self, most: int) -> Array:
        """Return the states that the strongest hidden units each favour and oppose."""
        weights = self.device.get(self.layers[0])[:, : self.n_hidden].T
        axes = weights[np.argsort(-np.einsum("ji,ji->j", weights, weights))[: most // 2]]
        axes, states = np.vstack([axes, -axes]), self.states
        return 1.0 * (axes == np.maximum.reduceat(axes, states.starts[:-1], 1)[:, states.owners])

    def tilted(self, shift: Array) -> "CategoricalModel":
        """Return the model with a vector added to the visible biases."""
        layers = self._one_hot.tilted(shift).layers
        return CategoricalModel(self.states, layers, self.n_hidden, self.device)

    def enumeration(self, engine: Threads, /) -> "LayerEnumeration":
        """Return the weights of all the states of one layer, which must be few."""
        return LayerEnumeration(self, engine)

    def _emitted(self, hidden: Array) -> tuple[Array, Array]:
        """Return the features' logits given some hidden values, and each column's normaliser."""
        device, down = self.device, self._one_hot.transposed().weights
        logits = device.empty(len(hidden), self.states.n_features, self.dtype)
        device.products.affine(device.pad(hidden, self.dtype), 0, down, self.layers[1], logits)
        return logits, device.categorical.log_totals(self.network, logits)

    def _normalised(self, logits: Array, totals: Array) -> Array:
        return logits[:, : self.states.n_features] - totals[:, self.device.put(self.states.owners)]

    def visible_means(self, hidden: Array) -> Array:
        """Return each feature's probability, given some hidden values."""
        return np.exp(self._normalised(*self._emitted(hidden)))

    def emit(self, key: int, bits: Array, first: int) -> Array:
        """Draw a row for each of some hidden states, which are numbered from ``first``."""
        hidden = self.device.pad(bits, self.dtype)
        return self.device.categorical_chains.emit(self.network, hidden, key, first)

    def hidden_energy(self, bits: Array) -> Array:
        """Return the energies of some hidden states, with the columns summed out."""
        return -self._emitted(bits)[1].sum(axis=1) - (bits * self.layers[2][: self.n_hidden]).sum(1)


class LayerEnumeration:
    """The weight of every state of the layer that has fewer, with the other summed out."""

    def __init__(self, model: CategoricalModel, engine: Threads) -> None:
        self._model, self._engine, states = model, engine, model.states
        self._is_hidden = states.n_hidden_rows < states.n_rows
        self._decode = partial(to_bits, width=model.n_hidden) if self._is_hidden else states.decoded
        count = min(states.n_hidden_rows, states.n_rows)
        table = Generated((count, 1), lambda at: self._decode(np.arange(at.start, at.stop)))
        energy = model.hidden_energy if self._is_hidden else model.energy
        self._logs = -engine.each(energy, Rows(table), model.blocking)

    def log_partition(self) -> float:
        """Return log Z."""
        return float(logsumexp(self._logs))

    def draw(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Return independent draws."""
        model, emit = self._model, partial(self._model.emit, new_key(rng))
        picks = self._decode(rng.choice(len(self._logs), n_rows, p=softmax(self._logs)))
        if not self._is_hidden:
            return picks
        out = np.empty((n_rows, model.width), np.uint16)
        return self._engine.apply(emit, Rows(picks), model.blocking, out)
