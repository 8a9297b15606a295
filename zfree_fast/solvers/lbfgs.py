"""L-BFGS, with Andrew and Gao's orthant-wise treatment of an L1 term.

SciPy's L-BFGS-B costs more an iteration than the kernels do, and its line search trusts the last
digits of a loss that float32 arithmetic does not supply.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..kernels.layout import Array
from .vectors import Vectors

_TRIALS = 20
_DECREASE, _FLATTENING = 1e-4, 0.1  # the Wolfe conditions
_FIRST_FACTOR = 0.3


class Iterate(NamedTuple):
    """A point, with what is known there."""

    point: Array
    loss: float  # with the L1 term
    gradient: Array  # without it
    slope: Array  # the least subgradient, which is zero at an optimum
    residual: float  # the largest entry of the slope


class _Step(NamedTuple):
    """Where a step ends, its multiple of the direction, and the products from `along_step`."""

    end: Iterate
    length: float
    expected: float
    bend: float
    square: float
    overlap: float
    turn: float


def dot(left: Array, right: Array) -> float:
    """Return an inner product without BLAS, whose idle threads would spin against the kernels'."""
    return float(np.einsum("i,i", left, right))


def _memory(size: int) -> int:
    """Return how many steps to remember. Past the cache, more cost more time than they save."""
    return 10 if size <= 1 << 20 else 4


def working_bytes(size: int, itemsize: int, *, lean: bool) -> int:
    """Return the memory that `lbfgs` holds: a direction, any history, and points with gradients."""
    return size * (5 * itemsize if lean else 4 * (2 * _memory(size) + 1) + 6 * itemsize)


class _Curvature:
    """The last few steps and gradient changes. They only steer, so float32 is enough."""

    def __init__(self, kernels: Vectors, n_l1: int) -> None:
        size = kernels.size
        self._kernels, self._memory = kernels, _memory(size)
        self._size, self._n_l1, self.count = size, n_l1, 0  # pair k lies in row k % memory
        vectors = kernels.device.empty(2 * self._memory + 1, size, np.float32)
        vectors[:, size:] = 0
        self._steps, self._changes = vectors[: self._memory], vectors[self._memory : -1]
        self._agreements, self._vector = [0.0] * self._memory, vectors[-1]

    def add(self, start: Iterate, step: _Step) -> None:
        if step.square and (agreement := step.bend / step.square) > 1e-12:
            row, self.count = self.count % self._memory, self.count + 1
            moved, change = self._steps[row, : self._size], self._changes[row, : self._size]
            scale = step.square**-0.5  # a common factor cancels, and keeps float32 in range
            self._kernels.combine(scale, step.end.point, -1.0, start.point, moved)
            self._kernels.combine(scale, step.end.gradient, -1.0, start.gradient, change)
            change[: self._n_l1][moved[: self._n_l1] == 0] = 0  # learn among the free weights only
            self._agreements[row] = agreement

    def descent(self, here: Iterate) -> tuple[float, Array]:
        """Return a factor and a vector, whose product is the quasi-Newton step."""
        vector = self._vector[: self._size]
        self._kernels.combine(1 / here.residual, here.slope, 0.0, here.slope, vector)
        if not self.count:
            return -min(here.residual, dot(vector, vector) ** -0.5), vector
        self._two_loops()
        return -here.residual, vector

    def _two_loops(self) -> None:
        """Apply the inverse Hessian. Each pass makes one correction and measures the next."""
        rows = [k % self._memory for k in range(max(0, self.count - self._memory), self.count)]
        pairs = [(self._steps[k], self._changes[k], self._agreements[k]) for k in rows]
        add_and_dot, vector, amounts = self._kernels.add_and_dot, self._vector, []
        amount, (_, term, agreement) = 0.0, pairs[-1]
        scale = agreement / add_and_dot(term, 1.0, 0.0, term, term)
        for step, change, agreement in reversed(pairs):
            amounts.append(add_and_dot(vector, 1.0, amount, term, step) / agreement)
            amount, term = -amounts[-1], change
        for step, change, agreement in pairs:
            overlap = add_and_dot(vector, scale, amount, term, change) / agreement
            scale, amount, term = 1.0, amounts.pop() - overlap, step
        add_and_dot(vector, 1.0, amount, term, term)


