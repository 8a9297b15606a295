"""A diagonal quadratic plus potentials of projections: a Gaussian RBM, or a product of experts."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..energy.protocols import Backward, Energy
from ..kernels.continuous.projections import LOG_COSH, TILE, Projections, Run, Work
from ..kernels.device import Device
from ..kernels.layout import Array, padded
from ..kernels.maths.simd import TWO_REGISTERS
from ..runtime.blocking import Blocking, Gradients, Sums
from ..runtime.interrupts import short_calls


class Potential(NamedTuple):
    """The function ``gain * shape(u)``: one for all the projections, or one for each."""

    shape: int | Array
    gain: float | Array


# Summing out a binary hidden unit leaves softplus(u), which is this plus u / 2 + log 2.
HIDDEN_UNIT = Potential(LOG_COSH, 0.5)


class ProjectionModel(Energy):
    """A `Smooth` model: log p(z) = linear.z - stiffness.z**2 / 2 + sum(g(weights @ z + offsets)).

    ``parameters`` and gradients are in the order weights, offsets, linear, stiffness.
    """

    def __init__(
        self, potential: Potential, parameters: tuple[Array, ...], dtype: DTypeLike, device: Device
    ) -> None:
        self.device, self.dtype = device, np.dtype(dtype)
        weights, offsets, linear, stiffness, norms = (
            device.read_only(each, dtype) for each in (*parameters, (parameters[0] ** 2).sum(1))
        )
        shapes, gains = (
            device.read_only(device.put(np.full(len(weights), each, kind)), kind)
            for each, kind in zip(potential, (np.dtype(np.int8), self.dtype), strict=True)
        )
        self.projections = Projections(shapes, gains, weights, offsets, linear, stiffness, norms)
        self.n_projections, self.width = weights.shape
        self.row_work = (self.n_projections + 8) * (self.width + 24)
        least, most = (max(TILE, (1 << power) // self.row_work) for power in (22, 25))
        self.blocking = Blocking(least, min(most, 1 << 14), TILE).on(
            device, 3 * (self.n_projections + self.width), 5 * self.row_work
        )

    def _inputs(self, block: Array) -> tuple[Array, Work]:
        work = self.device.projections.new_work(self.n_projections, self.width, self.dtype)
        return self.device.read_only(block, self.dtype), work

    def _by_row(self, block: Array) -> Array:
        return self.device.xp.empty(padded(len(block)), self.dtype)

    def _by_row_and_feature(self, block: Array) -> Array:
        return self.device.empty(padded(len(block)), self.width, self.dtype, TWO_REGISTERS)

    def _new_gradients(self) -> tuple[Array, Array, Array, Array, Array]:
        by_feature = self.device.zeros(
            self.n_projections + 2, self.width, self.dtype, TWO_REGISTERS
        )
        by_offset, by_norm = self.device.xp.zeros((2, self.n_projections), self.dtype)
        return by_feature[:-2], by_offset, by_feature[-2], by_feature[-1], by_norm

    def linearised(self, block: Array) -> tuple[Array, Backward]:
        """Return `energy`, and `energy_gradient` as a function of the weights."""
        rows, work = self._inputs(block)
        out = self._by_row(block)
        slopes = self.device.empty(len(out) // TILE * self.n_projections, TILE, self.dtype)
        self.device.projections.energies(self.projections, rows, work, slopes, out)
        return out[: len(block)].astype(np.float64), partial(self._backward, rows, slopes, work)

    def _backward(self, rows: Array, slopes: Array, work: Work, weights: Array) -> Gradients:
        shares, gradients = self.device.pad(weights, self.dtype), self._new_gradients()
        self.device.projections.add_energy_gradient(rows, shares, slopes, work, gradients)
        by_weight, by_offset, by_linear, by_stiffness, _ = gradients
        features = slice(self.width)
        return by_weight[:, features], by_offset, by_linear[features], by_stiffness[features]

    def derivatives(self, block: Array) -> tuple[Array, Array]:
        """Return each row's gradient and Laplacian of log p."""
        scores, laplacians = self._by_row_and_feature(block), self._by_row(block)
        rows, work = self._inputs(block)
        self.device.projections.derivatives(self.projections, rows, work, scores, laplacians)
        constant = self.projections.stiffness.sum()
        return scores[: len(block), : self.width], laplacians[: len(block)] - constant

    def score_matching_sums(self, block: Array, weights: Array) -> Sums:
        """Return the weighted sum of |gradient| ** 2 / 2 + Laplacian, and its own gradient."""
        rows, work = self._inputs(block)
        losses = self._by_row(block)
        shares, gradients = self.device.pad(weights, self.dtype), self._new_gradients()
        self.device.projections.add_score_matching(
            self.projections, rows, shares, work, losses, gradients
        )
        by_weight, by_offset, by_linear, by_stiffness, by_norm = gradients
        features, mass = slice(self.width), float(weights.sum())
        constant = self.projections.stiffness.sum(dtype=float)
        loss = float((losses[: len(block)] * weights).sum() - mass * constant)
        by_weight = by_weight[:, features] + 2 * by_norm[:, None] * self.projections.weights
        by_stiffness = by_stiffness[features] - mass
        return loss, (by_weight, by_offset, by_linear[features], by_stiffness)

    @cached_property
    def _padded(self) -> tuple[Array, Array]:
        pad, projections = partial(self.device.pad, dtype=self.dtype), self.projections
        return pad(projections.weights.T), pad(projections.offsets)

    def fields(self, block: Array) -> Array:
        """Return ``block @ weights.T + offsets``, padded."""
        device, (weights, offsets) = self.device, self._padded
        rows = device.read_only(block, self.dtype)
        out = device.empty(len(block), self.n_projections, self.dtype)
        device.products.dense_affine(rows, weights, offsets, out, self.n_projections)
        return out

    def hidden_means(self, block: Array) -> Array:
        """Return each `HIDDEN_UNIT`'s probability of being on."""
        fields = self.fields(block)
        self.device.rbm.activate(fields)
        return fields[:, : self.n_projections]

    def gibbs(self, block: Array, key: int, n_steps: int, first: int, hops: bool = True) -> Array:
        """Return the rows after ``n_steps`` draws of each layer. The potential is `HIDDEN_UNIT`.

        With ``hops``, the hidden units are also redrawn with the visible ones integrated out, which
        lets a chain cross between distant modes.
        """
        for steps in short_calls(n_steps, self.row_work, padded(len(block)), self.device):
            out = self._by_row_and_feature(block)
            run = Run(key, steps.start, steps.stop, first, hops)
            rows, work = self._inputs(block)
            self.device.projections.gibbs_steps(self.projections, rows, work, run, out)
            block = out[: len(block), : self.width]
        return block
