"""L-BFGS, with Andrew and Gao's orthant-wise treatment of an L1 term.

SciPy's L-BFGS-B costs more an iteration than the kernels do, and its line search trusts the last
digits of a loss that float32 arithmetic does not supply.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..kernels.devices import CPU, Device
from ..kernels.layout import Array

_MEMORY = 10
_TRIALS = 20
_DECREASE, _FLATTENING = 1e-4, 0.1  # the Wolfe conditions


class Iterate(NamedTuple):
    """A point, with what is known there."""

    point: Array
    loss: float  # with the L1 term
    gradient: Array  # without it
    slope: Array  # the least subgradient, which is zero at an optimum

    @property
    def residual(self) -> float:
        """The largest entry of the slope."""
        return float(np.abs(self.slope).max())


def dot(left: Array, right: Array) -> float:
    """Return an inner product without BLAS, whose idle threads would spin against the kernels'."""
    return float(np.einsum("i,i", left, right))


class _Curvature:
    """The last few steps and gradient changes. They only steer, so float32 is enough."""

    def __init__(self, size: int, device: Device) -> None:
        self._two_loops = device.quasi_newton.two_loops
        self.size, self.count = size, 0  # pair k lies in row k % _MEMORY
        self._steps, self._changes = (device.zeros(_MEMORY, size, np.float32) for _ in range(2))
        self._agreements, self._vector = np.empty(_MEMORY), device.zeros(1, size, np.float32)[0]

    def add(self, step: Array, change: Array) -> None:
        length = dot(step, step) ** 0.5  # a common factor cancels, and keeps float32 in range
        if length and (agreement := dot(step, change) / length**2) > 1e-12:
            row, self.count = self.count % _MEMORY, self.count + 1
            self._steps[row, : self.size] = step / length
            self._changes[row, : self.size] = change / length
            self._agreements[row] = agreement

    def solve(self, slope: Array) -> Array:
        """Return the estimated inverse Hessian times ``slope``."""
        length = dot(slope, slope) ** 0.5
        if not self.count:
            return slope / max(1.0, length)
        self._vector[: self.size] = slope / length
        rows = np.arange(max(0, self.count - _MEMORY), self.count) % _MEMORY
        pairs = self._steps, self._changes, self._agreements
        self._two_loops(pairs, rows, np.empty(_MEMORY), self._vector)
        return length * self._vector[: self.size].astype(np.float64)


def _search(
    visit: Callable[[Array], Iterate], here: Iterate, direction: Array, n_l1: int, noise: float
) -> Iterate | None:
    """Return a lower point, at which the slope has flattened if possible."""
    orthant = np.sign(np.where(here.point[:n_l1] != 0, here.point[:n_l1], -here.slope[:n_l1]))
    best, size, low, high = None, 1.0, 0.0, np.inf
    for _ in range(_TRIALS):
        point = here.point + size * direction
        point[:n_l1][point[:n_l1] * orthant <= 0] = 0  # no weight crosses zero in one step
        there, step = visit(point), point - here.point
        expected, bend = dot(here.slope, step), dot(there.gradient - here.gradient, step)
        change = there.loss - here.loss
        if abs(change) <= noise * abs(here.loss):  # rounding hides it, but the gradients know
            change = expected + bend / 2
        if expected < 0 and change <= _DECREASE * expected:
            best, low = there, size
            if bend >= -_FLATTENING * expected or high < np.inf:
                break
            size = 3 * low
        elif best is not None:
            break
        else:  # to the bottom of the parabola through what is known, within limits
            bottom = -expected / (2 * (change - expected)) if change > expected else 0.0
            high, size = size, size * min(max(bottom, 0.1), 0.5)
    return best


def lbfgs(
    function: Callable[[Array], tuple[float, Array]],
    start: Array,
    l1: Array,
    noise: float,
    device: Device = CPU,
) -> Iterator[Iterate]:
    """Yield the start and then ever lower points, until no step makes progress.

    The loss is ``function(x)[0] + l1 @ abs(x[:len(l1)])``, with relative rounding error ``noise``.
    """
    n_l1, curvature = len(l1), _Curvature(len(start), device)

    def visit(point: Array) -> Iterate:
        loss, gradient = function(point)
        if not n_l1:
            return Iterate(point, loss, gradient, gradient)
        weights, slope = point[:n_l1], gradient.copy()
        slope[:n_l1] += np.where(
            weights != 0, l1 * np.sign(weights), -np.clip(gradient[:n_l1], -l1, l1)
        )
        return Iterate(point, loss + dot(l1, np.abs(weights)), gradient, slope)

    here = visit(start)
    yield here
    while here.residual > 0:
        there = _search(visit, here, -curvature.solve(here.slope), n_l1, noise)
        if there is None:
            if not curvature.count:
                return
            curvature.count = 0
            continue
        step, change = there.point - here.point, there.gradient - here.gradient
        change[:n_l1][step[:n_l1] == 0] = 0  # learn the curvature among the free weights only
        curvature.add(step, change)
        here = there
        yield here