class _LastStep:
    """Memoryless BFGS, which mixes the last direction with the gradients at its two ends.

    It passes over a quarter as much memory. The gradient's own factor suits coordinates of about
    unit curvature at first, and then follows how far each step was from the best along its line.
    """

    def __init__(self, kernels: Vectors, start: Array) -> None:
        self._kernels, self._direction, self.count = kernels, np.zeros_like(start), 0
        self._factor = _FIRST_FACTOR

    def add(self, start: Iterate, step: _Step) -> None:
        self.count = int(step.bend > 1e-12 * step.square)
        if self.count:
            self._factor *= (step.length * -step.expected / step.bend) ** 0.5
            past = (step.expected + step.bend) / step.bend  # how far the step went beyond the best
            along = self._factor * (step.overlap - past * step.turn) / step.bend - past
            terms = self._factor * (past - 1), step.end.gradient, -self._factor * past
            self._kernels.combine_three(
                along * step.length, self._direction, *terms, start.gradient
            )

    def descent(self, here: Iterate) -> tuple[float, Array]:
        """Return a factor and a vector, whose product is the quasi-Newton step."""
        if not self.count:
            self._kernels.combine(-self._factor, here.slope, 0.0, here.slope, self._direction)
        return 1.0, self._direction


def _search(
    visit: Callable[[Array], Iterate],
    here: Iterate,
    descent: tuple[float, Array],
    n_l1: int,
    noise: float,
    kernels: Vectors,
) -> _Step | None:
    """Return a step to a lower point, at which the slope has flattened if possible."""
    factor, direction = descent
    orthant = np.sign(np.where(here.point[:n_l1] != 0, here.point[:n_l1], -here.slope[:n_l1]))
    best, size, low, high = None, 1.0, 0.0, np.inf
    for _ in range(_TRIALS):
        point = np.empty_like(here.point)
        kernels.combine(1.0, here.point, size * factor, direction, point)
        point[:n_l1][point[:n_l1] * orthant <= 0] = 0  # no weight crosses zero in one step
        there = visit(point)
        gradients = here.gradient, there.gradient
        step = _Step(there, size, *kernels.along_step(here.point, point, *gradients, here.slope))
        expected, bend, change = step.expected, step.bend, there.loss - here.loss
        if abs(change) <= noise * abs(here.loss):  # rounding hides it, but the gradients know
            change = expected + bend / 2
        if expected < 0 and change <= _DECREASE * expected:
            best, low = step, size
            if bend >= -_FLATTENING * expected or high < np.inf:
                break
            size = 3 * low
        elif best is not None:
            break
        else:  # to the bottom of the parabola through what is known, within limits
            bottom = -expected / (2 * (change - expected)) if change > expected else 0.0
            high, size = size, size * min(max(bottom, 0.1), 0.5)
            del there, step, gradients  # before the next trial makes its own
    return best


def lbfgs(
    function: Callable[[Array], tuple[float, Array]],
    start: Array,
    l1: Array,
    noise: float,
    kernels: Vectors,
    *,
    lean: bool = False,
) -> Iterator[Iterate]:
    """Yield the start and then ever lower points, until no step makes progress.

    The loss is ``function(x)[0] + l1 @ abs(x[:len(l1)])``, with relative rounding error ``noise``.
    Points and gradients are contiguous, and have the dtype of ``start``. A ``lean`` run keeps no
    history, and has no L1 term.
    """
    n_l1, curvature = len(l1), _LastStep(kernels, start) if lean else _Curvature(kernels, len(l1))

    def visit(point: Array) -> Iterate:
        loss, gradient = function(point)
        slope = gradient
        if n_l1:
            weights, slope = point[:n_l1], gradient.copy()
            slope[:n_l1] += np.where(
                weights != 0, l1 * np.sign(weights), -np.clip(gradient[:n_l1], -l1, l1)
            )
            loss += dot(l1, np.abs(weights))
        return Iterate(point, loss, gradient, slope, kernels.largest(slope))

    here = visit(start)
    yield here
    while here.residual > 0:
        step = _search(visit, here, curvature.descent(here), n_l1, noise, kernels)
        if step is None:
            if not curvature.count:
                return
            curvature.count = 0
            continue
        curvature.add(here, step)
        here = step.end
        yield here
