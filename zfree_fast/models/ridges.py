"""A diagonal quadratic plus ridge functions: a Gaussian RBM, or a product of experts."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..kernels.devices import Device
from ..kernels.layout import Array, padded
from ..kernels.ridges import LOG_COSH, TILE, Ridges, Run, Work
from ..kernels.simd import TWO_REGISTERS
from .interrupts import short_calls
from .protocols import Backward, Blocking, Gradients, Sums


class Ridge(NamedTuple):
    """The function ``gain * shape(u)``."""

    shape: int
    gain: float


HIDDEN_UNIT = Ridge(LOG_COSH, 0.5)  # softplus(u) - u / 2 - log 2


class RidgeModel:
    """A `Smooth` model: log p(z) = linear.z - stiffness.z**2 / 2 + sum(g(weights @ z + offsets)).

    ``parameters`` and gradients are in the order weights, offsets, linear, stiffness.
    """

    def __init__(
        self, ridge: Ridge, parameters: tuple[Array, ...], dtype: DTypeLike, device: Device
    ) -> None:
        self.device, self.dtype = device, np.dtype(dtype)
        weights, offsets, linear, stiffness, norms = (
            device.read_only(each, dtype) for each in (*parameters, (parameters[0] ** 2).sum(1))
        )
        gain: Any = np.array(ridge.gain, dtype)[()]
        self.ridges = Ridges(ridge.shape, gain, weights, offsets, linear, stiffness, norms)
        self.n_ridges, self.width = weights.shape
        self.row_work = (self.n_ridges + 8) * (self.width + 24)
        least, most = (max(TILE, (1 << power) // self.row_work) for power in (22, 25))
        self.blocking = Blocking(least, min(most, 1 << 14), TILE).on(
            device, 3 * (self.n_ridges + self.width), 5 * self.row_work
        )

    def _inputs(self, block: Array) -> tuple[Array, Work]:
        work = self.device.ridges.new_work(self.n_ridges, self.width, self.dtype)
        return self.device.read_only(block, self.dtype), work

    def _by_row(self, block: Array) -> Array:
        return self.device.xp.empty(padded(len(block)), self.dtype)

    def _by_row_and_feature(self, block: Array) -> Array:
        return self.device.empty(padded(len(block)), self.width, self.dtype, TWO_REGISTERS)

    def _new_gradients(self) -> tuple[Array, Array, Array, Array, Array]:
        by_feature = self.device.zeros(self.n_ridges + 2, self.width, self.dtype, TWO_REGISTERS)
        by_offset, by_norm = self.device.xp.zeros((2, self.n_ridges), self.dtype)
        return by_feature[:-2], by_offset, by_feature[-2], by_feature[-1], by_norm

    def energy(self, block: Array) -> Array:
        """Return each row's energy."""
        return self.linearised(block)[0]

    def energy_gradient(self, block: Array, weights: Array) -> Gradients:
        """Return the gradient of the weighted sum of energies."""
        return self.linearised(block)[1](weights)

    def linearised(self, block: Array) -> tuple[Array, Backward]:
        """Return `energy`, and `energy_gradient` as a function of the weights."""
        (rows, work), out = self._inputs(block), self._by_row(block)
        slopes = self.device.empty(len(out) // TILE * self.n_ridges, TILE, self.dtype)
        self.device.ridges.energies(self.ridges, rows, work, slopes, out)
        return out[: len(block)].astype(np.float64), partial(self._backward, rows, slopes, work)

    def _backward(self, rows: Array, slopes: Array, work: Work, weights: Array) -> Gradients:
        shares, gradients = self.device.pad(weights, self.dtype), self._new_gradients()
        self.device.ridges.add_energy_gradient(rows, shares, slopes, work, gradients)
        by_weight, by_offset, by_linear, by_stiffness, _ = gradients
        features = slice(self.width)
        return by_weight[:, features], by_offset, by_linear[features], by_stiffness[features]

    def derivatives(self, block: Array) -> tuple[Array, Array]:
        """Return each row's gradient and Laplacian of log p."""
        scores, laplacians = self._by_row_and_feature(block), self._by_row(block)
        self.device.ridges.derivatives(self.ridges, *self._inputs(block), scores, laplacians)
        constant = self.ridges.stiffness.sum()
        return scores[: len(block), : self.width], laplacians[: len(block)] - constant

    def score_matching_sums(self, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of |gradient| ** 2 / 2 + Laplacian, and its own gradient."""
        (rows, work), losses = self._inputs(block), self._by_row(block)
        shares, gradients = self.device.pad(weights, self.dtype), self._new_gradients()
        self.device.ridges.add_score_matching(self.ridges, rows, shares, work, losses, gradients)
        by_weight, by_offset, by_linear, by_stiffness, by_norm = gradients
        features, mass = slice(self.width), float(weights.sum())
        constant = self.ridges.stiffness.sum(dtype=float)
        loss = float((losses[: len(block)] * weights).sum() - mass * constant)
        by_weight = by_weight[:, features] + 2 * by_norm[:, None] * self.ridges.weights
        by_stiffness = by_stiffness[features] - mass
        return loss, (by_weight, by_offset, by_linear[features], by_stiffness)

    def fields(self, block: Array) -> Array:
        """Return ``block @ weights.T + offsets``, padded."""
        device, ridges = self.device, self.ridges
        rows, weights, offsets = (
            device.pad(each, self.dtype) for each in (block, ridges.weights.T, ridges.offsets)
        )
        out = device.empty(len(block), self.n_ridges, self.dtype)
        device.products.affine(rows, 0, weights, offsets, out)
        return out

    def gibbs(self, block: Array, key: int, n_steps: int, first: int, hops: bool = True) -> Array:
        """Return the rows after ``n_steps`` draws of each layer. The ridges are `HIDDEN_UNIT`s.

        With ``hops``, the hidden units are also redrawn with the visible ones integrated out, which
        lets a chain cross between distant modes.
        """
        for steps in short_calls(n_steps, self.row_work * padded(len(block)), self.device):
            out = self._by_row_and_feature(block)
            run = Run(key, steps.start, steps.stop, first, hops)
            self.device.ridges.gibbs_steps(self.ridges, *self._inputs(block), run, out)
            block = out[: len(block), : self.width]
        return block
