"""Plain mini-batch steps for an RBM, centred or not, in float32 arithmetic."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..data.rows import slices
from ..engines.threads import Threads
from ..kernels import layout
from ..kernels.centring import Offsets, centred_step
from ..kernels.layout import Array
from ..kernels.rbm import Layers
from ..kernels.rbm_contrastive import Plan, State, contrastive_steps
from ..kernels.simd import PANEL
from ..kernels.team import new_board
from ..models.precision import largest
from ..models.rbm import RBM
from ..objectives.bit_flips import BitFlips
from ..objectives.contrastive import Contrastive

_TRACKING_ROWS = 1000  # lambda is the hidden means' average over about this many recent rows


@dataclass
class CentredSteps(ABC):
    """`Steps` that move ``layers`` and the hidden offsets in place."""

    layers: Layers
    n_hidden: int
    offsets: Offsets  # zeros, unless centred
    centred: bool
    l2: float  # the penalty that one row bears
    batch_size: int
    engine: Threads

    @property
    def most_rows(self) -> int:
        """The rows in one call of `advance`."""
        return (1 << 30) // self.layers[0].size

    @abstractmethod
    def advance(self, chunk: Array, rates: Array, key: int) -> None:
        """Take one step for each batch of ``chunk``."""

    def _per_row(self, rates: Array) -> Array:
        """Return the step for one row, shortened so that the penalty cannot overshoot zero."""
        return rates / (1 + rates * self.l2) / self.batch_size

    def largest(self) -> float:
        """Return the greatest magnitude among the parameters."""
        return largest(np.array([largest(layer) for layer in self.layers]))

    def model(self) -> RBM:
        """Return the current model, which shares the layers' memory."""
        return RBM(self.layers, self.n_hidden)


@dataclass
class FlipSteps(CentredSteps):
    """Steps on a bit-flip loss."""

    objective: BitFlips

    def advance(self, chunk: Array, rates: Array, key: int) -> None:
        """Take one step for each batch of ``chunk``."""
        # Ratio matching is flatter, so it takes longer steps for the same learning rate.
        rates, dtype = self._per_row(rates * self.objective.power**2), self.layers[0].dtype
        for rate, index in zip(rates, slices(len(chunk), self.batch_size), strict=True):
            batch = chunk[index]
            sums = self.objective.batch_gradient(self.model(), batch, key, self.engine)
            by_weight, by_visible, by_hidden = (np.asarray(each, dtype) for each in sums)
            gradients = by_weight, by_visible, by_hidden
            centred_step(self.layers, gradients, self.offsets, rate, len(batch) * self.l2)
        if self.centred:
            sample, offsets = chunk[-_TRACKING_ROWS:], self.offsets.hidden[: self.n_hidden]
            means = self.model().hidden_means(sample).mean(axis=0)
            offsets += len(sample) / _TRACKING_ROWS * (means - offsets)


@dataclass
class FusedSteps(CentredSteps):
    """CD or SML in one kernel. ``chains`` are hidden states, a row for each row of a batch."""

    objective: Contrastive
    chains: Array

    def __post_init__(self) -> None:
        weights, visible_bias, hidden_bias = self.layers
        parts, rows, dtype = self._count_parts(), 2 * self.batch_size, weights.dtype
        shares = layout.zeros(parts, self.n_hidden, dtype)
        shares[0] = hidden_bias
        self._state = State(
            weights=weights,
            visible_bias=visible_bias,
            hidden_biases=shares,
            offsets=self.offsets,
            chains=self.chains,
            visible=layout.zeros(rows + 1, len(weights), dtype),
            fields=layout.zeros(parts * rows, self.n_hidden, dtype).reshape(parts, rows, -1),
            moves=layout.zeros(rows + 1, self.n_hidden, dtype),
            live=layout.pad(np.ones(self.n_hidden), dtype),
        )

    def _count_parts(self) -> int:
        """Return a power of two that leaves each part much more to compute than to exchange."""
        weights, visible_bias, _ = self.layers
        affordable = min(len(visible_bias) // (4 * PANEL), weights.size * self.batch_size >> 19, 16)
        return 1 << max(0, affordable.bit_length() - 1)

    @property
    def most_rows(self) -> int:
        """The rows in one call of `advance`."""
        return super().most_rows // self.objective.n_gibbs_steps

    def advance(self, chunk: Array, rates: Array, key: int) -> None:
        """Take one step for each batch of ``chunk``."""
        state, parts = self._state, len(self._state.fields)
        plan = Plan(
            rates=self._per_row(rates),
            batch_size=self.batch_size,
            n_hidden=self.n_hidden,
            n_gibbs_steps=self.objective.n_gibbs_steps,
            persistent=self.objective.persistent,
            l2=self.l2,
            tracking=self.centred / max(_TRACKING_ROWS, 2 * self.batch_size),
            key=key,
        )
        data = layout.pad(chunk, state.weights.dtype)
        self.engine.together(partial(contrastive_steps, state, plan, data, new_board(parts)), parts)
        # Padding must stay zero for the other kernels.
        state.visible_bias[len(state.weights) :] = 0
        state.hidden_biases.sum(axis=0, out=self.layers[2])
